"""The OpenCL C names of numpy's types."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .errors import ArgumentError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_NAMES = {
    np.dtype(code): name
    for code, name in {
        "?": "bool",
        "i1": "char",
        "u1": "uchar",
        "i2": "short",
        "u2": "ushort",
        "i4": "int",
        "u4": "uint",
        "i8": "long",
        "u8": "ulong",
        "f2": "half",
        "f4": "float",
        "f8": "double",
        "c8": "float2",
        "c16": "double2",
    }.items()
}


def ctype(dtype: DTypeLike) -> str:
    """Return the name of a dtype in OpenCL C. A complex type is a vector of two."""
    try:
        name = None if dtype is None else _NAMES.get(np.dtype(dtype))
    except (TypeError, ValueError):
        raise ArgumentError(f"{dtype!r} is not a dtype") from None
    if name is None:
        known = ", ".join(map(str, _NAMES))
        raise ArgumentError(f"OpenCL C has no name for {dtype!r}; it has for {known}, in native byte order")
    return name
