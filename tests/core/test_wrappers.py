"""Buffers that wrap a binding's memory: their lifetimes, and those that are read-only."""

import gc
import types

import numpy as np
import pytest
from bindings import foreign_memory

import xbackend as xb

PATIENCE = 30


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


@pytest.fixture(params=["whole", "part"])
def read_only(ctx, request):
    """A read-only buffer of the numbers 0 to 63."""
    array = np.arange(64, dtype="i4")
    if ctx.device.backend == "sycl" and request.param == "whole":
        array.flags.writeable = False
        return ctx.from_dlpack(array)
    for protocol in ctx._engine.info.array_protocols:
        described = getattr(owner := ctx.to_device(array), protocol)
        described["data"] = described["data"][0], True
        return ctx.wrap(types.SimpleNamespace(**{protocol: described}, owner=owner))
    import pyopencl as cl

    flags = cl.mem_flags
    if request.param == "whole":
        memory = cl.Buffer(ctx.native(), flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=array)
    else:
        parent = cl.Buffer(ctx.native(), flags.READ_WRITE | flags.COPY_HOST_PTR, hostbuf=array)
        memory = parent.get_sub_region(0, array.nbytes, flags.READ_ONLY)
    return ctx.wrap(memory, dtype="i4")


def test_nothing_writes_a_read_only_buffer(ctx, other, read_only):
    queue, x = ctx.queue, read_only
    bump = ctx.elementwise("int *x", "x[i] += 1;")
    total = ctx.reduction("const int *x", "x[i]", "a + b", 0, "i4")
    kernel = ctx.program("kernel void k(global int *x) { *x = -1; }")["k"]

    def record(write):
        with queue.record():
            write()

    writes = [
        lambda: bump(x),
        lambda: kernel(x[32:], global_size=1),
        lambda: kernel(x.reshape(8, 8)[1], global_size=1),
        lambda: kernel(x.view("u1").view("i4"), global_size=1),
        lambda: kernel(ctx.from_dlpack(x), global_size=1),
        lambda: total(x, out=x[5]),
        lambda: queue.fill(x, 1),
        lambda: queue.fill(x[::2], 1),
        lambda: queue.copy(x, np.ones(64, "i4")),
        lambda: queue.copy(x[::2], np.ones(32, "i4")),
        lambda: queue.copy(x, ctx.zeros(64, "i4")),
        lambda: queue.copy(x[::2], ctx.zeros(32, "i4")),
        lambda: queue.copy(x, other.zeros(64, "i4")),
        lambda: other.queue.copy(x, other.zeros(64, "i4")),
        lambda: other.queue.copy(x, np.ones(64, "i4")),
        lambda: queue.copy(x, ctx.to_image(np.ones(64, "i4"))),
        lambda: x.set(np.ones(64, "i4")),
        lambda: x.__setitem__(3, 1),
        lambda: x.reshape(8, 8).__setitem__(slice(None), np.ones(8, "i4")),
        lambda: x.reshape(8, 8).T.__setitem__(slice(None), ctx.zeros((8, 8), "i4")),
        lambda: queue.map(x, "w"),
        lambda: queue.map(x[1:], "rw"),
        lambda: record(lambda: queue.fill(x, 1)),
        lambda: record(lambda: bump(x)),
    ]
    if ctx.device.backend == "opencl":
        writes.append(lambda: queue.fill(ctx.wrap(x.native(), dtype="i4"), 1))
    for write in writes:
        with pytest.raises(xb.ArgumentError, match="read-only"):
            write()
    with queue.map(x, "r") as array:
        array[:] = 0  # it is a copy
    bump(copy := x.copy())
    assert x.get().tolist() == list(range(64))
    assert total(copy).item() == total(x).item() + 64


def test_freeing_a_wrapped_buffer_keeps_its_failure_for_earlier_readers(ctx):
    x, gate = ctx.from_dlpack(host := np.zeros(4096, "u4")), ctx.user_event()
    ctx.queue.fill(x[::2], 1, wait_for=[gate])
    _, download = x.get_async()
    x.free()
    gate.fail()
    with pytest.raises(xb.EventFailed):
        download.wait(30)
    assert not ctx.from_dlpack(host).get(30).any()
