"""Selects by a mask. The result's length depends on the data, so these functions wait for the device."""

from __future__ import annotations

import xbackend as xb

from . import _dtypes
from ._array import Array, new
from ._copying import asarray, compact
from ._devices import state_of
from ._elementwise import apply
from ._source import ctype
from ._statistics import count_nonzero


def select(mask: Array, x: Array | None = None) -> Array:
    """Return the elements of `x` where a mask of its shape is true. With no `x`, return their positions."""
    context, dtype = mask.device, _dtypes.int64 if x is None else x.dtype
    counter = "uint" if mask.size < 1 << 32 else "ulong"
    kernels, key = state_of(context).kernels, ("select", x is None, dtype, counter)
    if key not in kernels:
        kernels[key] = context.scan(
            f"const uchar *mask, const {ctype(dtype)} *x, {ctype(dtype)} *out, long count",
            "mask[i] != 0",
            "a + b",
            0,
            _dtypes.uint32 if counter == "uint" else _dtypes.uint64,
            f"if (item != before && before < count) out[before] = {'i' if x is None else 'x[i]'}",
            name="xp_select",
        )
    out = new(context, (int(count_nonzero(mask)),), dtype)
    if out.size:
        kernels[key](
            compact(mask), None if x is None else compact(x), out._data, out.size, global_size=mask.size
        )
    return out


def nonzero(x: Array, /) -> tuple[Array, ...]:
    if not (x := asarray(x, dtype=_dtypes.bool)).ndim:
        raise xb.ArgumentError("nonzero needs an array with an axis")
    rest, indices = select(x), []
    for n in x.shape[:0:-1]:
        indices.append(apply("remainder", (rest, n)))
        rest = apply("floor_divide", (rest, n))
    return rest, *reversed(indices)
