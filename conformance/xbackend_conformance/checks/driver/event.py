"""Waiting for events, their status, and what they tell about their command."""

from __future__ import annotations

import itertools

from xbackend.plugin import COMPLETE, QUEUED, SUBMITTED, Capability

from ..._check import check
from ..._verdicts import eventually, expect, same
from ._clauses import EVENT_INFO, FLUSH, RELEASE_EVENT, STATUS, WAIT
from ._data import ACCESSES, COMMANDS, Kind
from ._premises import expect_progress, require_pending
from ._queue import spell
from ._rig import Rig

NATIVE_EVENTS = [Capability.USER_EVENTS]
"""A plugin with user events also has `NativeEvents.event_origin`, or raises `Unsupported` from it."""


@check(
    "driver.event.complete_after_wait",
    "After a wait, the command has run and its status is complete.",
    WAIT,
    forms=COMMANDS,
)
def complete_after_wait(rig: Rig, kind: str) -> None:
    data = rig.data(kind)
    event = data.run(kind, rig.queue())
    rig.wait(event)
    rig.expect_complete(event)
    data.verify()


@check(
    "driver.event.wait_blocks",
    "A wait for several events, of several queues, blocks until the last of them ends.",
    WAIT,
    forms={"first": 0, "middle": 1, "last": 2},
    needs=[Capability.THREADS],
)
def wait_blocks(rig: Rig, position: int) -> None:
    data, events = rig.data(), [rig.data().kernel(rig.queue()) for _ in range(2)]
    rig.wait(*events)
    gate = rig.gate()
    events.insert(position, data.kernel(rig.queue(), [gate]))
    gate.expect_blocks(lambda: rig.session.wait([event.handle for event in events]), "the wait")
    rig.expect_complete(*events)


@check("driver.event.wait_flushes", "A wait needs no flush before it.", FLUSH)
def wait_flushes(rig: Rig) -> None:
    datas = [rig.data(), rig.data()]
    events = [data.kernel(rig.queue()) for data in datas]
    rig.session.wait([event.handle for event in events])
    rig.expect_complete(*events)


@check("driver.event.wait_again", "An event can be waited for any number of times, and stays complete.", WAIT)
def wait_again(rig: Rig) -> None:
    data, queue = rig.data(), rig.queue()
    event = data.kernel(queue)
    for _ in range(3):
        rig.wait(event)
        rig.wait(data.kernel(queue))
        rig.expect_complete(event)
    data.verify()


@check(
    "driver.event.wait_ignores_later_commands",
    "A wait returns when its command ends, though a later one in the queue is held back.",
    WAIT,
    needs=[Capability.USER_EVENTS, Capability.THREADS],
)
def wait_ignores_later_commands(rig: Rig) -> None:
    data, queue, gate = rig.data(), rig.queue(), rig.user_event()
    first = data.kernel(queue)
    later = data.kernel(queue, [gate])
    expect_progress(
        rig,
        eventually(rig.start(lambda: rig.wait(first)).done),
        "the wait for the first kernel to return",
        "it blocks",
    )
    require_pending(later)


@check(
    "driver.event.not_running_while_held",
    "A command is queued or submitted, and not running, until its wait list is complete.",
    STATUS,
)
def not_running_while_held(rig: Rig) -> None:
    data, gate = rig.data(), rig.gate()
    events = [data.run(kind, rig.queue(), [gate]) for kind in ("read", "marker")] + [
        rig.data().kernel(rig.queue(), [gate])
    ]
    gate.settle(*events)
    for event in events:
        status = event.status
        expect(
            status in (QUEUED, SUBMITTED),
            f"a held {event.name} to be queued or submitted",
            f"it is {spell(status)}",
            symptom="order" if int(status) == COMPLETE else "status",
        )


@check(
    "driver.event.status_moves_forward",
    "A status only moves forward: queued, submitted, running, complete.",
    STATUS,
)
def status_moves_forward(rig: Rig) -> None:
    data, queue, gate = rig.data(), rig.queue(), rig.gate()
    events = [data.run(kind, queue, [gate]) for kind in ACCESSES * 8]
    require_pending(events[0])
    histories = [[event.status] for event in events]

    def sample() -> bool:
        for _, (event, history) in itertools.product(range(5), zip(events, histories, strict=True)):
            if (status := event.status) != history[-1]:
                history.append(status)
        return all(history[-1] <= COMPLETE for history in histories)

    for step in (rig.flush_all, gate.open, rig.flush_all, lambda: eventually(sample), queue.finish):
        step()
        sample()
    for event, history in zip(events, histories, strict=True):
        forward = (
            history == sorted(history, reverse=True) and history[0] <= QUEUED and history[-1] == COMPLETE
        )
        expect(forward, f"a {event.name}'s status to fall to 0", f"it went {', '.join(map(spell, history))}")


@check(
    "driver.event.dependencies_complete_first",
    "When a command is complete, so are the commands that it waited for.",
    STATUS,
)
def dependencies_complete_first(rig: Rig) -> None:
    data, queue, other = rig.data(), rig.queue(), rig.queue()
    for kind, last_queue in itertools.product(ACCESSES * 10, (queue, other)):  # a race needs many tries
        earlier = [data.run(kind, queue) for _ in range(10)]
        rig.wait(data.kernel(last_queue, earlier[-1:]))
        rig.expect_complete(*earlier)


@check(
    "driver.event.released_in_flight",
    "A command runs though its event was released while it was pending.",
    RELEASE_EVENT,
)
def released_in_flight(rig: Rig) -> None:
    data, queue, gate = rig.data(), rig.queue(), rig.gate()
    for kind in ("kernel", "fill", "kernel", "copy", "marker", "barrier", "kernel") * 4:
        require_pending(event := data.run(kind, queue, [gate]))
        event.release()
    gate.open()
    queue.finish()
    data.verify()


@check(
    "driver.event.tells_its_command",
    "An event tells the type of its command.",
    EVENT_INFO,
    forms=COMMANDS,
    needs=NATIVE_EVENTS,
)
def tells_its_command(rig: Rig, kind: Kind) -> None:
    data = rig.data(kind)
    event = data.run(kind, rig.queue())
    rig.wait(event)
    data.verify()
    told = rig.native_events.event_origin(event.handle).command
    wanted = {"kernel": "launch"}.get(kind, kind) if isinstance(kind, str) else data.commands[kind].told
    expect(told == wanted, f"the command type of a {wanted}", f"it is that of a {told}")


@check(
    "driver.event.tells_its_queue_and_context",
    "An event tells its queue and its context.",
    EVENT_INFO,
    needs=NATIVE_EVENTS,
)
def tells_its_queue_and_context(rig: Rig) -> None:
    for queue in (rig.queue(), rig.queue()):
        origin = rig.keep(rig.native_events.event_origin(queue.marker().handle))
        expect(origin.queue == queue.handle, "the marker's queue", "it tells another")
        expect(
            origin.context == rig.interop.export("context", None), "the queue's context", "it tells another"
        )


@check(
    "driver.user_event.tells_its_origin",
    "A user event tells its type and its context, and has no queue.",
    EVENT_INFO,
    needs=NATIVE_EVENTS,
)
def user_event_tells_its_origin(rig: Rig) -> None:
    origin = rig.keep(rig.native_events.event_origin(rig.user_event().handle))
    expect(
        origin.command == "user_event",
        "the command type of a user event",
        f"it is that of a {origin.command}",
    )
    expect(same(origin.queue, None), "no queue", "it tells one")
    expect(origin.context == rig.interop.export("context", None), "its context", "it tells another")
