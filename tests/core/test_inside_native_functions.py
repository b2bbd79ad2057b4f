"""A native function may wrap the queue and the memory that it is given, and use the library on them."""

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.one_device_per_backend

PATIENCE = 30


@pytest.mark.parametrize("kind", ["in order", "out of order", "shared"])
@pytest.mark.parametrize("way", ["at once", "held", "replayed"])
def test_what_it_enqueues_is_part_of_its_work(ctx, kind, way):
    step = ctx.elementwise("const uint *x, uint *y, uint k", "y[i] = y[i] * 3 + x[i] + k;")
    queue, gate = ctx.create_queue(out_of_order=kind == "out of order"), ctx.user_event()
    x, y, wrappers = ctx.zeros(64, "u4"), ctx.zeros(64, "u4"), []
    if kind == "shared":
        queue.native()

    def function(native, source, target):
        wrappers.append(ctx.wrap(native))
        for k in (1, 2):
            step(ctx.wrap(source, dtype="u4"), ctx.wrap(target, dtype="u4"), k, queue=wrappers[-1])

    def enqueue(wait_for=()):
        queue.run_native(function, [x], [y], wait_for)
        step(y, x, 0, queue=queue)

    step(x, y, 0).wait()
    if way == "replayed":
        with queue.record() as graph:
            enqueue()
    a = b = np.zeros(1, "u4")
    for _ in range(5):
        graph.launch() if way == "replayed" else enqueue([gate] * (way == "held"))
        b = (b * 3 + a + 1) * 3 + a + 2
        a = a * 3 + b
    gate.complete()
    assert (x.get(PATIENCE) == a).all() and (y.get(PATIENCE) == b).all()


@pytest.mark.parametrize("out_of_order", [False, True])
def test_a_held_command_of_its_wrapper_holds_no_other(ctx, out_of_order):
    queue, wrappers = ctx.create_queue(out_of_order=True) if out_of_order else ctx.queue, []
    queue.run_native(lambda native: wrappers.append(ctx.wrap(native))).wait(PATIENCE)
    crossed, gate = ctx.zeros(4, "u4"), ctx.user_event()
    crossed.native()
    wrappers[0].fill(crossed, 1, wait_for=[gate])
    for size in (4, 1 << 17):
        assert not ctx.zeros(size, "u4").get(PATIENCE).any()
    gate.complete()
    assert crossed.get(PATIENCE).all()


def test_its_work_cannot_wait_for_the_user(ctx):
    gate = ctx.user_event()

    def function(native, target):
        ctx.wrap(native).fill(ctx.wrap(target), 1, wait_for=[gate])

    with pytest.raises(xb.EventFailed, match="Give the event to run_native"):
        ctx.queue.run_native(function, [], [ctx.zeros(4, "u1")]).wait(PATIENCE)
    gate.complete()


def test_its_work_cannot_follow_the_function_itself(ctx):
    (crossed := ctx.zeros(4, "u1")).native()
    event = ctx.queue.run_native(lambda native, x: ctx.wrap(native).fill(ctx.wrap(x), 1), [], [crossed])
    with pytest.raises(xb.EventFailed, match="has crossed"):
        event.wait(PATIENCE)


@pytest.mark.parametrize("is_held", [False, True])
def test_its_work_may_wait_for_the_host(ctx, is_held):
    """Held functions take every worker, and a worker must pack the array."""
    source, gate = np.arange(8, dtype="u4")[::2], ctx.user_event()
    targets = [ctx.zeros(4, "u4") for _ in range(12)]

    def upload(native, target):
        ctx.wrap(native).copy(ctx.wrap(target, dtype="u4"), source)

    for x in targets:
        ctx.create_queue().run_native(upload, [], [x], [gate] * is_held)
    gate.complete()
    assert [x.get(PATIENCE).tolist() for x in targets] == [[0, 2, 4, 6]] * 12
