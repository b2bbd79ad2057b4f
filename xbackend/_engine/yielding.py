"""Lets another thread have the core while a waiter spins, unless the machine is too busy for that.

Where other programs want the core too, a yield costs a whole time slice of theirs. A nap is then far shorter,
since the system favours a thread that wakes.
"""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from time import monotonic, process_time
from typing import Final

_SLICE: Final = 1e-3  # seconds
_PENALTY: Final = 30
"""After a yield that other programs have made long, there is none for so many times as long."""

_yield: Final[Callable[[], object]] = getattr(os, "sched_yield", functools.partial(time.sleep, 0))
_busy_until = 0.0
_last_long = monotonic(), process_time()


def yield_core() -> bool:
    """Return False, at once, if the caller should sleep instead."""
    global _busy_until, _last_long
    if (began := monotonic()) < _busy_until:
        return False
    _yield()
    if (now := monotonic()) - began > _SLICE:
        (then, used), _last_long = _last_long, (now, process_time())
        if _last_long[1] - used < (now - then) / 2:  # so it is not our own threads that have had the core
            _busy_until = now + _PENALTY * min(now - began, 10 * _SLICE)
    return True
