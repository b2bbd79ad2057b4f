"""Works out how to copy between two strided layouts: as a driver's rectangle, or by a kernel's launches."""

from __future__ import annotations

import functools
import math
import struct
from typing import Final, NamedTuple, TypeAlias

from .._memory.region import Shape, dense_strides
from .strided_source import Variant
from .transposes import Tile, tile_shape

# A transposing copy goes through tiles, unless it is small or its elements fill cache lines by themselves.
_FEW_ELEMENTS: Final = 1024
_FEW_ELEMENTS_ON_A_CPU: Final = 32
_WIDE_ELEMENT: Final = 64

GROUP: Final = 256
_MOST_GROUPS: Final = 1 << 15  # in the second dimension of a launch; the kernel loops over the rest

Rectangle: TypeAlias = tuple[tuple[int, int, int], tuple[int, int], tuple[int, int]]
"""Its size, and its pitches in the target and in the source."""


class _Axis(NamedTuple):
    length: int
    target: int
    source: int


class Plan:
    """How to copy between two layouts of one shape. It hashes by identity, which makes it a cheap key."""

    def __init__(self, width: int, outer: tuple[_Axis, ...]) -> None:
        self.width = width
        """The bytes that are contiguous on both sides."""
        self.outer = outer
        """How those bytes repeat, in the order of the target's strides. Strides are in bytes."""
        self.rows = math.prod(axis.length for axis in outer)
        self.unit = math.gcd(16, width, *(stride for axis in outer for stride in axis[1:]))
        """The size of the widest type that a kernel can move, if both sides start at a multiple of it."""
        self.rectangle = _rectangle(width, outer)


@functools.lru_cache(maxsize=256)
def plan_for(shape: Shape, target: Shape | None, source: Shape | None, itemsize: int) -> Plan:
    """A side whose strides are None is C-contiguous."""
    axes, dense = [_Axis(itemsize, 1, 1)], dense_strides(shape, itemsize)
    for axis in sorted(map(_Axis, shape, target or dense, source or dense), key=lambda axis: axis.target):
        last = axes[-1]
        if (axis.target, axis.source) == (last.length * last.target, last.length * last.source):
            axes[-1] = last._replace(length=last.length * axis.length)
        elif axis.length > 1:
            axes.append(axis)
    return Plan(axes[0].length, tuple(axes[1:]))


def _rectangle(width: int, outer: tuple[_Axis, ...]) -> Rectangle | None:
    """Return the rectangular copy that does the same, if there is one."""
    if not 1 <= len(outer) <= 2:
        return None
    rows = outer[0]
    slices = (*outer, _Axis(1, rows.length * rows.target, rows.length * rows.source))[1]
    sides = (rows.target, slices.target), (rows.source, slices.source)
    if any(row < width or pitch % row or pitch < row * rows.length for row, pitch in sides):
        return None
    return (width, rows.length, slices.length), sides[0], sides[1]


class _Grid(NamedTuple):
    """One launch of the kernel."""

    variant: Variant | Tile
    size: tuple[int, int]
    group: tuple[int, int]
    numbers: tuple[bytes, ...]


@functools.lru_cache(maxsize=1024)
def row_grids(
    plan: Plan, target: int, source: int, unit: int, fills: bool, limits: tuple[int, int]
) -> tuple[_Grid, ...]:
    """Return the launches for a plan, given the most work-items in a group and in a launch."""
    axes = [_Axis(axis.length, axis.target // unit, axis.source // unit) for axis in plan.outer]
    adjacent = plan.width > unit or not axes
    first = _Axis(plan.width // unit, 1, 1) if adjacent else axes.pop(0)
    variant, rows = Variant(unit, len(axes), adjacent, fills), math.prod(axis.length for axis in axes)
    # Groups have only a few shapes, since PoCL compiles again for each.
    across = min(4 if first.length <= 4 else 16 if first.length <= 128 else GROUP, limits[0])
    across, down = (across, limits[0] // across) if axes else (limits[0], 1)
    most, grids = limits[1] // (across * down) * across, []
    for start in range(0, first.length, most):
        length = min(first.length - start, most)
        origins = target // unit + start * first.target, source // unit + start * first.source
        numbers = [*origins, rows, length, first.target, first.source, *(n for axis in axes for n in axis)]
        width = -(-length // across) * across
        height = min(-(-rows // down), _MOST_GROUPS, limits[1] // (width * down)) * down
        grids.append(_Grid(variant, (width, height), (across, down), _packed(numbers)))
    return tuple(grids)


@functools.lru_cache(maxsize=1024)
def tiled_grids(
    plan: Plan, target: int, source: int, unit: int, tile_bytes: int, limits: tuple[int, int]
) -> tuple[_Grid, ...]:
    """Return the launches for a plan that transposes, or none if tiles would not make it faster."""
    if len(plan.outer) < 2 or plan.width >= min(_WIDE_ELEMENT, tile_bytes):
        return ()
    rows, *others = (_Axis(axis.length, axis.target // unit, axis.source // unit) for axis in plan.outer)
    columns = min(others, key=lambda axis: axis.source or math.inf)
    if not 0 < columns.source < rows.source:
        return ()
    others.remove(columns)
    depth, (group, most_items), area = plan.width // unit, limits, tile_bytes // plan.width
    down, across = [rows], [columns]
    if group == 1:
        _join_short_axes(down, across, others, math.isqrt(area) // 2)
    if _size(down + across) < (_FEW_ELEMENTS_ON_A_CPU if group == 1 else _FEW_ELEMENTS):
        return ()
    height, width = tile_shape(_size(down), _size(across), area, group)
    adjacent = all(axis.target == depth * _size(down[:k]) for k, axis in enumerate(down)) and all(
        axis.source == depth * _size(across[:k]) for k, axis in enumerate(across)
    )
    rows, columns = down.pop(), across.pop()
    tile = Tile(unit, depth, height, width, adjacent, len(others), group, (len(down), len(across)))
    height, width = height // _size(down), width // _size(across)
    tiles = -(-rows.length // height) * -(-columns.length // width) * _size(others)
    most, axes = most_items // group, [n for axis in (rows, columns, *others, *down, *across) for n in axis]
    return tuple(
        _Grid(
            tile,
            (min(tiles - first, most) * group, 1),
            (group, 1),
            _packed([target // unit, source // unit, first, *axes]),
        )
        for first in range(0, tiles, most)
    )


def _join_short_axes(down: list[_Axis], across: list[_Axis], others: list[_Axis], enough: int) -> None:
    """Lengthen the short sides of a tile with the target's next fastest axes, and with the source's.

    An axis that doesn't continue a side in memory is taken only while the tile is too small to pay for the
    divisions that find its place on the other axes.
    """
    while others:
        for_rows, for_columns = others[0], min(others, key=lambda axis: axis.source or math.inf)
        if _size(down) < enough and for_rows.target == down[-1].length * down[-1].target:
            side, axis = down, for_rows
        elif _size(across) < enough and for_columns.source == across[-1].length * across[-1].source:
            side, axis = across, for_columns
        elif _size(down + across) < min(_FEW_ELEMENTS_ON_A_CPU * len(others), enough * enough):
            side, axis = (down, for_rows) if _size(down) <= _size(across) else (across, for_columns)
        else:
            return
        side.append(axis)
        others.remove(axis)


def _size(axes: list[_Axis]) -> int:
    return math.prod(axis.length for axis in axes)


def _packed(numbers: list[int]) -> tuple[bytes, ...]:
    return tuple(struct.pack("=q", number) for number in numbers)
