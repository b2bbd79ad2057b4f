"""Reduces arrays along any axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import xbackend as xb

from ._array import Array, new
from ._copying import assign
from ._devices import state_of
from ._dtypes import DType
from ._formulas import FORMULAS
from ._layout import Layout, Shape, collapsed, dense
from ._source import addresses, convert, ctype, fill_in, prelude, read

_GROUP = 256
_TERMS_PER_ITEM = 128


class Fold(NamedTuple):
    combine: str
    """The name of an elementwise function: add, multiply, minimum or maximum."""
    dtype: DType
    term: str = ""
    """An expression in the elements `x` and `y` and their position `r`. By default it converts `x`."""

    @property
    def neutral(self) -> Any:
        if self.combine in ("add", "multiply"):
            return int(self.combine == "multiply")
        if self.dtype.kind in "iu":
            return int(getattr(np.iinfo(self.dtype), "max" if self.combine == "minimum" else "min"))
        low, high = (0, 1) if self.dtype.kind == "b" else (-math.inf, math.inf)
        return high if self.combine == "minimum" else low

    def functions(self, x: DType, y: DType) -> str:
        """Return OpenCL C that defines `term(x, y, r)` and `combine(a, b)`."""
        term, combine = self.term or convert("x", x, self.dtype), FORMULAS[self.combine].code[self.dtype.kind]
        return (
            f"{prelude(self.dtype, term + combine)}typedef {ctype(x)} X;\ntypedef {ctype(y)} Y;\n"
            f"static inline T term(X x, Y y, long r) {{ return {term}; }}\n"
            f"static inline T combine(T a, T b) {{ return {combine}; }}\n"
        )


def fold(how: Fold, x: Array, axes: Shape, keepdims: bool = False, y: Array | None = None) -> Array:
    """Reduce the terms of `x`, and of a `y` that broadcasts to its shape, along the axes."""
    y = x if y is None else y
    state, key = state_of(x._device), (how, x._layout, y._layout, axes, keepdims)
    plan = state.plans.get(key) or state.remember(key, _plan(how, x, y, tuple(sorted(axes)), keepdims))
    return plan(x, y)  # type: ignore[no-any-return]


def _plan(how: Fold, x: Array, y: Array, axes: Shape, keepdims: bool) -> Callable[[Array, Array], Array]:
    context, kept = x.device, tuple(k for k in range(x.ndim) if k not in axes)
    shape = tuple(1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k in kept)
    first, second = (each._layout.broadcast(x.shape).permuted(kept + axes) for each in (x, y))
    lengths, steps = collapsed(
        first.shape[len(kept) :], [each.strides[len(kept) :] for each in (first, second)]
    )

    def of_nothing(x: Array, y: Array) -> Array:
        assign(out := new(context, shape, how.dtype), how.neutral)
        return out

    def of_copies(x: Array, y: Array) -> Array:
        copy = x._view(first).copy()
        other = copy if y is x else y._view(second)
        other = other.copy() if y is not x and any(steps[1]) else other
        return fold(how, copy, tuple(range(len(kept), x.ndim)), y=other).reshape(shape)

    if not x.size:
        return of_nothing
    if len(lengths) > 1:  # no single stride visits the terms
        return of_copies
    x_step, y_step = (each[0] if each else 1 for each in steps)
    if math.prod(shape) == 1 and x_step == 1 and y_step in (0, 1):
        return _to_one(context, how, first, second, y_step, shape)
    starts = [each.restrided(each.shape[: len(kept)], each.strides[: len(kept)]) for each in (first, second)]
    return _to_many(context, how, starts, math.prod(lengths), (x_step, y_step), shape)


def _to_one(
    context: xb.Context, how: Fold, first: Layout, second: Layout, y_step: int, shape: Shape
) -> Callable[[Array, Array], Array]:
    reduction = context.reduction(
        "const X *x, const Y *y, long x_offset, long y_offset",
        f"term(x[x_offset + i], y[y_offset + {y_step} * i], i)",
        "combine(a, b)",
        how.neutral,
        how.dtype,
        how.functions(first.dtype, second.dtype),
        name=f"xp_reduce_{how.combine}",
    )
    layout = dense(how.dtype, shape)

    def run(x: Array, y: Array) -> Array:
        return Array(
            context, reduction(x._data, y._data, first.offset, second.offset, global_size=first.size), layout
        )

    return run


def _to_many(
    context: xb.Context, how: Fold, starts: list[Layout], terms: int, steps: tuple[int, int], shape: Shape
) -> Callable[[Array, Array], Array]:
    """`starts` are the layouts of the first terms of `x` and of `y`."""
    (first, second), state = starts, state_of(context)
    group, results = _GROUP if state.uses_groups else 1, first.size
    # Neighbouring work-items should read neighbouring elements: of one result if its terms are the closest.
    gaps = [abs(stride) for n, stride in zip(first.shape, first.strides, strict=True) if n > 1]
    shares_results = results < 32 or abs(steps[0]) <= min(gaps)
    shift = min(group, max(terms // 8, 1)).bit_length() - 1 if shares_results else 0
    chunk = _TERMS_PER_ITEM << shift
    parts = -(-terms // chunk)

    params, code, constants = addresses(first.shape, {"x": first, "y": second}, "task - part * results")
    source = f"#define GROUP {group}\n{how.functions(first.dtype, second.dtype)}"
    source += fill_in(read("fold.cl"), params=params, addresses=code)
    if (kernel := state.kernels.get(source)) is None:
        kernel = state.kernels[source] = context.program(source)["xp_fold"].with_access(out="w")
    neutral = complex(how.neutral) if how.dtype.kind == "c" else how.neutral
    arguments = neutral, terms, *steps, results, chunk, shift, *constants
    size, local_size = -(-(parts * results << shift) // _GROUP) * _GROUP, group if group > 1 else None

    def run(x: Array, y: Array) -> Array:
        out = new(context, shape if parts == 1 else (parts, *shape), how.dtype)
        kernel(out._data, x._data, y._data, *arguments, global_size=size, local_size=local_size)
        return out if parts == 1 else fold(Fold(how.combine, how.dtype), out, (0,))

    return run
