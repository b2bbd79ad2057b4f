"""Markers and barriers."""

from __future__ import annotations

from ..._check import check
from ._clauses import BARRIER, MARKER
from ._data import ACCESSES
from ._forms import ORDERS
from ._rig import Rig


def waits_for_earlier(rig: Rig, kind: str, out_of_order: bool) -> None:
    """The held command is not the latest, so a driver that looks only at that one is caught."""
    held, free, queue, gate = rig.data(), rig.data(), rig.queue(out_of_order), rig.gate()
    held.kernel(queue, [gate])
    free.kernel(queue)
    event = held.run(kind, queue)
    gate.expect_holds(event)
    gate.open()
    rig.wait(event)
    held.verify()
    free.verify()


def waits_for_list(rig: Rig, kind: str, out_of_order: bool) -> None:
    data, queue = rig.data(), rig.queue(out_of_order)
    rig.wait(done := data.kernel(queue))
    gate = rig.gate()
    held = data.kernel(rig.queue(), [gate])
    event = data.run(kind, queue, [done, held, done])
    gate.expect_holds(event)
    gate.open()
    rig.wait(event)
    data.verify()


def completes_alone(rig: Rig, kind: str, out_of_order: bool) -> None:
    event = rig.data().run(kind, rig.queue(out_of_order))
    rig.wait(event)
    rig.expect_complete(event)


@check(
    "driver.marker.waits_for_earlier_commands",
    "A marker with no wait list ends after all earlier commands of its queue.",
    MARKER,
    forms=ORDERS,
)
def marker_waits_for_earlier(rig: Rig, out_of_order: bool) -> None:
    waits_for_earlier(rig, "marker", out_of_order)


@check(
    "driver.marker.waits_for_list",
    "A marker with a wait list ends after every event in it.",
    MARKER,
    forms=ORDERS,
)
def marker_waits_for_list(rig: Rig, out_of_order: bool) -> None:
    waits_for_list(rig, "marker", out_of_order)


@check("driver.marker.in_empty_queue", "A marker in an empty queue completes.", MARKER, forms=ORDERS)
def marker_in_empty_queue(rig: Rig, out_of_order: bool) -> None:
    completes_alone(rig, "marker", out_of_order)


@check(
    "driver.marker.orders_another_queue",
    "A command that waits for another queue's marker runs after all the commands before that marker.",
    MARKER,
    forms=ORDERS,
)
def marker_orders_another_queue(rig: Rig, out_of_order: bool) -> None:
    data, queue, gate = rig.data(), rig.queue(out_of_order), rig.gate()
    data.kernel(queue, [gate])
    second = data.kernel(rig.queue(out_of_order), [queue.marker()])
    gate.expect_holds(second)
    gate.open()
    rig.wait(second)
    data.verify()


@check(
    "driver.barrier.waits_for_earlier_commands",
    "A barrier with no wait list ends after all earlier commands of its queue.",
    BARRIER,
    forms=ORDERS,
)
def barrier_waits_for_earlier(rig: Rig, out_of_order: bool) -> None:
    waits_for_earlier(rig, "barrier", out_of_order)


@check(
    "driver.barrier.waits_for_list",
    "A barrier with a wait list ends after every event in it.",
    BARRIER,
    forms=ORDERS,
)
def barrier_waits_for_list(rig: Rig, out_of_order: bool) -> None:
    waits_for_list(rig, "barrier", out_of_order)


@check("driver.barrier.in_empty_queue", "A barrier in an empty queue completes.", BARRIER, forms=ORDERS)
def barrier_in_empty_queue(rig: Rig, out_of_order: bool) -> None:
    completes_alone(rig, "barrier", out_of_order)


@check(
    "driver.barrier.holds_back_later_commands",
    "In an out-of-order queue, a command after a barrier waits for the commands before it.",
    BARRIER,
    forms=ACCESSES,
)
def holds_back_later_commands(rig: Rig, kind: str) -> None:
    data, queue, gate = rig.data(), rig.queue(out_of_order=True), rig.gate()
    data.kernel(queue, [gate])
    queue.barrier()
    later = data.run(kind, queue)
    gate.expect_holds(later)
    gate.open()
    rig.wait(later)
    data.verify()


@check(
    "driver.barrier.list_holds_back_later_commands",
    "All commands after a barrier wait for its wait list, though that is from another queue.",
    BARRIER,
    forms=ORDERS,
)
def list_holds_back_later_commands(rig: Rig, out_of_order: bool) -> None:
    data, queue, gate = rig.data(), rig.queue(out_of_order), rig.gate()
    queue.barrier([data.kernel(rig.queue(), [gate])])
    later = [data.run("read", queue) for _ in range(3)]
    gate.expect_holds(*later)
    gate.open()
    rig.wait(*later)
    data.verify()


@check(
    "driver.barrier.holds_back_past_later_barrier",
    "A barrier still holds back the commands after a later barrier, whose wait list has ended.",
    BARRIER,
    forms=ORDERS,
)
def holds_back_past_later_barrier(rig: Rig, out_of_order: bool) -> None:
    data, queue = rig.data(), rig.queue(out_of_order)
    rig.wait(done := data.kernel(rig.queue()))
    gate = rig.gate()
    queue.barrier([data.kernel(rig.queue(), [gate])])
    queue.barrier([done])
    later = data.run("read", queue)
    gate.expect_holds(later)
    gate.open()
    rig.wait(later)
    data.verify()


@check(
    "driver.barrier.series",
    "Barriers between its commands make an out-of-order queue run them in order.",
    BARRIER,
)
def series(rig: Rig) -> None:
    data, queue, gate = rig.data(), rig.queue(out_of_order=True), rig.gate()
    events = [data.kernel(queue, [gate])]
    for kind in ("kernel", "fill", "kernel", "read") * 8:
        queue.barrier()
        events.append(data.run(kind, queue))
    gate.expect_holds(*events)
    gate.open()
    rig.wait(*events)
    data.verify()
