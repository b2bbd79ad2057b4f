"""Against real pyopencl.array and dpctl code."""

import ctypes

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.filterwarnings("ignore:Non-empty compiler output")
RAMP = np.arange(4096, dtype="u4")
SLOW = "uint v = x[i]; for (uint n = 0; n < 2000; n++) v = v * 5 + 1; x[i] = v;"


def slow(values):
    for _ in range(2000):
        values = values * 5 + 1
    return values


@pytest.fixture
def opencl(ctx):
    """A pyopencl queue in a context that xbackend has never seen."""
    import pyopencl as cl

    context = cl.Context(ctx.native().devices)  # on Intel's runtime a queue doesn't keep it alive
    yield cl.CommandQueue(context)


@pytest.fixture
def sycl(ctx):
    import dpctl

    return dpctl.SyclQueue(ctx.native().get_devices()[0], property="in_order")


@pytest.mark.backend("opencl")
def test_pyopencl_arrays_on_a_shared_queue(opencl):
    import pyopencl.array

    array = pyopencl.array.to_device(opencl, RAMP.reshape(64, 64))
    with xb.wrap(opencl) as ctx:
        assert (ctx.queue.native(), ctx.native()) == (opencl, opencl.context)
        kernel, x = ctx.elementwise("uint *x", SLOW), ctx.wrap(array)
        assert (x.shape, x.dtype) == ((64, 64), RAMP.dtype)
        expected = RAMP
        for _ in range(3):
            kernel(x)
            array += 3
            expected = slow(expected) + 3
        np.testing.assert_array_equal(x.get().ravel(), expected)
        kernel(ctx.wrap(array[1:2]), queue=ctx.create_queue())
        np.testing.assert_array_equal(x.get()[1], slow(expected[64:128]))
        x.free()
    np.testing.assert_array_equal(array.get()[0], expected[:64])


@pytest.mark.backend("opencl")
def test_pyopencl_events_both_ways(opencl):
    import pyopencl as cl

    with xb.wrap(opencl.context) as ctx:
        memory, theirs = cl.Buffer(opencl.context, cl.mem_flags.READ_WRITE, 64), cl.UserEvent(opencl.context)
        x = ctx.wrap(memory, dtype="u4")
        x.add_event(ctx.wrap(cl.enqueue_fill_buffer(opencl, memory, np.uint32(7), 0, 64, wait_for=[theirs])))
        filled = ctx.queue.fill(x[:2], 1, wait_for=[ctx.wrap(theirs)])
        with pytest.raises(TimeoutError, match="wrapped event"):
            filled.native(0.01)
        theirs.set_status(cl.command_execution_status.COMPLETE)
        cl.enqueue_copy(
            opencl, out := np.empty(16, "u4"), x.native(queue=ctx.queue), wait_for=[filled.native()]
        )
        assert out.tolist() == [1, 1] + [7] * 14
        unset = ctx.queue.marker(wait_for=[ctx.wrap(late := cl.UserEvent(opencl.context))])
    late.set_status(cl.command_execution_status.COMPLETE)  # or NVIDIA never finishes releasing the context
    assert unset.status is xb.Status.FAILED


@pytest.mark.backend("opencl")
def test_our_memory_in_pyopencl(ctx, opencl):
    import pyopencl.array

    x = ctx.to_device(RAMP)
    ctx.elementwise("uint *x", SLOW)(x, queue=ctx.create_queue())
    array = pyopencl.array.Array(ctx.queue.native(), x.shape, x.dtype, data=x.native(queue=ctx.queue))
    array += 1
    gate = ctx.user_event()
    ctx.create_queue().fill(ctx.wrap(array)[:1], 0, wait_for=[gate])
    out, read = x.get_async()
    gate.complete()
    read.wait()
    np.testing.assert_array_equal(out, [0, *slow(RAMP)[1:] + 1])
    with pytest.raises(xb.ArgumentError, match="another context"):
        ctx.wrap(opencl)
    queue = ctx.queue.native()
    ctx.close()
    assert array.get(queue)[0] == 0


@pytest.mark.backend("opencl")
def test_a_row_at_an_unaligned_offset_in_pyopencl(ctx):
    import pyopencl.array

    matrix, queue = ctx.zeros((3, 5), "u4"), ctx.queue.native()
    with pytest.raises(xb.Unsupported, match="must start at a multiple"):
        matrix[1].native()
    ctx.queue.fill(matrix, 1)
    row = pyopencl.array.Array(queue, 5, "u4", data=matrix.native(queue=ctx.queue), offset=matrix.strides[0])
    row += 1
    ctx.elementwise("uint *x", "x[i] *= 3;")(ctx.wrap(row), queue=ctx.create_queue())
    assert matrix.get()[:, 4].tolist() == [1, 6, 1]


@pytest.mark.backend("sycl")
def test_dpctl_memory_on_a_shared_queue(sycl):
    import dpctl.memory
    import dpctl.program

    memory = dpctl.memory.MemoryUSMDevice(RAMP.nbytes, queue=sycl)
    source = "kernel void add(global uint *x, uint k) { x[get_global_id(0)] += k; }"
    add = dpctl.program.create_program_from_source(sycl, source).get_sycl_kernel("add")
    with xb.wrap(sycl) as ctx:
        sycl.memcpy_async(memory, RAMP, RAMP.nbytes)
        kernel, x, expected = ctx.elementwise("uint *x", SLOW), ctx.wrap(memory, dtype="u4"), RAMP
        for _ in range(3):
            kernel(x)
            sycl.submit_async(add, [memory, ctypes.c_uint32(3)], [RAMP.size])
            expected = slow(expected) + 3
        np.testing.assert_array_equal(x.get(), expected)

        other = dpctl.SyclQueue(sycl.sycl_context, sycl.sycl_device)
        theirs = other.submit_async(
            add, [memory, ctypes.c_uint32(1)], [RAMP.size], dEvents=[kernel(x).native()]
        )
        x.add_event(ctx.wrap(theirs))
        np.testing.assert_array_equal(x.get(), slow(expected) + 1)


@pytest.mark.backend("sycl")
def test_our_memory_in_dpctl(ctx):
    import dpctl.memory

    x = ctx.to_device(RAMP)
    ctx.elementwise("uint *x", SLOW)(x)
    memory = dpctl.memory.as_usm_memory(x[5:])
    assert memory._pointer == x.native()._pointer + 20
    np.testing.assert_array_equal(memory.copy_to_host().view("u4"), slow(RAMP)[5:])
    gate = ctx.user_event()
    ctx.queue.fill(ctx.wrap(memory, dtype="u4"), 1, wait_for=[gate])
    out, read = x.get_async()
    gate.complete()
    read.wait()
    assert out[4:7].tolist() == [slow(RAMP)[4], 1, 1]
    ctx.close()
    assert memory.copy_to_host().view("u4")[-1] == 1


def test_mistakes(ctx):
    x, gate = ctx.zeros(4, "u4"), ctx.user_event()
    for mistake in (
        lambda: xb.wrap(3),
        lambda: ctx.wrap(RAMP),
        lambda: ctx.wrap(x.native(), shape=999, dtype="u4"),
    ):
        with pytest.raises(xb.ArgumentError):
            mistake()
    assert hasattr(x, "__sycl_usm_array_interface__") == (ctx.device.backend == "sycl")
    gate.fail()
    x.add_event(gate)
    for handover in (x.native, gate.native, lambda: x.native(queue=ctx.queue)):
        with pytest.raises(xb.EventFailed):
            handover()
