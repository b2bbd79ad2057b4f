"""Memory and queues are used again, as soon as that is safe and no sooner."""

import contextlib
import gc
import itertools
import sys
import threading
import weakref

import numpy as np
import pytest

import xbackend as xb
from xbackend.plugin import RUNNING, ForwardingSession

PATIENCE, MIB = 30, 1 << 20
DISCRETE = ["unified_memory", "shared_memory"]


class Counting(ForwardingSession):
    """While it is `stalled`, no command seems to end, as if the host had outrun the device."""

    stalled, queues, pinned = False, 0, 0

    def __init__(self, inner):
        super().__init__(inner)
        self.freed = threading.Event()

    def status(self, event):
        return RUNNING if self.stalled else self.inner.status(event)

    def create_queue(self, **options):
        self.queues += 1
        return self.inner.create_queue(**options)

    def allocate_pinned(self, nbytes):
        self.pinned += 1
        return self.inner.allocate_pinned(nbytes)

    def free(self, memory):
        self.inner.free(memory)
        self.freed.set()


@contextlib.contextmanager
def stalled(ctx):
    ctx._engine.session.stalled = True
    try:
        yield
    finally:
        ctx._engine.session.stalled = False


@pytest.mark.parametrize("queues", [1, 2])
def test_a_loop_that_outruns_the_device_reuses_its_temporaries(altered, queues):
    ctx = altered(Counting)
    queues, firsts = [ctx.create_queue() for _ in range(queues)], ctx.empty((60, 4), "u4")
    with stalled(ctx):
        for n in range(60):
            temporary, queue = ctx.empty(MIB, "u4"), queues[n % len(queues)]
            queue.fill(temporary[:64], n)
            queue.copy(firsts[n], temporary[:4])
        assert ctx.pool.stats().used_bytes <= 32 * MIB
    assert firsts.get(PATIENCE).tolist() == [[n] * 4 for n in range(60)]


def test_a_block_that_held_commands_need_is_not_reused(ctx):
    gate, firsts = ctx.user_event(), ctx.empty((100, 4), "u4")
    for n in range(100):
        ctx.queue.copy(firsts[n], temporary := ctx.to_device(np.full(4, n, "u4")), wait_for=[gate])
        if n % 2:
            temporary.free()
    del temporary
    assert not ctx.zeros(4, "u4").get(PATIENCE).any()
    gate.complete()
    assert firsts.get(PATIENCE).tolist() == [[n] * 4 for n in range(100)]


@pytest.mark.parametrize("without", [[], DISCRETE], ids=["unified", "discrete"])
@pytest.mark.parametrize("host_visible", [False, True])
def test_a_loop_of_writing_maps_holds_few_arrays(altered, without, host_visible):
    ctx = altered(Counting, without=without)
    x, arrays = ctx.empty(MIB // 4, "u4", host_visible=host_visible), []
    for n in range(30):
        with ctx.queue.map(x, "w", PATIENCE) as array:
            array[:] = n
        arrays.append(weakref.ref(array))
        assert sum(each() is not None for each in arrays) <= 4
    assert ctx._engine.session.pinned <= 4
    assert set(x.get(PATIENCE)) == {29}


@pytest.mark.parametrize("nbytes", [20_001, 100_003, MIB + 1])
def test_pinned_blocks_of_any_size_are_reused(altered, nbytes):
    ctx = altered(Counting, without=DISCRETE)
    x = ctx.empty(nbytes, "u1")
    for n in range(20):
        ctx.empty_pinned(nbytes - n, "u1")
        x.set(np.full(nbytes, n, "u1"), PATIENCE)
        assert x.get(PATIENCE)[-1] == n
    assert ctx._engine.session.pinned <= 6


@pytest.mark.parametrize("options", [{}, {"out_of_order": True}, {"profiling": True}], ids=str)
def test_dropped_queues_are_reused(altered, options):
    ctx = altered(Counting)
    x = ctx.empty(4, "u4")
    for n in range(50):
        ctx.create_queue(**options).fill(x, n).wait(PATIENCE)
    assert ctx._engine.session.queues <= 5
    assert x.get(PATIENCE).tolist() == [49] * 4


def test_a_new_queue_never_inherits_held_work_or_a_bindings_queue(altered):
    ctx = altered(Counting)
    gate = ctx.user_event()
    held = ctx.create_queue().marker(wait_for=[gate])
    ctx.create_queue().native()
    ctx.create_queue().marker().wait(PATIENCE)
    assert ctx._engine.session.queues == 4 and not held.done()


def test_turning_the_pool_off_frees_a_block_that_was_still_in_use(altered):
    ctx = altered(Counting)
    with stalled(ctx):
        ctx.zeros(1000, "u1")
        ctx.pool.enabled = False
        assert not ctx._engine.session.freed.is_set()
    assert ctx._engine.session.freed.wait(PATIENCE)


def test_the_collector_may_free_buffers_during_an_allocation(ctx):
    thresholds, ctx.pool.enabled = gc.get_threshold(), False
    gc.set_threshold(3, 1000, 1000)
    try:
        for size in range(1, 300):
            cycle = [ctx.empty(size, "u1")]
            cycle.append(cycle)
    finally:
        gc.set_threshold(*thresholds)
    del cycle
    gc.collect()
    assert ctx.pool.stats().used_bytes == 0


def fail_in_a_map(ctx, x):
    with contextlib.suppress(KeyError), ctx.queue.map(x, "w"):
        raise KeyError


def failing(use):
    def fail(ctx, x):
        use(ctx, x, gate := ctx.user_event())
        try:
            raise KeyError
        except KeyError as error:
            gate.fail(error)

    return fail


FAILURES = {
    "map": fail_in_a_map,
    "writer": failing(lambda ctx, x, gate: ctx.queue.fill(x, 1, wait_for=[gate])),
    "reader": failing(lambda ctx, x, gate: ctx.queue.copy(ctx.empty(4, "u4"), x, wait_for=[gate])),
    "added event": failing(lambda ctx, x, gate: x.add_event(gate)),
}


@pytest.mark.parametrize("name", FAILURES)
def test_the_traceback_of_a_failure_does_not_keep_its_buffer(ctx, name):
    x = ctx.empty(4, "u4")
    FAILURES[name](ctx, x)
    ctx.queue.marker().wait(PATIENCE)
    x = weakref.ref(x)
    gc.collect()
    assert x() is None


def test_a_buffer_that_has_failed_is_still_kept_for_its_commands(altered):
    ctx = altered(Counting)
    for fails_first in (False, True):
        x, failed = ctx.empty(1000, "u1"), ctx.user_event()
        failed.fail()
        with stalled(ctx):
            for wait_for in [[failed], []] if fails_first else [[], [failed]]:
                ctx.create_queue().fill(x, 1, wait_for=wait_for)
            del x
            gc.collect()
            assert ctx.pool.stats().used_bytes >= 1000
        ctx.pool.trim()


@pytest.mark.backend("opencl")
def test_transfers_do_not_wait_for_foreign_work_on_a_shared_queue(ctx):
    import pyopencl as cl

    x, queue = ctx.to_device(np.arange(4, dtype="u4")), ctx.queue.native()
    ctx.queue.copy(x[:2], x[2:])
    cl.enqueue_barrier(queue, [foreign := cl.UserEvent(queue.context)])
    try:
        assert x.get(PATIENCE).tolist() == [2, 3, 2, 3]
        x.set(np.ones(4, "u4"), PATIENCE)
        temporaries = [ctx.empty(4, "u4") for _ in range(100)]
        while temporaries:
            behind = ctx.queue.fill(temporaries.pop(), 1)
        assert not ctx.zeros(4, "u4").get(PATIENCE).any()
        assert not behind.done()
    finally:
        foreign.set_status(0)


def memory_of(buffer):
    return buffer._region.storage.memory


def test_a_queue_reuses_a_result_only_when_nothing_else_can_reach_it(ctx):
    queue, other, gate, host = ctx.queue, ctx.create_queue(), ctx.user_event(), np.empty(5, "i4")

    def recorded(buffer):
        with queue.record() as graph:
            queue.fill(buffer, 2)
        return graph

    def added(buffer):
        buffer.add_event(gate)

    def failed(buffer):
        event = queue.fill(buffer, 2, wait_for=[failure := ctx.user_event()])
        failure.fail()
        queue.finish(PATIENCE)
        return event.status

    holders = [
        lambda buffer: buffer,
        lambda buffer: buffer[1:],
        lambda buffer: queue.map(buffer, "r"),
        lambda buffer: buffer.free(),
        lambda buffer: buffer.native(),
        lambda buffer: other.copy(host, buffer, wait_for=[gate]),
        recorded,
        added,
        failed,
    ]
    for holder in [None, *holders]:
        ctx.pool.trim()
        queue.fill(buffer := queue.empty(5, "i4"), 1)
        memory, holding = memory_of(buffer), holder and holder(buffer)
        del buffer
        assert (memory_of(queue.empty(5, "i4")) is memory) == (holder is None), holding
    gate.complete()
    other.finish(PATIENCE)
    assert host.tolist() == [1] * 5


def test_a_call_that_interrupts_another_gets_a_result_of_its_own(ctx):
    """A tracer comes in at every step, as a finalizer or another thread could at any."""
    for turn in itertools.count():
        ctx.pool.trim()
        ctx.queue.empty(5, "i4")
        steps, inner, earlier = itertools.count(), [], sys.gettrace()

        def tracer(frame, event, argument, steps=steps, inner=inner, turn=turn):
            frame.f_trace_opcodes = True
            if next(steps) == turn:
                inner.append(ctx.queue.empty(5, "i4"))
            return tracer

        sys.settrace(tracer)
        try:
            outer = ctx.queue.empty(5, "i4")
        finally:
            sys.settrace(earlier)
        if not inner:
            break
        assert not outer.may_share_memory(inner.pop())
        del outer
    assert turn > 5


def test_the_pool_gets_back_the_results_that_a_queue_keeps(ctx):
    before = ctx.pool.stats().used_bytes
    ctx.queue.fill(ctx.queue.empty(1000, "f4"), 1).wait()
    assert ctx.pool.stats().used_bytes == before
    ctx.queue.empty(1000, "f4")
    ctx.close()
    with pytest.raises(xb.ClosedError):
        ctx.queue.empty(1000, "f4")


def test_a_recorded_result_has_no_contents_before_a_replay(ctx):
    ctx.queue.fill(ctx.queue.empty(2, "i4"), 1)
    with ctx.queue.record() as graph:
        ctx.queue.fill(result := ctx.queue.empty(2, "i4"), 2)
    with pytest.raises(xb.EventFailed, match="no replay"):
        result.get()
    graph.launch()
    assert result.get().tolist() == [2, 2]
