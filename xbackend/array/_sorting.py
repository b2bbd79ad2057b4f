"""Stable sorting along an axis. kernels/sort.cl describes the algorithms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import xbackend as xb

from . import _dtypes
from ._array import Array, new
from ._copying import asarray, compact, contiguous
from ._devices import State
from ._dtypes import DType, require
from ._manipulation import moveaxis, reshape
from ._source import ctype, read

_SHORT_ROW = 256
_FEW_COMPARISONS = 1 << 20
"""A GPU makes this many in less time than the launches of a radix sort take."""


class _Kernels(NamedTuple):
    by_counting: xb.Kernel
    counter: xb.Kernel
    scatter: xb.Kernel
    scan: xb.Scan
    group: int
    tile: int


def sort(x: Array, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Array:
    return _along(x, axis, descending, False)


def argsort(x: Array, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Array:
    return _along(x, axis, descending, True)


def _along(x: Array, axis: int | None, descending: bool, gives_order: bool) -> Array:
    x, axis = (reshape(x, -1), 0) if axis is None else (x, axis)
    (rows,) = sort_rows(moveaxis(x, axis, -1), descending, not gives_order, gives_order)
    return contiguous(moveaxis(rows, -1, axis))


def sort_rows(x: Array, descending: bool, with_values: bool, with_order: bool) -> list[Array]:
    """Sort along the last axis. Return the values, the positions that they came from, or both."""
    x = asarray(x)
    require("sorting", x.dtype, "biuf")
    if x.size >= 1 << 31:
        raise xb.Unsupported(f"sorting takes fewer than 2**31 elements, and the shape is {x.shape}")
    context, n, bits = x.device, x.shape[-1], np.dtype(f"u{x.itemsize}")
    results = [
        new(x._state, x.shape, dtype) for dtype in [x.dtype] * with_values + [_dtypes.int64] * with_order
    ]
    if not x.size:
        return results
    values = results[0]._data.view(bits) if with_values else None
    order = results[-1]._data if with_order else None
    keys, flip, kernels = (
        compact(x).view(bits),
        np.iinfo(bits).max * bool(descending),
        x._state.kernel(_kernels, x.dtype),
    )
    if n <= _SHORT_ROW or (kernels.group > 1 and n * x.size <= _FEW_COMPARISONS):
        kernels.by_counting(keys, values, order, flip, n, x.size, global_size=-(-x.size // 64) * 64)
        return results

    tiles, group = -(-n // kernels.tile), kernels.group
    groups, passes = x.size // n * tiles, x.itemsize
    counts = context.empty(256 * groups, _dtypes.uint32)
    # The passes alternate between two buffers, in such a way that the last one writes the result.
    targets = [values, context.empty(x.size, bits) if passes > 1 else None]
    if values is None and passes > 2:
        targets[0] = context.empty(x.size, bits)
    moves = [context.empty(x.size, _dtypes.uint32) if with_order and passes > 1 else None for _ in targets]
    origins = None
    for left in reversed(range(passes)):
        common = flip, 8 * (passes - 1 - left), n, tiles
        outputs = (targets[left % 2], moves[left % 2], None) if left else (values, None, order)
        kernels.counter(keys, counts, *common, global_size=groups * group, local_size=group)
        kernels.scan(counts)
        kernels.scatter(
            keys, origins, counts, *outputs, *common, global_size=groups * group, local_size=group
        )
        keys, origins = outputs[:2]  # type: ignore[assignment]
    return results


def _kernels(state: State, dtype: DType) -> _Kernels:
    group, tile = (256, 16384 // max(dtype.itemsize, 4)) if state.uses_groups else (1, 1 << 16)
    tile = min(tile, state.context.device.max_loop_iterations // 4 * group)
    context, bits = state.context, ctype(np.dtype(f"u{dtype.itemsize}"))
    program = context.program(
        read("sort.cl"), defines={"K": bits, "KIND": f"'{dtype.kind}'", "GROUP": group, "TILE": tile}
    )
    scan = context.scan("uint *counts", "counts[i]", "a + b", 0, "u4", "counts[i] = before", name="xp_places")
    by_counting = program["xp_sort_by_counting"].with_access(sorted="w", order="w")
    count = program["xp_count_digits"].with_access(counts="w")
    scatter = program["xp_scatter_digits"].with_access(sorted="w", moved="w", order="w")
    return _Kernels(by_counting, count, scatter, scan, group, tile)
