"""The process's one lock, and the list of jobs through which every change of state goes.

A job leaves the list only when it is done, and running it again is harmless. So after Ctrl-C, whoever comes
next finishes it. A signal handler or a finalizer that arrives in the middle of a job adds to the list.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Final

from .command import Lane

_SHORT: Final = 64


class Worklist:
    def __init__(self) -> None:
        self.lock: Any = threading.RLock()
        self.acquire: Callable[[], object] = self.lock.acquire
        self.release: Callable[[], object] = self.lock.release
        self.jobs: list[Any] = []
        """Commands to advance, looks at a driver, and functions. It is empty if none is left."""
        self.first = 0
        """The place of the next job. Those before it are done, and are None."""
        self.litter: list[object] = []
        """Dropped once the lock is released, since that may run a user's finalizer."""
        self.busy: dict[Lane, None] = {}
        """The lanes of every context that have had work of late."""
        self.workers: set[int] = set()
        """The threads that are in the middle of a command's work."""
        self.inside = False
        """The lock's holder is working through the list."""
        self.long = False
        """It has been for a while, so those who only want a look should not wait for the lock."""
        self.newest: object = None
        """The job that it brought. Its caller holds what that refers to, so that is no litter."""
        self.forked = False

    def renew_lock(self) -> None:
        self.lock = lock = threading.RLock()
        self.acquire, self.release = lock.acquire, lock.release

    def drop_first(self) -> None:
        """The list is a queue. A deque would cost compiled code a dynamic call for each use."""
        jobs, first = self.jobs, self.first
        if not first and len(jobs) <= _SHORT:
            jobs.pop(0)
        elif 2 * (first + 1) < len(jobs):
            jobs[first], self.first = None, first + 1
        else:
            jobs[: first + 1], self.first = [], 0

    def is_reentered(self) -> bool:
        """Whether the caller has interrupted the engine, and so must not wait for it."""
        return bool(self.lock._is_owned()) or threading.get_ident() in self.workers


WORK: Final = Worklist()
