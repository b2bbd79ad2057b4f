"""Asynchronous errors, made by host tasks that throw."""

from __future__ import annotations

from collections.abc import Callable

from xbackend_conformance.authoring import Event, Queue, Rig, check, expect_equal

from ._commands import HOST_TASKS, sycl

HANDLER = "SYCL 2020: Asynchronous error handler"
INVALID = 8
"""`errc::invalid`, which the tasks throw."""


def by_throw_asynchronous(rig: Rig, queue: Queue, task: Event) -> None:
    rig.wait(task)
    sycl(rig).throw_asynchronous(queue.handle)


Trigger = Callable[[Rig, Queue, Event], None]
TRIGGERS: dict[str, Trigger] = {
    "event_wait_and_throw": lambda rig, queue, task: sycl(rig).event_wait_and_throw(task.handle),
    "queue_wait_and_throw": lambda rig, queue, task: sycl(rig).queue_wait_and_throw(queue.handle),
    "throw_asynchronous": by_throw_asynchronous,
}


def handled_queue(rig: Rig) -> tuple[Queue, list[int]]:
    """A queue, and the codes that its handler has been given."""
    codes: list[int] = []
    return rig.cover(sycl(rig).queue_with_handler(codes.append)), codes


def throw(rig: Rig, queue: Queue) -> Event:
    return Event(rig, sycl(rig).throwing_task(queue.handle, []), "host task that throws", queue)


def expect_codes(codes: list[int], count: int, when: str) -> None:
    expect_equal(len(codes), count, f"the number of errors that the handler was given {when}")
    expect_equal(codes, [INVALID] * count, "the list of their codes")


@check(
    "driver.async_error.reaches_handler",
    "The exception of a host task is given to its queue's handler.",
    f"{HOST_TASKS}; Asynchronous error handler",
    forms=TRIGGERS,
)
def reaches_handler(rig: Rig, trigger: Trigger) -> None:
    queue, codes = handled_queue(rig)
    trigger(rig, queue, throw(rig, queue))
    expect_codes(codes, 1, "for one task")


@check(
    "driver.async_error.every_one_is_reported",
    "All of a queue's unconsumed errors are given to its handler together.",
    HANDLER,
    forms=TRIGGERS,
)
def every_one_is_reported(rig: Rig, trigger: Trigger) -> None:
    queue, codes = handled_queue(rig)
    trigger(rig, queue, [throw(rig, queue) for _ in range(5)][-1])
    expect_codes(codes, 5, "for five tasks")


@check(
    "driver.async_error.consumed_once",
    "An error that a handler has been given is not reported again.",
    HANDLER,
)
def consumed_once(rig: Rig) -> None:
    queue, codes = handled_queue(rig)
    task = throw(rig, queue)
    for trigger in TRIGGERS.values():
        trigger(rig, queue, task)
    expect_codes(codes, 1, "by three calls, for one task")


@check(
    "driver.async_error.kept_by_plain_wait",
    "A wait that doesn't throw leaves an error unconsumed, and calls no handler.",
    HANDLER,
)
def kept_by_plain_wait(rig: Rig) -> None:
    queue, codes = handled_queue(rig)
    rig.wait(throw(rig, queue))
    queue.finish()
    early = list(codes)
    sycl(rig).throw_asynchronous(queue.handle)
    expect_codes(early, 0, "by plain waits")
    expect_codes(codes, 1, "in the end")


@check(
    "driver.async_error.goes_to_own_queue",
    "An error is given to the handler of the queue that had the task, and to no other.",
    "SYCL 2020: Priorities of async handlers",
)
def goes_to_own_queue(rig: Rig) -> None:
    (first, first_codes), (second, second_codes) = handled_queue(rig), handled_queue(rig)
    rig.wait(throw(rig, first), throw(rig, second), throw(rig, second))
    for queue in (first, second):
        sycl(rig).throw_asynchronous(queue.handle)
    expect_codes(first_codes, 1, "for the first queue's task")
    expect_codes(second_codes, 2, "for the second queue's two")
