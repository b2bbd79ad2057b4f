"""Copies of contiguous bytes, as data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

from .._engine import Operation
from .._memory.region import Region
from ..plugin import Handle

BRIEF: Final = 256 << 10
_BOUNDED: Final = 64 << 20


class Transfer(Operation):
    """Between a region and host bytes. `move` is the plugin's `write` or `read`."""

    def __init__(self, label: str, move: Callable[..., Handle], region: Region, data: Any) -> None:
        self.label, self.nbytes, self.keep = label, region.nbytes, data
        self.move, self.region, self.data = move, region, data
        self.brief, self.bounded = region.nbytes <= BRIEF, region.nbytes <= _BOUNDED

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        region = self.region
        return self.move(queue, region.storage.block.handle, region.start, self.data, wait_for)


class Copy(Operation):
    """Between regions that don't overlap."""

    def __init__(self, copy: Callable[..., Handle], target: Region, source: Region) -> None:
        self.label, self.nbytes, self.reads, self.writes = "a copy", source.nbytes, [source], [target]
        self.copy, self.target, self.source = copy, target, source
        self.brief, self.keeps_event = source.nbytes <= BRIEF, False

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        target, source = self.target, self.source
        to, origin = target.storage.block.handle, source.storage.block.handle
        return self.copy(queue, to, target.start, origin, source.start, source.nbytes, wait_for)
