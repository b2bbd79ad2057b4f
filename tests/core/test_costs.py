"""What a call costs doesn't grow with what came before it. Lines run are counted, so no clock is involved."""

import asyncio
import sys
import threading

import numpy as np
import pytest
from bindings import foreign_memory

import xbackend as xb
from xbackend.plugin import RUNNING, ForwardingSession

PATIENCE = 30
CASES = {}


class Stalling(ForwardingSession):
    stalled, answers_only, is_lost, victim = False, None, False, None

    def status(self, event):
        if self.stalled and threading.current_thread() is not self.answers_only:
            return RUNNING
        status = self.inner.status(event)
        return -5 if (self.is_lost or event is self.victim) and status == 0 else status


def lines_run(call):
    count, earlier = 0, sys.gettrace()

    def tracer(frame, event, argument):
        nonlocal count
        count += 1
        return tracer

    sys.settrace(tracer)
    try:
        call()
    finally:
        sys.settrace(earlier)
    return count


def case(prepare):
    """The function prepares for `n` steps, and returns the call that makes them."""
    CASES[prepare.__name__] = prepare


@case
def recording_rows(ctx, n):
    x = ctx.zeros((2 * n, 4), "u4")

    def record():
        with ctx.queue.record():
            for row in range(n):
                ctx.queue.copy(x[2 * row], x[2 * row + 1])

    return record


@case
def recording_arrays(ctx, n):
    x, arrays = ctx.zeros(4, "u4"), [np.zeros(4, "u4") for _ in range(n)]

    def record():
        with ctx.queue.record():
            for array in arrays:
                ctx.queue.copy(array, x)

    return record


@case
def recording_temporaries(ctx, n):
    def record():
        with ctx.queue.record():
            for _ in range(n):
                ctx.queue.copy(ctx.zeros(4, "u4"), ctx.to_device(np.ones(4, "u4")))

    return record


@case
def sizes_with_the_pool_off(ctx, n):
    ctx.pool.enabled = False
    return lambda: [ctx.empty(size + 1, "u1").nbytes for size in range(n)]


@case
def misses_in_a_pool_past_its_idle_limit(ctx, n):
    large, idle = ctx.empty(ctx.device.memory // 2, "u1"), [ctx.empty(4, "u1") for _ in range(n)]
    del idle
    return lambda: [large, *(ctx.empty(64, "u1") for _ in range(n))]


@case
def wrapping_exports(ctx, n):
    ours = [ctx.empty(4, "u4") for _ in range(n)]
    return lambda: [ctx.wrap(buffer.native(), dtype="u4") for buffer in ours]


def backlog(ctx, n, out_of_order):
    queue, ctx._engine.session.stalled = ctx.create_queue(out_of_order=out_of_order), True
    first = queue.marker()
    return lambda: [queue.fill(ctx.empty(4, "u4"), 1, wait_for=[first]) for _ in range(n)]


@case
def temporaries_behind_a_backlog(ctx, n):
    return backlog(ctx, n, False)


@case
def temporaries_behind_a_backlog_out_of_order(ctx, n):
    return backlog(ctx, n, True)


@case
def markers_out_of_order(ctx, n):
    queue, gate, x = ctx.create_queue(out_of_order=True), ctx.user_event(), ctx.empty((n, 4), "u4")
    return lambda: [(queue.fill(x[row], 1, wait_for=[gate]), queue.marker()) for row in range(n)]


def chain(ctx, n):
    gate, x = ctx.user_event(), ctx.zeros(8, "u4")
    x.get()  # or a failed chain might wait for the zeros, and do less
    for step in range(n):
        ctx.queue.copy(*[x[:4], x[4:]][:: 1 if step % 2 else -1], wait_for=[gate])
    return gate


@case
def releasing_a_chain(ctx, n):
    return chain(ctx, n).complete


@case
def failing_a_chain(ctx, n):
    return chain(ctx, n).fail


@case
def failing_a_chain_that_keeps_its_place(ctx, n):
    first, gate, x = ctx.user_event(), ctx.user_event(), ctx.empty(4, "u4")
    ctx.queue.marker(wait_for=[first])
    for _ in range(n):
        ctx.queue.fill(x, 1, wait_for=[gate])
    return lambda: (gate.fail(), first.complete())


@case
def one_command_behind_many_user_events(ctx, n):
    gates = [ctx.user_event() for _ in range(n)]
    ctx.queue.marker(wait_for=gates)
    return lambda: [gate.complete() for gate in gates]


@case
def downloads_into_many_arrays(ctx, n):
    gate, x = ctx.user_event(), ctx.zeros(4, "u4")
    return lambda: [x.get_async(wait_for=[gate]) for _ in range(n)]


def rows_and_wholes(ctx, n, writer, reader, take_turns):
    gate, x, y = ctx.user_event(), ctx.zeros((n, 4), "u4"), ctx.zeros((n, 4), "u4")
    ctx.queue.marker(wait_for=[gate]), x.add_event(gate)

    def steps():
        for row in range(n):
            writer(x[row])
            if take_turns:
                reader(y, x)
        for _ in range(0 if take_turns else n):
            reader(y, x)
        gate.complete()

    return steps


@case
def row_writers_then_whole_readers(ctx, n):
    return rows_and_wholes(ctx, n, lambda row: ctx.queue.fill(row, 1), ctx.create_queue().copy, False)


@case
def row_writers_of_no_queue_then_whole_readers(ctx, n):
    return rows_and_wholes(ctx, n, lambda row: row.__setitem__(..., 1), ctx.queue.copy, False)


@case
def row_writers_and_whole_readers_in_turn(ctx, n):
    return rows_and_wholes(ctx, n, lambda row: ctx.queue.fill(row, 1), ctx.create_queue().copy, True)


@case
def whole_readers_of_no_queue_then_row_writers(ctx, n):
    gate, x = ctx.user_event(), ctx.zeros((n, 4), "u4")
    return lambda: [
        *(x.get_async(wait_for=[gate]) for _ in range(n)),
        *(ctx.queue.fill(x[row], 1) for row in range(n)),
    ]


def columns(ctx, n):
    x = ctx.zeros((4, n), "u4")
    x.get()
    return ctx.user_event(), x, [x[:, column] for column in range(n)]


@case
def column_readers_of_no_queue(ctx, n):
    gate, _, parts = columns(ctx, n)
    return lambda: [part.get_async(wait_for=[gate]) for part in parts]


@case
def column_readers_out_of_order(ctx, n):
    (gate, _, parts), queue = columns(ctx, n), ctx.create_queue(out_of_order=True)
    return lambda: [queue.copy(ctx.empty(4, "u4"), part, wait_for=[gate]) for part in parts]


@case
def row_writers_then_column_readers(ctx, n):
    gate, x, y = ctx.user_event(), ctx.empty((n, n), "u1"), ctx.empty(n, "u1")
    queue = ctx.create_queue(out_of_order=True)
    for row in range(n):
        queue.fill(x[row], 1, wait_for=[gate])
    return lambda: [*(ctx.queue.copy(y, x[:, column]) for column in range(n)), gate.complete()]


@case
def failing_column_writers(ctx, n):
    gate, _, parts = columns(ctx, n)
    for part in parts:
        ctx.queue.fill(part, 1, wait_for=[gate])
    return gate.fail


@case
def rows_that_fail_one_by_one_and_are_read_and_mended(ctx, n):
    x = ctx.zeros((n, 2, 4), "u4")
    x.get()

    def steps():
        for row in range(n):
            ctx.queue.fill(x[row, 0], 1, wait_for=[gate := ctx.user_event()])
            gate.fail()
        for row in range(n):
            x.get_async()
            ctx.queue.fill(x[row, 0], 2)

    return steps


@case
def a_lost_device(ctx, n):
    session, x = ctx._engine.session, ctx.empty((n, 4), "u4")
    session.stalled = True
    last = [ctx.queue.fill(x[row], 1) for row in range(n)][-1]
    session.inner.finish(ctx.queue._order.home.native)

    def steps():
        session.is_lost, session.stalled = True, False
        assert last.status is xb.Status.FAILED

    return steps


@case
def checks_that_all_fail(ctx, n):
    session, flag, x = ctx._engine.session, ctx.to_device(np.ones(1, "u4")), ctx.empty((n, 4), "u4")
    session.stalled = True
    events = [ctx.queue.check(flag, IndexError(row), [x[row]]) for row in range(n)]
    session.inner.finish(ctx.queue._order.home.native)

    def steps():
        session.answers_only = threading.current_thread()  # or the watcher might do the work
        assert all(event.status is xb.Status.FAILED for event in events)

    return steps


def as_tasks(coroutines):
    async def main():
        await asyncio.gather(*coroutines)

    return lambda: asyncio.run(main())


@case
def tasks_that_map_one_buffer(ctx, n):
    async def increment(x):
        async with ctx.queue.map(x, "rw") as array:
            await asyncio.sleep(0)
            array += 1

    return as_tasks(map(increment, [ctx.zeros(4, "u4")] * n))


@case
def tasks_inside_a_recording(ctx, n):
    async def fill(row):
        ctx.queue.fill(row, 1)

    async def record(x):
        with ctx.queue.record():
            await asyncio.gather(*(fill(x[row]) for row in range(n)))

    return as_tasks([record(ctx.zeros((n, 4), "u4"))])


@pytest.mark.one_device
@pytest.mark.backend("opencl")
@pytest.mark.parametrize("name", CASES)
def test_cost_is_linear(altered, name):
    counts = []
    for n in (100, 500):
        ctx = altered(Stalling, memory=1 << 20)
        try:
            counts.append(lines_run(CASES[name](ctx, n)))
        finally:
            ctx._engine.session.stalled = False
        ctx.close(PATIENCE)
    assert counts[1] < 8 * counts[0]


def test_failures_on_many_wrappers_of_one_array_cost_in_proportion(ctx):
    counts, queue = [], ctx.create_queue()
    for n in (100, 500):
        native, gate = foreign_memory(ctx, 16), ctx.user_event()
        wrappers = [ctx.wrap(native, dtype="u4") for _ in range(n)]
        wrappers[0].get(PATIENCE)  # or the failed commands might wait for the wrapping, and do less
        for wrapper in wrappers:
            queue.fill(wrapper, 1, wait_for=[gate])
        counts.append(lines_run(gate.fail))
        with pytest.raises(xb.EventFailed):
            wrappers[0].get(PATIENCE)
    assert counts[1] < 8 * counts[0]


@pytest.mark.one_device
@pytest.mark.backend("opencl")
def test_an_abort_does_not_slow_later_launches(altered):
    class Aborting(Stalling):
        def fill(self, *args):
            self.victim = self.inner.fill(*args)
            return self.victim

    ctx = altered(Aborting, without=["failure_is_final"])
    kernel, x = ctx.elementwise("uint *x", "x[i] += 1;"), ctx.to_device(np.zeros(4, "u4"))

    def cheapest_launch():
        return min(lines_run(lambda: kernel(x)) for _ in range(20))

    before = cheapest_launch()
    with pytest.raises(xb.EventFailed):
        ctx.queue.fill(x, 9).wait(PATIENCE)
    x.set(np.zeros(4, "u4"), PATIENCE)
    assert cheapest_launch() <= 1.1 * before
    assert x.get(PATIENCE).tolist() == [20] * 4


@pytest.mark.parametrize("hold", ["a user event", "the device"])
@pytest.mark.parametrize("is_exported", [False, True])
def test_polling_get_costs_one_download(altered, hold, is_exported):
    class Counting(Stalling):
        reads = 0

        def read(self, *args):
            self.reads += 1
            return self.inner.read(*args)

    ctx = altered(Counting)
    session, x, gate = ctx._engine.session, ctx.zeros(8, "u4"), ctx.user_event()
    if is_exported:  # then nothing tells whether it has been written since
        x.native()
    session.stalled = hold == "the device"
    ctx.queue.fill(x, 1, wait_for=[gate] * (hold == "a user event"))
    for _ in range(20):
        with pytest.raises(TimeoutError):
            x.get(0)
    session.stalled = False
    gate.complete()
    assert x.get(PATIENCE).tolist() == [1] * 8
    assert session.reads <= 1 + is_exported


@pytest.mark.parametrize("part", [np.s_[:], np.s_[2:]], ids=["whole", "part"])
def test_a_get_after_a_timeout_sees_later_writes(ctx, part):
    x, gate = ctx.zeros(4, "u4"), ctx.user_event()
    ctx.queue.fill(x, 1, wait_for=[gate])
    with pytest.raises(TimeoutError):
        x.get(0)
    gate.complete()
    ctx.queue.finish(PATIENCE)
    ctx.queue.fill(x[part], 2)
    assert x.get()[-1] == 2


def test_a_trace_ends_while_another_thread_keeps_the_device_busy(altered, tmp_path):
    class NeverIdle(ForwardingSession):
        """The newest marker seems to be running."""

        newest, busy = None, True

        def marker(self, *args):
            self.newest = self.inner.marker(*args)
            return self.newest

        def status(self, event):
            return RUNNING if self.busy and event is self.newest else self.inner.status(event)

    ctx, ended = altered(NeverIdle), threading.Event()

    def enqueue():
        for _ in range(PATIENCE * 200):
            if ended.wait(0.005):
                break
            ctx.queue.marker()
        ctx._engine.session.busy = False

    with xb.trace(tmp_path / "trace.json"):
        ctx.queue.marker()
        (thread := threading.Thread(target=enqueue)).start()
    was_busy = ctx._engine.session.busy
    ended.set()
    thread.join()
    assert was_busy
