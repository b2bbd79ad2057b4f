"""Selects by a mask. Where the result's length depends on the data, the function waits for the device."""

from __future__ import annotations

from typing import Any, overload

import xbackend as xb

from . import _dtypes
from ._array import Array
from ._copying import asarray, compact
from ._devices import state_of
from ._elementwise import apply
from ._layout import dense
from ._source import ctype
from ._statistics import count_nonzero

_SMALL = 4096


def select(mask: Array, x: Array | None = None) -> Array:
    """Return the elements of `x` where a mask of its shape is true. With no `x`, return their positions."""
    context, dtype = mask.device, _dtypes.int64 if x is None else x.dtype
    counter = "uint" if mask.size < 1 << 32 else "ulong"
    kernels, key = state_of(context).kernels, ("select", x is None, dtype, counter)
    if key not in kernels:
        kernels[key] = context.scan(
            f"const uchar *mask, const {ctype(dtype)} *x, {ctype(dtype)} *out, long room",
            "mask[i] != 0",
            "a + b",
            0,
            _dtypes.uint32 if counter == "uint" else _dtypes.uint64,
            f"if (item != before && before < room) out[before] = {'i' if x is None else 'x[i]'}",
            name="xp_select",
        )
    # Counting first costs a launch, and saves memory.
    room = mask.size if mask.size <= _SMALL else int(count_nonzero(mask))
    data = context.empty(room, dtype)
    if room:
        count = kernels[key](
            compact(mask), None if x is None else compact(x), data, room, global_size=mask.size
        )
        if mask.size <= _SMALL:
            data = data[: int(Array(context, count, dense(count.dtype, ()), True))]
    return Array(context, data, dense(dtype, data.shape), True)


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
