"""Checks a kernel's arguments and sizes against its signature."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from .._base.errors import ArgumentError
from .._base.layout import Member, Struct, disagreement, room
from .._base.signature import Param
from .._base.values import as_integers, scalar_bytes
from ..plugin import Size

SIZE_LIMIT = 1 << 63


class Local:
    """The argument for a `local` pointer: this many bytes for each work-group."""

    __slots__ = ("_nbytes",)

    def __init__(self, nbytes: SupportsIndex) -> None:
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


def usage(name: str, params: Sequence[Param], keywords: str, result: str) -> str:
    """What `help` shows for a kernel, a reduction or a scan: the call, and what each parameter takes."""
    lines = [f"{name}({''.join(f'{param.name}, ' for param in params)}*, {keywords})", ""]
    lines += [f"{param.name} ({param.ctype}): {_takes(param)}" for param in params]
    return "\n".join([*lines, "", f"A call enqueues the work, and returns {result}."])


def _takes(param: Param) -> str:
    use = {"r": "read", "w": "written", "rw": "read and written"}[param.access]
    if param.image_ndim:
        return f"an Image, which is {use}"
    if param.is_sampler:
        return "a Sampler"
    if param.space == "local":
        return "Local(nbytes)"
    element = (
        "any type" if param.dtype is None else "records" if param.dtype.kind == "V" else param.dtype.name
    )
    if is_pointer(param):
        return f"a Buffer of {element}, which is {use}"
    if element == "records":
        return "a record"
    return f"{param.lanes} numbers of {element}" if param.lanes > 1 else f"a number of {element}"


def check_pointer(param: Param, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    """Raise ValueError, with the reason, unless the pointer takes such a buffer.

    The shape matters only to a pointer to vectors.
    """
    _check_dtype(param, dtype)
    if param.lanes == 3 and dtype.names is None and shape and 0 not in shape:
        row = shape[-1]
        if row % 4 and (len(shape) > 1 or row % 3 == 0):
            raise ValueError(
                f"a vector of three takes the room of four, and the shape is {shape}; "
                "pad it to (n, 4), or take a pointer to scalars and use vload3"
            )


def _check_dtype(param: Param, dtype: np.dtype[Any]) -> None:
    expected = param.dtype
    if expected is None or dtype == expected:
        return
    if expected.kind == "V":
        if dtype.kind not in "Vc":
            reason = "a struct takes records"
        elif param.struct is None:
            reason = "" if dtype.itemsize == expected.itemsize else f"an element has {dtype.itemsize} bytes"
        else:
            reason = disagreement(param.struct, dtype)
    elif dtype.names is not None and param.struct is not None:
        reason = disagreement(param.struct._replace(size=max(param.struct.size, dtype.itemsize)), dtype)
    elif dtype.names is not None or (dtype.kind == "c" and param.lanes == 2):
        vector = Member("a component", 0, expected.str[1:], lanes=param.lanes, signless=param.signless)
        reason = disagreement(Struct(value_size(param), (vector,)), dtype)
    elif (param.signless and dtype == _unsigned(expected)) or (dtype.kind == "b" and expected.itemsize == 1):
        reason = ""
    else:
        reason = "the types differ" if dtype.isnative else "the byte order is not the device's"
    if reason:
        raise ValueError(f"{reason}; the dtype that fits is {_fitting(expected)}")


def _fitting(dtype: np.dtype[Any]) -> str:
    text = f"np.{dtype!r}" if dtype.kind == "V" else str(dtype)
    return text if len(text) < 2000 else "the `dtype` of this parameter in `kernel.params`"


def value_bytes(param: Param, value: Any) -> bytes:
    """The bytes of a scalar, vector or struct argument. Raise ValueError with the reason."""
    dtype = param.dtype
    assert dtype is not None
    if param.lanes == 1 and dtype.kind != "V":
        return _lane_bytes(param, dtype, value)
    if isinstance(value, (np.void, np.ndarray)) and value.dtype.kind == "V" and value.size == 1:
        if value.dtype.hasobject:
            raise ValueError("it holds Python objects")
        _check_dtype(param, value.dtype)
        return value.tobytes()
    if dtype.kind == "V":
        return _struct_bytes(param, value)
    if isinstance(value, (complex, np.complexfloating)) and param.lanes == 2:
        value = value.real, value.imag
    is_sequence = getattr(value, "ndim", 0) == 1 or (
        isinstance(value, Sequence) and not isinstance(value, str)
    )
    if not is_sequence or len(value) != param.lanes:
        raise ValueError(f"a vector takes a sequence of {param.lanes} numbers")
    return b"".join(_lane_bytes(param, dtype, lane) for lane in value).ljust(value_size(param), b"\0")


def _lane_bytes(param: Param, dtype: np.dtype[Any], value: object) -> bytes:
    is_positive = param.signless and isinstance(value, numbers.Integral) and int(value) > 0
    return scalar_bytes(value, _unsigned(dtype) if is_positive else dtype)


def _unsigned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"u{dtype.itemsize}")


def _struct_bytes(param: Param, value: object) -> bytes:
    assert param.dtype is not None
    size = param.dtype.itemsize
    if type(value) is complex and size in (8, 16):
        value = np.array(value, f"c{size}")[()]
    if isinstance(value, np.complexfloating):
        _check_dtype(param, value.dtype)
        return value.tobytes()
    if not isinstance(value, bytes):
        raise ValueError(f"a struct takes {size} bytes, or a numpy record of {_fitting(param.dtype)}")
    if len(value) != size:
        raise ValueError(f"it has {len(value)} bytes, and the struct has {size}")
    return value


def value_size(param: Param) -> int:
    assert param.dtype is not None
    return param.dtype.itemsize * room(param.lanes)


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
