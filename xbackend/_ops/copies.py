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
        self.keep = self.data = data
        self.move = move
        self.region = region

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        region = self.region
        return self.move(queue, region.storage.block.handle, region.start, self.data, wait_for)


class Copy(Operation):
    """Between regions that don't overlap."""

    label, keeps_event = "a copy", False

    def __init__(self, copy: Callable[..., Handle], target: Region, source: Region) -> None:
        self.nbytes = source.nbytes
        self.reads = (source.span,)
        self.writes = (target.span,)
        self.copy = copy
        self.target = target
        self.source = source

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        target, source = self.target, self.source
        to, origin = target.storage.block.handle, source.storage.block.handle
        return self.copy(queue, to, target.start, origin, source.start, source.nbytes, wait_for)
