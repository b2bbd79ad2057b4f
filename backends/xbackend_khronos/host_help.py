"""Waits inside Intel's CPU runtime, which counts on a waiting thread as one of its workers.

The runtime has two faults that this module keeps clear of. It can deadlock when two threads wait and one of
them does so for an out-of-order queue. And it loses a worker if such a queue is released too early.
"""

from __future__ import annotations

import contextlib
import functools
import time
import weakref
from collections import deque
from collections.abc import Callable

from xbackend import Error
from xbackend.plugin import Handle, HostHelp, Session, Threads

_RELEASE_DELAY = 2.0  # seconds

# All contexts share the runtime's workers, so these are the process's.
_waiting: dict[object, bool] = {}
"""An entry for each thread that is waiting in the runtime, which is true if its queue is in order."""
_natives: dict[_QueueRef, object] = {}
_dropped: deque[_QueueRef] = deque()
_to_release: deque[tuple[float, object]] = deque()


class _QueueRef(weakref.ref[Handle]):
    __hash__, __eq__ = object.__hash__, object.__eq__


class IntelHostHelp(HostHelp):
    def __init__(self, session: Session, is_in_order: Callable[[Handle], bool]) -> None:
        self._session, self._is_in_order = session, is_in_order
        self._threads = Threads("driver-wait", 2)

    def assist(self, queue: Handle) -> None:
        if id(queue) not in _waiting and not self._threads.backlog:
            self._threads.submit(functools.partial(self._finish, queue))

    def _finish(self, queue: Handle) -> None:
        with contextlib.suppress(Error):  # the core learns of a failure from the commands' statuses
            _wait_if_safe(id(queue), self._is_in_order(queue), self._session.finish, queue)

    def wait(self, event: Handle) -> bool:
        return _wait_if_safe(object(), True, self._session.wait, [event])

    def close(self) -> None:
        self._threads.stop()
        _release_old_queues()

    def release_late(self, queue: Handle, native: object) -> None:
        """Keep `native`, a reference to an out-of-order queue, for a while after its handle is dropped.

        Just after a worker has reported a command's end, it still holds the command, and with it the queue.
        If that is the last reference, the worker waits for itself for ever.
        """
        _natives[_QueueRef(queue, _dropped.append)] = native
        _release_old_queues()


def _wait_if_safe(key: object, in_order: bool, wait: Callable[[Handle], None], subject: Handle) -> bool:
    """Each caller adds its entry before it looks at the others, so no lock is needed."""
    if key in _waiting:
        return False
    try:
        _waiting[key] = in_order
        if len(_waiting) > 1 and not all(_waiting.copy().values()):
            return False
        wait(subject)
        return True
    finally:
        _waiting.pop(key, None)


def _release_old_queues() -> None:
    now = time.monotonic()
    with contextlib.suppress(IndexError):
        while True:
            _to_release.append((now, _natives.pop(_dropped.popleft())))
    with contextlib.suppress(IndexError):
        while now - _to_release[0][0] > _RELEASE_DELAY:
            _to_release.popleft()
