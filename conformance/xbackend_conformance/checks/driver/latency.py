"""Waits that return long after their command has ended."""

from __future__ import annotations

import functools
import math
import statistics
import threading
import time
from collections.abc import Callable

from xbackend.plugin import Capability

from ..._check import check
from ..._verdicts import eventually, fail, inconclusive
from ._premises import status_if_called
from ._queue import GROUP, Event, Queue, word
from ._rig import Rig
from ._timing import run_queue_clock, seconds

CLAUSE = "none: no specification limits the delay, but an application loses it at every wait"
LATE_SECONDS = 0.008
_KERNEL_SECONDS = 0.001
_ROUNDS, _LEAST_ROUNDS, _SECONDS = 240, 20, 0.6
_POLL_SECONDS = 0.0002
_CHANCE = 1e-3

latency_check = functools.partial(check, clause=CLAUSE, exclusive=True)


def expect_prompt(rig: Rig, what: str, wait: Callable[[Queue, Event], object]) -> None:
    """Time `wait` after a kernel of about 1 ms, in turn with a control that polls the kernel's status.

    The kernel is still running when the wait begins, so a driver that checks only now and then is late too.
    Time that this thread spends waiting for a core is not counted against the wait. That of the driver's
    threads is: on a busy machine one that spins is always waiting for a core, which would hide any delay.
    """
    rig.stop_recording()
    queue, kernel = rig.queue(), rig.kernel("churn")
    kernel.set_memory(0, rig.buffer(rig.random(GROUP * 4)).handle)

    def timed(finish: Callable[[Queue, Event], object]) -> float:
        return seconds(lambda: finish(queue, queue.launch(kernel, (GROUP,))))

    for rounds in (1 << power for power in range(4, 26, 2)):
        kernel.set_value(1, word(rounds))
        if min(timed(_poll) for _ in range(3)) > _KERNEL_SECONDS / 2:
            break
    timed(wait)
    waits: list[float] = []
    polls: list[float] = []
    start = time.monotonic()
    with run_queue_clock(str(threading.get_native_id())) as waited:
        while True:
            before = waited()
            waits.append(timed(wait) - (waited() - before))
            polls.append(timed(_poll))
            usual = statistics.median(polls)
            limit = 2 * usual + LATE_SECONDS
            late = [took - usual for took in waits if took > limit]
            if _too_many(len(late), sum(took > limit for took in polls)):
                break
            # One late wait is no proof, but a reason to go on looking.
            allowed = _SECONDS * (8 if late else 1)
            if len(waits) >= _ROUNDS * (8 if late else 1) or (
                len(waits) >= _LEAST_ROUNDS and time.monotonic() - start > allowed
            ):
                return
    happened = f"{len(late)} of {len(waits)} came about {statistics.median(late) * 1e3:.0f} ms late"
    fail(f"{what} to come as soon as polling sees the end", happened, symptom="slow")


def _too_many(late: int, late_controls: int) -> bool:
    """A sign test: is it too unlikely that load, which hits both alike, has made so many more waits late?"""
    total = late + late_controls
    return sum(math.comb(total, count) for count in range(late_controls + 1)) / (1 << total) < _CHANCE


def _poll(queue: Queue, event: Event) -> None:
    queue.flush()
    start = time.monotonic()
    while not event.ended():
        if time.monotonic() - start > 1 and not eventually(event.ended):
            inconclusive("a flushed kernel did not end without a wait")
        time.sleep(_POLL_SECONDS)


@latency_check(
    "driver.latency.wait",
    "A wait for an event returns promptly once its command has ended.",
    forms=["kernel", "read"],
)
def wait(rig: Rig, command: str) -> None:
    buffer, target = rig.buffer(rig.random(4)), rig.pinned(4)

    def wait_for_last(queue: Queue, event: Event) -> None:
        rig.session.wait([(queue.read(buffer, 0, target) if command == "read" else event).handle])

    expect_prompt(rig, "the return of a wait", wait_for_last)


@latency_check("driver.latency.finish", "A finish returns promptly once the queue's commands have ended.")
def finish(rig: Rig) -> None:
    expect_prompt(rig, "the return of a finish", lambda queue, event: queue.finish())


@latency_check(
    "driver.latency.callback",
    "A callback is called promptly once its command has ended.",
    needs=[Capability.CALLBACKS],
)
def callback(rig: Rig) -> None:
    def await_callback(queue: Queue, event: Event) -> None:
        calls = rig.watch(event)
        _poll(queue, event)
        deadline = time.monotonic() + 0.1
        while not calls.statuses and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        status_if_called(calls)

    expect_prompt(rig, "a callback", await_callback)
