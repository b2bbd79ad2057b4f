"""Rule 5: a callback runs exactly once."""

from __future__ import annotations

import asyncio
import itertools
import logging
import queue
import threading
from typing import Any

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import eventually, expect, expect_equal
from ._common import (
    COMMANDS,
    N,
    Planted,
    expect_held,
    issue,
    ramp,
)

RULE = design_rule(5)


def drain(event: xb.Event) -> None:
    """Return once the callbacks already added to the event have run."""
    ran = threading.Event()
    event.add_callback(lambda _: ran.set())
    ran.wait()


@check("library.callback.once_after_gate", "A callback runs once, after its command.", RULE, forms=COMMANDS)
def once_after_gate(ctx: xb.Context, kind: str) -> None:
    gate, calls = ctx.user_event(), []
    command = issue(ctx, kind, [gate])
    command.event.add_callback(lambda event: calls.append((event, event.status, command.result().tolist())))
    expect_held(ctx, command.event)
    expect(not calls, "no call before the user event is set", calls)
    gate.complete()
    drain(command.event)
    expect(
        calls == [(command.event, xb.Status.COMPLETE, command.wanted.tolist())],
        "one call, with the data",
        calls,
    )


@check("library.callback.on_failure", "A callback runs when its command fails.", RULE)
def on_failure(ctx: xb.Context) -> None:
    gate, statuses = ctx.user_event(), []
    event = issue(ctx, "fill", [gate]).event
    event.add_callback(lambda event: statuses.append(event.status))
    gate.fail()
    drain(event)
    expect(statuses == [xb.Status.FAILED], "one call, with FAILED", statuses)


@check("library.callback.in_order_added", "Callbacks run in the order added, late ones too.", RULE)
def in_order_added(ctx: xb.Context) -> None:
    gate, calls = ctx.user_event(), []
    event = ctx.queue.marker(wait_for=[gate])
    for number in range(600):
        event.add_callback(lambda _, number=number: calls.append(number))  # type: ignore[misc]
        if number == 200:
            gate.complete()
        elif number == 400:
            event.wait()
    drain(event)
    expect_equal(calls, range(600), "the calls")


@check("library.callback.may_use_the_device", "A callback may enqueue, set user events and wait.", RULE)
def may_use_the_device(ctx: xb.Context) -> None:
    gate, x, results = ctx.user_event(), ctx.zeros(N, "u4"), queue.SimpleQueue[Any]()

    def callback(_: xb.Event) -> None:
        ctx.queue.copy(x, ramp(), wait_for=[gate])
        gate.complete()
        results.put(x.get())

    ctx.queue.marker().add_callback(callback)
    expect_equal(results.get(), ramp(), "what the callback read")


@check("library.callback.blocks_nothing", "A stuck callback delays no wait, await, future or release.", RULE)
def blocks_nothing(ctx: xb.Context) -> None:
    gate, inside, leave = ctx.user_event(), threading.Event(), threading.Event()
    gate.add_callback(lambda _: inside.set())
    gate.add_callback(lambda _: leave.wait())
    event = issue(ctx, "download", [issue(ctx, "host_copy", [gate]).event]).event
    future = event.future()

    async def awaits() -> None:
        await asyncio.gather(asyncio.wrap_future(future), asyncio.to_thread(gate.complete), event)

    asyncio.run(awaits())
    inside.wait()
    issue(ctx, "fill", []).event.future().result()
    expect(event.done(), "the download to be done", event)
    leave.set()


@check("library.callback.exception_reported", "A callback that raises is logged, and harms no other.", RULE)
def exception_reported(ctx: xb.Context) -> None:
    records: list[logging.LogRecord] = []
    note: Any = records.append  # as a filter it also swallows them
    logging.getLogger("xbackend").addFilter(note)

    def faulty(_: xb.Event) -> None:
        raise Planted

    event = ctx.queue.marker()
    event.add_callback(faulty)
    drain(event)
    logging.getLogger("xbackend").removeFilter(note)
    expect(
        [r.exc_info and r.exc_info[0] for r in records] == [Planted], "one report of the exception", records
    )
    event.wait()


@check("library.callback.bounded_threads", "Thousands of pending callbacks need at most 8 threads.", RULE)
def bounded_threads(ctx: xb.Context) -> None:
    gate, before, counts = ctx.user_event(), threading.active_count(), []
    for _ in range(2000):
        event = ctx.queue.marker(wait_for=[gate])
        event.add_callback(lambda _: counts.append(threading.active_count()))
    gate.complete()
    drain(event)
    expect_equal(len(counts), 2000, "the number of calls")
    expect(max(counts) <= before + 8, "at most 8 more threads", max(counts) - before)


@check("library.callback.chain", "Callbacks that each start the next don't nest.", RULE)
def chain(ctx: xb.Context) -> None:
    gates = [ctx.user_event() for _ in range(3000)]
    for gate, following in itertools.pairwise(gates):
        gate.add_callback(lambda _, following=following: following.complete())  # type: ignore[misc]
    gates[0].complete()
    expect(eventually(gates[-1].done), "the chain to reach its end", sum(gate.done() for gate in gates))
