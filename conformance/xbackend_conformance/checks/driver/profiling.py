"""The times that a profiling queue records."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from xbackend.plugin import Capability, DriverError

from ..._check import check
from ..._verdicts import all_of, expect, expect_raises, pause
from ...record import clock
from ._clauses import IN_ORDER_TIMES, NO_PROFILE, PROFILING
from ._data import ACCESSES
from ._forms import expect_refusal
from ._premises import require_driver_events, require_pending
from ._queue import Event
from ._rig import Rig

NEEDS = [Capability.PROFILING]
UNAVAILABLE = "CL_PROFILING_INFO_NOT_AVAILABLE", -7


def times(rig: Rig, event: Event) -> Mapping[str, int]:
    rig.wait(event)
    return rig.session.profile(event.handle)


def expect_in_sequence(rig: Rig, events: list[Event]) -> None:
    for first, second in itertools.pairwise(events):
        overlap = times(rig, first)["end"] - times(rig, second)["start"]
        expected = f"a {second.name} to start after the end of the {first.name} before it"
        expect(overlap <= 0, expected, f"it starts {overlap} ns earlier")


@check(
    "driver.profiling.times_are_ordered",
    "A command's times are in the order queued, submitted, started, ended.",
    PROFILING,
    forms=ACCESSES,
    needs=NEEDS,
)
def times_are_ordered(rig: Rig, kind: str) -> None:
    recorded = times(rig, rig.data().run(kind, rig.queue(profiling=True)))
    ordered = [recorded[name] for name in ("queued", "submit", "start", "end") if name in recorded]
    expect(
        all_of(a <= b for a, b in itertools.pairwise(ordered)), "times that never decrease", dict(recorded)
    )


@check(
    "driver.profiling.in_order_kernels_do_not_overlap",
    "In an in-order queue, a kernel starts after the one before it has ended.",
    IN_ORDER_TIMES,
    needs=NEEDS,
)
def in_order_kernels_do_not_overlap(rig: Rig) -> None:
    data, queue = rig.data(), rig.queue(profiling=True)
    expect_in_sequence(rig, [data.kernel(queue) for _ in range(20)])


@check(
    "driver.profiling.starts_after_dependency",
    "A kernel starts after the end of the one that it waited for in another queue.",
    PROFILING,
    needs=NEEDS,
)
def starts_after_dependency(rig: Rig) -> None:
    data, gate = rig.data(), rig.gate()
    first = data.kernel(rig.queue(profiling=True), [gate])
    second = data.kernel(rig.queue(profiling=True), [first])
    gate.settle(second)
    require_pending(first)
    gate.open()
    expect_in_sequence(rig, [first, second])


@check(
    "driver.profiling.counts_nanoseconds",
    "The time between two commands, in nanoseconds, agrees with the host's clock.",
    PROFILING,
    needs=NEEDS,
)
def counts_nanoseconds(rig: Rig) -> None:
    data, queue = rig.data(), rig.queue(profiling=True)
    rig.wait(data.kernel(queue))
    start = clock()
    first = times(rig, data.kernel(queue))
    pause(seconds := 0.05)
    gap = times(rig, data.kernel(queue))["start"] - first["end"]
    least, most = int(seconds * 1e9), clock() - start
    # A factor of two leaves room for a coarse timer, and none for another unit.
    expect((gap >= least // 2) & (gap <= most * 2), f"a gap of {least} to {most} ns", f"it is {gap}")


@check(
    "driver.profiling.times_do_not_change",
    "A complete command's times stay the same while other commands run.",
    PROFILING,
    needs=NEEDS,
)
def times_do_not_change(rig: Rig) -> None:
    data, queue = rig.data(), rig.queue(profiling=True)
    event = data.kernel(queue)
    before = dict(times(rig, event))
    rig.wait(*[data.kernel(queue) for _ in range(100)])
    after = dict(times(rig, event))
    expect(all_of(after[name] == before[name] for name in before), f"the times {before}", after)


@check(
    "driver.profiling.needs_profiling_queue",
    "A command of a queue without profiling has no times.",
    PROFILING,
    needs=NEEDS,
)
def needs_profiling_queue(rig: Rig) -> None:
    rig.wait(event := rig.data().kernel(rig.queue()))
    with expect_raises(DriverError):
        rig.session.profile(event.handle)


@check(
    "driver.profiling.unavailable_while_pending",
    "A command has no times until it is complete.",
    NO_PROFILE,
    needs=[*NEEDS, Capability.USER_EVENTS],
)
def unavailable_while_pending(rig: Rig) -> None:
    require_driver_events(rig, "in SYCL a query for a time may wait for the command")
    event = rig.data().kernel(rig.queue(profiling=True), [rig.user_event()])
    require_pending(event)
    with expect_refusal("the times of a held kernel", *UNAVAILABLE):
        rig.session.profile(event.handle)


@check(
    "driver.profiling.unavailable_for_user_event",
    "A user event has no times.",
    NO_PROFILE,
    needs=[*NEEDS, Capability.USER_EVENTS],
)
def unavailable_for_user_event(rig: Rig) -> None:
    require_driver_events(rig, "in SYCL a host task has times, as any command")
    gate = rig.user_event()
    gate.open()
    with expect_refusal("the times of a user event", *UNAVAILABLE):
        rig.session.profile(gate.handle)
