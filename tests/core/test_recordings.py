"""A recording takes exactly its block's commands, and nothing that a replay needs runs only once."""

import asyncio
import contextlib
import gc
import signal
import weakref

import numpy as np
import pytest
import trio

import xbackend as xb

PATIENCE = 30


@pytest.fixture
def bump(add):
    return lambda x, **options: add(x, x, 1, **options)


def replayed(graph, *buffers):
    for _ in range(3):
        graph.launch()
    return [buffer.get(PATIENCE).tolist() for buffer in buffers]


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_another_task_runs_its_command_once(ctx, bump, library):
    ours, theirs = ctx.zeros(1, "u4"), ctx.zeros(1, "u4")

    async def serve(inside, served):
        await inside.wait()
        bump(theirs)
        served.set()

    async def record(inside, served):
        with ctx.queue.record() as graph:
            bump(ours)
            inside.set()
            await served.wait()
        return graph

    async def with_asyncio():
        events = asyncio.Event(), asyncio.Event()
        return (await asyncio.gather(serve(*events), record(*events)))[1]

    async def with_trio():
        events = trio.Event(), trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve, *events)
            return await record(*events)

    graph = asyncio.run(with_asyncio()) if library == "asyncio" else trio.run(with_trio)
    assert replayed(graph, ours, theirs) == [[3], [1]]


def test_a_task_started_inside_is_recorded_if_awaited_and_refused_if_not(ctx, bump):
    x = ctx.zeros(1, "u4")

    async def step():
        bump(x)

    async def main():
        with ctx.queue.record() as graph:
            await asyncio.gather(step(), asyncio.wait_for(step(), PATIENCE))
            loose, ended = asyncio.create_task(step()), asyncio.Event()
            loose.add_done_callback(lambda _: ended.set())
            await ended.wait()
        assert isinstance(loose.exception(), xb.StateError)
        return graph

    assert replayed(asyncio.run(main()), x) == [[6]]


def test_a_loop_that_runs_inside_the_block_is_recorded(ctx, bump):
    async def step():
        bump(x)

    x = ctx.zeros(1, "u4")
    with ctx.queue.record() as graph:
        asyncio.run(step())
    assert replayed(graph, x) == [[3]]


def with_del(action):
    return type("Owner", (), {"__del__": lambda self: action()})()


def in_a_cycle(action):
    owner = with_del(action)
    owner.me = owner
    del owner
    gc.collect()


def by_finalize(action):
    weakref.finalize(np.zeros(1), action)


def by_weak_reference(action):
    reference = weakref.ref(array := np.zeros(1), lambda _: action())
    del array
    assert reference() is None


def by_generator(action):
    def steps():
        try:
            yield
        finally:
            action()

    next(steps())


def by_signal(action):
    earlier = signal.signal(signal.SIGUSR2, lambda *_: action())
    try:
        signal.raise_signal(signal.SIGUSR2)
    finally:
        signal.signal(signal.SIGUSR2, earlier)


@pytest.mark.parametrize(
    "way", [with_del, in_a_cycle, by_finalize, by_weak_reference, by_generator, by_signal]
)
def test_a_finalizer_or_handler_runs_its_command_once(ctx, bump, way):
    ours, theirs = ctx.zeros(1, "u4"), ctx.zeros(1, "u4")
    with ctx.queue.record() as graph:
        way(lambda: bump(theirs))
        bump(ours)
    assert replayed(graph, ours, theirs) == [[3], [1]]


def test_a_block_may_be_opened_by_a_wrapper(ctx, bump):
    @contextlib.contextmanager
    def recording():
        with ctx.queue.record() as graph:
            yield graph

    x = ctx.zeros(1, "u4")
    with recording() as first:
        bump(x)
    with contextlib.ExitStack() as stack:
        second = stack.enter_context(ctx.queue.record())
        bump(x)
    assert replayed(first, x) + replayed(second, x) == [[3], [6]]


def write_in_a_map(ctx, x):
    with ctx.create_queue().map(x, "w") as array:
        array[:] = 5


WRITES = {
    "set": lambda ctx, x: x.set(np.full(2, 5, "u4")),
    "set of a view": lambda ctx, x: x[1:].set(np.full(1, 5, "u4")),
    "another queue": lambda ctx, x: ctx.create_queue().fill(x, 5),
    "a map": write_in_a_map,
}


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.parametrize("use", ["read", "written"])
@pytest.mark.parametrize("comes_first", [True, False])
def test_a_write_at_once_to_what_is_recorded_raises(ctx, name, use, comes_first):
    x, y = ctx.zeros(2, "u4"), ctx.zeros(2, "u4")
    calls = [lambda: WRITES[name](ctx, x), lambda: ctx.queue.copy(*((y, x) if use == "read" else (x, y)))]
    first, second = calls if comes_first else calls[::-1]
    with ctx.queue.record():
        first()
        with pytest.raises(xb.StateError, match=r"leave|reads what"):
            second()


@pytest.mark.parametrize("use", ["read", "written"])
def test_what_is_recorded_cannot_be_handed_to_native_code(ctx, use):
    x, y = ctx.zeros(2, "u4"), ctx.zeros(2, "u4")
    with ctx.queue.record():
        for _ in ("before", "after"):
            with pytest.raises(xb.StateError, match="leave out"):
                x.native()
            ctx.queue.copy(*((y, x) if use == "read" else (x, y)))


def test_a_write_at_once_to_anything_else_runs(ctx, bump):
    x = ctx.zeros(2, "u4")
    with ctx.queue.record() as graph:
        bump(x[:1])
        x[1:].set(np.full(1, 9, "u4"))
    assert replayed(graph, x) == [[3, 9]]


def test_a_download_at_once_into_a_recorded_array_raises(ctx):
    x, y, array = ctx.zeros(2, "u4"), ctx.zeros(2, "u4"), np.zeros(2, "u4")
    with ctx.queue.record():
        x.get(out=array)
        with pytest.raises(xb.StateError, match="written at once"):
            ctx.queue.copy(y, array)


def test_what_the_block_uploads_is_restored_only_if_the_block_changes_it(ctx, add, bump):
    out = ctx.zeros((3, 2), "u4")
    with ctx.queue.record() as graph:
        changed, table = ctx.to_device(np.array([1, 2], "u4")), ctx.to_device(np.array([10, 20], "u4"))
        out[0] = changed
        bump(changed)
        out[1] = changed
        add(table, out[2], 0)
    table.set(np.array([30, 40], "u4"))
    assert replayed(graph, out) == [[[1, 2], [2, 3], [30, 40]]]


def test_an_assignment_to_another_context_is_replayed(ctx, other, bump):
    x, y = ctx.zeros(2, "u4"), other.zeros((2, 2), "u4")
    with ctx.queue.record() as graph:
        bump(x)
        y[:] = x
    assert replayed(graph, y) == [[[3, 3], [3, 3]]]


def test_a_result_cannot_be_read_before_a_replay(ctx):
    total = ctx.reduction("const uint *x", "x[i]", "a + b", 0, "u4")
    x = ctx.to_device(np.array([1, 2], "u4"))
    with ctx.queue.record() as graph:
        results = total(x), x.copy()
    for result in results:
        with pytest.raises(xb.EventFailed, match="no replay has run"):
            result.get(PATIENCE)
    assert replayed(graph, *results) == [3, [1, 2]]


def test_a_graph_keeps_the_memory_of_the_buffers_that_it_made(ctx, add):
    out = ctx.zeros(1 << 21, "u4")
    with ctx.queue.record() as inner:
        add(ctx.to_device(np.full(out.size, 7, "u4")), out, 0)
    with ctx.queue.record() as graph:
        inner.launch()
    del inner
    for _ in range(3):
        graph.launch()
        for _ in range(4):  # each would take over a dropped block
            ctx.zeros(out.size, "u4")
    assert set(out.get(PATIENCE)) == {7}


def test_the_event_of_a_recorded_command_cannot_be_added_to_a_buffer(ctx):
    x = ctx.zeros(4, "u4")
    with ctx.queue.record():
        recorded = ctx.queue.fill(x, 1)
    with pytest.raises(xb.StateError, match=r"graph\.launch"):
        x.add_event(recorded)
    assert not x.get().any()


def test_work_that_the_block_gives_to_a_thread_is_not_left_out_in_silence(ctx):
    x = ctx.zeros(4, "u4")

    async def main():
        with ctx.queue.record() as graph:
            ctx.queue.copy(x, await asyncio.to_thread(ctx.to_device, np.full(4, 3, "u4")))
            with pytest.raises(xb.StateError, match="to_thread"):
                await asyncio.to_thread(ctx.queue.fill, x, 1)
            with pytest.raises(xb.StateError, match="leave it out"):
                await asyncio.to_thread(x.set, np.ones(4, "u4"))
        await asyncio.to_thread(graph.launch)

    asyncio.run(main())
    assert x.get().tolist() == [3] * 4
