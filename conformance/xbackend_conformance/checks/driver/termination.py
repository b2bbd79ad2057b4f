"""User events that fail, and the commands that they terminate.

OpenCL lets a termination make the whole context unusable. So each of these checks has a context of
its own, which is never released, and what happens to other commands afterwards is only reported.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from xbackend.plugin import COMPLETE, Capability, DriverError

from ..._check import check
from ..._verdicts import Claim, eventually, expect, inconclusive, info, may_fail
from ._clauses import CALLBACK, HOST_WAIT, PREREQUISITES, SET_USER_EVENT, TERMINATION
from ._data import ACCESSES, Data
from ._forms import expect_failed_wait_list
from ._gates import FAILURE
from ._premises import blocked_by, require_event_objects, require_pending, status_if_called
from ._queue import Event, spell
from ._rig import Calls, Rig

NEEDS = [Capability.USER_EVENTS, Capability.FAILED_STATUS]


def failure_check(*about: str, **options: Any) -> Callable[[Callable[..., None]], object]:
    """Declare a check that taints, and that needs user events which can fail."""

    def declare(body: Callable[..., None]) -> object:
        @functools.wraps(body)
        def run(rig: Rig, *form: object) -> None:
            require_event_objects(rig)
            body(rig, *form)

        return check(*about, **{"needs": NEEDS, "taints": True, **options})(run)

    return declare


callback_check = functools.partial(failure_check, needs=[*NEEDS, Capability.CALLBACKS])


def await_end(rig: Rig, event: Event) -> None:
    """Wait for the event and ignore any error. Another check tests that the wait reports a failure."""
    with may_fail():
        rig.flush_all()
    with may_fail():
        rig.session.wait([event.handle])


def terminated_kernel(rig: Rig) -> Event:
    data, gate = rig.data(), rig.user_event()
    event = data.kernel(rig.queue(), [gate])
    require_pending(event)
    gate.fail()
    return event


def watched_termination(rig: Rig) -> Calls:
    data, gate = rig.data(), rig.user_event()
    event = data.kernel(rig.queue(), [gate])
    calls = rig.watch(event)
    require_pending(event)
    gate.fail()
    await_end(rig, event)
    return calls


def ran(rig: Rig, data: Data) -> Claim:
    try:
        rig.settle()
        return ~data.untouched()
    except DriverError as error:
        inconclusive(f"the buffer can't be read after the termination, which is allowed: {error}")


def fate(rig: Rig, data: Data, event: Event) -> str:
    with may_fail():
        rig.flush_all()
    if not eventually(event.ended, 1.0):
        return "had not ended after 1 s"
    return f"{'runs' if ran(rig, data) else 'does not run'}, and ends with the status {spell(event.status)}"


@failure_check(
    "driver.user_event.keeps_failure_status",
    "A user event that is set to a negative number has that status.",
    SET_USER_EVENT,
)
def keeps_failure_status(rig: Rig) -> None:
    gate = rig.user_event()
    gate.fail()
    expect(gate.status == FAILURE, f"the status {FAILURE}", f"it is {spell(gate.status)}")


@failure_check(
    "driver.user_event.terminated_status_is_negative",
    "After the wait, a command that a failed user event terminated has a negative status.",
    SET_USER_EVENT,
)
def terminated_status_is_negative(rig: Rig) -> None:
    event = terminated_kernel(rig)
    await_end(rig, event)
    expect(event.status < 0, "a negative status", f"it is {spell(event.status)}")


@failure_check(
    "driver.user_event.wait_reports_termination",
    "A wait for a terminated command returns an error.",
    HOST_WAIT,
)
def wait_reports_termination(rig: Rig) -> None:
    event = terminated_kernel(rig)
    with expect_failed_wait_list("the wait"):
        rig.session.wait([event.handle])


@failure_check(
    "driver.user_event.failure_wakes_waiter",
    "A thread that waits for a user event returns, with an error, when the event fails.",
    HOST_WAIT,
    needs=[*NEEDS, Capability.THREADS],
)
def failure_wakes_waiter(rig: Rig) -> None:
    gate = rig.user_event()
    wait = blocked_by(rig, gate, lambda: rig.session.wait([gate.handle]))
    gate.fail()
    expect(eventually(wait.done), "the wait to return", "it still blocks")
    with expect_failed_wait_list("the wait"):
        wait.result()


@failure_check(
    "driver.user_event.terminated_does_not_run",
    "A command whose user event fails has no effect.",
    SET_USER_EVENT,
    forms=ACCESSES,
)
def terminated_does_not_run(rig: Rig, kind: str) -> None:
    data, gate = rig.data(), rig.user_event()
    event = data.run(kind, rig.queue(), [gate])
    gate.fail()
    await_end(rig, event)
    expect(~ran(rig, data), f"the {kind} not to run", "it has changed memory", symptom="order")


@failure_check(
    "driver.user_event.one_failure_among_several",
    "A command has no effect if one of its user events fails, though another completes later.",
    PREREQUISITES,
)
def one_failure_among_several(rig: Rig) -> None:
    data, (early, bad, late) = rig.data(), (rig.user_event() for _ in range(3))
    event = data.run("fill", rig.queue(), [early, bad, late])
    early.open()
    bad.fail()
    late.open()
    await_end(rig, event)
    expect(~ran(rig, data), "the fill not to run", "it has changed memory", symptom="order")


@failure_check(
    "driver.user_event.already_failed_dependency",
    "A command behind a user event that has already failed does not run.",
    PREREQUISITES,
)
def already_failed_dependency(rig: Rig) -> None:
    """A failure terminates the commands that wait at that moment. No clause says that a later one ends."""
    data, queue, gate, ended = rig.data(), rig.queue(), rig.user_event(), True
    rig.keep(data.kernel_object)  # an error in building it is no refusal
    rig.wait(rig.data().kernel(queue))  # some drivers compile at the first launch
    gate.fail()
    with may_fail():
        event = data.kernel(queue, [gate])
        rig.flush_all()
        ended = eventually(event.ended, 1.0).holds
    expect(~ran(rig, data), "the kernel not to run", "it has changed memory", symptom="order")
    if not ended:
        info("the kernel did not run, and had not ended after 1 s: a wait for it would never return")


@failure_check(
    "driver.user_event.work_after_termination",
    "What becomes of later commands after a termination is the driver's choice.",
    TERMINATION,
    forms=["dependent", "same_queue"],
)
def work_after_termination(rig: Rig, relation: str) -> None:
    data, later_data, queue, gate = rig.data(), rig.data(), rig.queue(), rig.user_event()
    first = data.run("fill", queue, [gate])
    if relation == "dependent":
        later, name = later_data.run("fill", rig.queue(), [first]), "a fill that waits for a terminated one"
    else:
        later, name = later_data.run("fill", queue), "the next fill in the queue"
    gate.fail()
    info(f"{name} {fate(rig, later_data, later)}")


@callback_check(
    "driver.callback.fires_on_termination",
    "A callback for completion is called when its command is terminated.",
    CALLBACK,
)
def fires_on_termination(rig: Rig) -> None:
    watched_termination(rig).first()


@callback_check(
    "driver.callback.termination_status",
    "The callback of a terminated command is given a negative status.",
    CALLBACK,
)
def termination_status(rig: Rig) -> None:
    given = status_if_called(watched_termination(rig))
    expect(given < COMPLETE, "a negative status argument", f"it is {spell(given)}")


@callback_check(
    "driver.callback.on_failed_user_event",
    "The callback of a user event that fails is called, and given a negative status.",
    CALLBACK,
)
def on_failed_user_event(rig: Rig) -> None:
    gate = rig.user_event()
    calls = rig.watch(gate)
    gate.fail()
    given = calls.first()
    expect(given < COMPLETE, "a negative status argument", f"it is {spell(given)}")


@callback_check(
    "driver.callback.registered_after_failure",
    "A callback that is registered on a failed event is still called, and given a negative status.",
    CALLBACK,
)
def registered_after_failure(rig: Rig) -> None:
    gate = rig.user_event()
    gate.fail()
    given = rig.watch(gate).first()
    expect(given < COMPLETE, "a negative status argument", f"it is {spell(given)}")
