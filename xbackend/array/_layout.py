"""Where an array's elements lie in its buffer. Shapes, strides and offsets all count elements."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

import xbackend as xb

from ._dtypes import DType

Shape = tuple[int, ...]


@dataclasses.dataclass(slots=True, eq=False)
class Layout:
    """Layouts are the keys of plans, so they compare by identity, which is quick. `_layout` makes them."""

    dtype: DType
    shape: Shape
    strides: Shape
    """They may be negative, and are zero on an axis that is broadcast."""
    offset: int
    size: int
    is_contiguous: bool

    def restrided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> Layout:
        plain = dense(self.dtype, tuple(shape))
        if not plain.size:
            return plain
        if all(n == 1 or ours == usual for n, ours, usual in zip(shape, strides, plain.strides, strict=True)):
            return _layout(self.dtype, plain.shape, plain.strides, self.offset + shift, plain.size, True)
        return _layout(self.dtype, plain.shape, tuple(strides), self.offset + shift, plain.size, False)

    def permuted(self, axes: Sequence[int]) -> Layout:
        return self.restrided([self.shape[k] for k in axes], [self.strides[k] for k in axes])

    def broadcast(self, shape: Shape) -> Layout:
        if shape == self.shape:
            return self
        extra = len(shape) - len(self.shape)
        if extra < 0 or any(ours not in (1, n) for ours, n in zip(self.shape, shape[extra:], strict=True)):
            raise xb.ArgumentError(f"can't broadcast the shape {self.shape} to the shape {shape}")
        kept = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return self.restrided(shape, [0] * extra + kept)

    def reshaped(self, shape: Shape) -> Layout | None:
        """Return the same elements in a shape of the same size, or None if no strides describe that."""
        if self.is_contiguous:
            plain = dense(self.dtype, shape)
            return self.restrided(shape, plain.strides) if self.offset else plain
        lengths, (steps,) = collapsed(self.shape, [self.strides])
        left, stride, strides = 1, 0, []
        for n in reversed(shape):
            if left == 1 and n > 1:
                left, stride = lengths.pop(), steps.pop()
            if left % n:
                return None
            strides.append(stride)
            left, stride = left // n, stride * n
        return self.restrided(shape, strides[::-1])

    @property
    def repeats(self) -> bool:
        """Whether several of its elements are the same memory."""
        return any(n > 1 and not stride for n, stride in zip(self.shape, self.strides, strict=True))

    @property
    def fits_a_buffer(self) -> bool:
        return self.is_contiguous or all(
            n == 1 or stride > 0 for n, stride in zip(self.shape, self.strides, strict=True)
        )


_layout = functools.lru_cache(maxsize=4096)(Layout)
"""Return the same object for the same fields, unless it has long been out of use."""


@functools.lru_cache(maxsize=1024)
def dense(dtype: DType, shape: Shape) -> Layout:
    strides = [*itertools.accumulate(reversed(shape), operator.mul, initial=1)]
    return _layout(dtype, shape, tuple(strides[-2::-1]), 0, strides[-1], True)


def collapsed(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    """Return the fewest axes that visit the same elements of several operands, in the same order."""
    lengths: list[int] = []
    steps: list[list[int]] = [[] for _ in strides]
    for axis, n in enumerate(shape):
        if n == 1:
            continue
        if lengths and all(new[-1] == old[axis] * n for new, old in zip(steps, strides, strict=True)):
            n *= lengths.pop()
            steps = [new[:-1] for new in steps]
        lengths.append(n)
        steps = [[*new, old[axis]] for new, old in zip(steps, strides, strict=True)]
    return lengths, steps


def as_shape(shape: Any, least: int = 0) -> Shape:
    if type(shape) is int and shape >= least:
        return (shape,)
    try:
        is_sequence = isinstance(shape, (tuple, Sequence)) or getattr(shape, "ndim", 0) > 0
        lengths = tuple(map(operator.index, shape if is_sequence else [shape]))
    except TypeError:
        raise xb.ArgumentError(f"a shape is an integer or a tuple of integers, not {shape!r}") from None
    if lengths and min(lengths) < least:
        raise xb.ArgumentError(f"the shape {lengths} has a negative length")
    return lengths


def as_axes(axis: Any, ndim: int) -> Shape:
    """Return the axes that an argument names, counted from the front. None names them all."""
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),)
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def broadcast_shapes(*shapes: Shape) -> Shape:
    return common_shape(*map(as_shape, shapes))


def common_shape(*shapes: Shape) -> Shape:
    """`broadcast_shapes` for shapes that need no check."""
    if len(set(shapes)) == 1:
        return shapes[0]
    result = []
    for lengths in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(others := set(lengths) - {1}) > 1:
            raise xb.ArgumentError(f"the shapes {' and '.join(map(str, shapes))} don't broadcast together")
        result.append(math.prod(others))
    return tuple(reversed(result))
