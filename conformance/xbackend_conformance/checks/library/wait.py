"""Rule 6: every wait can time out, be awaited, and be interrupted."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import time
from collections.abc import Callable

import xbackend as xb
from xbackend.plugin import Capability

from ..._check import check, design_rule
from ..._scripts import run_script
from ..._verdicts import expect, expect_equal, expect_raises
from ._common import (
    SCRIPT,
    N,
    Planted,
    failed_event,
    issue,
    ramp,
)

RULE = design_rule(6)


def _enter_map(ctx: xb.Context, x: xb.Buffer, timeout: float) -> None:
    with ctx.queue.map(x, "w", timeout):
        pass


_WAITS: dict[str, Callable[[xb.Context, xb.Event, xb.Buffer, float], object]] = {
    "wait": lambda ctx, event, x, timeout: event.wait(timeout),
    "wait_all": lambda ctx, event, x, timeout: xb.wait_all([event], timeout),
    "finish": lambda ctx, event, x, timeout: ctx.queue.finish(timeout),
    "get": lambda ctx, event, x, timeout: x.get(timeout),
    "set": lambda ctx, event, x, timeout: x.set(ramp(), timeout),
    "map": lambda ctx, event, x, timeout: _enter_map(ctx, x, timeout),
}


@check("library.wait.timeout", "A wait times out, says why, and cancels nothing.", RULE, forms=_WAITS)
def timeout(ctx: xb.Context, wait: Callable[..., object]) -> None:
    gate, x = ctx.user_event(), ctx.zeros(N, "u4")
    event = ctx.queue.copy(x, ramp(), wait_for=[gate])
    for seconds in (0, 0.02):
        with expect_raises(TimeoutError, "user event", os.path.basename(__file__)):
            wait(ctx, event, x, seconds)
    gate.complete()
    expect_equal(x.get(), ramp(), "the buffer")


@check("library.wait.threads_sleep", "Threads that wait for a user event sleep until it is set.", RULE)
def threads_sleep(ctx: xb.Context) -> None:
    gate = ctx.user_event()
    marker = ctx.queue.marker(wait_for=[gate])

    def cost(wait: Callable[[], None]) -> float:
        wait()
        return time.thread_time()

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        waits = [
            pool.submit(cost, wait) for wait in (gate.wait, marker.wait, lambda: xb.wait_all([marker, gate]))
        ]
        early = concurrent.futures.wait(waits, 0.3).done
        gate.complete()
    expect(not early, "no wait to return early", early)
    expect(
        max(wait.result() for wait in waits) < 0.05, "next to no CPU time", [wait.result() for wait in waits]
    )


@check("library.wait.wait_all_failure", "wait_all waits for every event, then raises a failure.", RULE)
def wait_all_failure(ctx: xb.Context) -> None:
    failed, command = failed_event(ctx)[0], issue(ctx, "download", [])
    with expect_raises(xb.EventFailed):
        xb.wait_all([failed, command.event])
    expect_equal(command.result(), command.wanted, "the download")


@check("library.wait.await", "Awaiting lets other tasks run, and cancelling it cancels no command.", RULE)
def awaiting(ctx: xb.Context) -> None:
    gate = ctx.user_event()
    command = issue(ctx, "download", [gate])

    async def main() -> None:
        with expect_raises(TimeoutError):
            await asyncio.wait_for(command.event, 0.01)
        asyncio.get_running_loop().call_later(0.01, gate.complete)
        await command.event
        with expect_raises(xb.EventFailed):
            await failed_event(ctx)[0]

    asyncio.run(main())
    expect_equal(command.result(), command.wanted, "the download")


@check("library.wait.future", "A future ends as its event does, and can't cancel it.", RULE)
def future(ctx: xb.Context) -> None:
    good, bad, cause = ctx.user_event(), ctx.user_event(), Planted()
    first, second = (ctx.create_queue().marker(wait_for=[gate]).future() for gate in (good, bad))
    expect(not first.cancel() and not first.done(), "a pending future that refuses to be cancelled", first)
    good.complete()
    bad.fail(cause)
    error = second.exception()
    expect(first.exception() is None, "the first to succeed", first)
    expect(
        isinstance(error, xb.EventFailed) and error.__cause__ is cause, "EventFailed with the cause", error
    )


@check("library.wait.ctrl_c", "Ctrl-C ends a wait, and a later wait succeeds.", RULE)
def ctrl_c(ctx: xb.Context) -> None:
    script = f"""{SCRIPT}
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
gate = ctx.user_event()
event = mix(x, y, 2, global_size=y.size, wait_for=[gate])
try:
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    event.wait()
except KeyboardInterrupt:
    gate.complete()
    event.wait()
    print(y.get()[0])
"""
    done = run_script(ctx.device, script)
    expect(done.stdout == "33\n", "the result 33 after the interrupt", done)


@check("library.wait.status_moves_forward", "An event's status only moves forward.", RULE)
def status_moves_forward(ctx: xb.Context) -> None:
    gate = ctx.user_event()
    event = issue(ctx, "launch", [gate]).event
    seen = [event.status]
    gate.complete()
    while seen[-1] is not xb.Status.COMPLETE and seen[-1] is not xb.Status.FAILED:
        if (status := event.status) is not seen[-1]:
            seen.append(status)
    expect(
        seen == [s for s in xb.Status if s in seen] and xb.Status.FAILED not in seen,
        "QUEUED to COMPLETE",
        seen,
    )


@check(
    "library.wait.profile",
    "Profiles follow the order of an in-order queue.",
    RULE,
    needs=[Capability.PROFILING],
)
def profile(ctx: xb.Context) -> None:
    timed = ctx.create_queue(profiling=True)
    events = [issue(ctx, kind, [], timed).event for kind in ("upload", "launch", "download")]
    timed.finish()
    times = [time for event in events for time in event.profile]
    expect(times == sorted(times) and times[0] > 0, "starts and ends in order", times)
