"""Copies and fills of strided regions, as one command however many rows they have."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Final

import numpy as np

from .._base.signature import KernelCode
from .._engine import Call, Engine, Operation
from .._memory.region import Region, Shape, accessing
from ..plugin import Capability, Handle
from . import strided_source
from .host import as_bytes
from .launch import KernelObject, Launch
from .strided_plans import GROUP, Plan, Rectangle, plan_for, row_grids, tiled_grids
from .strided_source import Variant
from .transposes import Tile

# The driver's rectangular copy needs no build, but pays for each row, and on a CPU uses one core.
_WIDE_ROW: Final = 1024
_WIDE_ROW_ON_A_CPU: Final = 32
_FEW_ROWS_ON_A_CPU: Final = 2048

_TILE_BYTES: Final = 16 << 10
_TILE_BYTES_ON_A_CPU: Final = 128 << 10
_MOST_ITEMS: Final = 1 << 30
_MOST_WORK: Final[Any] = 1000  # for numpy to spend on whether two views overlap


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
        group = min(GROUP, most, *info.max_local_shape[:2])
        self._limits = 1 << (group.bit_length() - 1), most
        tile_bytes = _TILE_BYTES_ON_A_CPU if self._is_cpu else min(_TILE_BYTES, info.local_memory // 2)
        self._tile_bytes = min(tile_bytes, (info.max_loop_iterations + 1) // 8)  # a tile takes a few loops
        self._kernels: dict[Variant | Tile, KernelObject] = {}

    def copy(self, target: Region, source: Region, strides: Shape | None = None) -> Operation:
        """Copy between regions that share no byte. They have one shape, or `strides` broadcast the source."""
        plan = plan_for(target.shape, target.strides, strides or source.strides, target.dtype.itemsize)
        operation = self._rectangle(plan, target, source)
        if operation is None:
            origin, start = self._pointer(source)
            unit = math.gcd(plan.unit, target.start, source.start)
            operation = self._launch("a copy", plan, target, origin, start, unit)
        operation.nbytes = target.nbytes
        return accessing(operation, source, target)

    def fill(self, target: Region, element: bytes) -> Operation | None:
        """Return a fill by a kernel, or None if the element's size or alignment suits no kernel."""
        plan = plan_for(target.shape, target.strides, target.strides, target.dtype.itemsize)
        unit = math.gcd(plan.unit, target.start)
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
        plan = plan_for(region.shape, region.strides, None, region.dtype.itemsize)
        shape = plan.rectangle if self._prefers_rectangle(plan) else None
        if shape is None or not _has_room(region, shape[1], shape[0][2]):
            return None
        session, data = self._rects, as_bytes(array)
        arguments = region.storage.block.handle, (region.start, shape[1][0], shape[1][1]), data, shape[0]
        operation = Call(label, session.write_rect if up else session.read_rect, arguments)
        operation.nbytes = region.nbytes
        return operation

    def forget(self) -> None:
        self._kernels.clear()

    def _prefers_rectangle(self, plan: Plan) -> bool:
        if not self._compiles or plan.width >= _WIDE_ROW:
            return True
        return self._is_cpu and (plan.width >= _WIDE_ROW_ON_A_CPU or plan.rows <= _FEW_ROWS_ON_A_CPU)

    def _rectangle(self, plan: Plan, target: Region, source: Region) -> Operation | None:
        shape = plan.rectangle if self._has_rects and self._prefers_rectangle(plan) else None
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
        self, label: str, plan: Plan, target: Region, source: Any, start: int, unit: int
    ) -> Operation:
        """Carry out a plan by a kernel. `source` is a handle to memory, or for a fill one unit's bytes."""
        to, to_start = self._pointer(target)
        steps: list[Operation] = []
        tile_limits = (1, self._limits[1]) if self._is_cpu else self._limits
        grids = tiled_grids(plan, to_start, start, unit, self._tile_bytes, tile_limits)
        for each in grids or row_grids(plan, to_start, start, unit, type(source) is bytes, self._limits):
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


def _side_by_side(target: Region, source: Region, shape: Rectangle) -> bool:
    """Within one allocation, drivers take only equal pitches, and only columns that are plainly apart."""
    width, row = shape[0][0], shape[1][0]
    left, right = sorted((target.start % row, source.start % row))
    same = shape[1] == shape[2] and target.storage.block is source.storage.block
    return same and left + width <= right <= row - width
