"""Copies of contiguous bytes, as data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._engine import Operation
from .._memory.region import Region
from ..plugin import Handle


class Transfer(Operation):
    """Between a region and host bytes. `move` is the plugin's `write` or `read`."""

    def __init__(self, label: str, move: Callable[..., Handle], region: Region, data: Any) -> None:
        self.label = label
        self.nbytes = region.nbytes
        self.move = move
        self.memory = region.storage.block.handle
        self.offset = region.start
        self.data = data
        self.regions = region

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return self.move(queue, self.memory, self.offset, self.data, wait_for)


class Copy(Operation):
    """Between regions that don't overlap."""

    label, keeps_event = "a copy", False

    def __init__(self, copy: Callable[..., Handle], target: Region, source: Region) -> None:
        self.nbytes = source.nbytes
        self.reads = (source.span,)
        self.writes = (target.span,)
        self.regions = target, source
        self.copy = copy
        self.places = target.storage.block.handle, target.start, source.storage.block.handle, source.start

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        target, target_offset, source, source_offset = self.places
        return self.copy(queue, target, target_offset, source, source_offset, self.nbytes, wait_for)
