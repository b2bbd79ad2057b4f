"""Knows exactly which bytes a failure has spoiled, where a range can't say.

Strided views are ordered by the range from their first byte to their last. Their rows are listed only once
something in that range has failed, so a column of a million rows otherwise costs what one of ten does.
"""

from __future__ import annotations

import weakref
import zlib
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from .command import ENDED, Command
from .ranges import Pattern, Segment, Span

Edges: TypeAlias = Any
"""A set of bytes, as a sorted array: start, stop, start, stop."""
Scar: TypeAlias = tuple[Command, Edges]
"""A failed command, and the bytes that still lack its data."""


def _edges(start: int, stop: int, pattern: Pattern | None = None) -> Edges:
    if pattern is None:
        return np.array([start, stop])
    edges = np.array([start, start + pattern[0]])
    for count, stride in reversed(pattern[1]):
        edges = np.add.outer(np.arange(count) * stride, edges).ravel()
    return edges


def _filtered(kept: Edges, other: Edges, inside: bool) -> Edges:
    """The bytes of `kept` that are inside `other`, or else outside it."""
    edges = np.union1d(kept, other)
    wanted = np.searchsorted(kept, edges, "right") % 2 == 1
    wanted &= np.searchsorted(other, edges, "right") % 2 == inside
    return edges[np.diff(wanted, prepend=False)]


def _scars(segment: Segment) -> list[Scar]:
    writer, patch = segment.writer, segment.patch
    if patch is not None:
        return [
            (by, _filtered(edges, _edges(segment.start, segment.stop), True)) for by, edges in patch.scars
        ]
    return [] if writer is None or writer.error is None else [(writer, _edges(segment.start, segment.stop))]


def is_doubtful(segment: Segment) -> bool:
    """Whether any of its bytes are spoiled, or may yet be."""
    writer = segment.writer
    if writer is None:
        return False
    return writer.state != ENDED or writer.error is not None or bool(segment.patch and segment.patch.scars)


def frozen(segment: Segment) -> Segment:
    """Its writer as of now."""
    copy = Segment(segment.start, segment.stop)
    copy.writer, copy.patch = segment.writer, segment.patch
    return copy


class Patch:
    """A write that leaves gaps, through which earlier failures still show."""

    def __init__(self, span: Span, beneath: list[Segment]) -> None:
        self._start, self._stop, self._pattern = span.start, span.stop, span.pattern
        self._beneath = beneath
        self.scars: list[Scar] = []

    def update(self, writer: Command) -> None:
        """Call it before the writer is seen as sent, and again before it is seen as ended."""
        scars = [scar for segment in self._beneath for scar in _scars(segment)]
        if scars or writer.error is not None:
            own = _edges(self._start, self._stop, self._pattern)
            scars = [(by, _filtered(edges, own, False)) for by, edges in scars]
            scars = [scar for scar in scars if scar[1].size]
            if writer.error is not None:
                scars.append((writer, own))
        self.scars = scars

    def seal(self) -> None:
        self._beneath = []


class Probe:
    """A read of a segment, where the read or the last write has gaps."""

    def __init__(self, span: Span, segment: Segment) -> None:
        self._start, self._stop, self._pattern = span.start, span.stop, span.pattern
        self._segment = frozen(segment)
        is_host = span.memory.ranges.is_host
        self._forgiven = [by for by, _ in _scars(segment) if not segment.spoiled_by(by, is_host)]

    def cause(self) -> BaseException | None:
        for by, edges in _scars(self._segment):
            own = _edges(self._start, self._stop, self._pattern)
            if by not in self._forgiven and _filtered(edges, own, True).size:
                return by.error
        return None


class Pardon(Patch):
    """Writes nothing, and hides the failures that are known by now in a span."""

    def __init__(self, span: Span, beneath: list[Segment]) -> None:
        super().__init__(span, beneath)
        self._pardoned = [by for segment in beneath for by, _ in _scars(segment)]

    def update(self, writer: Command) -> None:
        scars = [scar for segment in self._beneath for scar in _scars(segment)]
        own = _edges(self._start, self._stop, self._pattern) if scars else None
        scars = [(by, _filtered(edges, own, False) if by in self._pardoned else edges) for by, edges in scars]
        self.scars = [scar for scar in scars if scar[1].size]

    def seal(self) -> None:
        self._beneath, self._pardoned = [], []


class Staleness:
    """A host array that a failed command should have written. It holds until that is changed or dropped."""

    def __init__(self, span: Span) -> None:
        root = array = span.array
        while isinstance(root.base, np.ndarray):
            root = root.base
        self._start, self._stop = span.start, span.stop
        self._root = weakref.ref(root)
        raw = f"|V{array.itemsize}"  # numpy 2.1 crashes on such a type with no "descr"
        self._layout = {**array.__array_interface__, "typestr": raw, "descr": [("", raw)]}
        self._checksum = self._measure(root)

    def holds(self, start: int, stop: int) -> bool:
        root = self._root()
        overlaps = start < self._stop and self._start < stop
        return overlaps and root is not None and self._measure(root) == self._checksum

    def _measure(self, root: object) -> int:
        borrowed = np.asarray(SimpleNamespace(__array_interface__=self._layout, root=root))
        return zlib.crc32(np.ascontiguousarray(borrowed).reshape(-1).view(np.uint8).data)
