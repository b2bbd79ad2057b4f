"""Indexes, reshapes, transposes and reinterprets regions, as numpy does arrays. Mistakes raise ValueError."""

from __future__ import annotations

import operator
from math import prod
from typing import Any, Final

import numpy as np

from .region import Region, Shape, dense_strides, pattern_of

_ALL: Final = slice(None)


def indexed(region: Region, index: Any) -> Region:
    storage, shape = region.storage, region.shape
    if storage.freed or storage.engine.closed:
        storage.check()
    if shape and region.nbytes and region.pattern is None:  # the everyday cases
        rows = shape[0]
        row = region.nbytes // rows
        if type(index) is slice:
            start, stop, step = _bounds(index, rows)
            if step == 1 and (length := stop - start) > 0:
                shape = (length,) if len(shape) == 1 else (length, *shape[1:])
                return Region(storage, region.start + start * row, shape, region.dtype, length * row)
        elif type(index) is int and 0 <= index < rows:
            return Region(storage, region.start + index * row, shape[1:], region.dtype, row)
    lengths: list[int] = []
    strides: list[int] = []
    old_strides, offset, axis = region.all_strides(), 0, 0
    for item in _spelled_out(index, len(shape)):
        if item is None:
            lengths.append(1)
            strides.append(0)
            continue
        length, stride = shape[axis], old_strides[axis]
        if type(item) is slice:
            start, stop, step = _bounds(item, length)
            length = max((stop - start + step - 1) // step, 0)
            lengths.append(length)
            strides.append(stride * step if length > 1 else stride)
        else:
            start = _position(item, length)
        offset += start * stride
        axis += 1
    return region.restrided(0 if 0 in lengths else offset, tuple(lengths), tuple(strides), region.dtype)


def _spelled_out(index: Any, ndim: int) -> list[Any]:
    """Return the index with an item for each axis, and no ellipsis."""
    items = list(index) if isinstance(index, tuple) else [index]
    missing, dots = ndim, -1
    for position, item in enumerate(items):
        if item is Ellipsis:
            if dots >= 0:
                raise ValueError("it has more than one ellipsis")
            dots = position
        elif item is not None:
            missing -= 1
    if missing < 0:
        raise ValueError("there are too many indices")
    if dots >= 0:
        items[dots : dots + 1] = [_ALL] * missing
    elif missing:
        items += [_ALL] * missing
    return items


def _bounds(item: Any, length: int) -> tuple[int, int, int]:
    try:
        bounds: tuple[int, int, int] = item.indices(length)
    except TypeError:
        raise ValueError("a slice takes integers") from None
    if bounds[2] < 0:
        raise ValueError("a step must be positive")
    return bounds


def _position(item: Any, length: int) -> int:
    if isinstance(item, bool):  # to numpy it is a mask, not 0 or 1
        raise ValueError("use integers, not bools")
    try:
        position = operator.index(item)
    except TypeError:
        raise ValueError("use integers, and slices with positive steps") from None
    if not -length <= position < length:
        raise ValueError(f"{position} is out of range for an axis of {length}")
    return position % length


def reinterpreted(region: Region, dtype: np.dtype[Any]) -> Region:
    """Return the same bytes as another dtype. The last axis changes length to fit."""
    shape, strides, size = region.shape, region.all_strides(), dtype.itemsize
    if size != region.itemsize:
        if shape and shape[-1] > 1 and strides[-1] != region.itemsize:
            raise ValueError("its last axis is strided; use copy()")
        length, rest = divmod(prod(shape[-1:]) * region.itemsize, size)
        if rest:
            raise ValueError("its last axis is no whole number of those")
        shape, strides = (*shape[:-1], length), (*strides[:-1], size)
    inner = dense_strides(dtype.shape, dtype.base.itemsize)
    return region.restrided(0, shape + dtype.shape, strides + inner, dtype.base)


def transposed(region: Region, axes: Any) -> Region:
    """Return the region with its axes in the given order, or in reverse order for None."""
    shape, strides = region.shape, region.all_strides()
    if axes is None:
        return region.restrided(0, shape[::-1], strides[::-1], region.dtype)
    try:
        order = np.lib.array_utils.normalize_axis_tuple(axes, len(shape))
    except (TypeError, OverflowError):
        raise ValueError("an axis is a small integer") from None
    if len(order) != len(shape):
        raise ValueError(f"name each of its {len(shape)} axes once")
    return region.restrided(0, tuple(shape[i] for i in order), tuple(strides[i] for i in order), region.dtype)


def strided(region: Region, shape: Shape, strides: Shape, offset: int) -> Region:
    """Return a view of the bytes from the region's first to its last. Its rows may not interleave."""
    if len(shape) != len(strides):
        raise ValueError("each axis needs one stride")
    if 0 in shape:
        return Region(region.storage, region.start, shape, region.dtype, 0)
    reach = region.itemsize
    for stride, length in sorted(zip(strides, shape, strict=True)):
        if length > 1 and stride < reach:
            raise ValueError("its elements would overlap or interleave")
        reach += (length - 1) * stride
    if region.start + offset + reach > region.stop:
        raise ValueError("it would reach past the buffer's last byte")
    return region.restrided(offset, shape, strides, region.dtype)


def reshaped(region: Region, shape: Shape) -> Region | None:
    """Return the region in a shape of the same size, or None if no strides can describe that."""
    in_c_order = None if region.strides is None else pattern_of(region.shape, region.strides, region.itemsize)
    if in_c_order is None:
        return Region(region.storage, region.start, shape, region.dtype, region.nbytes)
    width, repeats = in_c_order
    runs = [*repeats, (width // region.itemsize, region.itemsize)]
    left, stride = runs.pop()
    strides = []
    for length in reversed(shape):
        while left == 1 and length > 1:
            left, stride = runs.pop()
        if left % length:
            return None
        strides.append(stride)
        left, stride = left // length, stride * length
    return region.restrided(0, shape, tuple(reversed(strides)), region.dtype)
