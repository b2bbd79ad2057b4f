"""Sums, extremes and moments along axes, and running sums and differences along one."""

from __future__ import annotations

import builtins
import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

import xbackend as xb

from . import _dtypes
from ._array import Array, blank
from ._copying import asarray, compact, contiguous, together
from ._creation import full
from ._devices import State
from ._dtypes import DType, accumulator, floating, real_part, require
from ._elementwise import apply, update
from ._folding import Fold, fold
from ._layout import Shape, as_axes
from ._manipulation import along, broadcast_to, concat, moveaxis
from ._source import convert

Axes = int | Shape | None


def _reduce(combine: str, x: Array, axis: Axes, dtype: Any, keepdims: bool) -> Array:
    x = asarray(x)
    return fold(Fold(combine, accumulator(x.dtype, dtype, x.device)), x, as_axes(axis, x.ndim), keepdims)


def sum(x: Array, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Array:
    return _reduce("add", x, axis, dtype, keepdims)


def prod(x: Array, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Array:
    return _reduce("multiply", x, axis, dtype, keepdims)


def any(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _reduce("add", x, axis, _dtypes.bool, keepdims)


def all(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _reduce("multiply", x, axis, _dtypes.bool, keepdims)


def count_nonzero(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    x = asarray(x)
    how = Fold("add", _dtypes.int64, convert("x", x.dtype, _dtypes.bool))
    return fold(how, x, as_axes(axis, x.ndim), keepdims)


def _extreme(which: str, x: Array, axis: Axes, keepdims: bool) -> Array:
    x = asarray(x)
    require(f"the {which}", x.dtype, "biuf")
    axes = as_axes(axis, x.ndim)
    if not x._layout.size and not _count(x, axes):
        raise xb.ArgumentError(
            f"the shape {x.shape} has no elements along the axes {axes}, and so no {which}"
        )
    return fold(Fold(which, x.dtype), x, axes, keepdims)


def max(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _extreme("maximum", x, axis, keepdims)


def min(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _extreme("minimum", x, axis, keepdims)


def _position(which: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    """Return the first position that has the extreme value. If there is a NaN, that is the extreme."""
    x = asarray(x)
    is_extreme = "(x != 0) == y" if x.dtype.kind == "b" else "x == y || x != x"
    how = Fold("minimum", _dtypes.int64, f"{is_extreme} ? r : LONG_MAX")
    return fold(how, x, as_axes(axis, x.ndim), keepdims, _extreme(which, x, axis, True))


def argmax(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position("maximum", x, axis, keepdims)


def argmin(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position("minimum", x, axis, keepdims)


def _count(x: Array, axes: Shape) -> int:
    return math.prod(x.shape[k] for k in axes)


def mean(x: Array, /, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Array:
    x = asarray(x)
    total = sum(
        x, axis=axis, dtype=floating(x.dtype, x.device) if dtype is None else dtype, keepdims=keepdims
    )
    return update("divide", total, _count(x, as_axes(axis, x.ndim)))


def var(x: Array, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Array:
    x = asarray(x)
    axes, centre = as_axes(axis, x.ndim), mean(x, axis=axis, keepdims=True)
    gap = f"({convert('x', x.dtype, centre.dtype)} - y)"
    square = f"{gap}.x * {gap}.x + {gap}.y * {gap}.y" if x.dtype.kind == "c" else f"{gap} * {gap}"
    total = fold(Fold("add", real_part(centre.dtype), square), x, axes, keepdims, centre)
    freedom = _count(x, axes) - float(correction)
    return update("divide", total, freedom if freedom > 0 else math.nan)


def std(x: Array, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Array:
    return apply("sqrt", [var(x, axis=axis, correction=correction, keepdims=keepdims)])


def _cumulative(combine: str, x: Array, axis: int | None, dtype: Any, include_initial: bool) -> Array:
    x = asarray(x)
    if axis is None and x.ndim > 1:
        raise xb.ArgumentError(f"a cumulative function of an array of the shape {x.shape} needs an axis")
    state, x = x._state, x if x.ndim else x[None]
    how = Fold(combine, accumulator(x.dtype, dtype, state.context))
    axis, last = normalize_axis_index(axis or 0, x.ndim), x.ndim - 1
    rows = x if axis == last else moveaxis(x, axis, last)
    shape, size = rows.shape, rows.size
    out = blank(state, shape, how.dtype)
    if size:
        scan = state.kernel(_scan, how, x.dtype, size > shape[-1])
        scan(compact(rows), out._data, shape[-1], global_size=size)
    if include_initial:
        out = concat([full((*shape[:-1], 1), how.neutral, how.dtype, device=state.context), out], axis=-1)
    return out if axis == last else contiguous(moveaxis(out, last, axis))


def _scan(state: State, how: Fold, dtype: DType, has_rows: bool) -> xb.Scan:
    return state.context.scan(
        "const X *x, T *out, long length",
        "term(x[i], x[i], i)",
        "combine(a, b)",
        how.neutral,
        how.dtype,
        "out[i] = item",
        "i % length == 0" if has_rows else None,
        how.functions(dtype, dtype),
        name=f"xp_scan_{how.combine}",
    )


def cumulative_sum(
    x: Array, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Array:
    return _cumulative("add", x, axis, dtype, include_initial)


def cumulative_prod(
    x: Array, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Array:
    return _cumulative("multiply", x, axis, dtype, include_initial)


def diff(x: Array, /, n: int = 1, axis: int = -1, *, prepend: Any = None, append: Any = None) -> Array:
    x = asarray(x)
    axis = normalize_axis_index(axis, x.ndim)
    if n < 0:
        raise xb.ArgumentError(f"the order of a difference can't be negative, as {n} is")
    parts = together(*(part for part in (prepend, x, append) if part is not None))
    if len(parts) > 1 or not n:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis=axis)
    for _ in range(builtins.min(n, x.shape[axis])):
        name = "not_equal" if x.dtype.kind == "b" else "subtract"
        x = apply(name, (along(x, axis, 1, None), along(x, axis, None, -1)))
    return x
