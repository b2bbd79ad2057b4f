"""Copies and fills of strided regions, as one command however many rows they have."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from .._base.signature import KernelCode
from .._engine import Call, Engine, Operation
from .._memory.region import Region, Shape, accessing, dense_strides
from ..plugin import Capability, Handle
from . import strided_source
from .host import as_bytes
from .launch import KernelObject, Launch
from .strided_source import Variant
from .transposes import Tile, tile_shape

# The driver's rectangular copy needs no build, but pays for each row, and on a CPU uses one core.
_WIDE_ROW: Final = 1024
_WIDE_ROW_ON_A_CPU: Final = 32
_FEW_ROWS_ON_A_CPU: Final = 2048

# A transposing copy goes through tiles, unless it is small or its elements fill cache lines by themselves.
_FEW_ELEMENTS: Final = 1024
_FEW_ELEMENTS_ON_A_CPU: Final = 32
_WIDE_ELEMENT: Final = 64
_TILE_BYTES: Final = 16 << 10
_TILE_BYTES_ON_A_CPU: Final = 128 << 10

_GROUP: Final = 256
_MOST_GROUPS: Final = 1 << 15  # in the second dimension of a launch; the kernel loops over the rest
_MOST_ITEMS: Final = 1 << 30
_MOST_WORK: Final[Any] = 1000  # for numpy to spend on whether two views overlap

_Rectangle: TypeAlias = tuple[tuple[int, int, int], tuple[int, int], tuple[int, int]]
"""Its size, and its pitches in the target and in the source."""


class _Axis(NamedTuple):
    length: int
    target: int
    source: int


class _Plan(NamedTuple):
    """How to copy between two layouts of one shape."""

    width: int
    """The bytes that are contiguous on both sides."""
    outer: tuple[_Axis, ...]
    """How those bytes repeat, in the order of the target's strides. Strides are in bytes."""
    rows: int


@functools.lru_cache(maxsize=256)
def _plan(shape: Shape, target: Shape, source: Shape, itemsize: int) -> _Plan:
    axes = [_Axis(itemsize, 1, 1)]
    for axis in sorted(map(_Axis, shape, target, source), key=lambda axis: axis.target):
        last = axes[-1]
        if (axis.target, axis.source) == (last.length * last.target, last.length * last.source):
            axes[-1] = last._replace(length=last.length * axis.length)
        elif axis.length > 1:
            axes.append(axis)
    return _Plan(axes[0].length, tuple(axes[1:]), math.prod(axis.length for axis in axes[1:]))


class _Grid(NamedTuple):
    """One launch of the kernel."""

    variant: Variant | Tile
    size: tuple[int, int]
    group: tuple[int, int]
    numbers: tuple[bytes, ...]


@functools.lru_cache(maxsize=1024)
def _row_grids(
    plan: _Plan, target: int, source: int, unit: int, fills: bool, limits: tuple[int, int]
) -> tuple[_Grid, ...]:
    """Return the launches for a plan, given the most work-items in a group and in a launch."""
    axes = [_Axis(axis.length, axis.target // unit, axis.source // unit) for axis in plan.outer]
    adjacent = plan.width > unit or not axes
    first = _Axis(plan.width // unit, 1, 1) if adjacent else axes.pop(0)
    variant, rows = Variant(unit, len(axes), adjacent, fills), math.prod(axis.length for axis in axes)
    # Groups have only a few shapes, since PoCL compiles again for each.
    across = min(4 if first.length <= 4 else 16 if first.length <= 128 else _GROUP, limits[0])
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
def _tiled_grids(
    plan: _Plan, target: int, source: int, unit: int, tile_bytes: int, limits: tuple[int, int]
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


def _unit(plan: _Plan, target: int, source: int) -> int:
    """Return the size of the widest type that a kernel can move, starting at these offsets."""
    unit = math.gcd(16, target, source, plan.width)
    for axis in plan.outer:
        unit = math.gcd(unit, axis.target, axis.source)
    return unit


@functools.lru_cache(maxsize=1024)
def _pitches(plan: _Plan) -> _Rectangle | None:
    """Return the rectangular copy that carries out the plan, if there is one."""
    if not 1 <= len(plan.outer) <= 2:
        return None
    rows = plan.outer[0]
    slices = (*plan.outer, _Axis(1, rows.length * rows.target, rows.length * rows.source))[1]
    sides = (rows.target, slices.target), (rows.source, slices.source)
    if any(row < plan.width or pitch % row or pitch < row * rows.length for row, pitch in sides):
        return None
    return (plan.width, rows.length, slices.length), sides[0], sides[1]


def share_bytes(a: Region, b: Region) -> bool:
    """Whether two regions have a byte in common. It errs towards yes, where that is hard to tell."""
    return a.overlaps(b) and _collide(b.span[1] - a.span[1], *(_layout(region) for region in (a, b)))


def _layout(region: Region) -> tuple[Shape, Shape, int]:
    return region.shape, region.all_strides(), region.itemsize


@functools.lru_cache(maxsize=256)
def _collide(distance: int, a: tuple[Shape, Shape, int], b: tuple[Shape, Shape, int]) -> bool:
    def imagined(address: int, layout: tuple[Shape, Shape, int]) -> Any:
        # As bytes, since numpy 2.1 crashes on a void type with no "descr".
        described = {"shape": (*layout[0], layout[2]), "strides": (*layout[1], 1), "typestr": "|u1"}
        return np.asarray(SimpleNamespace(__array_interface__={**described, "data": (address, True)}))

    try:
        return np.shares_memory(imagined(1 << 60, a), imagined((1 << 60) + distance, b), max_work=_MOST_WORK)
    except np.exceptions.TooHardError:
        return True


class StridedCopies:
    def __init__(self, engine: Engine, compile: Callable[[str, str], KernelCode]) -> None:
        """`compile` takes a source, and the name of its kernel."""
        info = engine.info
        self._engine, self._compile = engine, compile
        self._rects: Any = engine.session.rects
        self._has_rects = self._rects is not None
        self._host_rects = self._has_rects and Capability.UNIFIED_MEMORY in engine.capabilities
        self._compiles = not engine.capabilities.isdisjoint((Capability.OPENCL_C, Capability.SPIRV))
        self._is_cpu = info.kind == "cpu"
        most = min(info.max_global_size, _MOST_ITEMS)
        group = min(_GROUP, most, *info.max_local_shape[:2])
        self._limits = 1 << (group.bit_length() - 1), most
        tile_bytes = _TILE_BYTES_ON_A_CPU if self._is_cpu else min(_TILE_BYTES, info.local_memory // 2)
        self._tile_bytes = min(tile_bytes, (info.max_loop_iterations + 1) // 8)  # a tile takes a few loops
        self._kernels: dict[Variant | Tile, KernelObject] = {}

    def copy(self, target: Region, source: Region, strides: Shape | None = None) -> Operation:
        """Copy between regions that share no byte. They have one shape, or `strides` broadcast the source."""
        strides = source.all_strides() if strides is None else strides
        plan = _plan(target.shape, target.all_strides(), strides, target.itemsize)
        operation = self._rectangle(plan, target, source)
        if operation is None:
            origin, start = self._pointer(source)
            unit = _unit(plan, target.start, source.start)
            operation = self._launch("a copy", plan, target, origin, start, unit)
        operation.nbytes = target.nbytes
        return accessing(operation, source, target)

    def fill(self, target: Region, element: bytes) -> Operation | None:
        """Return a fill by a kernel, or None if the element's size or alignment suits no kernel."""
        strides = target.all_strides()
        plan = _plan(target.shape, strides, strides, target.itemsize)
        unit = _unit(plan, target.start, 0)
        if unit % len(element):
            return None
        operation = self._launch("a fill", plan, target, element * (unit // len(element)), 0, unit)
        operation.nbytes = target.nbytes
        return accessing(operation, None, target)

    def transfer(self, label: str, region: Region, array: Any, up: bool) -> Operation | None:
        """Return a rectangular transfer to or from a host array. The caller adds its reads and writes.

        It returns None if the rows should be packed on the device instead.
        """
        if not self._host_rects or not array.flags.c_contiguous:
            return None
        size = region.itemsize
        plan = _plan(region.shape, region.all_strides(), dense_strides(region.shape, size), size)
        shape = _pitches(plan) if self._prefers_rectangle(plan) else None
        if shape is None or not _has_room(region, shape[1], shape[0][2]):
            return None
        session, data = self._rects, as_bytes(array)
        arguments = region.storage.block.handle, (region.start, shape[1][0], shape[1][1]), data, shape[0]
        operation = Call(label, session.write_rect if up else session.read_rect, arguments)
        operation.nbytes = region.nbytes
        return operation

    def forget(self) -> None:
        self._kernels.clear()

    def _prefers_rectangle(self, plan: _Plan) -> bool:
        if not self._compiles or plan.width >= _WIDE_ROW:
            return True
        return self._is_cpu and (plan.width >= _WIDE_ROW_ON_A_CPU or plan.rows <= _FEW_ROWS_ON_A_CPU)

    def _rectangle(self, plan: _Plan, target: Region, source: Region) -> Operation | None:
        shape = _pitches(plan) if self._has_rects and self._prefers_rectangle(plan) else None
        if shape is None:
            return None
        size, to, origin = shape
        if not _has_room(target, to, size[2]) or not _has_room(source, origin, size[2]):
            return None
        if target.storage.memory is source.storage.memory and not _side_by_side(target, source, shape):
            return None
        arguments = (
            target.storage.block.handle,
            (target.start, to[0], to[1]),
            source.storage.block.handle,
            (source.start, origin[0], origin[1]),
            size,
        )
        operation = Call("a copy", self._rects.copy_rect, arguments)
        operation.keeps_event = False
        return operation

    def _launch(
        self, label: str, plan: _Plan, target: Region, source: Any, start: int, unit: int
    ) -> Operation:
        """Carry out a plan by a kernel. `source` is a handle to memory, or for a fill one unit's bytes."""
        to, to_start = self._pointer(target)
        steps: list[Operation] = []
        tile_limits = (1, self._limits[1]) if self._is_cpu else self._limits
        grids = _tiled_grids(plan, to_start, start, unit, self._tile_bytes, tile_limits)
        for each in grids or _row_grids(plan, to_start, start, unit, type(source) is bytes, self._limits):
            kernel = self._kernel(each.variant)
            if kernel.kernel.max_local_size < each.group[0] * each.group[1]:
                self._limits = self._limits[0] // 2, self._limits[1]
                return self._launch(label, plan, target, source, start, unit)
            launch = Launch(label, kernel.launch, [to, source, *each.numbers], each.size, each.group)
            steps.append(launch)
        if len(steps) == 1:
            return steps[0]
        whole = Operation()
        whole.label, whole.steps, whole.is_simple = label, steps, False
        return whole

    def _pointer(self, region: Region) -> tuple[Handle, int]:
        """Return an argument for a kernel, and the region's offset from it."""
        engine, memory = self._engine, region.storage.block.handle
        if engine.info.view_alignment > 1 or not region.start:
            return memory, region.start
        return engine.call(engine.session.view, memory, region.start, region.stop - region.start), 0

    def _kernel(self, variant: Variant | Tile) -> KernelObject:
        kernel = self._kernels.get(variant)
        if kernel is None:
            self._engine.check_may_wait()
            program, name = self._compile(variant.source(), strided_source.NAME).load()
            kernel = self._kernels[variant] = KernelObject(self._engine, program, name)
        return kernel


def _has_room(region: Region, pitches: tuple[int, int], slices: int) -> bool:
    """Some drivers want the allocation to hold all of the last slice but the gap after its last row."""
    storage = region.storage
    return region.start - storage.first + pitches[1] * slices <= storage.nbytes + pitches[0]


def _side_by_side(target: Region, source: Region, shape: _Rectangle) -> bool:
    """Within one allocation, drivers take only equal pitches, and only columns that are plainly apart."""
    width, row = shape[0][0], shape[1][0]
    left, right = sorted((target.start % row, source.start % row))
    same = shape[1] == shape[2] and target.storage.block is source.storage.block
    return same and left + width <= right <= row - width
