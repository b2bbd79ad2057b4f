"""The data types, which are numpy's, and their promotion."""

from __future__ import annotations

import builtins
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import xbackend as xb

from ._devices import state_of

DType: TypeAlias = np.dtype[Any]

bool = np.dtype("bool")
int8, int16, int32, int64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
uint8, uint16, uint32, uint64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
float32, float64, complex64, complex128 = (np.dtype(code) for code in ("f4", "f8", "c8", "c16"))

_INTEGERS = int8, int16, int32, int64, uint8, uint16, uint32, uint64
ALL: dict[DType, DType] = {each: each for each in (bool, *_INTEGERS, float32, float64, complex64, complex128)}
_SINGLE: dict[DType, DType] = {float64: float32, complex128: complex64}
PYTHON_SCALARS = builtins.bool, int, float, complex


def checked(dtype: Any, context: xb.Context) -> DType:
    """Return a dtype that a caller has asked for, or raise if the device can't compute with it."""
    dtype = np.dtype(dtype)
    found = ALL.get(dtype)
    if found is None:
        found = ALL.get(dtype.newbyteorder())
    if found is None:
        raise xb.ArgumentError(f"arrays don't have the dtype {dtype}, only {', '.join(map(str, ALL))}")
    if found in _SINGLE and not state_of(context).has_fp64:
        raise xb.Unsupported(f"{context.device.selector} has no fp64, so use {_SINGLE[found]}, not {found}")
    return found


def implied(dtype: DType, context: xb.Context) -> DType:
    """Return a dtype that nobody has named, in single precision if the device has no other."""
    return checked(dtype if state_of(context).has_fp64 else _SINGLE.get(dtype, dtype), context)


def floating(dtype: DType, context: xb.Context) -> DType:
    return dtype if dtype.kind in "fc" else implied(float64, context)


def real_part(dtype: DType) -> DType:
    return ALL[np.dtype(f"f{dtype.itemsize // 2}")] if dtype.kind == "c" else dtype


def accumulator(dtype: DType, asked: Any, context: xb.Context) -> DType:
    """Return the dtype of a sum or a product."""
    if asked is not None:
        return checked(asked, context)
    return dtype if dtype.kind in "fc" else uint64 if dtype.kind == "u" else int64


def require(name: str, dtype: DType, kinds: str) -> None:
    if dtype.kind not in kinds:
        raise xb.ArgumentError(f"{name} is not defined for {dtype}")


def _dtype_of(value: Any) -> DType:
    return np.dtype(value if isinstance(value, type) else getattr(value, "dtype", value))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the dtype to which these promote. Where the standard is silent, the rules are numpy's."""
    given = [each if type(each) in PYTHON_SCALARS else _dtype_of(each) for each in arrays_and_dtypes]
    result = np.result_type(*given)
    for each in arrays_and_dtypes:
        if isinstance(context := getattr(each, "device", None), xb.Context):
            return implied(result, context)
    return result


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    return np.can_cast(_dtype_of(from_), to)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    return np.isdtype(dtype, kind)


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal


def finfo(type: Any, /) -> FloatInfo:
    info = np.finfo(_dtype_of(type))
    return FloatInfo(
        info.bits, float(info.eps), float(info.max), float(info.min), float(info.tiny), info.dtype
    )


def iinfo(type: Any, /) -> np.iinfo[Any]:
    return np.iinfo(_dtype_of(type))
