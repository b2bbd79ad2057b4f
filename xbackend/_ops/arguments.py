"""Checks a kernel's arguments and sizes against its signature."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.errors import ArgumentError
from .._base.signature import Param
from .._base.values import as_integers, scalar_bytes
from ..plugin import Size

SIZE_LIMIT = 1 << 63


class Local:
    """The argument for a `local` pointer: this many bytes for each work-group."""

    __slots__ = ("_nbytes",)

    def __init__(self, nbytes: int) -> None:
        try:
            self._nbytes = operator.index(nbytes)
        except TypeError:
            raise ArgumentError(f"Local takes a number of bytes, not {nbytes!r}") from None
        if self._nbytes < 1:
            raise ArgumentError(f"Local takes a positive number of bytes, not {nbytes}")

    @property
    def nbytes(self) -> int:
        return self._nbytes

    def __repr__(self) -> str:
        return f"Local({self._nbytes})"


def is_pointer(param: Param) -> bool:
    return param.space in ("global", "constant")


def pointer_accepts(param: Param, dtype: np.dtype[Any]) -> bool:
    expected = param.dtype
    if expected is None or (dtype == expected and expected.kind != "V"):
        return True
    if param.signless and dtype == _unsigned(expected):
        return True
    if expected.kind == "V":
        return dtype.kind in "Vc" and dtype.itemsize == expected.itemsize
    if dtype.kind == "c":
        return param.lanes == 2 and expected.kind == "f" and dtype.isnative and dtype.itemsize == _size(param)
    if dtype.fields:  # a vector spelled as a record
        return dtype.itemsize == _size(param) and all(
            field[0].base == expected for field in dtype.fields.values()
        )
    return dtype.kind == "b" and expected.kind in "iu" and expected.itemsize == 1


def value_bytes(param: Param, value: Any) -> bytes:
    """The bytes of a scalar, vector or struct argument. Raise ValueError with the reason."""
    dtype = param.dtype
    assert dtype is not None
    if param.lanes == 1 and dtype.kind != "V":
        return _lane_bytes(param, dtype, value)
    if isinstance(value, (np.void, np.ndarray)) and value.dtype.kind == "V" and value.size == 1:
        if value.dtype.hasobject or not pointer_accepts(param, value.dtype):
            raise ValueError(
                f"it has {value.nbytes} bytes of {value.dtype}, and the parameter has {_size(param)}"
            )
        return value.tobytes()
    if dtype.kind == "V":
        return _struct_bytes(value, dtype.itemsize)
    if isinstance(value, (complex, np.complexfloating)) and param.lanes == 2:
        value = value.real, value.imag
    is_sequence = getattr(value, "ndim", 0) == 1 or (
        isinstance(value, Sequence) and not isinstance(value, str)
    )
    if not is_sequence or len(value) != param.lanes:
        raise ValueError(f"a vector takes a sequence of {param.lanes} numbers")
    return b"".join(_lane_bytes(param, dtype, lane) for lane in value).ljust(_size(param), b"\0")


def _lane_bytes(param: Param, dtype: np.dtype[Any], value: object) -> bytes:
    is_positive = param.signless and isinstance(value, numbers.Integral) and int(value) > 0
    return scalar_bytes(value, _unsigned(dtype) if is_positive else dtype)


def _unsigned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"u{dtype.itemsize}")


def _struct_bytes(value: object, size: int) -> bytes:
    if type(value) is complex and size in (8, 16):
        return np.array(value, f"c{size}").tobytes()
    if not isinstance(value, (np.complexfloating, bytes)):
        raise ValueError(f"a struct takes a numpy record, or bytes, of size {size}")
    data = value if isinstance(value, bytes) else value.tobytes()
    if len(data) != size:
        raise ValueError(f"it has {len(data)} bytes, and the struct has {size}")
    return data


def _size(param: Param) -> int:
    assert param.dtype is not None
    return param.dtype.itemsize * (4 if param.lanes == 3 else param.lanes)


def sizes(
    name: str, global_size: object, local_size: object, required: Size | None
) -> tuple[Size, Size | None]:
    grid = as_integers(global_size, f"kernel {name!r}: global_size")
    if not 1 <= len(grid) <= 3 or math.prod(grid) >= SIZE_LIMIT or max(grid) >= SIZE_LIMIT:
        raise ArgumentError(
            f"kernel {name!r}: global_size {grid} must have 1 to 3 dimensions, and fit 63 bits"
        )
    if local_size is not None:
        group = as_integers(local_size, f"kernel {name!r}: local_size", 1)
    elif required is not None:
        group = required[: len(grid)]
    else:
        return grid, None
    if len(group) != len(grid):
        raise ArgumentError(
            f"kernel {name!r}: global_size {grid} and local_size {group} differ in dimensions"
        )
    if required is not None and (*group, 1, 1)[:3] != tuple(required):
        raise ArgumentError(f"kernel {name!r} requires the local size {required}, not {group}")
    if any(map(operator.mod, grid, group)):
        raise ArgumentError(f"kernel {name!r}: local_size {group} does not divide global_size {grid}")
    return grid, group


def check_group(name: str, group: Size, most: int, shape: Size) -> None:
    if math.prod(group) > most or any(map(operator.gt, group, shape)):
        raise ArgumentError(
            f"kernel {name!r}: local_size {group} is too large; the limits are {most} work-items in all, "
            f"and {shape} by dimension"
        )
