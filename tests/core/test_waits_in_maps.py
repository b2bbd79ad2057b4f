"""A wait inside a map's block that needs the block to end is refused, and no other wait is."""

import asyncio
import concurrent.futures
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trio

import xbackend as xb

PATIENCE = 30
SEVERAL_LOOKS = 0.15  # seconds, in which a wait looks for a deadlock more than once
never = lambda: pytest.raises(xb.StateError, match="could never end")  # noqa: E731

WAITS = {
    "wait": lambda queue, x, event: event.wait(PATIENCE),
    "wait_all": lambda queue, x, event: xb.wait_all([event], PATIENCE),
    "result": lambda queue, x, event: event.future().result(PATIENCE),
    "exception": lambda queue, x, event: event.future().exception(PATIENCE),
    "finish": lambda queue, x, event: queue.finish(PATIENCE),
    "get": lambda queue, x, event: x.get(PATIENCE),
    "get of a copy": lambda queue, x, event: x.copy().get(PATIENCE),
    "set": lambda queue, x, event: x.set(np.zeros(4, "u4"), PATIENCE),
    "another map": lambda queue, x, event: queue.map(x, "r", PATIENCE).__enter__(),
    "the event's native": lambda queue, x, event: event.native(PATIENCE),
    "the buffer's native": lambda queue, x, event: x.native(PATIENCE),
    "the queue's native": lambda queue, x, event: queue.native(PATIENCE),
}


def test_blocking_waits(ctx):
    for name, wait in WAITS.items():
        queue, x = ctx.create_queue(), ctx.zeros(4, "u4")
        with queue.map(x, "r"), never():
            wait(queue, x, queue.fill(x, 1))
        assert x.get(PATIENCE).tolist() == [1] * 4, name


async def awaited(event):
    await event


async def in_a_group(event):
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(awaited(event))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def through_wait(event):
    (task,), _ = await asyncio.wait([asyncio.ensure_future(event)])
    task.result()


async def through_as_completed(event):
    for each in asyncio.as_completed([asyncio.ensure_future(event)]):
        await each


async def first_of(*awaitables, when=asyncio.FIRST_COMPLETED):
    done, _ = await asyncio.wait(map(asyncio.ensure_future, awaitables), return_when=when)
    for task in done:
        task.result()


async def first_to_complete(*awaitables):
    await next(iter(asyncio.as_completed(awaitables)))


AWAITS = {
    "await": awaited,
    "a task": lambda event: asyncio.create_task(awaited(event)),
    "gather": asyncio.gather,
    "nested gather": lambda event: asyncio.gather(asyncio.gather(event), asyncio.sleep(0)),
    "a task group": in_a_group,
    "wait_for": lambda event: asyncio.wait_for(event, PATIENCE),
    "shield": asyncio.shield,
    "wait": through_wait,
    "as_completed": through_as_completed,
    "the first of two": lambda event: first_of(awaited(event), awaited(event)),
    "the first exception": lambda event: first_of(
        awaited(event), awaited(event), asyncio.sleep(0), when=asyncio.FIRST_EXCEPTION
    ),
    "as_completed of two": lambda event: first_to_complete(awaited(event), awaited(event)),
    "wrap_future": lambda event: asyncio.wrap_future(event.future()),
    "a shielded future": lambda event: asyncio.shield(asyncio.wrap_future(event.future())),
    "to_thread": lambda event: asyncio.to_thread(event.wait),
    "a loop in another thread": lambda event: asyncio.to_thread(asyncio.run, awaited(event)),
}


@pytest.mark.parametrize("name", AWAITS)
def test_awaits(ctx, name):
    x = ctx.zeros(4, "u4")

    async def main():
        async with asyncio.timeout(PATIENCE), ctx.queue.map(x, "r"):
            with never():
                await AWAITS[name](ctx.queue.fill(x, 1))

    asyncio.run(main())
    assert x.get(PATIENCE).tolist() == [1] * 4


@pytest.mark.parametrize("first", [first_of, first_to_complete])
def test_a_block_may_wait_for_the_first_of_several_if_one_can_end(ctx, first):
    x = ctx.zeros(4, "u4")

    async def main():
        async with asyncio.timeout(PATIENCE):
            async with ctx.queue.map(x, "r"):
                task = asyncio.create_task(awaited(ctx.queue.fill(x, 1)))
                await first(task, asyncio.sleep(SEVERAL_LOOKS))
            await task

    asyncio.run(main())
    assert x.get(PATIENCE).tolist() == [1] * 4


def test_a_task_that_the_block_does_not_wait_for_may_wait_for_the_block(ctx):
    x = ctx.zeros(4, "u4")

    async def main():
        async with asyncio.timeout(PATIENCE):
            async with ctx.queue.map(x, "r"):
                task = asyncio.create_task(awaited(ctx.queue.fill(x, 1)))
                assert not (await asyncio.wait([task], timeout=0.06))[0]
            await task

    asyncio.run(main())


def test_two_threads_that_each_need_the_others_block(ctx):
    buffers, both_inside = [ctx.zeros(4, "u4") for _ in range(2)], threading.Barrier(2)

    def cross(mine, theirs):
        with ctx.create_queue().map(mine, "rw") as array:
            array[:] = 5
            both_inside.wait(PATIENCE)
            try:
                return int(theirs.get(PATIENCE)[0])
            except xb.StateError:
                return "refused"

    with ThreadPoolExecutor(2) as threads:
        assert set(threads.map(cross, buffers, buffers[::-1])) in ({5, "refused"}, {"refused"})


def first_result(*futures):
    concurrent.futures.wait(futures, return_when=concurrent.futures.FIRST_COMPLETED).done.pop().result()


def next_result(*futures):
    next(concurrent.futures.as_completed(futures)).result()


def in_a_running_loop(threads, event):
    loop = asyncio.new_event_loop()
    running = threads.submit(loop.run_forever)
    try:
        asyncio.run_coroutine_threadsafe(awaited(event), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        running.result(PATIENCE)
        loop.close()


INDIRECT_WAITS = {
    "a pool": lambda threads, event: threads.submit(event.wait).result(),
    "the first of a pool's": lambda threads, event: first_result(*(threads.submit(event.wait) for _ in "ab")),
    "as_completed of a pool's": lambda threads, event: next_result(threads.submit(event.wait)),
    "the first of the event's futures": lambda threads, event: first_result(event.future()),
    "as_completed of the event's": lambda threads, event: next_result(event.future()),
    "asyncio": lambda threads, event: asyncio.run(awaited(event)),
    "asyncio and a thread": lambda threads, event: asyncio.run(asyncio.to_thread(event.wait)),
    "asyncio in a pool": lambda threads, event: threads.submit(asyncio.run, awaited(event)).result(),
    "run_coroutine_threadsafe": in_a_running_loop,
    "trio": lambda threads, event: trio.run(awaited, event),
    "trio in a pool": lambda threads, event: threads.submit(trio.run, awaited, event).result(),
}


@pytest.mark.parametrize("name", INDIRECT_WAITS)
def test_a_block_that_waits_through_a_thread_a_future_or_a_loop(ctx, name):
    x = ctx.zeros(4, "u4")
    with ThreadPoolExecutor(2) as threads, ctx.queue.map(x, "r"), never():
        INDIRECT_WAITS[name](threads, ctx.queue.fill(x, 1))
    assert x.get(PATIENCE).tolist() == [1] * 4


@pytest.mark.parametrize("first", [first_result, next_result])
def test_a_block_may_wait_for_the_first_of_several_futures_if_one_can_end(ctx, first):
    x = ctx.zeros(4, "u4")
    with ThreadPoolExecutor(1) as threads, ctx.queue.map(x, "r"):
        future = ctx.queue.fill(x, 1).future()
        first(future, threads.submit(threading.Event().wait, SEVERAL_LOOKS))
    assert future.exception(PATIENCE) is None


def test_two_tasks_that_each_need_the_others_block(ctx):
    async def cross(mine, theirs, both_inside):
        async with ctx.create_queue().map(mine, "rw"):
            await both_inside.wait()
            await ctx.create_queue().fill(theirs, 1)

    async def main():
        x, y, both_inside = ctx.zeros(4, "u4"), ctx.zeros(4, "u4"), asyncio.Barrier(2)
        async with asyncio.timeout(PATIENCE):
            return await asyncio.gather(
                cross(x, y, both_inside), cross(y, x, both_inside), return_exceptions=True
            )

    assert xb.StateError in map(type, asyncio.run(main()))


def test_another_thread_may_wait_for_the_block(ctx):
    x = ctx.zeros(4, "u4")
    with ThreadPoolExecutor(1) as threads:
        with ctx.queue.map(x, "w") as array:
            with pytest.raises(TimeoutError, match="whose block is open"):
                threads.submit(x.get, 0.005).result()
            reading, array[:] = threads.submit(x.get, PATIENCE), 5
            assert not ctx.zeros(4, "u4").get(PATIENCE).any()
        assert reading.result().tolist() == [5] * 4


def test_a_child_forked_inside_a_map_keeps_its_exit_code(python, devices_under_test):
    script = f"""
        import os, sys, xbackend as xb
        ctx = xb.open({devices_under_test[0]!r})
        with ctx.queue.map(ctx.zeros(4, "u4"), "rw"):
            if not os.fork():
                sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(script, timeout=PATIENCE).stdout == "7\n"
