"""Reduces arrays along any axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import xbackend as xb

from ._array import Array, new
from ._copying import assign
from ._devices import State
from ._dtypes import DType
from ._formulas import FORMULAS
from ._layout import Layout, Shape, collapsed, dense
from ._loop import Loop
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
    return x._state.plan(_plan, how, x._layout, y._layout, axes, keepdims)(x, y)


def _plan(
    state: State, how: Fold, of_x: Layout, of_y: Layout, axes: Shape, keepdims: bool
) -> Callable[[Array, Array], Array]:
    kept = tuple(k for k in range(len(of_x.shape)) if k not in axes)
    shape = tuple(1 if k in axes else n for k, n in enumerate(of_x.shape) if keepdims or k in kept)
    first, second = (each.broadcast(of_x.shape).permuted((*kept, *sorted(axes))) for each in (of_x, of_y))
    lengths, steps = collapsed(
        first.shape[len(kept) :], [each.strides[len(kept) :] for each in (first, second)]
    )

    def of_nothing(x: Array, y: Array) -> Array:
        assign(out := new(state, shape, how.dtype), how.neutral)
        return out

    def of_copies(x: Array, y: Array) -> Array:
        copy = x._view(first).copy()
        other = copy if y is x else y._view(second)
        other = other.copy() if y is not x and any(steps[1]) else other
        return fold(how, copy, tuple(range(len(kept), x.ndim)), y=other).reshape(shape)

    if not first.size:
        return of_nothing
    if len(lengths) > 1:  # no single stride visits the terms
        return of_copies
    x_step, y_step = (each[0] if each else 1 for each in steps)
    if math.prod(shape) == 1 and x_step == 1 and y_step in (0, 1):
        return _to_one(state, how, first, second, y_step, shape)
    starts = [each.restrided(each.shape[: len(kept)], each.strides[: len(kept)]) for each in (first, second)]
    return _to_many(state, how, starts, math.prod(lengths), (x_step, y_step), shape)


def _to_one(
    state: State, how: Fold, first: Layout, second: Layout, y_step: int, shape: Shape
) -> Callable[[Array, Array], Array]:
    reduction = state.kernel(_reduction, how, first.dtype, second.dtype, y_step).__call__
    layout, x_offset, y_offset, size = dense(how.dtype, shape), first.offset, second.offset, first.size

    def run(x: Array, y: Array) -> Array:
        return Array(
            state, reduction(x._data, y._data, x_offset, y_offset, global_size=size), layout, not shape
        )

    return run


def _reduction(state: State, how: Fold, x: DType, y: DType, y_step: int) -> xb.Reduction:
    return state.context.reduction(
        "const X *x, const Y *y, long x_offset, long y_offset",
        f"term(x[x_offset + i], y[y_offset + {y_step} * i], i)",
        "combine(a, b)",
        how.neutral,
        how.dtype,
        how.functions(x, y),
        name=f"xp_reduce_{how.combine}",
    )


def _to_many(
    state: State, how: Fold, starts: list[Layout], terms: int, steps: tuple[int, int], shape: Shape
) -> Callable[[Array, Array], Array]:
    """`starts` are the layouts of the first terms of `x` and of `y`."""
    first, second = starts
    group, results = _GROUP if state.uses_groups else 1, first.size
    # Neighbouring work-items should read neighbouring elements: of one result if its terms are the closest.
    gaps = [abs(stride) for n, stride in zip(first.shape, first.strides, strict=True) if n > 1]
    shares_results = results < 32 or abs(steps[0]) <= min(gaps)
    shift = min(group, max(terms // 8, 1)).bit_length() - 1 if shares_results else 0
    chunk = _TERMS_PER_ITEM << shift
    parts = -(-terms // chunk)

    params, code, constants = addresses(first.shape, {"x": first, "y": second}, "task - part * results")
    kernel = state.kernel(_kernel, how, first.dtype, second.dtype, group, params, code)
    neutral = complex(how.neutral) if how.dtype.kind == "c" else how.neutral
    arguments = neutral, terms, *steps, results, chunk, shift, *constants
    size = -(-(parts * results << shift) // _GROUP) * _GROUP
    layout = dense(how.dtype, shape if parts == 1 else (parts, *shape))
    loop = Loop(state, kernel, arguments, size, layout, group if group > 1 else None)

    def run(x: Array, y: Array) -> Array:
        out = loop.result(x._data, y._data)
        return out if parts == 1 else fold(Fold(how.combine, how.dtype), out, (0,))

    return run


def _kernel(state: State, how: Fold, x: DType, y: DType, group: int, params: str, code: str) -> xb.Kernel:
    source = f"#define GROUP {group}\n{how.functions(x, y)}"
    source += fill_in(read("fold.cl"), params=params, addresses=code)
    return state.context.program(source)["xp_fold"].with_access(out="w")
