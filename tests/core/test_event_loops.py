"""`await` and `async with` under trio, and under anyio on either loop."""

import functools
import threading

import anyio
import numpy as np
import pytest
import trio

import xbackend as xb

PATIENCE = 30


@pytest.fixture(params=["trio", "asyncio"])
def run(request):
    """Runs the function that it decorates."""

    async def limited(main):
        with anyio.fail_after(PATIENCE):
            await main()

    return functools.partial(anyio.run, limited, backend=request.param)


def test_trio_alone(ctx, add):
    x, gate = ctx.zeros(4, "u4"), ctx.user_event()

    async def main():
        added = add(x, x, 1, wait_for=[gate])
        with trio.move_on_after(0.005) as scope:
            await added
        assert scope.cancelled_caught and not added.done()
        (setter := threading.Thread(target=gate.complete)).start()
        with trio.fail_after(PATIENCE):
            await added
            async with ctx.queue.map(x, "r") as array:
                assert array.tolist() == [1] * 4
        setter.join()
        with trio.CancelScope() as scope:
            scope.cancel()
            await added  # done, and a checkpoint all the same
        assert scope.cancelled_caught

    trio.run(main)


def test_cancelling_one_waiter_harms_neither_the_command_nor_the_others(ctx, add, run):
    x, gate, woken = ctx.zeros(4, "u4"), ctx.user_event(), []
    added = add(x, x, 1, wait_for=[gate])

    async def wait():
        await added
        woken.append(x.get().tolist())

    @run
    async def main():
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(wait)
            with anyio.move_on_after(0.005):
                await wait()
            gate.complete()

    assert woken == [[1] * 4] * 3


def test_a_failure_is_raised_and_a_finished_loop_is_left_alone(ctx, run, caplog):
    gate, late, cause = ctx.user_event(), ctx.user_event(), KeyError()

    @run
    async def main():
        with anyio.move_on_after(0.005):
            await late
        await anyio.to_thread.run_sync(gate.fail, cause)
        with pytest.raises(xb.EventFailed) as caught:
            await ctx.queue.marker(wait_for=[gate])
        assert caught.value.__cause__ is cause

    late.complete()
    assert not caplog.records


def test_maps_of_several_tasks_take_turns(ctx, add, run):
    x = ctx.zeros(4, "u4")

    async def count():
        for _ in range(5):
            async with ctx.queue.map(x, "rw") as array:
                seen = array.copy()
                await anyio.lowlevel.checkpoint()
                array[:] = seen + 1
            await add(x, x, 100)

    @run
    async def main():
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(count)

    assert x.get().tolist() == [1515] * 4


def test_a_map_that_is_cancelled_or_times_out_before_its_block_changes_nothing(ctx, run):
    x, gate = ctx.to_device(np.arange(4)), ctx.user_event()
    x.add_event(gate)

    @run
    async def main():
        with anyio.move_on_after(0.005) as scope:
            async with ctx.queue.map(x, "w"):
                pytest.fail("it was held")
        assert scope.cancelled_caught
        with pytest.raises(TimeoutError, match="a user event"):
            async with ctx.queue.map(x, "rw", 0.005):
                pytest.fail("it was held")

    gate.complete()
    assert x.get(PATIENCE).tolist() == [0, 1, 2, 3]


def test_cancelling_inside_a_block_fails_only_what_it_was_writing(ctx, run):
    x = ctx.zeros(4, "u4")

    @run
    async def main():
        for view, mode in (x, "r"), (x[:2], "w"):
            with anyio.CancelScope() as scope:
                async with ctx.queue.map(view, mode):
                    scope.cancel()
                    await anyio.sleep_forever()
            assert scope.cancelled_caught

    assert x[2:].get(PATIENCE).tolist() == [0, 0]
    with pytest.raises(xb.EventFailed, match="Cancelled"):
        x.get(PATIENCE)


def test_a_wait_that_needs_its_own_block_to_end_is_refused(ctx, add, run):
    x = ctx.zeros(4, "u4")

    async def refused():
        with pytest.raises(xb.StateError, match="could never end"):
            await add(x, x, 1)

    async def nested():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(refused)

    @run
    async def main():
        async with ctx.queue.map(x, "r"):
            await refused()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(nested)

    assert x.get().tolist() == [2] * 4


def test_a_loop_of_awaits_lets_other_tasks_run(ctx, run):
    done, turns = ctx.queue.marker(), []

    async def spin():
        while len(turns) < 3:
            await done

    @run
    async def main():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(spin)
            for turn in range(3):
                await anyio.sleep(0.001)
                turns.append(turn)

    assert turns == [0, 1, 2]


def test_neither_is_imported(python, devices_under_test):
    script = """
        import asyncio, sys, xbackend as xb
        async def main():
            await xb.open().queue.marker()
        asyncio.run(main())
        print({"trio", "anyio"} & sys.modules.keys())
    """
    assert python(script, XBACKEND=devices_under_test[0]).stdout == "set()\n"
