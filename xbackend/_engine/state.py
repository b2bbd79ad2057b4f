"""The process's one lock, and the state that it guards for all contexts."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Final, TypeVar

T = TypeVar("T")

LOCK: Final[Any] = threading.RLock()
"""Take it as `scheduler.locked` does. On Python 3.14, Ctrl-C can leave a `with` statement's lock held."""

TODO: Final[deque[Any]] = deque()
"""Commands to advance and functions to call. An item leaves only when it is done, and may be done twice.

So after Ctrl-C, whoever takes the lock next goes on from there. A signal handler or a finalizer that
arrives while its thread is inside the engine adds to the list, and the interrupted call works through it.
"""

HELD: Final[dict[Any, None]] = {}
"""The commands that are neither in a driver nor ended, oldest first."""

BUSY_STREAMS: Final[dict[Any, None]] = {}
"""The streams that have had commands of late."""

BLOCKS: Final[set[Any]] = set()
"""The open commands that end only when some of the user's code does: maps, and native functions."""

next_number: Final = itertools.count(1).__next__


class State:
    __slots__ = ("forked", "garbage", "is_busy", "is_slow", "tracer", "workers")

    def __init__(self) -> None:
        self.is_busy = False
        """The lock's holder is changing commands."""
        self.is_slow = False
        """It has been doing so for a while, so those who only want a look should not wait for the lock."""
        self.garbage: list[object] = []
        """It is dropped once the lock is released, since that may run a user's finalizer."""
        self.workers: set[int] = set()
        """The threads that are doing the host's share of a command."""
        self.tracer: Any = None
        self.forked = False


STATE: Final = State()


def is_reentered() -> bool:
    """Whether the caller has interrupted the engine, and so must not wait for it."""
    return bool(LOCK._is_owned()) or threading.get_ident() in STATE.workers


def as_worker(job: Callable[[], T]) -> T:
    """Run the host's share of a command. A finalizer that comes meanwhile must not wait for that command."""
    me = threading.get_ident()
    STATE.workers.add(me)
    try:
        return job()
    finally:
        STATE.workers.discard(me)
