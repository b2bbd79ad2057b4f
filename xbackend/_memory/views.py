"""Indexes, reshapes, transposes and reinterprets regions, as numpy does arrays. Mistakes raise ValueError."""

from __future__ import annotations

import operator
from math import prod
from typing import Any, Final

import numpy as np

from .region import Region, Shape, dense_strides, pattern_of

_ALL: Final = slice(None)
_PLAIN: Final = frozenset({int, slice})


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
    old_strides = region.all_strides()
    if type(index) is not tuple or len(index) != len(shape) or not _PLAIN.issuperset(map(type, index)):
        index, shape, old_strides = _spelled_out(index, shape, old_strides)
    lengths: list[int] = []
    strides: list[int] = []
    offset = 0
    for item, length, stride in zip(index, shape, old_strides):  # noqa: B905 (a keyword slows it down)
        if type(item) is slice:
            start, stop, step = _bounds(item, length)
            length = (stop - start + step - 1) // step if stop > start else 0
            lengths.append(length)
            strides.append(stride * step if length > 1 else stride)
            offset += start * stride
        elif -length <= item < length:
            offset += item % length * stride
        else:
            raise ValueError(f"{item} is out of range for an axis of {length}")
    return region.restrided(0 if 0 in lengths else offset, tuple(lengths), tuple(strides), region.dtype)


def _spelled_out(index: Any, shape: Shape, strides: Shape) -> tuple[list[Any], Shape, Shape]:
    """Return a slice or an int for each axis, and the shape and strides with any new axes."""
    given = index if isinstance(index, tuple) else (index,)
    missing, dots = len(shape), 0
    for item in given:
        if item is Ellipsis:
            dots += 1
        elif item is not None:
            missing -= 1
    if dots > 1:
        raise ValueError("it has more than one ellipsis")
    if missing < 0:
        raise ValueError("there are too many indices")
    items: list[Any] = []
    for item in given if dots else (*given, Ellipsis):
        if item is Ellipsis:
            items += [_ALL] * missing
        elif item is None:
            axis = len(items)
            shape, strides = (*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:])
            items.append(_ALL)
        else:
            items.append(item if type(item) is slice else _integer(item))
    return items, shape, strides


def _bounds(item: Any, length: int) -> tuple[int, int, int]:
    try:
        bounds: tuple[int, int, int] = item.indices(length)
    except TypeError:
        raise ValueError("a slice takes integers") from None
    if bounds[2] < 0:
        raise ValueError("a step must be positive")
    return bounds


def _integer(item: Any) -> int:
    if isinstance(item, bool):  # to numpy it is a mask, not 0 or 1
        raise ValueError("use integers, not bools")
    try:
        return operator.index(item)
    except TypeError:
        raise ValueError("use integers, and slices with positive steps") from None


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
