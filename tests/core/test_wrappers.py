"""The lifetimes of buffers that wrap a binding's memory."""

import gc

import numpy as np
import pytest

import xbackend as xb

PATIENCE = 30


def foreign_memory(ctx, nbytes):
    if ctx.device.backend == "sycl":
        import dpctl.memory

        return dpctl.memory.MemoryUSMDevice(nbytes, queue=ctx.queue.native())
    import pyopencl as cl

    return cl.Buffer(ctx.native(), cl.mem_flags.READ_WRITE, nbytes)


def test_freeing_one_wrapper_leaves_the_owner_and_the_others(ctx):
    owner = ctx.to_device(np.arange(4, dtype="u4"))
    first, second = (ctx.wrap(owner.native(), dtype="u4") for _ in range(2))
    first.free()
    with pytest.raises(xb.ClosedError):
        first.get()
    assert owner.get(PATIENCE).tolist() == [0, 1, 2, 3]
    owner.free()
    ctx.zeros(4, "u4").get(PATIENCE)
    assert second.get(PATIENCE).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("ours", [True, False], ids=["exported", "foreign"])
@pytest.mark.parametrize("end", ["free", "drop"])
@pytest.mark.parametrize("fails", [False, True])
def test_a_new_wrapper_follows_the_pending_write_of_one_that_is_gone(ctx, ours, end, fails):
    if ours:
        native = (old := ctx.zeros(4, "u4")).native()
    else:
        old = ctx.wrap(native := foreign_memory(ctx, 16), dtype="u4")
    ctx.queue.fill(old, 7, wait_for=[gate := ctx.user_event()])
    if end == "free":
        old.free()
    del old
    gc.collect(0)
    array, read = ctx.wrap(native, dtype="u4").get_async()
    assert read.status is xb.Status.QUEUED
    if fails:
        gate.fail()
        with pytest.raises(xb.EventFailed):
            read.wait(PATIENCE)
    else:
        gate.complete()
        read.wait(PATIENCE)
        assert array.tolist() == [7] * 4


@pytest.mark.parametrize("use", ["write", "read", "view", "nested"])
def test_a_graph_refuses_a_wrapper_that_was_freed(ctx, use):
    queue, native = ctx.queue, foreign_memory(ctx, 16)
    wrapper, other = (ctx.wrap(native, dtype="u4") for _ in range(2))
    with queue.record() as graph:
        if use == "read":
            queue.copy(np.zeros(4, "u4"), wrapper)
        else:
            queue.fill(wrapper[1:] if use == "view" else wrapper, 7)
    if use == "nested":
        with queue.record() as outer:
            graph.launch()
        graph = outer
    graph.launch().wait(PATIENCE)
    other.set(np.ones(4, "u4"), PATIENCE)
    wrapper.free()
    with pytest.raises(xb.ClosedError):
        graph.launch()
    assert other.get(PATIENCE).tolist() == [1] * 4
