"""Event callbacks. Those on terminated commands are in `termination`."""

from __future__ import annotations

import threading

import numpy as np

from xbackend.plugin import COMPLETE, QUEUED, RUNNING, SUBMITTED, Capability

from ..._check import check
from ..._verdicts import all_of, eventually, expect, expect_equal, info, same
from ._clauses import CALLBACK, CALLBACK_MEMORY
from ._data import COMMANDS, Kind
from ._forms import expect_refusal
from ._premises import require_calls_from_callbacks, require_pending, status_if_called
from ._queue import Event, spell
from ._rig import Calls, Rig

NEEDS = [Capability.CALLBACKS]
EARLY_STAGES = {"submitted": SUBMITTED, "running": RUNNING}
STAGES = {**EARLY_STAGES, "complete": COMPLETE}


def watched_run(rig: Rig, kind: Kind, stage: int) -> tuple[Event, Calls]:
    """Register a callback while a command is held back, then let the command run."""
    data, gate = rig.data(kind), rig.gate()
    event = data.run(kind, rig.queue(), [gate])
    calls = rig.watch(event, stage)
    require_pending(event)
    gate.open()
    rig.wait(event)
    return event, calls


def finished_kernel(rig: Rig) -> Event:
    event = rig.data().kernel(rig.queue())
    rig.wait(event)
    return event


@check(
    "driver.callback.fires_on_completion",
    "A callback is called when its command completes.",
    CALLBACK,
    forms=COMMANDS,
    needs=NEEDS,
)
def fires_on_completion(rig: Rig, kind: Kind) -> None:
    watched_run(rig, kind, COMPLETE)[1].first()


@check(
    "driver.callback.fires_for_earlier_status",
    "A callback for an earlier status is called once the command has reached or passed it.",
    CALLBACK,
    forms=EARLY_STAGES,
    needs=NEEDS,
)
def fires_for_earlier_status(rig: Rig, stage: int) -> None:
    for kind in ("kernel", "copy", "marker"):
        watched_run(rig, kind, stage)[1].first()


@check(
    "driver.callback.status_argument",
    "A callback is given the status that it was registered for.",
    CALLBACK,
    forms=STAGES,
    needs=NEEDS,
)
def status_argument(rig: Rig, stage: int) -> None:
    given = status_if_called(watched_run(rig, "kernel", stage)[1])
    expect(given == stage, f"the status argument {spell(stage)}", f"it is {spell(given)}")


@check(
    "driver.callback.event_argument",
    "A callback is given the event that it was registered on.",
    CALLBACK,
    needs=NEEDS,
)
def event_argument(rig: Rig) -> None:
    event, calls = watched_run(rig, "kernel", COMPLETE)
    status_if_called(calls)
    expect(calls.subject == event.handle, "the kernel's event as the argument", "it is another event")


@check(
    "driver.callback.exactly_once",
    "A callback is not called a second time.",
    CALLBACK,
    forms=STAGES,
    needs=NEEDS,
)
def exactly_once(rig: Rig, stage: int) -> None:
    event, calls = watched_run(rig, "kernel", stage)
    status_if_called(calls)
    rig.wait(event)
    rig.watch(event)  # a sloppy driver would run the whole list again
    rig.settle()
    expect_equal(calls.count, 1, "the number of calls")


@check(
    "driver.callback.never_early",
    "A callback is not called while its command still waits for an event.",
    CALLBACK,
    forms={"running": RUNNING, "complete": COMPLETE},
    needs=NEEDS,
)
def never_early(rig: Rig, stage: int) -> None:
    data, gate = rig.data(), rig.gate()
    event = data.kernel(rig.queue(), [gate])
    calls = rig.watch(event, stage)
    gate.settle()
    expect(calls.count == 0, "no call while the kernel is held back", f"it was called with {calls.statuses}")
    gate.open()
    rig.wait(event)


@check(
    "driver.callback.registered_after_complete",
    "A callback that is registered on a complete event is still called.",
    CALLBACK,
    needs=NEEDS,
)
def registered_after_complete(rig: Rig) -> None:
    given = rig.watch(finished_kernel(rig)).first()
    expect(given == COMPLETE, f"the status argument {spell(COMPLETE)}", f"it is {spell(given)}")


@check(
    "driver.callback.registered_after_status_passed",
    "A callback for a status that the command has passed is still called, and given that status.",
    CALLBACK,
    forms=EARLY_STAGES,
    needs=NEEDS,
)
def registered_after_status_passed(rig: Rig, stage: int) -> None:
    given = rig.watch(finished_kernel(rig), stage).first()
    expect(given == stage, f"the status argument {spell(stage)}", f"it is {spell(given)}")


@check(
    "driver.callback.fires_without_wait",
    "A flushed command's callback is called though the host makes no further call.",
    CALLBACK,
    needs=NEEDS,
)
def fires_without_wait(rig: Rig) -> None:
    data, queue, gate = rig.data(), rig.queue(), rig.gate()
    calls = rig.watch(event := data.kernel(queue, [gate]))
    require_pending(event)
    gate.open()
    queue.flush()
    calls.first()


@check(
    "driver.callback.data_visible_inside",
    "Inside the callback of a read, the host memory has the data.",
    CALLBACK_MEMORY,
    forms=["pageable", "pinned"],
    needs=NEEDS,
)
def data_visible_inside(rig: Rig, memory: str) -> None:
    wanted = rig.random(4 << 20)
    target = rig.pinned(wanted.size) if memory == "pinned" else np.empty_like(wanted)
    target[:] = ~wanted
    buffer, gate = rig.buffer(wanted), rig.gate()
    event = rig.queue().read(buffer, 0, target, [gate])
    require_pending(event)
    # The end arrives last, so look there first.
    calls = rig.watch(event, then=lambda: same(target[-64:], wanted[-64:]) & same(target, wanted))
    gate.open()
    rig.wait(event)
    status_if_called(calls)
    expect(calls.results[0], "the host memory to have the data inside the callback", "some is missing")


@check(
    "driver.callback.status_inside",
    "A callback can query its event, which has reached the callback's status.",
    CALLBACK,
    forms=STAGES,
    needs=NEEDS,
)
def status_inside(rig: Rig, stage: int) -> None:
    require_calls_from_callbacks(rig)
    data, gate = rig.data(), rig.gate()
    event = data.kernel(rig.queue(), [gate])
    calls = rig.watch(event, stage, lambda: event.status)
    require_pending(event)
    gate.open()
    rig.wait(event)
    status_if_called(calls)
    seen = calls.results[0]
    expect(COMPLETE <= seen <= stage, f"the status {spell(stage)} or a later one", f"it is {spell(seen)}")


@check(
    "driver.callback.several_on_one_event",
    "Each of many callbacks on one event is called once.",
    CALLBACK,
    forms=[2, 100],
    needs=NEEDS,
)
def several_on_one_event(rig: Rig, count: int) -> None:
    data, gate = rig.data(), rig.gate()
    event = data.kernel(rig.queue(), [gate])
    watches = [rig.watch(event) for _ in range(count)]
    require_pending(event)
    gate.open()
    rig.wait(event)
    expect_each_once(watches)


@check(
    "driver.callback.hundreds_pending",
    "With callbacks pending on hundreds of events in several queues, each is called once.",
    CALLBACK,
    needs=NEEDS,
)
def hundreds_pending(rig: Rig) -> None:
    work, gate = [(rig.data(), rig.queue()) for _ in range(3)], rig.gate()
    events = [data.run(kind, queue, [gate]) for data, queue in work for kind in ("kernel", "fill") * 100]
    watches = [rig.watch(event) for event in events]
    require_pending(events[0])
    gate.open()
    rig.wait(*events)
    expect_each_once(watches)


def expect_each_once(watches: list[Calls]) -> None:
    eventually(lambda: all_of(calls.count > 0 for calls in watches))
    expect_equal([calls.count for calls in watches], 1, "the list of how often each callback was called")


@check(
    "driver.callback.on_user_event",
    "A user event's callback is called when the event is set, and not before.",
    CALLBACK,
    needs=NEEDS,
)
def on_user_event(rig: Rig) -> None:
    gate = rig.user_event()
    calls = rig.watch(gate)
    gate.settle()
    expect(calls.count == 0, "no call before the event is set", f"it was called with {calls.statuses}")
    gate.open()
    expect_equal(calls.first(), COMPLETE, "the status argument")


@check(
    "driver.callback.survives_release",
    "A callback is called though the application has released its event.",
    CALLBACK,
    needs=NEEDS,
)
def survives_release(rig: Rig) -> None:
    data, queue, gate = rig.data(), rig.queue(), rig.gate()
    event = data.kernel(queue, [gate])
    calls = rig.watch(event)
    require_pending(event)
    event.release()
    gate.open()
    queue.finish()
    calls.first()


@check(
    "driver.callback.enqueues_from_inside",
    "A callback can enqueue a command and flush its queue.",
    CALLBACK,
    forms=["same_queue", "other_queue"],
    needs=[*NEEDS, Capability.THREADS],
)
def enqueues_from_inside(rig: Rig, where: str) -> None:
    require_calls_from_callbacks(rig)
    data, queue, gate = rig.data(), rig.queue(), rig.gate()
    inner_queue = queue if where == "same_queue" else rig.queue()
    first = data.kernel(queue, [gate])

    def enqueue() -> Event:
        event = data.kernel(inner_queue)
        inner_queue.flush()
        return event

    calls = rig.watch(first, then=enqueue)
    require_pending(first)
    gate.open()
    queue.flush()
    calls.first()
    rig.wait(calls.results[0])
    data.verify()


@check(
    "driver.callback.sets_user_event_from_inside",
    "A callback can set a user event, and so release other commands.",
    CALLBACK,
    needs=[*NEEDS, Capability.THREADS],
)
def sets_user_event_from_inside(rig: Rig) -> None:
    data, gate, relay = rig.data(), rig.user_event(), rig.user_event()
    first, second = data.kernel(rig.queue(), [gate]), data.kernel(rig.queue(), [relay])
    calls = rig.watch(first, then=relay.open)
    require_pending(first, second)
    gate.open()
    rig.flush_all()
    calls.first()
    rig.wait(second)
    data.verify()


@check(
    "driver.callback.registers_from_inside",
    "A callback can register a callback on another command.",
    CALLBACK,
    needs=NEEDS,
)
def registers_from_inside(rig: Rig) -> None:
    require_calls_from_callbacks(rig)
    data, queue, gate, later_gate = rig.data(), rig.queue(), rig.user_event(), rig.user_event()
    later = data.run("fill", queue, [later_gate])
    outer = rig.watch(gate, then=lambda: rig.watch(later))
    gate.open()
    outer.first()
    require_pending(later)
    later_gate.open()
    rig.wait(later)
    outer.results[0].first()


@check(
    "driver.callback.rejects_other_status",
    "A callback can be registered only for submitted, running or complete.",
    CALLBACK,
    forms={"queued": QUEUED, "negative": -1},
    needs=NEEDS,
)
def rejects_other_status(rig: Rig, stage: int) -> None:
    event = finished_kernel(rig)
    with expect_refusal(f"a callback for the status {spell(stage)}", "CL_INVALID_VALUE", -30):
        rig.watch(event, stage)


@check(
    "driver.callback.order_and_thread",
    "The order of an event's callbacks, and their thread, are the driver's choice.",
    CALLBACK,
    needs=NEEDS,
)
def order_and_thread(rig: Rig) -> None:
    data, gate = rig.data(), rig.gate()
    event = data.kernel(rig.queue(), [gate])
    seen: dict[int, int] = {}

    def watch(number: int) -> Calls:
        return rig.watch(event, then=lambda: seen.setdefault(number, threading.get_ident()))

    watches = [watch(number) for number in (1, 2, 3)]
    gate.open()
    rig.wait(event)
    for calls in watches:
        status_if_called(calls)
    thread = "the application's thread" if threading.get_ident() in seen.values() else "a driver's thread"
    info(f"three callbacks ran in the order {list(seen)}, on {thread}")
