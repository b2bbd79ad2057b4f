"""Lends small pieces of pinned memory, through which a discrete device reads and writes ordinary arrays."""

from __future__ import annotations

from collections import deque
from typing import Any, Final

import numpy as np

from .._base.errors import OutOfMemory
from .._base.tokens import Notice
from .allocator import Allocator

_SMALLEST: Final = 12  # as a power of two
_BUDGET: Final = 64 << 20


def pinned_bytes(allocator: Allocator, nbytes: int) -> Any:
    storage = allocator.allocate("pinned", nbytes)
    return np.ndarray(nbytes, np.uint8, storage.block.on_host(storage.lease))


class _Chunk:
    when_idle: Notice | None = None

    def __init__(self, array: Any) -> None:
        self.array = array


class Chunks:
    """A chunk comes back when the array that `take` gave is dropped. Views of that array don't keep it."""

    def __init__(self, pinned: Allocator) -> None:
        self._pinned = pinned
        self._chunks: dict[_Chunk, None] = {}
        self._bytes = 0
        self._idle: list[deque[Notice]] = [deque() for _ in range(32)]
        """By the power of two that is their size."""

    def take(self, nbytes: int) -> Any:
        """Return so many bytes, or None if pending commands hold too many already."""
        power = max((nbytes - 1).bit_length(), _SMALLEST)
        idle = self._idle[power]
        try:
            chunk: _Chunk | None = idle.pop().subject
        except IndexError:
            chunk = self._new(1 << power)
        if chunk is None:
            return None
        array = chunk.array[:nbytes]
        chunk.when_idle = when_idle = Notice(array, idle.append)
        when_idle.subject = chunk
        return array

    def close(self) -> None:
        self._chunks.clear()
        self._drop_idle()

    def _new(self, size: int) -> _Chunk | None:
        if self._bytes + size > _BUDGET:
            self._drop_idle()
            if self._bytes + size > _BUDGET:
                return None
        try:
            chunk = _Chunk(pinned_bytes(self._pinned, size))
        except OutOfMemory:
            return None
        self._chunks[chunk], self._bytes = None, self._bytes + size
        return chunk

    def _drop_idle(self) -> None:
        for idle in self._idle:
            while idle:
                try:
                    chunk = idle.pop().subject
                except IndexError:  # another thread has taken it
                    break
                self._chunks.pop(chunk, None)
                self._bytes -= len(chunk.array)
                chunk.array = chunk.when_idle = None
