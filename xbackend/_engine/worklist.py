"""The process's one lock, and the list of jobs through which every change of state goes.

A job leaves the list only when it is done, and running it again is harmless. So after Ctrl-C, whoever comes
next finishes it. A signal handler or a finalizer that arrives in the middle of a job adds to the list.
"""

from __future__ import annotations

import threading
from collections import deque
from typing import Any, Final

from .command import Lane


class Worklist:
    def __init__(self) -> None:
        self.lock: Any = threading.RLock()
        self.jobs: deque[Any] = deque()
        """Commands to advance, looks at a driver, and functions."""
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

    def is_reentered(self) -> bool:
        """Whether the caller has interrupted the engine, and so must not wait for it."""
        return bool(self.lock._is_owned()) or threading.get_ident() in self.workers


WORK: Final = Worklist()
