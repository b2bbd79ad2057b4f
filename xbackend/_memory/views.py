"""Indexes, reshapes and reinterprets regions, as numpy does arrays. Mistakes raise ValueError."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .region import Region, Shape, count, dense_strides


def indexed(region: Region, index: Any) -> Region:
    region.storage.check()
    shape = region.shape
    if type(index) is slice and shape and region.strides is None:
        start, stop, step = _bounds(index, shape[0])
        if step == 1:  # the everyday case
            length = max(stop - start, 0)
            row = region.nbytes // shape[0] if length else 0
            shape = (length,) if len(shape) == 1 else (length, *shape[1:])
            return Region(region.storage, region.start + start * row, shape, region.dtype, length * row)
    lengths, strides, offset = [], [], 0
    axes = iter(zip(shape, region.all_strides(), strict=True))
    for item in _spelled_out(index, len(shape)):
        if item is None:
            lengths.append(1)
            strides.append(0)
            continue
        length, stride = next(axes)
        if isinstance(item, slice):
            start, stop, step = _bounds(item, length)
            lengths.append(len(range(start, stop, step)))
            strides.append(stride * min(step, max(length, 1)))
        else:
            start = _position(item, length)
        offset += start * stride
    return region.restrided(
        offset if count(tuple(lengths)) else 0, tuple(lengths), tuple(strides), region.dtype
    )


def _spelled_out(index: Any, ndim: int) -> list[Any]:
    items = list(index) if isinstance(index, tuple) else [index]
    dots = [i for i, item in enumerate(items) if item is Ellipsis]
    missing = ndim - sum(item is not None and item is not Ellipsis for item in items)
    if missing < 0 or len(dots) > 1:
        raise ValueError("there are too many indices")
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * missing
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
    try:
        position = operator.index(item)
    except TypeError:
        raise ValueError("use integers, and slices with positive steps") from None
    if not -length <= position < length:
        raise ValueError(f"{position} is out of range for an axis of {length}")
    return position % length


def reinterpreted(region: Region, dtype: np.dtype[Any]) -> Region:
    """The last axis changes length to fit."""
    shape, strides, size = region.shape, region.all_strides(), dtype.itemsize
    if size != region.itemsize:
        if shape and shape[-1] > 1 and strides[-1] != region.itemsize:
            raise ValueError("its last axis is strided; use copy()")
        length, rest = divmod(count(shape[-1:]) * region.itemsize, size)
        if rest:
            raise ValueError("its last axis is no whole number of those")
        shape, strides = (*shape[:-1], length), (*strides[:-1], size)
    inner = dense_strides(dtype.shape, dtype.base.itemsize)
    return region.restrided(0, shape + dtype.shape, strides + inner, dtype.base)


def reshaped(region: Region, shape: Shape) -> Region | None:
    """Of the same size. None if its elements don't lie evenly along the new axes."""
    if region.pattern is None:
        return Region(region.storage, region.start, shape, region.dtype, region.nbytes)
    width, repeats = region.pattern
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
