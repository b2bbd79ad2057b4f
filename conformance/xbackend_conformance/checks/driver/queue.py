"""In-order and out-of-order queues, flush and finish."""

from __future__ import annotations

from xbackend.plugin import Capability

from ..._check import check
from ..._verdicts import all_of, eventually, expect, info
from ._clauses import (
    FINISH,
    FLUSH,
    FLUSH_RETURNS,
    IN_ORDER,
    INDEPENDENT_QUEUES,
    OUT_OF_ORDER,
    QUEUES,
    RELEASE_QUEUE,
)
from ._data import ACCESSES, COMMANDS
from ._forms import ORDERS
from ._premises import expect_progress, require_pending, while_busy
from ._queue import Queue, spell
from ._rig import Rig


@check(
    "driver.queue.in_order_holds_back",
    "In an in-order queue, a command waits for the one before it.",
    IN_ORDER,
    forms=COMMANDS,
)
def in_order_holds_back(rig: Rig, kind: str) -> None:
    data, queue, gate = rig.data(kind), rig.queue(), rig.gate()
    data.kernel(queue, [gate])
    second = data.run(kind, queue)
    gate.expect_holds(second)
    gate.open()
    rig.wait(second)
    data.verify()


@check(
    "driver.queue.in_order_despite_wait_list",
    "A command with a wait list of its own still waits for the one before it in an in-order queue.",
    IN_ORDER,
)
def in_order_despite_wait_list(rig: Rig) -> None:
    data, queue = rig.data(), rig.queue()
    rig.wait(done := data.kernel(rig.queue()))
    gate = rig.gate()
    data.kernel(queue, [gate])
    second = data.kernel(queue, [done])
    gate.expect_holds(second)
    gate.open()
    rig.wait(second)
    data.verify()


@check(
    "driver.queue.in_order_results",
    "Kernels and transfers, mixed in an in-order queue, give the results of that order.",
    IN_ORDER,
)
def in_order_results(rig: Rig) -> None:
    data, queue = rig.data(), rig.queue()
    for kind in ACCESSES * 40:
        data.run(kind, queue)
        last = data.kernel(queue)
    rig.wait(last)
    data.verify()


@check(
    "driver.queue.deep_backlog",
    "A queue runs every one of two thousand commands, of which hundreds were pending at once.",
    IN_ORDER,
)
def deep_backlog(rig: Rig) -> None:
    data, queue, gate = rig.data(), rig.queue(), rig.gate()
    first = data.kernel(queue, [gate])
    # A driver may block when its queue is full, so the gate does not wait for the last enqueue.
    for _ in range(500):
        data.kernel(queue)
    require_pending(first)
    gate.open()
    rig.wait([data.kernel(queue) for _ in range(1500)][-1])
    data.verify()


@check(
    "driver.queue.out_of_order_runs_everything",
    "An out-of-order queue runs each of many independent commands.",
    OUT_OF_ORDER,
)
def out_of_order_runs_everything(rig: Rig) -> None:
    queue, work = rig.queue(out_of_order=True), [(rig.data(), kind) for kind in ACCESSES * 6]
    rig.wait(*[data.run(kind, queue) for data, kind in work])
    for data, _ in work:
        data.verify()


@check("driver.queue.many_queues", "A context can have many queues, each with work pending.", QUEUES)
def many_queues(rig: Rig) -> None:
    work, gate = [(rig.data(), rig.queue()) for _ in range(24)], rig.gate()
    events = [data.kernel(queue, [gate]) for data, queue in work]
    require_pending(*events)
    gate.open()
    rig.wait(*events)
    for data, _ in work:
        data.verify()


@check(
    "driver.queue.independent_progress",
    "A queue makes progress while another is held back.",
    INDEPENDENT_QUEUES,
    needs=[Capability.USER_EVENTS],
)
def independent_progress(rig: Rig) -> None:
    held, free, queue, gate = rig.data(), rig.data(), rig.queue(), rig.user_event()
    waiting = held.kernel(rig.queue(), [gate])
    rig.flush_all()
    event = free.kernel(queue)
    queue.flush()
    expect_progress(
        rig,
        eventually(event.ended),
        "the other queue's kernel to run",
        f"its status stays {spell(event.status)}",
    )
    require_pending(waiting)


@check("driver.queue.flush_starts_work", "Flushed commands complete with no wait.", FLUSH, forms=ORDERS)
def flush_starts_work(rig: Rig, out_of_order: bool) -> None:
    queue, work = rig.queue(out_of_order), [(rig.data(), kind) for kind in ACCESSES]
    events = [data.run(kind, queue) for data, kind in work]
    queue.flush()
    eventually(lambda: all_of(event.ended() for event in events))
    rig.expect_complete(*events)


@check(
    "driver.queue.flush_does_not_wait",
    "A flush returns while a command in the queue waits for a user event.",
    FLUSH_RETURNS,
    needs=[Capability.USER_EVENTS],
)
def flush_does_not_wait(rig: Rig) -> None:
    data, queue, gate = rig.data(), rig.queue(), rig.user_event()
    held = data.run("fill", queue, [gate])
    returned = eventually(rig.start(queue.flush).done)
    if not returned.holds:  # only a driver that has failed is called while that thread is inside it
        gate.open()
    expect(returned, "the flush to return", "it blocked until the user event was set")
    require_pending(held)


@check(
    "driver.queue.finish_completes_everything",
    "After a finish, every command of the queue is complete and its results are there.",
    FINISH,
    forms=ORDERS,
)
def finish_completes_everything(rig: Rig, out_of_order: bool) -> None:
    queue, work = rig.queue(out_of_order), [(rig.data(), kind) for kind in ACCESSES * 4]
    for _ in range(50):  # a race needs many tries
        events = [data.run(kind, queue) for data, kind in work]
        queue.finish()
        rig.expect_complete(*events)
    for data, _ in work:
        data.verify()


@check(
    "driver.queue.finish_blocks",
    "A finish blocks while any command of the queue is held back, not only the last.",
    FINISH,
    forms=ORDERS,
    needs=[Capability.THREADS],
)
def finish_blocks(rig: Rig, out_of_order: bool) -> None:
    held, free, queue, gate = rig.data(), rig.data(), rig.queue(out_of_order), rig.gate()
    events = held.kernel(queue, [gate]), free.kernel(queue)
    gate.expect_blocks(queue.finish, "the finish")
    rig.expect_complete(*events)


@check(
    "driver.queue.finish_ignores_other_queues",
    "A finish does not wait for the commands of another queue.",
    FINISH,
    needs=[Capability.USER_EVENTS, Capability.THREADS],
)
def finish_ignores_other_queues(rig: Rig) -> None:
    data, idle, gate = rig.data(), rig.queue(), rig.user_event()
    held = data.kernel(rig.queue(), [gate])
    gate.settle()
    expect_progress(
        rig, eventually(rig.start(idle.finish).done), "the finish of an empty queue to return", "it blocks"
    )
    require_pending(held)


@check("driver.queue.released_in_flight", "The commands of a released queue still run.", RELEASE_QUEUE)
def released_in_flight(rig: Rig) -> None:
    data = rig.data()

    def attempt(queue: Queue) -> bool:
        events = [data.kernel(queue) for _ in range(10)]
        pending = not events[-1].ended()
        queue.release()
        rig.wait(events[-1])
        data.verify()
        return pending

    while_busy(rig, attempt)


@check(
    "driver.queue.others_outlive_release",
    "Releasing a queue and its events while a command is in flight does not stop other queues.",
    RELEASE_QUEUE,
    needs=[Capability.THREADS],
    forms=ORDERS,
)
def others_outlive_release(rig: Rig, out_of_order: bool) -> None:
    data, other, on_host = rig.data(), rig.queue(), rig.bench.works_on_waiting_threads
    rig.wait(data.kernel(other))  # a driver may compile at the first launch

    def attempt(busy: Queue) -> bool:
        queue, ahead = rig.queue(out_of_order), busy.marker()
        event = data.kernel(queue, [ahead])
        later = data.kernel(other, [event])
        rig.flush_all()
        event.release()
        queue.release()
        pending = not ahead.ended()
        # A thread that waited in the driver might do the work of one that the release has cost it.
        expect(eventually(ahead.ended), "a marker of another queue to end", "it is still pending")
        expect(eventually(later.ended, 1), "a kernel of another queue to end", "it is still pending")
        return pending

    for _ in range(rig.device.compute_units if on_host else 2):
        while_busy(rig, attempt, quick_first=not on_host)
    data.verify()


@check(
    "driver.queue.overtaking",
    "Whether a command overtakes a held one in an out-of-order queue is the driver's choice.",
    OUT_OF_ORDER,
    needs=[Capability.USER_EVENTS],
)
def overtaking(rig: Rig) -> None:
    held, free, queue, gate = rig.data(), rig.data(), rig.queue(out_of_order=True), rig.user_event()
    first = held.run("fill", queue, [gate])
    event = free.run("fill", queue)
    gate.settle()
    require_pending(first)
    info(f"a later fill {'overtook' if event.ended() else 'had not overtaken'} a held one")


@check(
    "driver.queue.progress_without_flush",
    "Whether commands start before a flush is the driver's choice.",
    FLUSH,
)
def progress_without_flush(rig: Rig) -> None:
    event = rig.data().run("fill", rig.queue())
    info(f"an unflushed fill {'ran' if eventually(event.ended, 0.3) else 'had not run after 0.3 s'}")
