"""User events that complete. Those that fail are in `termination`."""

from __future__ import annotations

import functools

from xbackend.plugin import COMPLETE, RUNNING, SUBMITTED, Capability

from ..._check import check
from ..._verdicts import all_of, eventually, expect
from ._clauses import CREATE_USER_EVENT, HOST_WAIT, PREREQUISITES, SET_USER_EVENT
from ._data import COMMANDS, Kind
from ._forms import ORDERS, expect_refusal
from ._premises import require_event_objects, require_pending
from ._queue import spell
from ._rig import Rig

NEEDS = [Capability.USER_EVENTS]


@check(
    "driver.user_event.starts_submitted",
    "A new user event has the status submitted.",
    CREATE_USER_EVENT,
    needs=NEEDS,
)
def starts_submitted(rig: Rig) -> None:
    require_event_objects(rig)
    status = rig.user_event().status
    expect(status == SUBMITTED, f"the status {spell(SUBMITTED)}", f"it is {spell(status)}")


@check(
    "driver.user_event.completes",
    "A user event that is set to complete says so, and a wait for it returns.",
    SET_USER_EVENT,
    needs=NEEDS,
)
def completes(rig: Rig) -> None:
    require_event_objects(rig)
    gate = rig.user_event()
    gate.open()
    rig.expect_complete(gate)
    rig.wait(gate)


@check(
    "driver.user_event.set_only_once", "A user event can't be set a second time.", SET_USER_EVENT, needs=NEEDS
)
def set_only_once(rig: Rig) -> None:
    require_event_objects(rig)
    gate = rig.user_event()
    gate.open()
    with expect_refusal("setting a user event again", "CL_INVALID_OPERATION", -59):
        gate.open()


@check(
    "driver.user_event.rejects_other_status",
    "A user event can be set only to complete or to a negative number.",
    SET_USER_EVENT,
    needs=NEEDS,
)
def rejects_other_status(rig: Rig) -> None:
    require_event_objects(rig)
    gate = rig.user_event()
    with expect_refusal("setting a user event to running", "CL_INVALID_VALUE", -30):
        gate.set(RUNNING)


@check(
    "driver.user_event.rejects_command_event",
    "A command's event can't be set as if it were a user event.",
    SET_USER_EVENT,
    needs=NEEDS,
)
def rejects_command_event(rig: Rig) -> None:
    require_event_objects(rig)
    event = rig.queue().marker([rig.user_event()])
    with expect_refusal("setting a marker's event", "CL_INVALID_EVENT", -58):
        rig.native_events.set_user_event(event.handle, COMPLETE)


@check(
    "driver.user_event.holds_back",
    "A command behind a user event has no effect until the event is set, and then runs.",
    PREREQUISITES,
    forms=COMMANDS,
    needs=NEEDS,
)
def holds_back(rig: Rig, kind: Kind) -> None:
    data, gate = rig.data(kind), rig.user_event()
    event = data.run(kind, rig.queue(), [gate])
    gate.expect_holds(event)
    expect(data.untouched(), f"the {event.name} not to have run", "it has changed memory", symptom="order")
    gate.open()
    rig.wait(event)
    data.verify()


@check(
    "driver.user_event.holds_several_queues",
    "One user event holds back, and then releases, commands in several queues.",
    PREREQUISITES,
    forms=ORDERS,
    needs=NEEDS,
)
def holds_several_queues(rig: Rig, out_of_order: bool) -> None:
    datas, gate = [rig.data() for _ in range(4)], rig.user_event()
    events = [data.kernel(rig.queue(out_of_order), [gate]) for data in datas]
    gate.expect_holds(*events)
    gate.open()
    rig.wait(*events)
    for data in datas:
        data.verify()


@check(
    "driver.user_event.already_complete",
    "A user event that was set before the enqueue holds nothing back.",
    PREREQUISITES,
    needs=NEEDS,
)
def already_complete(rig: Rig) -> None:
    data, gate = rig.data(), rig.user_event()
    gate.open()
    event = data.kernel(rig.queue(), [gate])
    rig.flush_all()
    expect(eventually(event.ended), "the kernel to run", f"its status stays {spell(event.status)}")
    rig.wait(event)
    data.verify()


@check(
    "driver.user_event.releases_without_further_call",
    "A flushed command runs when its user event is set, with no second flush and no wait.",
    PREREQUISITES,
    needs=[*NEEDS, Capability.THREADS],
)
def releases_without_further_call(rig: Rig) -> None:
    data, gate = rig.data(), rig.user_event()
    event = data.kernel(rig.queue(), [gate])
    gate.settle()
    require_pending(event)
    gate.open()
    expect(eventually(event.ended), "the kernel to run", f"its status stays {spell(event.status)}")


@check(
    "driver.user_event.wide_wait_list",
    "A command behind many user events waits for the last of them, wherever that is in the list.",
    PREREQUISITES,
    forms=[2, 9, 300],
    needs=NEEDS,
)
def wide_wait_list(rig: Rig, count: int) -> None:
    for position in sorted({0, count // 2, count - 1}):
        data, gates = rig.data(), [rig.user_event() for _ in range(count)]
        event, last = data.kernel(rig.queue(), gates), gates.pop(position)
        for gate in gates:
            gate.open()
        last.expect_holds(event)
        last.open()
        rig.wait(event)
        data.verify()


@check(
    "driver.user_event.set_in_reverse_order",
    "Commands keep their in-order queue's order when their user events are set last to first.",
    PREREQUISITES,
    needs=NEEDS,
)
def set_in_reverse_order(rig: Rig) -> None:
    data, queue, gates = rig.data(), rig.queue(), [rig.user_event() for _ in range(5)]
    events = [data.kernel(queue, [gate]) for gate in gates]
    for gate in reversed(gates):
        gate.expect_holds(*events)
        gate.open()
    rig.wait(*events)
    data.verify()


@check(
    "driver.user_event.releases_only_its_own",
    "Setting a user event releases no command that waits for another.",
    PREREQUISITES,
    needs=NEEDS,
)
def releases_only_its_own(rig: Rig) -> None:
    data, first_gate, second_gate = rig.data(), rig.user_event(), rig.user_event()
    first, second = data.kernel(rig.queue(), [first_gate]), data.kernel(rig.queue(), [second_gate])
    first_gate.open()
    second_gate.expect_holds(second)
    rig.wait(first)
    second_gate.open()
    rig.wait(second)
    data.verify()


@check(
    "driver.user_event.released_after_set",
    "A user event may be released as soon as it is set, while commands still wait.",
    SET_USER_EVENT,
    needs=NEEDS,
)
def released_after_set(rig: Rig) -> None:
    data, gate, last_gate = rig.data(), rig.user_event(), rig.user_event()
    event = data.kernel(rig.queue(), [gate, last_gate])
    gate.open()
    gate.release()
    rig.user_event()  # may get the released one's address
    last_gate.expect_holds(event)
    last_gate.open()
    rig.wait(event)
    data.verify()


@check(
    "driver.user_event.set_from_another_thread",
    "A user event that another thread sets releases a command that this one waits for.",
    SET_USER_EVENT,
    needs=[*NEEDS, Capability.THREADS],
)
def set_from_another_thread(rig: Rig) -> None:
    data, gate = rig.data(), rig.user_event()
    event = data.kernel(rig.queue(), [gate])

    def set_when_seen_to_hold() -> None:
        try:
            gate.expect_holds(event)
        finally:
            gate.open()

    setter = rig.start(set_when_seen_to_hold)
    rig.wait(event)
    setter.result()
    data.verify()


@check(
    "driver.user_event.wakes_every_waiter",
    "Threads that wait for a user event sleep until it is set, and then all return.",
    HOST_WAIT,
    needs=[*NEEDS, Capability.THREADS],
)
def wakes_every_waiter(rig: Rig) -> None:
    require_event_objects(rig)
    gate = rig.user_event()
    waits = [rig.start(functools.partial(rig.session.wait, [gate.handle])) for _ in range(4)]
    gate.settle()
    expect(
        all_of(~wait.done() for wait in waits), "each wait to block", "one returned before the event was set"
    )
    gate.open()
    expect(
        eventually(lambda: all_of(wait.done() for wait in waits)), "each wait to return", "one still blocks"
    )
