"""Parks threads in a driver that puts waiting threads to work."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Final

from .._base.errors import Error
from .._base.threads import Threads
from ..plugin import Session
from .command import Lane

_lock: Final = threading.Lock()  # only lenders take it
_lent: Final[set[Lane]] = set()  # of every context, since they share the driver's threads


class Lenders:
    def __init__(self, session: Session, afterwards: Callable[[], object]) -> None:
        self._session, self._afterwards = session, afterwards
        self.threads = Threads("lender", 2)

    def lend(self, lane: Lane) -> None:
        # A shared lane may hold a command behind a user event that we can't end at exit.
        if lane.pending and not lane.shared and lane not in _lent and not self.threads.backlog:
            self.threads.submit(functools.partial(self._help, lane))

    def _help(self, lane: Lane) -> None:
        with _lock:
            # Intel's runtime can deadlock when two threads wait for out-of-order queues.
            if lane in _lent or (_lent and not all(other.in_order for other in [lane, *_lent])):
                return
            _lent.add(lane)
        try:
            with contextlib.suppress(Error):  # the commands' statuses tell
                if lane.pending:
                    self._session.finish(lane.native)
        finally:
            with _lock:
                _lent.remove(lane)
        self._afterwards()
