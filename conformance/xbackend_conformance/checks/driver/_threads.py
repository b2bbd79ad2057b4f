"""Tells when the other threads of a check have got as far as they can."""

from __future__ import annotations

import threading
import time
from pathlib import Path

_POLL_SECONDS = 0.001
_LOOKS = 3
"""Threads hand the GIL to each other, so one look at each could miss the one that runs.

So no thread may have run between the last two looks either.
"""
_MOST_LOOKS = 20
"""A thread that is asleep at this many looks in a row, and runs between them, is polling in the driver."""
_SPIN_SECONDS = 0.01
"""A thread that has run for this long is spinning in the driver."""
_BLIND_SECONDS = 0.05

BYSTANDERS: set[threading.Thread] = set()
"""The worker's own threads, which take no part in a check."""


def let_threads_block() -> None:
    """Return when each other thread has ended, sleeps or spins.

    A call that should block and doesn't has then returned, however busy the machine is.
    """
    if _others() and not Path("/proc/self/task").is_dir():
        time.sleep(_BLIND_SECONDS)
        return
    first_seen: dict[int, float] = {}
    quiet, last = 0, None
    while others := _others():
        time.sleep(_POLL_SECONDS)
        times = {thread: _time_if_blocked(thread.native_id, first_seen) for thread in others}
        quiet = 0 if None in times.values() else quiet + 1
        if quiet >= (_LOOKS if times == last and others == _others() else _MOST_LOOKS):
            return
        last = times


def _others() -> set[threading.Thread]:
    return set(threading.enumerate()) - BYSTANDERS - {threading.current_thread()}


def _time_if_blocked(thread: int | None, first_seen: dict[int, float]) -> float | None:
    """Return how long the thread has run since it was first seen, or None if it has more to do."""
    if thread is None:  # it is still starting
        return None
    try:
        state = Path(f"/proc/self/task/{thread}/stat").read_bytes().rpartition(b")")[2].split()[0]
        clock = time.clock_gettime(~thread << 3 | 6)  # Linux's clock id for that thread's processor time
    except (OSError, IndexError):  # it has ended
        return 0.0
    ran = min(clock - first_seen.setdefault(thread, clock), _SPIN_SECONDS)
    return ran if state == b"S" or ran == _SPIN_SECONDS else None
