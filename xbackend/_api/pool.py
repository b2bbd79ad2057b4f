"""What users see of a context's memory pool."""

from __future__ import annotations

from typing import NamedTuple

from .._base.errors import ArgumentError
from .._base.live import Live
from .._memory.allocator import Allocator


class PoolStats(NamedTuple):
    """A snapshot of a pool. Bytes are those of whole blocks."""

    used_bytes: int
    """In live buffers, and in dropped ones that commands still use."""
    idle_bytes: int
    idle_blocks: int
    hits: int
    misses: int


class Pool(Live):
    """A context's memory pool. A block comes back when its buffer is gone."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator

    @property
    def enabled(self) -> bool:
        """Set it to False to allocate exact sizes, and to free each block as soon as it is idle."""
        return self._allocator.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        if not isinstance(value, bool):
            raise ArgumentError(f"enabled must be True or False, not {value!r}")
        self._allocator.enable(value)

    def stats(self) -> PoolStats:
        allocator = self._allocator
        used, idle = allocator.census()
        return PoolStats(used, sum(idle), len(idle), allocator.hits, allocator.misses)

    def trim(self) -> int:
        """Give the idle blocks back to the driver, and return their size. The driver may make it wait."""
        return self._allocator.trim()

    def __repr__(self) -> str:
        used, idle = self._allocator.census()
        return f"<Pool: {used} bytes used, {sum(idle)} idle{'' if self.enabled else ', disabled'}>"
