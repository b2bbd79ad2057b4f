"""Inspection: what the namespace and its devices offer."""

from __future__ import annotations

from typing import Any

import xbackend as xb

from . import _dtypes
from ._devices import known_contexts, resolve
from ._dtypes import DType, implied


class Info:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> xb.Context:
        return resolve(None)

    def devices(self) -> tuple[xb.Context, ...]:
        return known_contexts()

    def default_dtypes(self, *, device: xb.Context | None = None) -> dict[str, DType]:
        return {
            "real floating": implied(_dtypes.float64, resolve(device)),
            "complex floating": implied(_dtypes.complex128, resolve(device)),
            "integral": _dtypes.int64,
            "indexing": _dtypes.int64,
        }

    def dtypes(self, *, device: xb.Context | None = None, kind: Any = None) -> dict[str, DType]:
        offered = [implied(dtype, resolve(device)) for dtype in _dtypes.ALL]
        return {dtype.name: dtype for dtype in offered if kind is None or _dtypes.isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    return Info()
