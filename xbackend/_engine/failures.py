"""Knows exactly which bytes a failure has spoiled, where a range can't say.

Strided views are ordered by the range from their first byte to their last. Their rows are listed only once
something in that range has failed, so a column of a million rows otherwise costs what one of ten does.
"""

from __future__ import annotations

import weakref
import zlib
from types import SimpleNamespace
from typing import Final, TypeAlias

import numpy as np

from .command import ENDED, Command
from .outlines import Edges, clipped, inside, outline_of, outside, union
from .ranges import Segment, Span

Scar: TypeAlias = tuple[Command, Edges]
"""A failed command, and the bytes that still lack its data."""

_MOST_CAUSES: Final = 8


def _scars(segment: Segment) -> list[Scar]:
    writer, patch = segment.writer, segment.patch
    if patch is not None:
        scars = [(by, clipped(edges, segment.start, segment.stop)) for by, edges in patch.scars]
        return [scar for scar in scars if scar[1].size]
    if writer is None or writer.error is None:
        return []
    return [(writer, np.array([segment.start, segment.stop]))]


def doubtful(segments: list[Segment]) -> list[Segment]:
    """Copies of those whose bytes are spoiled, or may yet be. Neighbours with one last write are joined."""
    found: list[Segment] = []
    last: Segment | None = None
    for segment in segments:
        writer, patch = segment.writer, segment.patch
        if last is not None and writer is last.writer and patch is last.patch:
            last.stop = segment.stop
        elif writer is not None and (
            writer.state != ENDED or writer.error is not None or (patch is not None and bool(patch.scars))
        ):
            last = Segment(segment.start, segment.stop)
            last.writer, last.patch = writer, patch
            found.append(last)
        else:
            last = None
    return found


def _scars_in(segments: list[Segment]) -> list[Scar]:
    return [scar for segment in segments for scar in _scars(segment)]


def _merged(scars: list[Scar], is_host: bool) -> list[Scar]:
    """One for each cause, or a failed loop over columns would cost the square of their number.

    Those of host arrays are forgiven one by one. On a device, the first of many causes takes the rest.
    """
    groups: dict[int, list[Scar]] = {}
    for scar in scars:
        if scar[1].size:
            key = id(scar[0] if is_host else scar[0].error)
            if len(groups) == _MOST_CAUSES and key not in groups and not is_host:
                key = next(iter(groups))
            groups.setdefault(key, []).append(scar)
    return [(group[0][0], union([edges for _, edges in group])) for group in groups.values()]


class Patch:
    """A write that leaves gaps, through which earlier failures still show."""

    def __init__(self, span: Span, beneath: list[Segment]) -> None:
        self._outline, self._is_host = outline_of(span), span.memory.ranges.is_host
        self._beneath = beneath
        self.scars: list[Scar] = []

    def update(self, writer: Command) -> None:
        """Call it before the writer is seen as sent, and again before it is seen as ended."""
        scars = _scars_in(self._beneath)
        if scars:
            own = self._outline.edges(False)
            scars = [(by, outside(edges, own)) for by, edges in scars]
        if writer.error is not None:
            scars.append((writer, self._outline.edges(True)))
        self.scars = _merged(scars, self._is_host) if scars else scars

    def seal(self) -> None:
        self._beneath = []


class Probe:
    """A read of doubtful segments, where the read or a last write has gaps."""

    def __init__(self, span: Span, segments: list[Segment]) -> None:
        self._outline, self._segments = outline_of(span), segments
        self._forgiven: list[Command] = []
        if span.memory.ranges.is_host:
            spoiling = [by for each in segments for by, _ in _scars(each) if each.spoiled_by(by, True)]
            self._forgiven = [by for by, _ in _scars_in(segments) if by not in spoiling]

    def cause(self) -> BaseException | None:
        scars = [scar for scar in _scars_in(self._segments) if scar[0] not in self._forgiven]
        if scars:
            own = self._outline.edges(True)
            for by, edges in scars:
                if inside(edges, clipped(own, int(edges[0]), int(edges[-1]))).size:
                    return by.error
        return None


class Pardon(Patch):
    """Writes nothing, and hides the failures that are known by now in a span."""

    def __init__(self, span: Span, beneath: list[Segment]) -> None:
        super().__init__(span, beneath)
        known = union([edges for _, edges in _scars_in(beneath)])
        self._pardoned = inside(known, self._outline.edges(False)) if known.size else known

    def update(self, writer: Command) -> None:
        scars = [(by, outside(edges, self._pardoned)) for by, edges in _scars_in(self._beneath)]
        self.scars = _merged(scars, self._is_host)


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
