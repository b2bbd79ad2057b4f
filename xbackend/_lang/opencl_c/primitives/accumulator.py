"""The type that a reduction or a scan folds, and how numbers and results get into and out of it."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...._base.ctype import ctype
from ...._base.errors import ArgumentError
from ...._base.layout import room
from ...._base.signature import Param
from ...._base.values import scalar_bytes

_LANES = (2, 3, 4, 8, 16)
_DECLARATIONS = """
typedef $ctype xb_type;
typedef $stored xb_stored;
xb_void xb_save(xb_type xb_value, __global xb_stored *xb_out) { $save; }
"""


class Accumulator(NamedTuple):
    ctype: str
    size: int
    dtype: np.dtype[Any]
    """Of the result."""
    stored: str = ""
    """The C type that the pointer to the result points to, if that is not `ctype`."""
    save: str = "*xb_out = xb_value"
    is_users: bool = False
    """The preamble declares the type."""
    aligned: np.dtype[Any] | None = None
    """The layout of `ctype`, if that is a struct of ours."""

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
            return cls(ctype(dtype), dtype.itemsize, dtype, _member(dtype, False))
        if lanes := _pyopencl_lanes(dtype):
            return cls(f"{ctype(dtype[0])}{lanes}", dtype.itemsize, dtype)
        # Only the result has the dtype's own layout. Some compilers get a variable wrong, in silence, if its
        # members are misaligned or its size is not a multiple of four.
        aligned, _ = _aligned(dtype, 4)
        working = f"{_member(aligned, False)} __attribute__((aligned(4)))"
        stored = "" if aligned == dtype else _member(dtype, True)
        return cls(working, aligned.itemsize, dtype, stored, aligned=aligned)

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

    def declarations(self, own: Callable[..., str]) -> str:
        """Return `xb_type`, and `xb_stored` and `xb_save` for the result. `own` is the writer's."""
        stored, save = self.stored or own("xb_type"), own(self.save)
        if self.aligned is not None and self.stored:
            save = "; ".join(own("xb_out[0]$path = xb_value$path", path=path) for path in _paths(self.dtype))
        return own(_DECLARATIONS, ctype=self.ctype, stored=stored, save=save)

    def to_bytes(self, value: object) -> bytes:
        """Convert a number as for a scalar argument. Raise ValueError with the reason."""
        data = _to_bytes(value, self.dtype if self.aligned is None else self.aligned)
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


def _aligned(dtype: np.dtype[Any], widest: int = 1) -> tuple[np.dtype[Any], int]:
    """Return the same fields where OpenCL C puts them, and their alignment. numpy's differs for a complex."""
    if dtype.names is None:
        return dtype, dtype.itemsize or 1
    formats, offsets, size = [], [], 0
    for name in dtype.names:
        member, alignment = _aligned(dtype[name].base)
        formats.append(np.dtype((member, dtype[name].shape)))
        offsets.append(size + -size % alignment)
        size, widest = offsets[-1] + formats[-1].itemsize, max(widest, alignment)
    size += -size % widest
    return np.dtype({"names": dtype.names, "formats": formats, "offsets": offsets, "itemsize": size}), widest


def _paths(dtype: np.dtype[Any]) -> Iterator[str]:
    """Yield what follows the name of a record to give each number in it, such as `.pair[1]`."""
    if dtype.names is None:
        yield ""
    for name in dtype.names or ():
        for index in np.ndindex(dtype[name].shape):
            member = "".join([f".{name}", *(f"[{at}]" for at in index)])
            yield from (member + rest for rest in _paths(dtype[name].base))


def _member(dtype: np.dtype[Any], may_pack: bool) -> str:
    """The C type that holds one in memory."""
    if dtype.names is None:
        return "uchar" if dtype == np.bool_ else ctype(dtype)
    for name in dtype.names:
        if not (name.isascii() and name.isidentifier()):
            raise ArgumentError(f"the field {name!r} of an accumulator can't have that name in C")
    members = "".join(
        f"{_member(dtype[name].base, may_pack)} {name}{''.join(f'[{n}]' for n in dtype[name].shape)}; "
        for name in dtype.names
    )
    is_packed = may_pack and dtype.itemsize == sum(dtype[name].itemsize for name in dtype.names)
    return f"struct {'__attribute__((packed)) ' * is_packed}{{ {members}}}"
