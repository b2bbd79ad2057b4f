"""Tells when the other threads of a check have got as far as they can."""

from __future__ import annotations

import threading
import time
from pathlib import Path

_POLL_SECONDS = 0.001
_LOOKS = 3
"""Threads hand the GIL to each other, so one look at each could miss the one that runs."""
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
    first_seen: dict[int | None, float] = {}
    quiet = 0
    while quiet < _LOOKS and (others := _others()):
        time.sleep(_POLL_SECONDS)
        quiet = quiet + 1 if all(_blocked(thread.native_id, first_seen) for thread in others) else 0


def _others() -> set[threading.Thread]:
    return set(threading.enumerate()) - BYSTANDERS - {threading.current_thread()}


def _blocked(thread: int | None, first_seen: dict[int | None, float]) -> bool:
    if thread is None:  # it is still starting
        return False
    try:
        state = Path(f"/proc/self/task/{thread}/stat").read_bytes().rpartition(b")")[2].split()[0]
        ran = time.clock_gettime(~thread << 3 | 6)  # Linux's clock id for that thread's processor time
    except (OSError, IndexError):  # it has ended
        return True
    return state == b"S" or ran - first_seen.setdefault(thread, ran) > _SPIN_SECONDS
