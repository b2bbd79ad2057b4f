"""Sets of bytes, for strided views. Listing a view costs as much as it has rows, so only failures do it."""

from __future__ import annotations

import math
from typing import Any, Final, TypeAlias

import numpy as np

from .operation import Span

Edges: TypeAlias = Any
"""A set of bytes, as a sorted array: start, stop, start, stop."""

_MOST_ROWS: Final = 1 << 23  # that are ever listed, at 16 bytes each


def edges_of(span: Span, generously: bool) -> Edges:
    """A span with too many rows to list counts with its gaps if `generously`, and otherwise not at all."""
    _, start, stop, pattern, _, _ = span
    if pattern is None:
        return np.array([start, stop])
    if math.prod([count for count, _ in pattern[1]]) > _MOST_ROWS:
        return np.array([start, stop] if generously else [], np.int64)
    edges = np.array([start, start + pattern[0]])
    for count, stride in reversed(pattern[1]):
        edges = np.add.outer(np.arange(count) * stride, edges).ravel()
    return edges


def inside(kept: Edges, other: Edges) -> Edges:
    return _filtered(kept, other, True)


def outside(kept: Edges, other: Edges) -> Edges:
    return _filtered(kept, other, False) if other.size else kept


def clipped(edges: Edges, start: int, stop: int) -> Edges:
    first, last = int(np.searchsorted(edges, start, "right")), int(np.searchsorted(edges, stop, "left"))
    return np.clip(edges[first - first % 2 : last + last % 2], start, stop)


def union(sets: list[Edges]) -> Edges:
    sets = [each for each in sets if each.size]
    if len(sets) < 2:
        return sets[0] if sets else np.empty(0, np.int64)
    starts = np.sort(np.concatenate([each[0::2] for each in sets]), kind="stable")
    stops = np.sort(np.concatenate([each[1::2] for each in sets]), kind="stable")
    gaps = starts[1:] > stops[:-1]
    return np.column_stack([starts[np.append(True, gaps)], stops[np.append(gaps, True)]]).ravel()


def _filtered(kept: Edges, other: Edges, within: bool) -> Edges:
    edges = np.sort(np.concatenate([kept, other]), kind="stable")  # it merges runs, in linear time
    wanted = np.searchsorted(kept, edges, "right") % 2 == 1
    wanted &= np.searchsorted(other, edges, "right") % 2 == within
    return edges[np.diff(wanted, prepend=False)]
