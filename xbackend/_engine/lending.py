"""Parks threads in a driver that puts waiting threads to work, and keeps clear of its deadlocks."""

from __future__ import annotations

import contextlib
import functools
import time
from collections import deque
from collections.abc import Callable
from typing import Final

from .._base.errors import Error
from .._base.threads import Threads
from ..plugin import Handle, Session
from .command import Lane

_inside: Final[dict[object, bool]] = {}
"""Who is waiting in such a driver, and whether for an in-order queue. All contexts share its threads."""
_set_aside: Final[deque[tuple[float, Handle]]] = deque()
_SETTLING = 2.0  # seconds


def release_later(queue: Handle) -> None:
    """Keep an out-of-order queue whose commands have ended until another comes here, some time later.

    Intel's worker still holds a command, and with it the queue, just after reporting its end. If that is the
    last reference, the worker waits for itself for ever, and the process has lost it.
    """
    now = time.monotonic()
    _set_aside.append((now, queue))
    while now - _set_aside[0][0] > _SETTLING:
        _set_aside.popleft()


def wait_inside(key: object, in_order: bool, wait: Callable[[], object]) -> bool:
    """Call `wait`, unless someone is inside under that key or it is not safe. Return whether it was called.

    Intel's runtime can deadlock when two threads wait and one does so for an out-of-order queue. Each caller
    signs in before it looks at the others, so no lock is needed.
    """
    if key in _inside:
        return False
    try:
        _inside[key] = in_order
        waiting = list(_inside.values())
        if len(waiting) > 1 and not all(waiting):
            return False
        wait()
        return True
    finally:
        del _inside[key]


class Lenders:
    def __init__(self, session: Session, afterwards: Callable[[], object]) -> None:
        self._session, self._afterwards = session, afterwards
        self.threads = Threads("lender", 2)

    def lend(self, lane: Lane) -> None:
        # A shared lane may hold a command behind a user event that we can't end at exit.
        if lane.pending and not lane.shared and lane not in _inside and not self.threads.backlog:
            self.threads.submit(functools.partial(self._help, lane))

    def _help(self, lane: Lane) -> None:
        with contextlib.suppress(Error):  # the commands' statuses tell
            if lane.pending:
                wait_inside(lane, lane.in_order, functools.partial(self._session.finish, lane.native))
        self._afterwards()
