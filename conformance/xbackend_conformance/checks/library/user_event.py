"""Rule 3: user events stay on the host."""

from __future__ import annotations

import gc
import queue

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import expect, expect_equal, expect_raises
from ._common import (
    COMMANDS,
    expect_failure,
    expect_held,
    issue,
)

RULE = design_rule(3)


@check(
    "library.user_event.holds_back",
    "A command behind a user event runs once it is set.",
    RULE,
    forms=COMMANDS,
)
def holds_back(ctx: xb.Context, kind: str) -> None:
    gate = ctx.user_event()
    command = issue(ctx, kind, [gate])
    expect_held(ctx, command.event)
    expect(command.event.status is xb.Status.QUEUED, "the status QUEUED", command.event)
    if kind in ("download", "host_copy"):
        expect_equal(command.result(), command.before, "the array before the event is set")
    gate.complete()
    command.event.wait()
    expect_equal(command.result(), command.wanted, "the result")


@check("library.user_event.holds_its_queue", "An in-order queue is held behind it; other queues run.", RULE)
def holds_its_queue(ctx: xb.Context) -> None:
    gate = ctx.user_event()
    ctx.queue.marker(wait_for=[gate])
    behind, beside = issue(ctx, "launch", []), issue(ctx, "fill", [], ctx.create_queue())
    beside.event.wait()
    expect_held(ctx, behind.event)
    gate.complete()
    expect_equal(behind.result(), behind.wanted, "the result")


@check("library.user_event.wide_wait_list", "A command waits for the last of many user events.", RULE)
def wide_wait_list(ctx: xb.Context) -> None:
    gates = [ctx.user_event() for _ in range(300)]
    command = issue(ctx, "fill", [*gates, *gates[:5]])
    last = gates.pop(150)
    for gate in reversed(gates):
        gate.complete()
    expect_held(ctx, command.event)
    last.complete()
    expect_equal(command.result(), command.wanted, "the result")


@check("library.user_event.diamond", "A join waits for both of its branches.", RULE)
def diamond(ctx: xb.Context) -> None:
    top, side = ctx.user_event(), ctx.user_event()
    left, right = ctx.create_queue().marker(wait_for=[top]), ctx.create_queue().marker(wait_for=[top, side])
    join = issue(ctx, "copy", [left, right])
    top.complete()
    left.wait()
    expect_held(ctx, right, join.event)
    side.complete()
    expect_equal(join.result(), join.wanted, "the result")


@check("library.user_event.set_once", "Setting a user event twice raises, and changes nothing.", RULE)
def set_once(ctx: xb.Context) -> None:
    gate = ctx.user_event()
    gate.complete()
    for again in (gate.complete, gate.fail):
        with expect_raises(xb.Error):
            again()
    expect(gate.status is xb.Status.COMPLETE, "the status COMPLETE", gate)


@check("library.user_event.dropped_unset", "A user event that is dropped unset fails.", RULE)
def dropped_unset(ctx: xb.Context) -> None:
    gate, heard = ctx.user_event(), queue.SimpleQueue[xb.Event]()
    gate.add_callback(heard.put)
    command = issue(ctx, "fill", [gate])
    del gate
    gc.collect()
    expect_failure(command.event, xb.Error)
    expect_failure(heard.get(), xb.Error)


@check("library.user_event.long_chain", "Thousands of held commands are released in order.", RULE)
def long_chain(ctx: xb.Context) -> None:
    gate, x = ctx.user_event(), ctx.zeros(4, "u4")
    x.add_event(gate)
    for value in range(3000):
        ctx.queue.fill(x, value)
    gate.complete()
    expect_equal(x.get(), 2999, "the buffer")
