"""Tells memory that grows with each round of some work from a pool that fills, and from noise."""

from __future__ import annotations

import ctypes
import functools
import gc
import mmap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ... import record
from ..._verdicts import expect, unsupported

Work = Callable[[], object]

_STATM = Path("/proc/self/statm")
_RESIDENT = "resident memory"
_SETTLING = 3
"""Further doublings if only the resident memory grows: an allocator may be touching pages that it has."""
_MALLINFO = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class Batches(NamedTuple):
    rounds: int
    """In the first batch. Each further batch has twice as many."""
    doublings: int
    tolerance: int
    """The growth in bytes per round that counts as none."""
    ignored: str = ""
    """A gauge that takes more rounds than these to settle."""


QUICK = Batches(512, 3, 16)  # half of the smallest block that malloc hands out
MEDIUM = Batches(32, 4, 64)
# A GPU's driver goes on touching new pages of its heap over its first dozen contexts.
SLOW = Batches(1, 3, 16 << 10, _RESIDENT)


def expect_no_growth(what: str, work: Work, drain: Work, recorded: Work, batches: Batches = QUICK) -> None:
    """Fail if some gauge of memory grows with `work` in every one of several batches of doubling size.

    A pool, a cache or a delayed release stops growing at some point, and one quiet batch clears a gauge.
    The control for a batch is the same loop without the work. Nothing depends on time, and so not on load.
    `drain` lets the driver catch up. `recorded` does the same as `work`, through the rig, for a reproducer.
    """
    if not _STATM.exists():
        unsupported("memory use is read from /proc, which this system lacks")

    def growth(work: Work, rounds: int) -> dict[str, int]:
        before = _gauges()
        # Draining at a fixed interval keeps what awaits release from growing with the batch.
        for _ in range(rounds // batches.rounds):
            for _ in range(batches.rounds):
                work()
            drain()
            gc.collect(0)  # the rig has turned collections off, and a binding may have cycles
        return {gauge: used - before[gauge] for gauge, used in _gauges().items()}

    suspects = growth(work, batches.rounds)  # a warm-up, whose result only names the gauges
    suspects.pop(batches.ignored, None)
    for doubling in range(batches.doublings + 1 + _SETTLING):
        if doubling > batches.doublings and list(suspects) != [_RESIDENT]:
            break
        rounds = batches.rounds << doubling
        grown, control = growth(work, rounds), growth(lambda: None, rounds)
        # What grows in the control is not the work's doing, and what shrinks there was only released late.
        excess = {gauge: (grown[gauge] - abs(control[gauge])) // rounds for gauge in suspects}
        if not (suspects := {gauge: each for gauge, each in excess.items() if each > batches.tolerance}):
            return
    gauge, each = next(iter(suspects.items()))
    happened = f"{gauge} grows by {each} bytes with each, still after {2 * rounds} of them"
    recorded()  # the first round may make objects that the others share
    is_steady = record.growth(recorded, rounds, each) <= batches.tolerance
    expect(is_steady, f"no memory to stay in use for each {what}", happened, symptom="leak")


class _MallocInfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _MALLINFO.split())


@functools.cache
def _mallinfo() -> Any:
    """Return glibc's statistics function, or None with another C library."""
    if function := getattr(ctypes.CDLL(None), "mallinfo2", None):
        function.restype = _MallocInfo
    return function


def _gauges() -> dict[str, int]:
    """malloc's count is exact to the byte. The kernel's also cover a driver's own allocator and its maps."""
    size, resident = (int(pages) * mmap.PAGESIZE for pages in _STATM.read_bytes().split()[:2])
    heap = {"the heap": (info := _mallinfo()()).uordblks + info.hblkhd} if _mallinfo() else {}
    return {**heap, _RESIDENT: resident, "the address space": size}
