"""Binary search, and what is built on it or on sorting: sets and repeats."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

import xbackend as xb

from . import _dtypes
from ._array import Array, blank, new
from ._copying import asarray, compact, context_of, together
from ._creation import arange, ones
from ._dtypes import PYTHON_SCALARS, result_type
from ._formulas import FORMULAS, precedes
from ._indexing import Trusted, take
from ._loop import run
from ._manipulation import broadcast_to, expand_dims, reshape
from ._selection import select
from ._sorting import argsort, sort, sort_rows
from ._source import convert
from ._statistics import cumulative_sum, diff

_SEARCH = """
    const T a = {wanted};
    long low = 0;
    for (long high = n; low < high;) {{
        const long middle = low + (high - low) / 2;
        const T b = {entry};
        if ({goes_right}) low = middle + 1; else high = middle;
    }}
"""


def _search(name: str, table: Array, x: Array, side: str, result: Any, ending: str, **more: Any) -> Array:
    """Find the place `low` of each element `a` in a sorted table, and then run the ending."""
    dtype, out = result_type(table, x), new(x._state, x.shape, result)
    entry = convert("table[middle]", table.dtype, dtype)
    goes_right = precedes(dtype.kind, "b", "a") if side == "left" else "!" + precedes(dtype.kind, "a", "b")
    body = _SEARCH.format(wanted=convert("x", x.dtype, dtype), entry=entry, goes_right=goes_right)
    body += ending.format(entry=entry, equal=FORMULAS["equal"].code[dtype.kind])
    run(x._state, name, body, dtype, x.shape, out=out, x=x, table=compact(table), n=table.size, **more)
    return out


def _pair(x1: Any, x2: Any) -> list[Array]:
    """Return two operands as arrays. A float of Python's gets the precision of the other operand."""
    context = context_of([x1, x2])
    x1, x2 = (each if type(each) in PYTHON_SCALARS else asarray(each, device=context) for each in (x1, x2))
    dtype = result_type(x1, x2)
    return [
        each
        if type(each) is Array
        else asarray(each, dtype=dtype if dtype.kind in "fc" else None, device=context)
        for each in (x1, x2)
    ]


def searchsorted(x1: Array, x2: Any, /, *, side: str = "left", sorter: Array | None = None) -> Array:
    table, x = _pair(x1, x2)
    if side not in ("left", "right") or table.ndim != 1:
        raise xb.ArgumentError(
            f"searchsorted takes one axis and 'left' or 'right', not {table.shape} and {side!r}"
        )
    return _search(
        "searchsorted", table if sorter is None else take(table, sorter), x, side, _dtypes.int64, "out = low"
    )


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    x, members = _pair(x1, x2)
    if x.dtype.kind in "iu" and members.dtype.kind in "iu" and result_type(x, members).kind == "f":
        # Floats can't tell large integers apart. As int64, only negative values match wrongly.
        x = x.astype(_dtypes.int64)
        found: Array = isin(x, members.astype(_dtypes.int64)) & (x >= 0)
        return ~found if invert else found
    ending = "out = invert; if (low < n) {{ const long middle = low; const T b = {entry}; out ^= {equal}; }}"
    table = _sorted(members, False)[0]
    return _search("isin", table, x, "left", _dtypes.bool, ending, invert=int(bool(invert)))


def _sorted(x: Array, with_order: bool) -> list[Array]:
    """Return all elements in order, and perhaps the positions that they came from."""
    flat = reshape(x, -1)
    if flat.dtype.kind != "c":
        return sort_rows(flat, False, True, True) if with_order else [sort(flat)]
    order = argsort(flat.imag)
    order = order[Trusted(argsort(flat.real[Trusted(order)]))]
    return [flat[Trusted(order)], order]


def _firsts(ordered: Array) -> Array:
    """Return a mask of the elements that differ from the one before. Each NaN does."""
    mask = ones(ordered.shape, dtype=_dtypes.bool, device=ordered.device)
    mask[1:] = ordered[1:] != ordered[:-1]
    return mask


def _inverse(firsts: Array, order: Array, like: Array) -> Array:
    inverse = blank(order._state, order.shape, _dtypes.int64)
    inverse[Trusted(order)] = cumulative_sum(firsts) - 1
    return reshape(inverse, asarray(like).shape)


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_values(x: Array, /) -> Array:
    ordered = _sorted(x, False)[0]
    return select(_firsts(ordered), ordered)


def unique_counts(x: Array, /) -> UniqueCounts:
    ordered = _sorted(x, False)[0]
    starts = select(_firsts(ordered))
    return UniqueCounts(ordered[Trusted(starts)], diff(starts, append=ordered.size))


def unique_inverse(x: Array, /) -> UniqueInverse:
    ordered, order = _sorted(x, True)
    firsts = _firsts(ordered)
    return UniqueInverse(select(firsts, ordered), _inverse(firsts, order, x))


def unique_all(x: Array, /) -> UniqueAll:
    ordered, order = _sorted(x, True)
    starts = select(firsts := _firsts(ordered))
    counts = diff(starts, append=ordered.size)
    return UniqueAll(ordered[Trusted(starts)], order[Trusted(starts)], _inverse(firsts, order, x), counts)


def repeat(x: Array, repeats: Any, /, axis: int | None = None) -> Array:
    x = asarray(x)
    if axis is None:
        x, axis = reshape(x, -1), 0
    axis = normalize_axis_index(axis, x.ndim)
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, numbers.Integral):
        spread = broadcast_to(expand_dims(x, axis + 1), (*before, n, int(repeats), *after))
        return reshape(spread, (*before, n * int(repeats), *after), copy=True)
    counts = broadcast_to(together(x, repeats)[1], (n,))
    if counts.dtype.kind not in "iu" or (n and counts.min().item() < 0):
        raise xb.ArgumentError("the numbers of repeats must be integers, and not negative")
    ends = cumulative_sum(counts, dtype=_dtypes.int64)
    sources = searchsorted(ends, arange(int(ends[-1]) if n else 0, device=x.device), side="right")
    return x[(slice(None),) * axis + (Trusted(sources),)]
