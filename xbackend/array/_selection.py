"""Selects by a mask. Where the result's length depends on the data, the function waits for the device."""

from __future__ import annotations

from typing import Any, overload

import xbackend as xb

from . import _dtypes
from ._array import Array, download
from ._copying import asarray, compact
from ._devices import State
from ._dtypes import DType
from ._elementwise import apply
from ._layout import dense
from ._source import ctype
from ._statistics import count_nonzero

_SMALL = 4096


def select(mask: Array, x: Array | None = None) -> Array:
    """Return the elements of `x` where a mask of its shape is true. With no `x`, return their positions."""
    state, size, dtype = mask._state, mask._layout.size, _dtypes.int64 if x is None else x._layout.dtype
    # Counting first costs a launch, and saves memory.
    room = size if size <= _SMALL else int(count_nonzero(mask))
    data = state.context.empty(room, dtype)
    if room:
        scan = state.kernel(_scan, x is None, dtype, _dtypes.uint32 if size < 1 << 32 else _dtypes.uint64)
        count = scan(compact(mask), None if x is None else compact(x), data, room, global_size=size)
        if size <= _SMALL:
            data = data[: (room := download(count).item())]
    return Array(state, data, dense(dtype, (room,)), True)


def _scan(state: State, gives_positions: bool, dtype: DType, counter: DType) -> xb.Scan:
    return state.context.scan(
        f"const uchar *mask, const {ctype(dtype)} *x, {ctype(dtype)} *out, long room",
        "mask[i] != 0",
        "a + b",
        0,
        counter,
        f"if (item != before && before < room) out[before] = {'i' if gives_positions else 'x[i]'}",
        name="xp_select",
    )


def nonzero(x: Array, /) -> tuple[Array, ...]:
    if not (x := asarray(x, dtype=_dtypes.bool)).ndim:
        raise xb.ArgumentError("nonzero needs an array with an axis")
    rest, indices = select(x), []
    for n in x.shape[:0:-1]:
        indices.append(apply("remainder", (rest, n)))
        rest = apply("floor_divide", (rest, n))
    return rest, *reversed(indices)


@overload
def where(condition: Array, /) -> tuple[Array, ...]: ...
@overload
def where(condition: Array, x1: Any, x2: Any, /) -> Array: ...
def where(condition: Array, x1: Any = None, x2: Any = None, /) -> Array | tuple[Array, ...]:
    """Choose between two operands, which waits for nothing. With neither, it is `nonzero`, as in numpy."""
    return nonzero(condition) if x1 is None and x2 is None else apply("where", (condition, x1, x2))
