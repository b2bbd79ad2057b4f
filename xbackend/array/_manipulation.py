"""Functions that rearrange elements. Those that strides can express return views."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

import xbackend as xb

from ._array import Array, blank
from ._copying import asarray, assign, together
from ._dtypes import result_type
from ._layout import Shape, as_axes, as_shape, broadcast_shapes


def broadcast_to(x: Array, /, shape: Shape) -> Array:
    x = asarray(x)
    return x._view(x._layout.broadcast(as_shape(shape)))


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    given = together(*arrays)
    shape = broadcast_shapes(*(x.shape for x in given))
    return tuple(broadcast_to(x, shape) for x in given)


def reshape(x: Array, /, shape: int | Shape, *, copy: bool | None = None) -> Array:
    x, asked = asarray(x, copy=copy or None), as_shape(shape, -1)
    known = math.prod(n for n in asked if n != -1)
    lengths = tuple(x.size // known if n == -1 and known else n for n in asked)
    if asked.count(-1) > 1 or -1 in lengths or math.prod(lengths) != x.size:
        raise xb.ArgumentError(f"can't reshape an array of the shape {x.shape} to {asked}")
    if (layout := x._layout.reshaped(lengths)) is not None:
        return x._view(layout)
    if copy is False:
        raise xb.ArgumentError(
            f"with its strides, reshaping {x.shape} to {asked} needs a copy, and copy=False"
        )
    return reshape(x, lengths, copy=True)


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    x = asarray(x)
    if len(order := as_axes(axes, x.ndim)) != x.ndim:
        raise xb.ArgumentError(f"the axes {axes} must name each axis of the shape {x.shape} once")
    return x._view(x._layout.permuted(order))


def matrix_transpose(x: Array, /) -> Array:
    return moveaxis(x, -2, -1)


def moveaxis(x: Array, source: int | Shape, destination: int | Shape, /) -> Array:
    x = asarray(x)
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise xb.ArgumentError(f"can't move the axes {source} to {destination}: their numbers differ")
    if sources == destinations:
        return x
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return x._view(x._layout.permuted(order))


def expand_dims(x: Array, /, axis: int | Shape = 0) -> Array:
    x = asarray(x)
    ndim = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    added, lengths = as_axes(axis, ndim), iter(x.shape)
    return reshape(x, tuple(1 if k in added else next(lengths) for k in range(ndim)))


def squeeze(x: Array, /, axis: int | Shape) -> Array:
    x = asarray(x)
    axes = as_axes(axis, x.ndim)
    if any(x.shape[k] != 1 for k in axes):
        raise xb.ArgumentError(f"can't squeeze the axis {axis} of the shape {x.shape}: its length is not 1")
    return reshape(x, tuple(n for k, n in enumerate(x.shape) if k not in axes))


def flip(x: Array, /, axis: int | Shape | None = None) -> Array:
    x = asarray(x)
    axes = as_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim))]


def unstack(x: Array, /, axis: int = 0) -> tuple[Array, ...]:
    return tuple(moveaxis(x, axis, 0))


def along(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    """Return a slice of one axis, which is counted from the front."""
    return x[(slice(None),) * axis + (slice(start, stop),)]


def concat(arrays: Sequence[Array], /, axis: int | None = 0) -> Array:
    if not (parts := together(*arrays)):
        raise xb.ArgumentError("there are no arrays to join")
    if axis is None:
        parts, axis = [reshape(x, -1) for x in parts], 0
    first = parts[0]
    axis = normalize_axis_index(axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for x in parts:
        if (x.ndim, x.shape[:axis], x.shape[axis + 1 :]) != (first.ndim, before, after):
            raise xb.ArgumentError(f"can't join the shapes {first.shape} and {x.shape} along the axis {axis}")
    shape = (*before, sum(x.shape[axis] for x in parts), *after)
    dtype = first.dtype if all(x.dtype is first.dtype for x in parts) else result_type(*parts)
    out, start = blank(first._state, shape, dtype), 0
    for x in parts:
        assign(along(out, axis, start, start := start + x.shape[axis]), x)
    return out


def stack(arrays: Sequence[Array], /, axis: int = 0) -> Array:
    parts = together(*arrays)
    if len(shapes := {x.shape for x in parts}) > 1:
        raise xb.ArgumentError(f"can't stack arrays of the shapes {' and '.join(map(str, sorted(shapes)))}")
    return concat([expand_dims(x, axis) for x in parts], axis=axis)


def roll(x: Array, /, shift: Any, axis: int | Shape | None = None) -> Array:
    result = x = asarray(x)
    shifts = [*shift] if isinstance(shift, Sequence) else [shift]
    if axis is None:
        return reshape(roll(reshape(x, -1), sum(shifts), axis=0), x.shape)
    axes = [normalize_axis_index(k, x.ndim) for k in (axis if isinstance(axis, Sequence) else [axis])]
    if len(shifts) not in (1, len(axes)):
        raise xb.ArgumentError(f"the shifts {shift} don't match the axes {axis}")
    for k, by in zip(axes, shifts * len(axes), strict=False):
        cut = -operator.index(by) % max(x.shape[k], 1)
        result = concat([along(result, k, cut, None), along(result, k, None, cut)], axis=k)
    return x.copy() if result is x else result


def tile(x: Array, repetitions: Shape, /) -> Array:
    x, counts = asarray(x), as_shape(repetitions)
    ndim = max(x.ndim, len(counts))
    pairs = list(zip(((1,) * ndim + counts)[len(counts) :], ((1,) * ndim + x.shape)[x.ndim :], strict=True))
    spaced = reshape(x, tuple(length for _, n in pairs for length in (1, n)))
    repeated = broadcast_to(spaced, tuple(length for pair in pairs for length in pair))
    return reshape(repeated, tuple(count * n for count, n in pairs), copy=True)
