"""A wait inside a map's block that needs the block to end is refused, and no other wait is."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xbackend as xb

PATIENCE = 30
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
    "wrap_future": lambda event: asyncio.wrap_future(event.future()),
    "a shielded future": lambda event: asyncio.shield(asyncio.wrap_future(event.future())),
    "to_thread": lambda event: asyncio.to_thread(event.wait),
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


def test_a_block_that_waits_for_a_thread_that_needs_it(ctx):
    x = ctx.zeros(4, "u4")
    with ThreadPoolExecutor(1) as threads, ctx.queue.map(x, "w"), never():
        threads.submit(x.get).result()


def test_a_loop_that_runs_inside_a_block(ctx):
    x = ctx.zeros(4, "u4")
    with ctx.queue.map(x, "r"), never():
        asyncio.run(awaited(ctx.queue.fill(x, 1)))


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
