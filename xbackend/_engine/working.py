"""Runs the host's share of a command on worker threads."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from typing import TypeVar

from .._base.threads import Threads
from .worklist import WORK

T = TypeVar("T")


def as_worker(job: Callable[[], T]) -> T:
    """A finalizer that runs meanwhile must not wait, since it might be for this very job."""
    me = threading.get_ident()
    WORK.workers.add(me)
    try:
        return job()
    finally:
        WORK.workers.discard(me)


def together(workers: Threads, threads: int, job: Callable[[], object]) -> None:
    """It waits only for the workers that joined in, since the others may be waiting for this one."""
    seats = [job] * (threads - 1)
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def join_in() -> None:
        try:
            taken = seats.pop()
        except IndexError:
            return
        outcomes.put(_outcome(taken))

    for _ in range(threads - 1):
        workers.submit(lambda: as_worker(join_in))
    errors = [_outcome(job)]
    for _ in range(threads - 1):
        try:
            seats.pop()
        except IndexError:
            errors.append(outcomes.get())
    for error in errors:
        if error is not None:
            raise error


def _outcome(job: Callable[[], object]) -> BaseException | None:
    try:
        job()
    except BaseException as error:
        return error
    return None
