"""Host tasks. The runtime, and not the driver below it, holds back the commands that wait for one.

On SYCL the checks of user events and callbacks run on host tasks too.
"""

from __future__ import annotations

import threading

from xbackend.plugin import COMPLETE
from xbackend_conformance.authoring import (
    ORDERS,
    Command,
    Event,
    Queue,
    Rig,
    check,
    eventually,
    expect,
    expect_equal,
    inconclusive,
    pause,
)

from ._commands import BARRIER, HOST_TASKS, IN_ORDER, KINDS, HostTask, handles, host_task, sycl

Kind = str | type[Command]


def held_task(rig: Rig, queue: Queue, gate: Event) -> Event:
    return host_task(rig, queue, lambda: None, [gate])


@check(
    "driver.host_task.completes_on_return",
    "A host task's event is complete once its callable has returned, and not while that runs.",
    HOST_TASKS,
    forms=ORDERS,
)
def completes_on_return(rig: Rig, out_of_order: bool) -> None:
    entered, released = threading.Event(), threading.Event()

    def block() -> None:
        entered.set()
        released.wait()

    task = host_task(rig, rig.queue(out_of_order), block)
    try:
        rig.flush_all()
        if not eventually(entered.is_set):
            inconclusive("the host task did not start")
        rig.settle()
        expect(task.status > COMPLETE, "a running host task not to be complete", "it is")
    finally:
        released.set()
    rig.wait(task)
    rig.expect_complete(task)


@check("driver.host_task.runs_once", "Each of many host tasks is called once.", HOST_TASKS, forms=ORDERS)
def runs_once(rig: Rig, out_of_order: bool) -> None:
    data, queue = rig.data(HostTask), rig.queue(out_of_order)
    rig.wait(*[data.run(HostTask, queue) for _ in range(50)])
    rig.settle()
    data.verify()


@check(
    "driver.host_task.holds_back_in_order_queue",
    "In an in-order queue, a command waits for the host task before it.",
    IN_ORDER,
    forms=KINDS,
)
def holds_back_in_order_queue(rig: Rig, kind: Kind) -> None:
    data, queue, gate = rig.data(kind), rig.queue(), rig.user_event()
    held_task(rig, queue, gate)
    later = data.run(kind, queue)
    gate.expect_holds(later)
    expect(data.untouched(), f"the {later.name} not to have run", "it has changed memory", symptom="order")
    gate.open()
    rig.wait(later)
    data.verify()


@check(
    "driver.host_task.holds_back_through_kernel",
    "In an in-order queue, a command waits for a kernel that a host task of another queue holds back.",
    IN_ORDER,
    forms=KINDS,
)
def holds_back_through_kernel(rig: Rig, kind: Kind) -> None:
    data, queue, gate = rig.data(kind), rig.queue(), rig.user_event()
    data.kernel(queue, [gate])
    later = data.run(kind, queue)
    gate.expect_holds(later)
    gate.open()
    rig.wait(later)
    data.verify()


@check(
    "driver.host_task.holds_back_through_barrier",
    "In an out-of-order queue, a command waits for a barrier that waits for a host task.",
    BARRIER,
    forms=KINDS,
)
def holds_back_through_barrier(rig: Rig, kind: Kind) -> None:
    for barrier in (rig.session.barrier, sycl(rig).shortcut_barrier):
        data, queue, gate = rig.data(kind), rig.queue(out_of_order=True), rig.user_event()
        Event(rig, barrier(queue.handle, handles([gate])), "barrier", queue)
        later = data.run(kind, queue)
        gate.expect_holds(later)
        gate.open()
        rig.wait(later)
        data.verify()


@check(
    "driver.host_task.barrier_waits_for_it",
    "A barrier with no wait list ends after the earlier host tasks of its queue.",
    BARRIER,
    forms=ORDERS,
)
def barrier_waits_for_it(rig: Rig, out_of_order: bool) -> None:
    queue, gate = rig.queue(out_of_order), rig.user_event()
    task, barrier = held_task(rig, queue, gate), queue.barrier()
    gate.expect_holds(barrier)
    gate.open()
    rig.wait(barrier)
    rig.expect_complete(task)


@check(
    "driver.host_task.queue_wait_blocks",
    "A wait for a queue blocks until its host tasks have ended.",
    "SYCL 2020: Queue class, wait",
    forms=ORDERS,
)
def queue_wait_blocks(rig: Rig, out_of_order: bool) -> None:
    queue, gate = rig.queue(out_of_order), rig.user_event()
    task = held_task(rig, queue, gate)
    if out_of_order:
        rig.data().kernel(queue)  # a runtime may wait only for the last command
    gate.expect_blocks(lambda: sycl(rig).queue_wait(queue.handle), "the queue's wait")
    rig.expect_complete(task)


@check(
    "driver.host_task.wait_blocks_no_submission",
    "Submitting doesn't block while another thread waits for a command that a host task holds back.",
    "SYCL 2020: Host-device coordination",
)
def wait_blocks_no_submission(rig: Rig) -> None:
    data, other_data, other_queue, gate = rig.data(), rig.data(), rig.queue(), rig.user_event()
    held = data.kernel(rig.queue(), [gate])
    waiter = rig.start(lambda: rig.wait(held))
    try:
        for _ in range(10):  # nothing tells when the other thread has entered its wait
            pause(0.005)
            submission = rig.start(lambda: other_data.run("fill", other_queue))
            expect(eventually(submission.done), "the submission of a fill to return", "it blocks")
        if waiter.done():
            inconclusive("the wait returned, though the host task should have blocked it")
    finally:
        gate.open()


@check(
    "driver.host_task.takes_turns_with_device",
    "Host tasks and copies that wait for each other see each other's writes.",
    HOST_TASKS,
    forms=ORDERS,
)
def takes_turns_with_device(rig: Rig, out_of_order: bool) -> None:
    near, far, wanted = rig.pinned(256), rig.pinned(256), rig.random(256).copy()
    near[:], buffer, queues = wanted, rig.empty(256), [rig.queue(out_of_order) for _ in range(3)]
    last: Event = (gate := rig.user_event())

    def scramble() -> None:
        near[:] = far * 5 + 1

    for _ in range(20):
        written = queues[0].write(buffer, 0, near, [last])
        last = host_task(rig, queues[1], scramble, [queues[2].read(buffer, 0, far, [written])])
        wanted = wanted * 5 + 1
    gate.settle()
    gate.open()
    rig.wait(last)
    expect_equal(near, wanted, "the host memory")
