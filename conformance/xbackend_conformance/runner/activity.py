"""Tells from Linux's /proc whether a worker sleeps, waits for a core, or is at work."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import NamedTuple


class Activity(NamedTuple):
    asleep: bool
    """Whether every thread sleeps."""
    runnable: bool
    """Whether some thread runs, or waits for a core."""
    cpu_seconds: float
    page_faults: int
    """These grow while a process takes new memory, as a compiler does and a spinning thread does not."""


def sample(session: int) -> Activity | None:
    """Return the sums over a session's processes, or None if /proc doesn't tell."""
    states: set[bytes] = set()
    ticks = faults = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            if os.getsid(int(process.name)) == session:
                fields = _fields(process / "stat")
                faults += sum(map(int, fields[7:11]))
                ticks += sum(map(int, fields[11:15]))
                states.update(_fields(thread)[0] for thread in process.glob("task/*/stat"))
    if not states:
        return None
    return Activity(states <= {b"S", b"Z"}, b"R" in states, ticks / os.sysconf("SC_CLK_TCK"), faults)


def _fields(stat: Path) -> list[bytes]:
    return stat.read_bytes().rpartition(b")")[2].split()
