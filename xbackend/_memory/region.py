"""Typed, and perhaps strided, parts of device memory."""

from __future__ import annotations

import functools
from math import prod
from typing import Any

import numpy as np

from .._base.errors import ClosedError
from .._base.values import BYTE
from .._engine import Engine, Memory, Operation, Pattern, Span, Wrapper
from ..plugin import Handle
from .block import Block

Shape = tuple[int, ...]


class Storage:
    """What a buffer and its views have in common."""

    owner: Any = None
    """The context, which held commands keep open."""
    read_only = False
    image: tuple[Shape, Any] | None = None
    """The size and the format, if its handle is one of the driver's images."""
    downloads: dict[object, Any] | None = None
    """Those of `get` that have timed out, for the next call to take up."""

    # For memory that is not a pool's.
    first = 0
    """Where it starts in its block."""
    shift = 0
    """What to add to an offset in the block to get one in `memory`."""

    def __init__(self, engine: Engine, block: Block, memory: Memory, lease: object, nbytes: int) -> None:
        self.engine = engine
        self.block = block
        self.memory = memory
        self.lease = lease
        """It keeps the bytes from being used for anything else."""
        self.nbytes = nbytes
        self.freed = False
        self.wrapper: Wrapper | None = None
        self.writable_in: Engine | None = engine
        """It is None if the memory is read-only, freed or empty, so a launch makes four checks in one."""

    def check(self) -> None:
        if self.engine.closed:
            self.engine.check()
        if self.freed:
            raise ClosedError("the buffer has been freed")

    def free(self) -> None:
        if self.nbytes and not self.freed and not self.engine.closed:
            self.engine.free(self.bytes(self.first, self.first + self.nbytes).span, self.lease)
            self.lease = self.downloads = None
        self.freed, self.writable_in = True, None

    def bytes(self, start: int, stop: int) -> Region:
        return Region(self, start, (stop - start,), BYTE, stop - start)


class Region:
    """Part of a storage. An operation holds its regions until it is sent, and its spans to the end."""

    strides: Shape | None = None
    """In bytes. It is None if the region is C-contiguous."""
    argument: Handle = None
    """The plugin's view of it, once a kernel has needed one."""

    def __init__(self, storage: Storage, start: int, shape: Shape, dtype: Any, nbytes: int) -> None:
        self.storage = storage
        self.start = start
        self.shape = shape
        self.dtype = dtype
        self.nbytes = nbytes
        self.pattern: Pattern | None = None
        wrapper = storage.wrapper
        if wrapper is None:
            self.span: Span = storage.memory, start, start + nbytes, None, None, nbytes == storage.nbytes
        else:
            start += storage.shift
            self.span = storage.memory, start, start + nbytes, None, wrapper, False

    @property
    def stop(self) -> int:
        return self.span[2] - self.storage.shift

    @property
    def itemsize(self) -> int:
        size: int = self.dtype.itemsize
        return size

    def all_strides(self) -> Shape:
        return dense_strides(self.shape, self.dtype.itemsize) if self.strides is None else self.strides

    def spans(self) -> list[Span]:
        """Return it as the reads or writes of an operation."""
        return [self.span] if self.nbytes else []

    def overlaps(self, other: Region) -> bool:
        return overlap(self.span, other.span)

    def as_bytes(self, start: int, stop: int) -> Region:
        """Return part of a contiguous region."""
        return self.storage.bytes(self.start + start, self.start + stop)

    def restrided(self, offset: int, shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> Region:
        nbytes, pattern, reach = _geometry(shape, strides, dtype.itemsize)
        region = Region(self.storage, self.start + offset, shape, dtype, nbytes)
        if pattern is not None:
            memory, start, _, _, wrapper, _ = region.span
            region.strides, region.pattern = strides, pattern
            region.span = memory, start, start + reach, pattern, wrapper, False
        return region


def overlap(a: Span, b: Span) -> bool:
    """Spans that interleave count too."""
    return a[0] is b[0] and a[1] < b[2] and b[1] < a[2]


def accessing(operation: Operation, read: Region | None, written: Region | None) -> Operation:
    """Give an operation the regions that it reads and writes."""
    operation.regions = read, written
    if read is not None:
        operation.reads = read.spans()
    if written is not None:
        operation.writes = written.spans()
    return operation


@functools.lru_cache(maxsize=256)
def _geometry(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, Pattern | None, int]:
    """Return a view's size in bytes, its pattern, and the distance from its start to its end.

    The pattern lists the bytes in the order of their addresses, whatever the order of the axes. It is None
    only for a C-contiguous view, so a transposed view without gaps has a pattern of one row.
    """
    nbytes = prod(shape) * itemsize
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
