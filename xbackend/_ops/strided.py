"""Copies between regions with gaps, as one command however many rows they have."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Final, NamedTuple

import numpy as np

from .._base.signature import KernelCode
from .._engine import Call, Engine, Operation
from .._memory.region import Region, Shape
from ..plugin import Capability, Handle
from .launch import KernelObject, Launch
from .sizing import rounded

_UNITS: Final = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong", 16: "uint4"}
_WIDE_ROW: Final = 1024  # bytes; from here the driver's own copy is as fast as a kernel, and needs no build
_SHORT_AXIS: Final = 16
_MOST_ROWS: Final = 1 << 15  # in the second dimension of a launch; the kernel loops over the rest
_MOST_ITEMS: Final = 1 << 30
_MOST_WORK: Final[Any] = 1000  # for numpy to spend on whether two views overlap


class _Axis(NamedTuple):
    length: int
    target: int
    source: int


class _Plan(NamedTuple):
    """How to copy between two layouts of one shape."""

    width: int
    """The bytes that are contiguous on both sides."""
    outer: tuple[_Axis, ...]
    """How those repeat, innermost first. Strides are in bytes."""


@functools.lru_cache(maxsize=256)
def _plan(shape: Shape, target: Shape, source: Shape, itemsize: int) -> _Plan:
    axes = [_Axis(itemsize, 1, 1)]
    for axis in map(_Axis, reversed(shape), reversed(target), reversed(source)):
        last = axes[-1]
        if (axis.target, axis.source) == (last.length * last.target, last.length * last.source):
            axes[-1] = last._replace(length=last.length * axis.length)
        elif axis.length > 1:
            axes.append(axis)
    return _Plan(axes[0].length, tuple(axes[1:]))


class _Sweep(NamedTuple):
    """One launch of the kernel."""

    unit: int
    rank: int
    grid: tuple[int, int]
    numbers: tuple[bytes, ...]


@functools.lru_cache(maxsize=256)
def _sweeps(plan: _Plan, target: int, source: int, alignment: int) -> tuple[_Sweep, ...]:
    """The launches that carry a plan out from these offsets. There is one, below a billion elements."""
    unit = math.gcd(alignment, plan.width, *(stride for axis in plan.outer for stride in axis[1:]))
    axes = [_Axis(plan.width // unit, 1, 1)]
    axes += [_Axis(axis.length, axis.target // unit, axis.source // unit) for axis in plan.outer]
    # Neighbouring work-items take neighbouring elements, unless there are too few of those.
    first = axes[0] if axes[0].length >= _SHORT_AXIS else max(axes, key=lambda axis: axis.length)
    axes.remove(first)
    rest = [axis for axis in axes if axis.length > 1]
    rows, sweeps = math.prod(axis.length for axis in rest), []
    for start in range(0, first.length, _MOST_ITEMS):
        length = min(first.length - start, _MOST_ITEMS)
        origins = target // unit + start * first.target, source // unit + start * first.source
        numbers = [*origins, rows, *first._replace(length=length), *(n for axis in rest for n in axis)]
        grid = rounded(length), min(rows, _MOST_ROWS, max(_MOST_ITEMS // rounded(length), 1))
        sweeps.append(_Sweep(unit, len(rest), grid, tuple(struct.pack("=q", number) for number in numbers)))
    return tuple(sweeps)


def _source(unit: int, rank: int) -> str:
    params = "".join(f", long n{k}, long t{k}, long s{k}" for k in range(rank))
    digits = [f"(left % n{k})" if k < rank - 1 else "left" for k in range(rank)]
    moves = "".join(f"t += {d} * t{k}; s += {d} * s{k}; left /= n{k}; " for k, d in enumerate(digits))
    loop = "for (long row = get_global_id(1); row < rows; row += get_global_size(1))" if rank else ""
    return f"""
kernel void strided_copy(global {_UNITS[unit]} *target, global const {_UNITS[unit]} *source,
        long t_first, long s_first, long rows, long length, long t_step, long s_step{params}) {{
    const long i = get_global_id(0);
    if (i < length) {loop} {{
        long t = t_first, s = s_first{", left = row" if rank else ""};
        {moves}
        target[t + i * t_step] = source[s + i * s_step];
    }}
}}
"""


def share_bytes(a: Region, b: Region) -> bool:
    """Whether two regions have a byte in common. It errs towards yes, where that is hard to tell."""
    return a.overlaps(b) and _collide(b.start - a.start, *(_layout(region) for region in (a, b)))


def _layout(region: Region) -> tuple[Shape, Shape, int]:
    return region.shape, region.all_strides(), region.itemsize


@functools.lru_cache(maxsize=256)
def _collide(distance: int, a: tuple[Shape, Shape, int], b: tuple[Shape, Shape, int]) -> bool:
    def imagined(address: int, layout: tuple[Shape, Shape, int]) -> Any:
        described = {"shape": layout[0], "strides": layout[1], "typestr": f"|V{layout[2]}"}
        return np.asarray(SimpleNamespace(__array_interface__={**described, "data": (address, True)}))

    try:
        return np.shares_memory(imagined(1 << 60, a), imagined((1 << 60) + distance, b), max_work=_MOST_WORK)
    except np.exceptions.TooHardError:
        return True


class StridedCopies:
    def __init__(self, engine: Engine, compile: Callable[[str, str], KernelCode]) -> None:
        """`compile` takes a source, and the name of its kernel."""
        self._engine, self._compile = engine, compile
        self._has_rects = engine.offers(Capability.RECT_COPIES, "copy_rect")
        self._compiles = not engine.capabilities.isdisjoint((Capability.OPENCL_C, Capability.SPIRV))
        self._kernels: dict[tuple[int, int], KernelObject] = {}

    def copy(self, target: Region, source: Region, repeated: bool = False) -> Operation:
        """Between regions of one shape that share no byte. A `repeated` source is one element."""
        strides = (0,) * len(target.shape) if repeated else source.all_strides()
        plan = _plan(target.shape, target.all_strides(), strides, target.itemsize)
        operation = self._rectangle(plan, target, source) or self._launch(plan, target, source)
        operation.reads, operation.writes, operation.nbytes = [source], [target], target.nbytes
        return operation

    def forget(self) -> None:
        self._kernels.clear()

    def _rectangle(self, plan: _Plan, target: Region, source: Region) -> Operation | None:
        to, origin = target.storage.block.handle, source.storage.block.handle
        if not self._has_rects or (plan.width < _WIDE_ROW and self._compiles):
            return None
        if not 1 <= len(plan.outer) <= 2 or target.memory.ranges is source.memory.ranges:
            return None
        rows = plan.outer[0]
        slices = (*plan.outer, _Axis(1, rows.length * rows.target, rows.length * rows.source))[1]
        for region, row, pitch in (target, rows.target, slices.target), (source, rows.source, slices.source):
            # Some drivers want room for the last row's gap too.
            fits = region.start - region.storage.first + pitch * slices.length <= region.storage.nbytes + row
            if row < plan.width or pitch % row or pitch < row * rows.length or not fits:
                return None
        layouts = (target.start, rows.target, slices.target), (source.start, rows.source, slices.source)
        arguments = to, layouts[0], origin, layouts[1], (plan.width, rows.length, slices.length)
        return Call("a copy", self._engine.session.copy_rect, arguments)

    def _launch(self, plan: _Plan, target: Region, source: Region) -> Operation:
        (to, to_start), (origin, origin_start) = self._pointer(target), self._pointer(source)
        steps: list[Operation] = []
        for sweep in _sweeps(plan, to_start, origin_start, math.gcd(16, target.start, source.start)):
            kernel = self._kernel(sweep.unit, sweep.rank)
            steps.append(Launch("a copy", kernel, [to, origin, *sweep.numbers], sweep.grid, None))
        if len(steps) == 1:
            return steps[0]
        whole = Operation("a copy")
        whole.steps, whole.keep = steps, [step.keep for step in steps]
        return whole

    def _pointer(self, region: Region) -> tuple[Handle, int]:
        """A kernel's argument, and the offset of the region from it."""
        engine, memory = self._engine, region.storage.block.handle
        if engine.info.view_alignment > 1 or not region.start:
            return memory, region.start
        return engine.call(engine.session.view, memory, region.start, region.stop - region.start), 0

    def _kernel(self, unit: int, rank: int) -> KernelObject:
        kernel = self._kernels.get((unit, rank))
        if kernel is None:
            self._engine.check_may_wait()
            program, name = self._compile(_source(unit, rank), "strided_copy").load()
            kernel = self._kernels[unit, rank] = KernelObject(self._engine, program, name, [])
        return kernel
