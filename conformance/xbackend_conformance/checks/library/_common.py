"""What the library checks share: a kernel whose result shows the order of launches, and each command."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import xbackend as xb

from ..._verdicts import expect, expect_raises

N = 256
Words = NDArray[np.uint32]

SOURCE = """
kernel void mix(global const uint *x, global uint *y, uint k) {
    size_t i = get_global_id(0);
    y[i] = y[i] * 31u + x[i] * 7u + k;
}
"""

# The start of a script that has work to leave in flight.
SCRIPT = f"""
import sys, threading, time, numpy as np, xbackend as xb
ctx = xb.open()
mix = ctx.program('''{SOURCE}''')["mix"]
x, y = ctx.zeros({N}, "u4"), ctx.zeros({N}, "u4")
mix(x, y, 1, global_size={N}).wait()
"""


class Planted(Exception):
    """The cause of a failure that a check brings about."""


def ramp(start: int = 1, count: int = N) -> Words:
    return np.arange(start, start + count, dtype=np.uint32)


def mixed(x: Any, y: Any, k: int) -> Words:
    """What `mix` leaves in y."""
    result: Words = (
        np.asarray(y, np.uint32) * np.uint32(31) + np.asarray(x, np.uint32) * np.uint32(7) + np.uint32(k)
    )
    return result


def mixer(ctx: xb.Context) -> Callable[..., xb.Event]:
    """Launches `mix(x, y, k)` over all of y."""
    kernel = ctx.program(SOURCE)["mix"]
    return lambda x, y, k, **options: kernel(x, y, k, global_size=y.size, **options)


class Issued(NamedTuple):
    event: xb.Event
    result: Callable[[], Words]
    """Reads what the command writes."""
    wanted: Words
    before: Words


def issue(ctx: xb.Context, kind: str, wait_for: list[xb.Event], queue: xb.Queue | None = None) -> Issued:
    """Enqueue one command of a kind in `COMMANDS`."""
    queue = queue or ctx.queue
    old, new = ramp(1), ramp(1000)
    source, target, host = ctx.to_device(new), ctx.to_device(old), old.copy()
    wanted, result = new, target.get
    if kind == "launch":
        event, wanted = mixer(ctx)(source, target, 5, queue=queue, wait_for=wait_for), mixed(new, old, 5)
    elif kind == "fill":
        event, wanted = queue.fill(target, 9, wait_for=wait_for), np.full(N, 9, np.uint32)
    elif kind in ("upload", "copy"):
        event = queue.copy(target, new if kind == "upload" else source, wait_for=wait_for)
    elif kind in ("download", "host_copy"):
        event = queue.copy(host, source if kind == "download" else new, wait_for=wait_for)
        return Issued(event, host.copy, new, old)
    elif kind == "graph":
        with queue.record() as graph:
            queue.fill(target, 0)
            queue.copy(target, source)
        event = graph.launch(wait_for=wait_for)
    else:
        event, wanted = (queue.marker if kind == "marker" else queue.barrier)(wait_for=wait_for), old

    def accepted() -> Words:
        target.clear_error()
        return result()

    return Issued(event, accepted, wanted, old)


COMMANDS = ("launch", "upload", "download", "copy", "host_copy", "fill", "marker", "barrier", "graph")


def expect_held(ctx: xb.Context, *events: xb.Event) -> None:
    """The events must still be pending after other work has been through the device."""
    ctx.to_device(ramp()).get()
    for event in events:
        expect(not event.done(), "the command to be held back", event)


def expect_failure(event: xb.Event, cause: BaseException | type[BaseException]) -> None:
    with expect_raises(xb.EventFailed) as caught:
        event.wait()
    found = caught[0].__cause__
    expect(
        isinstance(found, cause) if isinstance(cause, type) else found is cause,
        f"the cause {cause!r}",
        repr(found),
    )
    expect(event.status is xb.Status.FAILED and event.done(), "a done event with the status FAILED", event)


def failed_event(ctx: xb.Context) -> tuple[xb.Event, Planted]:
    gate, cause = ctx.user_event(), Planted()
    gate.fail(cause)
    return gate, cause


def spoiled(ctx: xb.Context) -> tuple[xb.Buffer, Planted]:
    """A buffer that holds `ramp()`, and that a failed fill should have overwritten."""
    buffer, (gate, cause) = ctx.to_device(ramp()), failed_event(ctx)
    ctx.queue.fill(buffer, 0, wait_for=[gate])
    return buffer, cause
