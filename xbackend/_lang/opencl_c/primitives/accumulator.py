"""The type that a reduction or a scan folds, and how numbers and results get into and out of it."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np

from ...._base.ctype import ctype
from ...._base.errors import ArgumentError
from ...._base.layout import room
from ...._base.signature import Param
from ...._base.values import scalar_bytes

_LANES = (2, 3, 4, 8, 16)


class Accumulator(NamedTuple):
    ctype: str
    size: int
    dtype: np.dtype[Any]
    """Of the result."""
    stored: str = "xb_type"
    """The C type that the pointer to the result points to."""
    save: str = "*xb_out = xb_value"
    is_users: bool = False
    """The preamble declares the type."""

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> Accumulator:
        if dtype.shape:
            if len(dtype.shape) > 1 or dtype.shape[0] not in _LANES or dtype.base.char not in "bBhHiIlLqQfd":
                raise ArgumentError(f"a vector has 2, 3, 4, 8 or 16 integers, floats or doubles, not {dtype}")
            base, (lanes,) = ctype(dtype.base), dtype.shape
            size = dtype.base.itemsize * room(lanes)
            return cls(f"{base}{lanes}", size, dtype, base, f"vstore{lanes}(xb_value, 0, xb_out)")
        if dtype == np.float16:  # few devices compute in it
            return cls("float", 4, dtype, "void", "vstore_half(xb_value, 0, (__global half *)xb_out)")
        if dtype.fields is None:
            return cls(ctype(dtype), dtype.itemsize, dtype, _member(dtype))
        if lanes := _pyopencl_lanes(dtype):
            return cls(f"{ctype(dtype[0])}{lanes}", dtype.itemsize, dtype)
        return cls(_member(dtype), dtype.itemsize, dtype)

    @classmethod
    def of_struct(cls, name: str, dtype: np.dtype[Any]) -> Accumulator:
        return cls(name, dtype.itemsize, dtype, is_users=True)

    @classmethod
    def named(cls, name: str, pointer: Param) -> Accumulator:
        """A type of OpenCL C or of the preamble, given what libclang makes of a pointer to it."""
        if pointer.dtype is None or pointer.extent > 1:
            raise ArgumentError(f"the type {name} can't be an accumulator")
        if pointer.dtype.kind == "V":
            return cls.of_struct(name, pointer.dtype)
        return cls.of(np.dtype((pointer.dtype, (pointer.lanes,) if pointer.lanes > 1 else ())))

    @property
    def rounds(self) -> bool:
        """Whether it holds floating-point numbers."""
        return _has_floats(self.dtype)

    @property
    def template(self) -> str:
        """It declares `xb_type` as `$ctype`, and `xb_stored` and `xb_save` for the result."""
        return (
            f"\ntypedef $ctype xb_type;\ntypedef {self.stored} xb_stored;\n"
            f"xb_void xb_save(xb_type xb_value, __global xb_stored *xb_out) {{ {self.save}; }}\n"
        )

    def to_bytes(self, value: object) -> bytes:
        """Convert a number as for a scalar argument. Raise ValueError with the reason."""
        data = _to_bytes(value, self.dtype)
        if self.dtype == np.float16:
            return np.frombuffer(data, np.float16).astype(np.float32).tobytes()
        return data.ljust(self.size, b"\0")


def _to_bytes(value: object, dtype: np.dtype[Any]) -> bytes:
    """A vector takes a number for each component, or one for all. A struct takes a tuple, or 0."""
    if dtype.shape:
        row = np.dtype((dtype.base, dtype.shape[1:]))
        values = (value,) * dtype.shape[0] if isinstance(value, numbers.Number) else value
        return b"".join(_to_bytes(each, row) for each in _tuple(values, dtype.shape[0]))
    if dtype.names is None or dtype.fields is None:
        return scalar_bytes(value, dtype)
    if isinstance(value, numbers.Number) and (not value or _pyopencl_lanes(dtype)):
        value = (value,) * len(dtype.names)
    data = bytearray(dtype.itemsize)
    for name, member in zip(dtype.names, _tuple(value, len(dtype.names)), strict=True):
        offset = dtype.fields[name][1]
        data[offset : offset + dtype[name].itemsize] = _to_bytes(member, dtype[name])
    return bytes(data)


def _tuple(value: object, length: int) -> tuple[object, ...]:
    if not isinstance(value, tuple) or len(value) != length:
        raise ValueError(f"it takes a sequence of {length} values")
    return value


def _has_floats(dtype: np.dtype[Any]) -> bool:
    dtype = dtype.base
    return any(_has_floats(dtype[name]) for name in dtype.names) if dtype.names else dtype.kind in "fcV"


def _pyopencl_lanes(dtype: np.dtype[Any]) -> int:
    """The components of a vector as `pyopencl.cltypes` describes one, or 0 for any other record."""
    fields = set(dtype.fields or ())
    return sum(f"s{lane}" in fields for lane in range(16)) if {"x", "s0"} <= fields else 0


def _member(dtype: np.dtype[Any]) -> str:
    """The C type that holds one in memory."""
    if dtype.names is None:
        return "uchar" if dtype == np.bool_ else ctype(dtype)
    for name in dtype.names:
        if not (name.isascii() and name.isidentifier()):
            raise ArgumentError(f"the field {name!r} of an accumulator can't have that name in C")
    members = "".join(
        f"{_member(dtype[name].base)} {name}{''.join(f'[{length}]' for length in dtype[name].shape)}; "
        for name in dtype.names
    )
    is_packed = dtype.itemsize == sum(dtype[name].itemsize for name in dtype.names)
    return f"struct {'__attribute__((packed)) ' * is_packed}{{ {members}}}"
