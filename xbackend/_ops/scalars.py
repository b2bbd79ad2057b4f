"""Turns numbers into the bytes of a type, now or at each replay of a graph."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from typing import Any, Final

import numpy as np

from .._base.errors import ArgumentError
from .._base.placeholder import Placeholder
from .._engine import Call, Operation

_CODES: Final = {"i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}
_CODES.update({"f2": "e", "f4": "f", "f8": "d"})


class Packer:
    """The quick way for a number that plainly fits. Anything else is left to the full check."""

    def __init__(self, dtype: np.dtype[Any], code: str) -> None:
        self._pack: Callable[[Any], bytes] = struct.Struct("=" + code).pack
        self._own_type: object = dtype.type
        self._is_float = dtype.kind == "f"

    def pack(self, value: object) -> bytes | None:
        kind: object = type(value)
        if kind is int or kind is self._own_type or (self._is_float and (kind is float or kind is _DOUBLE)):
            try:
                return self._pack(value)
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


def fill_in(blanks: list[Blank], values: Mapping[str, object], arguments: list[Any]) -> list[Blank] | None:
    """Put each value in its place. Return the blanks that are left, whose values are other placeholders."""
    left: list[Blank] | None = None
    for blank in blanks:
        value = values[blank.name]
        if isinstance(value, Placeholder):
            left = [*(left or []), Blank(value, blank.index, blank.convert)]
            continue
        try:
            arguments[blank.index] = blank.convert(value)
        except ArgumentError as error:
            raise ArgumentError(f"placeholder {blank.name!r}: {error}") from None
    return left


class EmptyLaunch(Call):
    """It only keeps its place. Its placeholders still need values, so that no size is a special case."""

    def __init__(self, label: str, marker: Callable[..., Any], blanks: list[Blank] | None) -> None:
        super().__init__(label, marker)
        self.blanks = blanks or []

    def placeholders(self) -> list[str]:
        return [blank.name for blank in self.blanks]

    def is_incomplete(self) -> bool:
        return bool(self.blanks)

    def given(self, values: Mapping[str, object]) -> Operation:
        if not self.blanks:
            return self
        left = fill_in(self.blanks, values, [None] * (self.blanks[-1].index + 1))
        return self.resembled_by(EmptyLaunch(self.label, self.method, left))
