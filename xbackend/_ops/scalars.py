"""Turns numbers into the bytes of a type, now or at each replay of a graph."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import numpy as np

from .._base.errors import ArgumentError
from .._base.placeholder import Placeholder

_CODES: Final = {"i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}
_CODES.update({"f2": "e", "f4": "f", "f8": "d"})


class Packer:
    """The quick way for a number that plainly fits. Anything else is left to the full check."""

    def __init__(self, dtype: np.dtype[Any], code: str) -> None:
        self.pack_usual: Callable[[Any], bytes] = struct.Struct("=" + code).pack
        """It is right for any value of a type that `pack` has taken, or else it raises."""
        self._own_type: object = dtype.type
        self._is_float = dtype.kind == "f"

    def pack(self, value: object) -> bytes | None:
        kind: object = type(value)
        if kind is int or kind is self._own_type or (self._is_float and (kind is float or kind is _DOUBLE)):
            try:
                return self.pack_usual(value)
            except (struct.error, OverflowError):
                return None
        return None


_DOUBLE: Final[object] = np.float64
_PACKERS: Final[dict[object, Packer]] = {
    np.dtype(name): Packer(np.dtype(name), _CODES[name]) for name in _CODES
}


def packer(dtype: object) -> Packer | None:
    return _PACKERS.get(dtype)


class Blank:
    """Where a placeholder's value goes. `convert` checks it, and raises `ArgumentError`."""

    def __init__(self, placeholder: Placeholder, index: int, convert: Callable[[Any], bytes]) -> None:
        self.name = placeholder.name
        self.index = index
        self.convert = convert


def fill_in(blanks: Sequence[Blank], values: Mapping[str, object], arguments: list[Any]) -> list[Blank]:
    """Put each value in its place. Return the blanks that are left, whose values are other placeholders."""
    left = []
    for blank in blanks:
        value = values[blank.name]
        if isinstance(value, Placeholder):
            left.append(Blank(value, blank.index, blank.convert))
            continue
        try:
            arguments[blank.index] = blank.convert(value)
        except ArgumentError as error:
            raise ArgumentError(f"placeholder {blank.name!r}: {error}") from None
    return left
