import gc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xbackend as xb
from xbackend._memory.allocator import size_class
from xbackend.plugin import DLPack, ForwardingSession

MIB = 1 << 20


class Unfinished(ForwardingSession):
    stalled = False

    def status(self, event):
        return 1 if self.stalled else self.inner.status(event)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 1 << 40))
def test_waste_is_under_an_eighth(nbytes):
    assert nbytes <= size_class(nbytes) < nbytes * 1.125


def test_reuse_and_trim(ctx):
    ctx.empty(MIB - 5, "u1")
    kept = ctx.empty(MIB, "u1")
    assert ctx.pool.stats() == xb.PoolStats(used_bytes=MIB, idle_bytes=0, idle_blocks=0, hits=1, misses=1)
    view = kept[:5]
    kept.free()
    assert ctx.pool.stats()[:3] == (0, MIB, 1)
    assert ctx.pool.trim() == MIB
    assert ctx.pool.stats()[:3] == (0, 0, 0)
    with pytest.raises(xb.ClosedError, match="freed"):
        view.get()


def test_turned_off(ctx):
    ctx.pool.enabled = False
    for _ in range(3):
        buffer = ctx.empty(1001, "u1")
        assert ctx.pool.stats().used_bytes == 1001
        del buffer
    assert ctx.pool.stats().hits == 0


def test_a_freed_buffer_is_kept_for_direct_launches(altered):
    ctx = altered(Unfinished)
    kernel, x = ctx.elementwise("uint *x", "x[i] = i;"), ctx.empty(64, "u4")
    kernel(x).wait()
    ctx._engine.session.stalled = True
    event = kernel(x)
    x.free()
    assert ctx.pool.stats().idle_blocks == 0
    ctx._engine.session.stalled = False
    event.wait()
    assert ctx.pool.stats().idle_blocks == 1


def test_idle_blocks_and_garbage_go_before_out_of_memory(altered):
    ctx = altered(memory=8 * MIB)
    ctx.empty(MIB, "u1")
    gc.disable()
    try:
        cycle = [ctx.zeros(5 * MIB, "u1")]
        cycle.append(cycle)
        del cycle
        whole = ctx.zeros(8 * MIB, "u1")
    finally:
        gc.enable()
    with pytest.raises(xb.OutOfMemory, match="in use"):
        ctx.empty(1, "u1")
    assert not whole.get().any()


def test_a_driver_that_allocates_at_first_use(altered):
    class Lazy(ForwardingSession):
        full = True

        def free(self, memory):
            self.full = False

        def fill(self, *args):
            if self.full:
                raise xb.OutOfMemory("full")
            return self.inner.fill(*args)

    ctx = altered(Lazy)
    ctx.empty(MIB, "u1")
    assert not ctx.zeros(4, "u4").get().any()


def test_pinned_arrays_outlive_the_context(altered):
    ctx = altered(without=["unified_memory"])
    array = ctx.empty_pinned((4, 1024), "f4")[1:]
    other = ctx.empty_pinned((4, 1024), "f4")
    assert not np.shares_memory(array, other)
    ctx.close()
    gc.collect()
    array[:] = 2
    assert array.sum() == 6144


def test_large_pinned_arrays_on_a_cpu_start_far_from_a_page_boundary(ctx):
    array = ctx.empty_pinned((3, MIB), "u2")
    if ctx.device.kind == "cpu":
        assert array.ctypes.data % 4096 == 2048
    array[:] = np.arange(MIB) % 65521
    assert array.flags.c_contiguous and np.array_equal(ctx.to_device(array).get(), array)


@pytest.mark.one_device
@pytest.mark.backend("opencl")
@pytest.mark.parametrize("way", ["zeros", "to_device"])
def test_memory_that_was_handed_out_returns_after_all_native_work(altered, way):
    class OneQueue(DLPack):
        orders_all_queues, dlpack_address, dlpack_memory = True, None, None

        def dlpack_stream(self):
            return theirs

    class Shared(ForwardingSession):
        dlpack = OneQueue()

    import pyopencl as cl

    ctx = altered(Shared)
    theirs, gate = cl.CommandQueue(ctx.native()), cl.UserEvent(ctx.native())
    memory = ctx.to_device(np.ones(MIB, "u1")).native()
    copied = cl.enqueue_copy(theirs, seen := cl.Buffer(ctx.native(), 0, MIB), memory, wait_for=[gate])
    try:
        if way == "zeros":
            again = ctx.zeros(MIB, "u1")
            with pytest.raises(TimeoutError):
                again.get(0.05)
        else:  # an upload waits for no other buffer's commands, so it gets the block only later
            others = [ctx.to_device(np.zeros(MIB, "u1")) for _ in range(2)]
            assert not any(each.get().any() for each in others)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    theirs.finish()
    if way == "to_device":
        ctx.pool.stats()  # it notices what has ended
        again = ctx.to_device(np.zeros(MIB, "u1"))
    assert not again.get().any() and ctx.pool.stats().hits == 1
    cl.enqueue_copy(theirs, array := np.zeros(MIB, "u1"), seen, wait_for=[copied])
    assert array.all()


@pytest.mark.backend("cuda")
def test_a_loop_that_hands_out_large_buffers_keeps_few(altered):
    ctx = altered(Unfinished)
    ctx._engine.session.stalled = True
    try:
        for _ in range(20):
            ctx.zeros(16 * MIB, "u1").__dlpack__(stream=1)
        assert ctx.pool.stats().misses <= 3
    finally:
        ctx._engine.session.stalled = False
