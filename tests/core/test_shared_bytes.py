"""Order and failure follow the bytes, whichever array, buffer or context names them."""

import gc

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.one_device_per_backend
PATIENCE, N = 30, 64
RAMP = np.arange(N, dtype="u4")
sycl_only = pytest.mark.backend("sycl")


def exported(ctx, second):
    x = ctx.to_device(RAMP)
    return x, second.wrap(x.native(), dtype="u4")


def foreign(ctx, second):
    native = ctx.to_device(RAMP).native()
    return ctx.wrap(native, dtype="u4"), second.wrap(native, dtype="u4")


def imported_array(ctx, second):
    return ctx.from_dlpack(array := RAMP.copy(), copy=False), array


def exported_array(ctx, second):
    x = ctx.to_device(RAMP, host_visible=True)
    return x, np.from_dlpack(x, device="cpu", copy=False)


def overlapping_imports(ctx, second):
    array = np.concatenate([RAMP[:5], RAMP, RAMP])
    return ctx.from_dlpack(array[: N + 5])[5:], second.from_dlpack(array[5:])[:N]


def tensor(ctx, second):
    x = ctx.to_device(RAMP)
    return x, second.from_dlpack(x, copy=False)


def round_trip(ctx, second):
    x, array = exported_array(ctx, second)
    return x, second.from_dlpack(array, copy=False)


def pinned(ctx, second):
    (array := second.empty_pinned(N, "u4"))[:] = RAMP
    return ctx.from_dlpack(array, copy=False), array


@pytest.fixture
def second(ctx):
    with xb.wrap(ctx.native()) if ctx.device.backend == "opencl" else xb.open(ctx.device) as context:
        yield context


def pairs(ctx, second):
    """Yield two names for the same numbers, each way round."""
    makers = [exported, foreign]
    if ctx.device.backend == "sycl":
        makers += [imported_array, exported_array, overlapping_imports, tensor, round_trip, pinned]
    for make in makers:
        yield make(ctx, second)
        yield make(ctx, second)[::-1]


def queue_of(name, ctx):
    return getattr(name, "context", ctx).create_queue()


@pytest.mark.parametrize("part", [slice(None), slice(3, 9), slice(1, None, 2)], ids=str)
def test_order(ctx, second, part):
    for a, b in pairs(ctx, second):
        gate, size = ctx.user_event(), RAMP[part].size
        before, after, expected = np.zeros(N, "u4"), np.zeros(N, "u4"), RAMP.copy()
        queue_of(b, ctx).copy(before, b, wait_for=[gate])
        write = queue_of(a, ctx).copy(a[part], ctx.zeros(size, "u4"))
        read = queue_of(b, ctx).copy(after, b)
        assert write.status is read.status is xb.Status.QUEUED
        gate.complete()
        read.wait(PATIENCE)
        expected[part] = 0
        assert (before.tolist(), after.tolist()) == (RAMP.tolist(), expected.tolist())


def test_failure(ctx, second):
    for a, b in pairs(ctx, second):
        gate, out = ctx.user_event(), np.zeros(8, "u4")
        queue_of(a, ctx).copy(a[8:16], ctx.zeros(8, "u4"), wait_for=[gate])
        gate.fail(cause := OSError())
        with pytest.raises(xb.EventFailed) as part:
            queue_of(b, ctx).copy(out, b[10:18]).wait(PATIENCE)
        with pytest.raises(xb.EventFailed) as whole:
            snapshot(ctx, b)
        assert part.value.__cause__ is whole.value.__cause__ is cause
        queue_of(b, ctx).copy(out, b[:8]).wait(PATIENCE)
        queue_of(b, ctx).copy(b[8:16], out)
        assert snapshot(ctx, a)[6:18] == [6, 7, *range(8), 16, 17]


def snapshot(ctx, name):
    return (name.copy() if isinstance(name, xb.Buffer) else ctx.to_device(name)).get(PATIENCE).tolist()


@pytest.mark.parametrize(
    ("to", "source"),
    [(np.s_[:], np.s_[:]), (np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:]), (np.s_[::2], np.s_[: N // 2])],
    ids=["same", "up", "down", "strided"],
)
def test_a_copy_between_two_names(ctx, second, to, source):
    expected = RAMP.copy()
    expected[to] = RAMP[source]
    for a, b in pairs(ctx, second):
        queue_of(a, ctx).copy(a[to], b[source])
        assert snapshot(ctx, b) == expected.tolist()


@sycl_only
@pytest.mark.parametrize("make", [imported_array, exported_array])
def test_get_and_set_with_the_array_that_a_buffer_shares(ctx, make):
    x, array = make(ctx, ctx)
    x[1:].get(PATIENCE, out=array[:-1])
    x.set(array[::-1], PATIENCE)
    x[2:] = array[:-2]
    expected = np.append(RAMP[1:], RAMP[-1:])[::-1].tolist()
    assert x.get(PATIENCE).tolist() == expected[:2] + expected[:-2]


@pytest.mark.parametrize("crossed", [False, True])
@pytest.mark.parametrize("host_visible", [False, True])
def test_the_array_of_a_map_in_a_copy(ctx, host_visible, crossed):
    x, y, gate = ctx.to_device(RAMP, host_visible=host_visible), ctx.zeros(N, "u4"), ctx.user_event()
    if crossed:
        x.native()
    with ctx.queue.map(x, "rw", PATIENCE) as array:
        ctx.queue.copy(y, array).wait(PATIENCE)
        ctx.queue.copy(array[:4], y[4:8], wait_for=[gate])
    result, read = x.get_async()
    gate.complete()
    read.wait(PATIENCE)
    assert result[:6].tolist() == [4, 5, 6, 7, 4, 5]


def test_the_other_context_may_close(ctx, second):
    x, wrapper = exported(second, ctx)
    second.queue.fill(x[:4], 9)
    second.queue.fill(x[4:], 9, wait_for=[gate := second.user_event()])
    second.close()
    assert wrapper[:4].get(PATIENCE).tolist() == [9] * 4 and gate.done()
    with pytest.raises(xb.EventFailed):
        wrapper.get(PATIENCE)


@pytest.mark.parametrize("end", ["drop", "free"])
def test_new_memory_never_inherits_a_failure(ctx, second, end):
    addresses, kept = [], [ctx.from_dlpack(RAMP.copy())]
    for _ in range(3):
        for a, b in pairs(ctx, second):
            assert snapshot(ctx, a) == snapshot(ctx, b) == snapshot(ctx, RAMP.copy()) == RAMP.tolist()
            (gate := ctx.user_event()).fail(OSError())
            (queue := queue_of(a, ctx)).copy(a, ctx.zeros(N, "u4"), wait_for=[gate])
            queue.finish(PATIENCE)
            for name in a, b:
                if isinstance(name, np.ndarray):
                    addresses.append(name.ctypes.data)
                elif end == "free":
                    name.free()
                    kept.append(name)
            del a, b, name
            gc.collect(0)
    assert ctx.device.backend != "sycl" or len(set(addresses)) < len(addresses)
