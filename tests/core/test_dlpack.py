"""DLPack against numpy and between contexts. tests/libraries has dpnp and torch."""

import gc
import weakref

import numpy as np
import pytest

import xbackend as xb
from xbackend._base.tensors import CPU, Tensor, pack, unpack

RAMP = np.arange(24, dtype="i4").reshape(2, 3, 4)
sycl_only = pytest.mark.backend("sycl")


def to_numpy(buffer, **options):
    return np.from_dlpack(buffer, device="cpu", **options)


class Unversioned:
    """A producer from before DLPack 1."""

    def __init__(self, inner):
        self.inner, self.__dlpack_device__ = inner, inner.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__(stream=stream)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f4", "f8", "c8", "c16"])
def test_dtypes_both_ways(ctx, dtype):
    array = RAMP.astype(dtype)
    back = to_numpy(ctx.from_dlpack(array, copy=True))
    np.testing.assert_array_equal(back, array, strict=True)


@pytest.mark.parametrize(
    "array",
    [RAMP.T, RAMP[:, ::2, ::-1], RAMP[1, 1], RAMP[1, 1, 1, ...], RAMP[:, :0]],
    ids=lambda a: str(a.shape),
)
def test_layouts_coming_in(ctx, array):
    for producer in (array, Unversioned(array)):
        np.testing.assert_array_equal(ctx.from_dlpack(producer).get(), array, strict=True)


@pytest.mark.parametrize("host_visible", [False, True])
@pytest.mark.parametrize("index", [(), 1, (1, 2, 3), np.s_[:, 1:, ::2], np.s_[:0]], ids=str)
def test_views_going_out(ctx, index, host_visible):
    view = ctx.to_device(RAMP, host_visible=host_visible)[index]
    np.testing.assert_array_equal(to_numpy(view), np.asarray(RAMP[index]), strict=True)
    np.testing.assert_array_equal(ctx.from_dlpack(Unversioned(view)).get(), RAMP[index])


def test_the_capsule_is_of_the_device_that_is_announced(ctx):
    x = ctx.to_device(RAMP)
    tensor = unpack(x.__dlpack__(max_version=(1, 3)))
    assert (
        tensor.device
        == x.__dlpack_device__()
        == {"sycl": (14, tensor.device[1]), "cuda": (2, tensor.device[1])}.get(ctx.device.backend, CPU)
    )
    assert tensor.copied == (tensor.device == CPU)
    assert unpack(x.__dlpack__(max_version=(1, 0), copy=True)).copied
    assert '"dltensor"' in repr(x.__dlpack__()) and '"dltensor"' in repr(x.__dlpack__(max_version=(0, 8)))


def test_producers_of_other_devices(ctx):
    class Elsewhere:
        def __init__(self, device, gives_host_copy=False):
            self.device, self.gives_host_copy = device, gives_host_copy

        def __dlpack_device__(self):
            return self.device

        def __dlpack__(self, dl_device=None, **_):
            return pack(Tensor.of(RAMP, dl_device if self.gives_host_copy else self.device), versioned=True)

    pinned, gpu = (3, 1), (2, 0)
    for producer in (Elsewhere(pinned), Elsewhere(gpu, gives_host_copy=True)):
        np.testing.assert_array_equal(ctx.from_dlpack(producer).get(), RAMP)
    with pytest.raises(BufferError, match=r"device \(2, 0\)"):
        ctx.from_dlpack(Elsewhere(gpu))


def test_copy_true_shares_nothing(ctx):
    array = RAMP.copy()
    x = ctx.from_dlpack(array, copy=True)
    array[:] = 0
    visible = ctx.to_device(RAMP, host_visible=True)
    out, twin = to_numpy(visible, copy=True), ctx.from_dlpack(visible, copy=True)
    ctx.queue.fill(visible, 0).wait()
    for copied in (x.get(), out, twin.get()):
        np.testing.assert_array_equal(copied, RAMP)


def test_copy_false_refuses_what_needs_a_copy(ctx):
    misaligned = np.zeros(9, "u1")[1:].view("i4")
    for call in (
        lambda: to_numpy(ctx.to_device(RAMP), copy=False),
        lambda: ctx.from_dlpack(RAMP.T, copy=False),
        lambda: ctx.from_dlpack(misaligned, copy=False),
    ):
        with pytest.raises(BufferError, match="copy=False"):
            call()


def test_a_buffer_of_the_same_context_is_shared(ctx):
    x = ctx.to_device(RAMP)
    ctx.queue.fill(ctx.from_dlpack(x[1], copy=False), 7)
    assert x.get()[1, 2, 3] == 7


def test_between_contexts(ctx, devices_under_test):
    x, gate = ctx.zeros(4, "i4"), ctx.user_event()
    ctx.queue.fill(x, 3, wait_for=[gate])
    gate.complete()
    for selector in devices_under_test:
        with xb.open(selector) as other:
            assert other.from_dlpack(x).get().tolist() == [3] * 4


def test_a_failure_is_not_handed_over(ctx):
    x, gate = ctx.zeros(4, "i4", host_visible=True), ctx.user_event()
    ctx.queue.fill(x, 3, wait_for=[gate])
    gate.fail()
    for options in ({}, {"copy": True}, {"dl_device": CPU}):
        with pytest.raises(xb.EventFailed):
            x.__dlpack__(max_version=(1, 0), **options)


def test_mistakes(ctx):
    x = ctx.to_device(RAMP)
    with pytest.raises(BufferError, match="structured"):
        to_numpy(ctx.zeros(2, [("a", "i4"), ("b", "f4")]))
    with pytest.raises(BufferError, match=r"\(10, 0\)"):
        x.__dlpack__(max_version=(1, 0), dl_device=(10, 0))
    for mistake in (
        lambda: ctx.from_dlpack([1, 2]),
        lambda: ctx.from_dlpack(RAMP, copy="yes"),
        lambda: x.__dlpack__(stream=-5),
        lambda: x.__dlpack__(max_version=1),
        lambda: x.__dlpack__(dl_device="cpu"),
    ):
        with pytest.raises(xb.ArgumentError):
            mistake()
    x.free()
    with pytest.raises(xb.ClosedError):
        to_numpy(x)


@sycl_only
def test_numpys_memory_is_shared_and_kept_until_its_commands_end(ctx):
    array, gate = np.zeros(1 << 16, "i4"), ctx.user_event()
    x, alive = ctx.from_dlpack(array, copy=False), weakref.ref(array)
    ctx.elementwise("int *x", "x[i] = i;")(x).wait()
    assert array[-1] == array.size - 1
    assert np.shares_memory(to_numpy(x, copy=False), array)
    on_device = unpack(x.__dlpack__(max_version=(1, 0)))
    assert on_device.copied and on_device.address != array.ctypes.data
    with pytest.raises(xb.Unsupported, match="copy"):
        x.native()

    filled = ctx.queue.fill(x, 1, wait_for=[gate])
    del array, x
    gc.collect()
    assert alive() is not None
    gate.complete()
    filled.wait()
    ctx.close()
    del filled
    gc.collect()
    assert alive() is None


@sycl_only
def test_a_read_only_array_is_never_written(ctx):
    array = RAMP.copy()
    array.flags.writeable = False
    x = ctx.from_dlpack(array, copy=False)
    with pytest.raises(xb.ArgumentError, match="read-only"):
        ctx.queue.fill(x, 0)
    assert not to_numpy(x).flags.writeable
    ctx.queue.fill(ctx.from_dlpack(array, copy=True), 0).wait()
    np.testing.assert_array_equal(array, RAMP)


@sycl_only
@pytest.mark.parametrize("end", ["drop", "free", "close"])
def test_numpy_keeps_shared_memory_past_its_buffer(ctx, end):
    x = ctx.to_device(RAMP, host_visible=True)
    array = to_numpy(x[:, 1], copy=False)
    array[0, 0] = -1
    assert x.get()[0, 1, 0] == -1
    if end == "free":
        x.free()
    del x
    for _ in range(4):
        ctx.zeros(RAMP.shape, RAMP.dtype, host_visible=True).get()
    if end == "close":
        ctx.close()
    gc.collect()
    assert array.tolist() == [[-1, 5, 6, 7], [16, 17, 18, 19]]


@sycl_only
def test_a_context_that_dlpack_cannot_name_goes_through_the_host(ctx):
    import dpctl

    with xb.wrap(dpctl.SyclContext([ctx.queue.native().sycl_device])) as own:
        x = own.from_dlpack(ctx.to_device(RAMP))
        assert x.__dlpack_device__() == CPU
        np.testing.assert_array_equal(np.from_dlpack(x), RAMP)


def test_capsules_may_outlive_everything(selector, python):
    script = """
        import numpy as np, xbackend as xb
        ctx = xb.open()
        x = ctx.from_dlpack(np.ones(4, "f4"))
        y = ctx.zeros(4, "f4", host_visible=True)
        unused, used = y.__dlpack__(max_version=(1, 0)), np.from_dlpack(y, device="cpu")
    """
    done = python(script, XBACKEND=selector)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("past", [4, 16, 64])
def test_a_pointer_to_wide_vectors_takes_an_array_wherever_it_starts(ctx, past):
    spare = np.zeros(512 + 128, "u1")
    array = spare[(past - spare.ctypes.data) % 128 :][:512].view("i8" if past > 4 else "i4")
    array[:] = expected = np.arange(array.size)
    vector = "long16" if past > 4 else "int16"
    source = f"kernel void k(global {vector} *x, global const {vector} *y) {{ x[get_global_id(0)] += *y; }}"
    kernel, x = ctx.program(source)["k"], ctx.from_dlpack(array)
    y = ctx.from_dlpack(array[:16].copy())
    kernel(x[16:], y, global_size=array.size // 16 - 1)
    with ctx.queue.record() as graph:
        kernel(x, x, global_size=1)
    graph.launch()
    graph.launch()
    expected[16:] += np.tile(expected[:16], array.size // 16 - 1)
    expected[:16] *= 4
    assert x.get().tolist() == expected.tolist()
    with pytest.raises(xb.ArgumentError, match="multiple of"):
        kernel(x[3:19], y, global_size=1)
