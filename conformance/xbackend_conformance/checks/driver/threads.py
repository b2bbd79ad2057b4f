"""Calls from several host threads at once."""

from __future__ import annotations

import functools
import queue as queues

from xbackend import BuildError
from xbackend.plugin import Capability, Handle

from ..._check import check
from ..._verdicts import expect_equal, expect_raises
from ._clauses import THREADS
from ._data import ACCESSES, Data
from ._premises import require_pending
from ._programs import build_stamp, expect_stamp
from ._queue import Event
from ._rig import Calls, Rig
from .callback import expect_each_once

COUNT = 4

thread_check = functools.partial(check, clause=THREADS, needs=[Capability.THREADS])


def one_for_each_thread(rig: Rig) -> list[Data]:
    datas = [rig.data() for _ in range(COUNT)]
    rig.keep([data.kernel_object for data in datas])
    return datas


@thread_check(
    "driver.threads.build", "Programs that are built at the same time each get their own options and code."
)
def build(rig: Rig) -> None:
    for number, program in enumerate(rig.together(2, lambda number: build_stamp(rig, number + 1))):
        expect_stamp(rig, program, number + 1)


@thread_check("driver.threads.failing_build", "A build that fails does not harm one that runs beside it.")
def failing_build(rig: Rig) -> None:
    def work(number: int) -> Handle:
        if number == 0:
            return build_stamp(rig, 1)
        with expect_raises(BuildError):
            return rig.bench.build("kernel void stamp(global uint *x) { *x = undeclared; }")

    expect_stamp(rig, rig.together(2, work)[0], 1)


@thread_check(
    "driver.threads.launch",
    "Threads can launch at the same time, each with its own kernel object.",
    forms=["own_queues", "one_queue"],
)
def launch(rig: Rig, sharing: str) -> None:
    datas, shared = one_for_each_thread(rig), rig.queue()

    def work(number: int) -> None:
        queue = shared if sharing == "one_queue" else rig.queue()
        for _ in range(20):
            rig.wait([datas[number].kernel(queue) for _ in range(5)][-1])

    rig.together(COUNT, work)
    for data in datas:
        data.verify()


@thread_check(
    "driver.threads.allocate_and_transfer", "Threads can allocate, write and read buffers at the same time."
)
def allocate_and_transfer(rig: Rig) -> None:
    contents = [[rig.random(5000) for _ in range(25)] for _ in range(COUNT)]

    def work(number: int) -> None:
        queue = rig.queue()
        for source in contents[number]:
            buffer, target = rig.empty(source.size), ~source
            queue.write(buffer, 0, source)
            rig.wait(queue.read(buffer, 0, target))
            expect_equal(target, source, f"what thread {number} read back")

    rig.together(COUNT, work)


@thread_check(
    "driver.threads.hand_over_events",
    "An event from one thread's queue orders a command that another thread enqueues.",
)
def hand_over_events(rig: Rig) -> None:
    data, gate = one_for_each_thread(rig)[0], rig.gate()
    inboxes: list[queues.SimpleQueue[Event]] = [queues.SimpleQueue() for _ in range(COUNT)]
    inboxes[0].put(gate)

    def work(number: int) -> Event:
        queue = rig.queue()
        for kind in ACCESSES * 2:
            event = data.kernel(queue, [data.run(kind, queue, [inboxes[number].get()])])
            inboxes[(number + 1) % COUNT].put(event)
        return event

    lasts = rig.together(COUNT, work)
    gate.expect_holds(*lasts)
    gate.open()
    rig.wait(*lasts)
    data.verify()


@thread_check(
    "driver.threads.wait_for_one_command",
    "Several threads can wait for one command, and none returns before it is complete.",
)
def wait_for_one_command(rig: Rig) -> None:
    data, gate = rig.data(), rig.gate()
    event = data.kernel(rig.queue(), [gate])

    def wait(number: int) -> None:
        rig.session.wait([event.handle])
        rig.expect_complete(event)

    gate.expect_blocks(lambda: rig.together(COUNT, wait), "the waits")


@thread_check(
    "driver.threads.set_user_events",
    "Threads can set, at the same time, user events that one command waits for.",
    needs=[Capability.THREADS, Capability.USER_EVENTS],
)
def set_user_events(rig: Rig) -> None:
    data, queue = rig.data(), rig.queue()
    rounds = [[rig.user_event() for _ in range(COUNT)] for _ in range(25)]
    events = [data.kernel(queue, gates) for gates in rounds]
    rig.flush_all()
    require_pending(events[0])

    def work(number: int) -> None:
        for gates in rounds:
            gates[number].open()

    rig.together(COUNT, work)
    rig.wait(*events)
    data.verify()


@thread_check(
    "driver.threads.register_while_completing",
    "A callback that is registered while its command completes is called once.",
    needs=[Capability.THREADS, Capability.CALLBACKS],
)
def register_while_completing(rig: Rig) -> None:
    data, queue, gate = rig.data(), rig.queue(), rig.gate()
    events = [data.kernel(queue, [gate]) for _ in range(100)]
    rig.flush_all()
    require_pending(events[0])

    def work(number: int) -> list[Calls]:
        if number == 0:
            gate.open()
        return [rig.watch(event) for event in events]

    watches = rig.together(COUNT, work)
    rig.wait(*events)
    expect_each_once([calls for group in watches for calls in group])
