"""Typed, and perhaps strided, parts of device memory."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._base.errors import ClosedError
from .._engine import Engine, Memory, Pattern, Ranges, Span
from ..plugin import Handle
from .block import Block

Shape = tuple[int, ...]


class Storage(Memory):
    """What a buffer and its views have in common."""

    owner: Any = None
    """The context, which held commands keep open."""
    first = 0
    """Where it starts in its ranges."""
    image: tuple[Shape, Any] | None = None
    """The size and the format, if its handle is one of the driver's images."""

    def __init__(self, engine: Engine, block: Block, ranges: Ranges, lease: object, nbytes: int) -> None:
        self.ranges = ranges
        self.lease = lease
        self.engine = engine
        self.block = block
        self.nbytes = nbytes

    def check(self) -> None:
        if self.engine.closed:
            self.engine.check()
        if self.freed:
            raise ClosedError("the buffer has been freed")

    def free(self) -> None:
        if self.nbytes and not self.freed and not self.engine.closed:
            self.engine.free(self.whole())
        self.freed = True

    def note_failure(self) -> None:
        """An error's traceback often leads to the buffer, which could never die if the pool led to that."""
        ticket = self.block.ticket
        if ticket is None or ticket.subject[1] is not self.ranges or self.ranges.exposed:
            return
        if self.lease is not None and not self.engine.closed:
            self.engine.keep(self.whole())
            ticket.subject = self.block, Ranges()

    def whole(self) -> Span:
        return Span(self, self.first, self.first + self.nbytes)


class Region(Span):
    strides: Shape | None = None
    """In bytes; None if it is C-contiguous."""
    argument: Handle = None
    """The plugin's view of it, once a kernel has needed one."""

    def __init__(self, storage: Storage, start: int, shape: Shape, dtype: Any, nbytes: int) -> None:
        self.memory = storage
        self.start = start
        self.stop = start + nbytes
        self.storage = storage
        self.shape = shape
        self.dtype = dtype
        self.nbytes = nbytes

    @property
    def itemsize(self) -> int:
        size: int = self.dtype.itemsize
        return size

    def all_strides(self) -> Shape:
        return dense_strides(self.shape, self.itemsize) if self.strides is None else self.strides

    def spans(self) -> list[Span]:
        """For an operation's accesses."""
        return [self] if self.nbytes else []

    def as_bytes(self, start: int, stop: int) -> Region:
        """Part of a contiguous region."""
        return Region(self.storage, self.start + start, (stop - start,), _BYTE, stop - start)

    def restrided(self, offset: int, shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> Region:
        nbytes, pattern, reach = _geometry(shape, strides, dtype.itemsize)
        region = Region(self.storage, self.start + offset, shape, dtype, nbytes)
        if pattern is not None:
            region.strides, region.pattern, region.stop = strides, pattern, region.start + reach
        return region


_BYTE = np.dtype(np.uint8)


def count(shape: Shape) -> int:
    total = 1
    for length in shape:
        total *= length
    return total


@functools.lru_cache(maxsize=256)
def _geometry(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, Pattern | None, int]:
    """Return a view's size in bytes, its pattern, and the distance from its start to its end.

    The pattern lists the bytes in the order of their addresses, whatever the order of the axes. It is None
    only for a C-contiguous view, so a transposed view without gaps has a pattern of one row.
    """
    nbytes = count(shape) * itemsize
    if not nbytes or pattern_of(shape, strides, itemsize) is None:
        return nbytes, None, nbytes
    widest_first, lengths = zip(*sorted(zip(strides, shape, strict=True), reverse=True), strict=True)
    pattern = pattern_of(lengths, widest_first, itemsize) or (nbytes, ())
    return nbytes, pattern, extent(pattern)


@functools.lru_cache(maxsize=256)
def dense_strides(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(length, 1)
    return tuple(reversed(strides))


def pattern_of(shape: Shape, strides: Shape, itemsize: int) -> Pattern | None:
    """The fewest nested repeats that give these elements in C order. None if they are contiguous."""
    width = itemsize
    repeats: list[tuple[int, int]] = []
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length == 1:
            continue
        if not repeats and stride == width:
            width *= length
        elif repeats and stride == repeats[-1][0] * repeats[-1][1]:
            repeats[-1] = repeats[-1][0] * length, repeats[-1][1]
        else:
            repeats.append((length, stride))
    return (width, tuple(reversed(repeats))) if repeats else None


def extent(pattern: Pattern) -> int:
    """From its first byte to just past its last."""
    return pattern[0] + sum((length - 1) * stride for length, stride in pattern[1])
