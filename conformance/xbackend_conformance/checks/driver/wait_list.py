"""Dependencies between commands."""

from __future__ import annotations

import itertools

from xbackend.plugin import COMPLETE, Capability

from ..._check import check
from ._clauses import SAME_CONTEXT, WAIT_LIST
from ._data import ACCESSES, COMMANDS, WRITERS, Kind
from ._forms import ORDERS, expect_refusal
from ._premises import require_driver_events, require_pending
from ._rig import Rig


@check(
    "driver.wait_list.holds_back",
    "A command waits for a kernel of another queue that is in its wait list.",
    WAIT_LIST,
    forms=COMMANDS,
)
def holds_back(rig: Rig, kind: Kind) -> None:
    data, queue = rig.data(kind), rig.queue()
    rig.wait(*(done := [data.kernel(queue) for _ in range(2)]))
    first = data.kernel(queue, [gate := rig.gate()])
    second = data.run(kind, rig.queue(), [done[0], first, done[1]])
    gate.expect_holds(second)
    gate.open()
    rig.wait(second)
    data.verify()


@check(
    "driver.wait_list.accepts_any_command",
    "The event of every kind of command holds back a command that waits for it.",
    WAIT_LIST,
    forms=COMMANDS,
)
def accepts_any_command(rig: Rig, kind: Kind) -> None:
    data, gate = rig.data(kind), rig.gate()
    first = data.run(kind, rig.queue(), [gate])
    second = data.run("read", rig.queue(), [first])
    gate.expect_holds(second)
    gate.open()
    rig.wait(second)
    data.verify()


@check(
    "driver.wait_list.orders_memory_access",
    "A wait list orders a read after a write, a write after a read, and a write after a write.",
    WAIT_LIST,
    forms=ACCESSES,
)
def orders_memory_access(rig: Rig, first_kind: str) -> None:
    for second_kind in WRITERS if first_kind == "read" else ACCESSES:
        data, gate = rig.data(), rig.gate()
        first = data.run(first_kind, rig.queue(), [gate])
        second = data.run(second_kind, rig.queue(), [first])
        gate.settle(second)
        require_pending(first)
        gate.open()
        rig.wait(first, second)
        data.verify()


@check(
    "driver.wait_list.within_out_of_order_queue",
    "A wait list orders the commands of one out-of-order queue.",
    WAIT_LIST,
    forms=ACCESSES,
)
def within_out_of_order_queue(rig: Rig, kind: str) -> None:
    data, queue, gate = rig.data(), rig.queue(out_of_order=True), rig.gate()
    first = data.kernel(queue, [gate])
    second = data.run(kind, queue, [first])
    third = data.kernel(queue, [second])
    gate.expect_holds(second, third)
    gate.open()
    rig.wait(third)
    data.verify()


@check(
    "driver.wait_list.every_entry_counts",
    "One pending event holds a command back, wherever it stands among complete ones.",
    WAIT_LIST,
    forms=[2, 9, 300],
)
def every_entry_counts(rig: Rig, count: int) -> None:
    data, queue = rig.data(), rig.queue()
    done = [data.run("fill", queue) for _ in range(count - 1)]
    rig.wait(*done)
    for position in sorted({0, count // 2, count - 1}):
        gate = rig.gate()
        first = data.kernel(rig.queue(), [gate])
        second = data.kernel(rig.queue(), [*done[:position], first, *done[position:]])
        gate.expect_holds(second)
        gate.open()
        rig.wait(second)
    data.verify()


@check("driver.wait_list.repeated_entry", "An event may be in a wait list more than once.", WAIT_LIST)
def repeated_entry(rig: Rig) -> None:
    data, gate = rig.data(), rig.gate()
    first = data.kernel(rig.queue(), [gate])
    second = data.kernel(rig.queue(), [first, first, first])
    gate.expect_holds(second)
    gate.open()
    rig.wait(second)
    data.verify()


@check(
    "driver.wait_list.complete_entries",
    "A command runs when all the events in its wait list completed before the enqueue.",
    WAIT_LIST,
)
def complete_entries(rig: Rig) -> None:
    data, queue = rig.data(), rig.queue()
    done = [data.run(kind, queue) for kind in ACCESSES]
    rig.wait(*done)
    rig.wait(data.kernel(rig.queue(), done))
    data.verify()


@check(
    "driver.wait_list.chain_across_queues",
    "A chain of commands that goes round several queues runs in the order of the chain.",
    WAIT_LIST,
    forms=ORDERS,
)
def chain_across_queues(rig: Rig, out_of_order: bool) -> None:
    data, queues, gate = rig.data(), [rig.queue(out_of_order) for _ in range(3)], rig.gate()
    chain = [data.kernel(queues[-1], [gate])]
    for queue in itertools.islice(itertools.cycle(queues), 60):
        chain.append(data.kernel(queue, chain[-1:]))
    gate.expect_holds(*chain)
    gate.open()
    rig.wait(chain[-1])
    data.verify()


@check(
    "driver.wait_list.diamond",
    "Where two branches join, the command waits for the slower one.",
    WAIT_LIST,
    forms=["left", "right"],
)
def diamond(rig: Rig, slow_side: str) -> None:
    data = rig.data()
    top = data.kernel(rig.queue())
    fast = data.run("read", rig.queue(), [top])
    rig.wait(fast)
    gate = rig.gate()
    slow = data.run("read", rig.queue(), [top, gate])
    bottom = data.kernel(rig.queue(), [slow, fast] if slow_side == "left" else [fast, slow])
    gate.expect_holds(bottom)
    gate.open()
    rig.wait(bottom)
    data.verify()


@check(
    "driver.wait_list.fan_out",
    "One event holds back, and then releases, each of a hundred commands.",
    WAIT_LIST,
)
def fan_out(rig: Rig) -> None:
    out_of_order = rig.has(Capability.OUT_OF_ORDER)
    data, queues, gate = rig.data(), [rig.queue(out_of_order) for _ in range(4)], rig.gate()
    first = data.kernel(rig.queue(), [gate])
    readers = [data.run("read", queue, [first]) for queue in queues * 25]
    gate.expect_holds(*readers)
    gate.open()
    rig.wait(*readers)
    data.verify()


@check(
    "driver.wait_list.released_entry",
    "A command still waits for an event that the application has released.",
    WAIT_LIST,
)
def released_entry(rig: Rig) -> None:
    data, gate = rig.data(), rig.gate()
    first = data.kernel(rig.queue(), [gate])
    second = data.kernel(rig.queue(), [first])
    first.release()
    gate.expect_holds(second)
    gate.open()
    rig.wait(second)
    data.verify()


@check(
    "driver.wait_list.rejects_other_context",
    "An event of another context is refused in a wait list.",
    SAME_CONTEXT,
    needs=[Capability.USER_EVENTS],
)
def rejects_other_context(rig: Rig) -> None:
    require_driver_events(rig, "in SYCL a command may wait for an event of another context")
    other = rig.keep(rig.bench.backend.open(rig.device))
    assert other.native_events is not None
    foreign, queue = rig.keep(other.native_events.user_event()), rig.queue()
    other.native_events.set_user_event(foreign, COMPLETE)
    with expect_refusal("a marker behind another context's event", "CL_INVALID_CONTEXT", -34):
        rig.keep(rig.session.marker(queue.handle, [foreign]))
    other.close()
