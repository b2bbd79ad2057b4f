"""Rule 4: failure travels along wait_for and read-after-write, and no further."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import expect_equal, expect_raises
from ._common import (
    COMMANDS,
    N,
    Planted,
    expect_failure,
    expect_held,
    failed_event,
    issue,
    mixer,
    ramp,
    spoiled,
)

RULE = design_rule(4)


@check(
    "library.failure.never_runs",
    "A command behind an event that fails, before or after the enqueue, fails and never runs.",
    RULE,
    forms=COMMANDS,
)
def never_runs(ctx: xb.Context, kind: str) -> None:
    gate, cause = ctx.user_event(), Planted()
    early = issue(ctx, kind, [gate])
    gate.fail(cause)
    for command in (early, issue(ctx, kind, [gate])):
        expect_failure(command.event, cause)
        ctx.queue.finish()
        expect_equal(command.result(), command.before, "what the command would have written")


@check("library.failure.travels_with_data", "Readers of a failed write fail with the first cause.", RULE)
def travels_with_data(ctx: xb.Context) -> None:
    gate, cause, host = ctx.user_event(), Planted(), np.zeros(N, "u4")
    a, b, c = (ctx.zeros(N, "u4") for _ in range(3))
    ctx.queue.fill(a, 1, wait_for=[gate])
    mixer(ctx)(a, b, 1, queue=ctx.create_queue())
    ctx.queue.copy(host, b)
    ctx.create_queue().copy(c, host)
    gate.fail(cause)
    expect_failure(c.get_async()[1], cause)


@check("library.failure.spares_unrelated", "Other work on the queue of a failed command runs.", RULE)
def spares_unrelated(ctx: xb.Context) -> None:
    gate, never = ctx.user_event(), ctx.user_event()
    doomed, unrelated = issue(ctx, "fill", [never, gate]), issue(ctx, "launch", [])
    gate.fail()
    expect_failure(doomed.event, xb.Error)
    expect_equal(unrelated.result(), unrelated.wanted, "the unrelated result")
    ctx.queue.marker().wait()


@check("library.failure.spares_later_writers", "A write after a failed read or write succeeds.", RULE)
def spares_later_writers(ctx: xb.Context) -> None:
    gate, x = ctx.user_event(), ctx.zeros(N, "u4")
    ctx.create_queue().copy(np.empty(N, "u4"), x, wait_for=[gate])
    ctx.create_queue().fill(x, 1, wait_for=[gate])
    ctx.queue.fill(x, 2)
    gate.fail()
    expect_equal(x.get(), 2, "the buffer")


@check("library.failure.keeps_order", "A failed command still orders its neighbours.", RULE)
def keeps_order(ctx: xb.Context) -> None:
    gate, x, out = ctx.user_event(), ctx.to_device(ramp()), np.zeros(N, "u4")
    reader = ctx.create_queue().copy(out, x, wait_for=[gate])
    expect_failure(ctx.create_queue().fill(x, 1, wait_for=[failed_event(ctx)[0]]), Planted)
    expect_held(ctx, ctx.create_queue().fill(x, 2))
    gate.complete()
    reader.wait()
    expect_equal(out, ramp(), "what the first reader saw")


@check(
    "library.failure.stale_bytes_raise", "Only the bytes that a failed write missed raise when read.", RULE
)
def stale_bytes_raise(ctx: xb.Context) -> None:
    x, cause = spoiled(ctx)
    ctx.queue.fill(x[:100], 4)
    expect_equal(x[:100].get(), 4, "the overwritten part")
    for _ in range(2):
        expect_failure(x[99:101].get_async()[1], cause)
    with expect_raises(xb.EventFailed), ctx.queue.map(x, "r"):
        pass


@check(
    "library.failure.cleared",
    "Overwriting failed bytes, or accepting them, makes them readable.",
    RULE,
    forms=["copy", "fill", "set", "map", "kernel", "clear_error"],
)
def cleared(ctx: xb.Context, how: str) -> None:
    x, wanted = spoiled(ctx)[0], np.full(N, 7, "u4")
    if how == "map":
        with ctx.queue.map(x, "w") as array:
            array[:] = wanted
    else:
        cures: dict[str, Callable[[], object]] = {
            "copy": lambda: ctx.queue.copy(x, ctx.to_device(wanted)),
            "fill": lambda: ctx.queue.fill(x, 7),
            "set": lambda: x.set(wanted),
            "kernel": lambda: ctx.elementwise("uint *x", "x[i] = 7;").with_access(x="w")(x),
            "clear_error": x.clear_error,
        }
        cures[how]()
    expect_equal(x.get(), ramp() if how == "clear_error" else wanted, "the buffer")


@check("library.failure.host_array", "A failed download spoils its array until the host refills it.", RULE)
def host_array(ctx: xb.Context) -> None:
    (x, cause), y, host = spoiled(ctx), ctx.zeros(N, "u4"), np.zeros(N, "u4")
    ctx.queue.copy(host, x)
    expect_failure(ctx.queue.copy(y, host), cause)
    host[:] = 5
    ctx.queue.copy(y, host)
    expect_equal(y.get(), 5, "the buffer")
