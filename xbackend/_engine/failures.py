"""Knows exactly which bytes a failure has spoiled, where a range can't say.

Strided views are ordered by the range from their first byte to their last. Their rows are listed only once
something in that range has failed, so a column of a million rows otherwise costs what one of ten does.
"""

from __future__ import annotations

import weakref
import zlib
from types import SimpleNamespace
from typing import TypeAlias

import numpy as np

from .command import ENDED, Command
from .outlines import Edges, clipped, inside, outline_of, outside
from .ranges import Segment, Span

Scar: TypeAlias = tuple[Command, Edges]
"""A failed command, and the bytes that still lack its data."""


def _scars(segment: Segment) -> list[Scar]:
    writer, patch = segment.writer, segment.patch
    if patch is not None:
        scars = [(by, clipped(edges, segment.start, segment.stop)) for by, edges in patch.scars]
        return [scar for scar in scars if scar[1].size]
    if writer is None or writer.error is None:
        return []
    return [(writer, np.array([segment.start, segment.stop]))]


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
        self._outline = outline_of(span)
        self._beneath = beneath
        self.scars: list[Scar] = []

    def update(self, writer: Command) -> None:
        """Call it before the writer is seen as sent, and again before it is seen as ended."""
        scars = [scar for segment in self._beneath for scar in _scars(segment)]
        if scars:
            own = self._outline.edges(False)
            scars = [(by, outside(edges, own)) for by, edges in scars]
        if writer.error is not None:
            scars.append((writer, self._outline.edges(True)))
        self.scars = [scar for scar in scars if scar[1].size]

    def seal(self) -> None:
        self._beneath = []


class Probe:
    """A read of a segment, where the read or the last write has gaps."""

    def __init__(self, span: Span, segment: Segment) -> None:
        self._outline = outline_of(span)
        self._segment = frozen(segment)
        is_host = span.memory.ranges.is_host
        self._forgiven = [by for by, _ in _scars(segment) if not segment.spoiled_by(by, is_host)]

    def cause(self) -> BaseException | None:
        scars = [scar for scar in _scars(self._segment) if scar[0] not in self._forgiven]
        if scars:
            own = clipped(self._outline.edges(True), self._segment.start, self._segment.stop)
            for by, edges in scars:
                if inside(edges, own).size:
                    return by.error
        return None


class Pardon(Patch):
    """Writes nothing, and hides the failures that are known by now in a span."""

    def __init__(self, span: Span, beneath: list[Segment]) -> None:
        super().__init__(span, beneath)
        self._pardoned = [by for segment in beneath for by, _ in _scars(segment)]

    def update(self, writer: Command) -> None:
        scars = [scar for segment in self._beneath for scar in _scars(segment)]
        own = self._outline.edges(False) if scars else None
        scars = [(by, outside(edges, own) if by in self._pardoned else edges) for by, edges in scars]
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
