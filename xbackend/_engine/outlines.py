"""Says exactly which bytes an access touches. Listing them costs as much as it has rows, so it is put off."""

from __future__ import annotations

import math
from typing import Any, Final, TypeAlias

import numpy as np

from .ranges import Memory, Pattern, Span

Edges: TypeAlias = Any
"""A set of bytes, as a sorted array: start, stop, start, stop."""
Extent: TypeAlias = tuple[int, int, Pattern | None]
"""A span without its memory, which it would keep."""

_MOST_ROWS: Final = 1 << 23  # that are ever listed, at 16 bytes each


class Outline:
    """The bytes of some extents, each less those of the first so many `earlier` ones."""

    def __init__(self, pieces: list[tuple[Extent, int]], earlier: list[Extent]) -> None:
        self._pieces, self._earlier = pieces, earlier

    def edges(self, generously: bool) -> Edges:
        """An extent with too many rows to list counts with its gaps if `generously`, and else not at all."""
        groups: dict[int, list[Edges]] = {}
        for extent, hidden_by in self._pieces:
            groups.setdefault(hidden_by, []).append(_listed(extent, generously))
        found: list[Edges] = []
        hidden, done = union([]), 0
        for count in sorted(groups):
            more = [_listed(extent, not generously) for extent in self._earlier[done:count]]
            hidden, done = union([hidden, *more]), count
            found.append(outside(union(groups[count]), hidden))
        return union(found)


class Medley(Span):
    """Several accesses whose ranges overlap, as one."""

    def __init__(self, memory: Memory, start: int, stop: int, outline: Outline) -> None:
        super().__init__(memory, start, stop)
        self.pattern = (stop - start, ())
        self.outline = outline


def outline_of(span: Span) -> Outline:
    return span.outline if isinstance(span, Medley) else Outline([(extent_of(span), 0)], [])


def extent_of(span: Span) -> Extent:
    return span.start, span.stop, span.pattern


def inside(kept: Edges, other: Edges) -> Edges:
    return _filtered(kept, other, True)


def outside(kept: Edges, other: Edges) -> Edges:
    return _filtered(kept, other, False) if other.size else kept


def clipped(edges: Edges, start: int, stop: int) -> Edges:
    first, last = int(np.searchsorted(edges, start, "right")), int(np.searchsorted(edges, stop, "left"))
    return np.clip(edges[first - first % 2 : last + last % 2], start, stop)


def _listed(extent: Extent, generously: bool) -> Edges:
    start, stop, pattern = extent
    if pattern is None:
        return np.array([start, stop])
    if math.prod([count for count, _ in pattern[1]]) > _MOST_ROWS:
        return np.array([start, stop] if generously else [], np.int64)
    edges = np.array([start, start + pattern[0]])
    for count, stride in reversed(pattern[1]):
        edges = np.add.outer(np.arange(count) * stride, edges).ravel()
    return edges


def _filtered(kept: Edges, other: Edges, within: bool) -> Edges:
    edges = np.sort(np.concatenate([kept, other]), kind="stable")  # it merges runs, in linear time
    wanted = np.searchsorted(kept, edges, "right") % 2 == 1
    wanted &= np.searchsorted(other, edges, "right") % 2 == within
    return edges[np.diff(wanted, prepend=False)]


def union(sets: list[Edges]) -> Edges:
    sets = [each for each in sets if each.size]
    if len(sets) < 2:
        return sets[0] if sets else np.empty(0, np.int64)
    starts = np.sort(np.concatenate([each[0::2] for each in sets]), kind="stable")
    stops = np.sort(np.concatenate([each[1::2] for each in sets]), kind="stable")
    gaps = starts[1:] > stops[:-1]
    return np.column_stack([starts[np.append(True, gaps)], stops[np.append(gaps, True)]]).ravel()
