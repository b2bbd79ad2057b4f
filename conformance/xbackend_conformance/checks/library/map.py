"""Rule 7: a map is a command that lasts until its block ends."""

from __future__ import annotations

import asyncio

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import expect_equal, expect_raises
from ._common import (
    N,
    Planted,
    expect_failure,
    expect_held,
    issue,
    mixed,
    mixer,
    ramp,
)

RULE = design_rule(7)
KINDS = {"device": False, "host_visible": True}


@check("library.map.reads_and_writes", "Maps of views show and change the right bytes.", RULE, forms=KINDS)
def reads_and_writes(ctx: xb.Context, visible: bool) -> None:
    x, model = ctx.empty(N, "u4", host_visible=visible), ramp()
    with ctx.queue.map(x, "w") as array:
        array[:] = model
    mixer(ctx)(x, x, 1)
    with ctx.create_queue().map(x[3:100], "rw") as array:
        array += 1
    model = mixed(model, model, 1)
    model[3:100] += 1
    with ctx.queue.map(x.reshape(16, 16), "r") as array:
        expect_equal(array, model.reshape(16, 16), "the mapped array")


@check(
    "library.map.holds_conflicts", "A map holds back conflicting commands, not its queue.", RULE, forms=KINDS
)
def holds_conflicts(ctx: xb.Context, visible: bool) -> None:
    x = ctx.zeros(N, "u4", host_visible=visible)
    with ctx.queue.map(x, "w") as array:
        issue(ctx, "fill", []).event.wait()
        ctx.queue.finish()
        out, read = x.get_async()
        expect_held(ctx, read)
        array[:] = ramp()
    read.wait()
    expect_equal(out, ramp(), "the download")


@check("library.map.conflicting_wait", "A wait that the block itself holds back raises.", RULE, forms=KINDS)
def conflicting_wait(ctx: xb.Context, visible: bool) -> None:
    x = ctx.to_device(ramp(), host_visible=visible)
    with ctx.queue.map(x, "r"):
        expect_equal(x.get(), ramp(), "a read beside a read")
        with expect_raises(xb.Error, "map"):
            x.set(ramp(9))
    with ctx.queue.map(x, "rw"):
        for wait in (x.get, ctx.queue.map(x, "w").__enter__, x.get_async()[1].wait):
            with expect_raises(xb.Error, "map"):
                wait()
    expect_equal(x.get(), ramp(), "the buffer")


@check("library.map.exception", "An exception fails the range of a writing block only.", RULE, forms=KINDS)
def exception(ctx: xb.Context, visible: bool) -> None:
    x, cause = ctx.to_device(ramp(), host_visible=visible), Planted()
    with expect_raises(Planted), ctx.queue.map(x, "r"):
        raise cause
    with expect_raises(Planted), ctx.queue.map(x[:10], "rw"):
        raise cause
    expect_failure(x.get_async()[1], cause)
    expect_equal(x[10:].get(), ramp()[10:], "the rest")


@check(
    "library.map.array_outlives",
    "A mapped array stays valid, and aliases no other buffer.",
    RULE,
    forms=KINDS,
)
def array_outlives(ctx: xb.Context, visible: bool) -> None:
    x = ctx.zeros(N, "u4", host_visible=visible)
    with ctx.queue.map(x, "rw") as array:
        pass
    ctx.queue.finish()
    x.free()
    other = ctx.to_device(ramp(), host_visible=visible)
    other.get()
    array[:] = 1
    expect_equal(other.get(), ramp(), "another buffer")
    ctx.close()
    array += 1
    expect_equal(array, 2, "the array after close")


@check("library.map.async_with", "Tasks take turns at a buffer with async with.", RULE, forms=KINDS)
def async_with(ctx: xb.Context, visible: bool) -> None:
    x = ctx.zeros(N, "u4", host_visible=visible)

    async def turn(k: int) -> None:
        async with ctx.queue.map(x, "rw") as array:
            await asyncio.sleep(0)
            array[:] = mixed(0, array, k)

    async def main() -> None:
        await asyncio.gather(turn(1), turn(2), turn(3))

    asyncio.run(main())
    expect_equal(x.get(), 31 * 33 + 3, "the buffer")
