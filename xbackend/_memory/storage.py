"""What a buffer and its views have in common."""

from __future__ import annotations

from .._engine.ranges import Ranges
from .pool import Block, Lease


class Storage:
    __slots__ = ("__weakref__", "block", "lease", "ranges", "start", "stop")

    def __init__(self, lease: Lease, ranges: Ranges, start: int, stop: int) -> None:
        self.lease: Lease | None = lease
        """None once it is freed."""
        self.block: Block = lease.block
        self.ranges = ranges
        self.start, self.stop = start, stop
