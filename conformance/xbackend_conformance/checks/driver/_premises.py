"""Makes sure of what a check assumes, so that it can't pass without its set-up."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..._verdicts import Claim, eventually, expect, inconclusive, info, unsupported
from ...record import Task
from ._gates import Gate
from ._queue import GROUP, Event, Queue, word
from ._rig import Calls, Rig

T = TypeVar("T")


def require_pending(*events: Event) -> None:
    """End as inconclusive if one of the events has ended. Other checks test whether a gate holds."""
    for event in events:
        if event.ended():
            inconclusive(f"the {event.name} had ended, though it should have been held back")


def require_driver_events(rig: Rig, why: str) -> None:
    """End as unsupported if user events are host tasks, for which OpenCL's rules don't hold."""
    if rig.has_host_tasks:
        unsupported(why)
    require_event_objects(rig)


def require_event_objects(rig: Rig) -> None:
    """End as unsupported if user events are operations in a stream. The driver then has no rules for them."""
    if rig.has_stream_operations:
        unsupported("the driver has no user events or error codes like OpenCL's: a gate is a word in memory")


def require_calls_from_callbacks(rig: Rig) -> None:
    if rig.has_stream_operations:
        unsupported("a host function in a stream must not call the driver")


def expect_progress(rig: Rig, progress: Claim, expected: str, happened: object) -> None:
    """Expect other work to go on while a user event is unset.

    OpenCL's queues are independent. SYCL promises nothing for work beside a host task that blocks.
    """
    if rig.has_host_tasks and not progress.holds:
        info(f"a host task that blocks stops unrelated work, which SYCL allows: {happened}")
    expect(progress, expected, happened)


def status_if_called(calls: Calls) -> int:
    """Return the status that a callback is given, or end as inconclusive if it is never called."""
    if not eventually(lambda: calls.count > 0):
        inconclusive("the callback was never called")
    return calls.first()


def blocked_by(rig: Rig, gate: Gate, call: Callable[[], T]) -> Task[T]:
    """Make the call in another thread, and return when it blocks. If it doesn't, end as inconclusive."""
    task = rig.start(call)
    gate.settle()
    if task.done():
        task.result()
        inconclusive(f"the call returned, though the {gate.name} should have blocked it")
    return task


def while_busy(rig: Rig, attempt: Callable[[Queue], bool], quick_first: bool = True) -> None:
    """Try with an ever slower kernel in the queue, until `attempt` says that its work was still pending.

    This is for checks that release something, which OpenCL leaves undefined behind a user event.
    """
    kernel = rig.kernel("churn")
    kernel.set_memory(0, rig.buffer(rig.random(GROUP * 4)).handle)
    for exponent in (10, 20, 22, 24, 26, 26)[0 if quick_first else 2 :]:
        kernel.set_value(1, word(1 << exponent))
        (queue := rig.queue()).launch(kernel, (GROUP,))
        if attempt(queue):
            return
    inconclusive("the commands had always ended before the release")
