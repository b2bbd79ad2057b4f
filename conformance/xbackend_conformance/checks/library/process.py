"""Rule 10: threads, fork, close and exit."""

from __future__ import annotations

import concurrent.futures
import os

import numpy as np

import xbackend as xb

from ..._check import check, design_rule
from ..._scripts import run_script
from ..._verdicts import expect, expect_equal, expect_raises, unsupported
from ._common import (
    SCRIPT,
    N,
    expect_failure,
    issue,
    mixed,
    mixer,
    ramp,
)

RULE = design_rule(10)


@check("library.process.threads", "Threads share one kernel and one queue without mixing arguments.", RULE)
def threads(ctx: xb.Context) -> None:
    mix, x = mixer(ctx), ctx.to_device(ramp())

    def work(seed: int) -> bool:
        y, model, own = ctx.zeros(N, "u4"), np.zeros(N, "u4"), ctx.create_queue()
        for k in range(seed, seed + 40):
            mix(x, y, k, queue=own if k % 5 == 0 else None)
            model = mixed(ramp(), model, k)
        return np.array_equal(y.get(), model)

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        expect_equal(
            list(pool.map(work, range(0, 6000, 1000))), True, "whether each thread's result is right"
        )


@check("library.process.close", "close fails unset user events, drains the rest, and ends all use.", RULE)
def close(ctx: xb.Context) -> None:
    gate, calls, x = ctx.user_event(), list[xb.Event](), ctx.zeros(N, "u4")
    held, behind = issue(ctx, "fill", [gate]), issue(ctx, "download", [])
    held.event.add_callback(calls.append)
    ctx.close()
    expect(
        behind.event.done() and calls == [held.event],
        "commands and callbacks to have run",
        (behind.event, calls),
    )
    expect_failure(held.event, xb.ClosedError)
    expect_equal(behind.result(), behind.wanted, "the download")
    for use in (x.get, ctx.user_event, ctx.queue.marker, ctx.create_queue, lambda: ctx.empty(1, "u1")):
        with expect_raises(xb.ClosedError):
            use()


@check("library.process.fork", "Use after fork raises at once, and recommends spawn.", RULE)
def fork(ctx: xb.Context) -> None:
    if not hasattr(os, "fork"):
        unsupported("this system has no fork")
    script = f"""{SCRIPT}
import os
gate = ctx.user_event()
if (child := os.fork()) == 0:
    for use in (y.get, gate.wait, gate.complete, xb.open, lambda: mix(x, y, 1, global_size=4)):
        try:
            use()
        except xb.Error as error:
            print("spawn" in str(error))
    os._exit(0)
os.waitpid(child, 0)
print(y.get()[0])
"""
    done = run_script(ctx.device, script)
    expect(
        done.stdout.split() == ["True"] * 5 + ["1"], "five errors in the child, and a working parent", done
    )


EXITS = {
    "kernels_in_flight": "for k in range(300): mix(x, y, k, global_size=y.size); y.get_async()",
    "callbacks_firing": """
def again(event): mix(x, y, 1, global_size=y.size).add_callback(again)
for k in range(50): again(None)""",
    "user_event_unset": """
gate = ctx.user_event()
ctx.queue.copy(np.empty(y.size, "u4"), y, wait_for=[gate]).add_callback(lambda event: None)
threading.Thread(target=gate.future().exception, daemon=True).start()""",
}


@check(
    "library.process.exit", "A script that leaves work pending exits with its own code.", RULE, forms=EXITS
)
def exits(ctx: xb.Context, work: str) -> None:
    done = run_script(ctx.device, f"{SCRIPT}{work}\nsys.exit(7)")
    expect(
        done.returncode == 7 and "Traceback" not in done.stderr, "the exit code 7, with no traceback", done
    )
