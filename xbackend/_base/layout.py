"""How a device lays out a struct, and whether a numpy record agrees with it."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

MEMBER_LIMIT = 4096
"""Of a struct, with those of the structs in it. numpy compares and prints a dtype member by member."""
DEPTH_LIMIT = 100
SIZE_LIMIT = (1 << 31) - 1
"""numpy's, for one element."""

_MOST_AXES = 16  # numpy has a limit, which a buffer's own axes count towards

# Bits that say what a byte of a record is.
_NUMBERS = ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "b1")
_FIRST = {code: 1 << bit for bit, code in enumerate(_NUMBERS)}  # the first byte of such a number
_LATER = 1 << 12  # another byte of it
_FOLLOWS = 1 << 13  # in an array, after its first byte
_RAW_FIRST, _RAW = 1 << 14, 1 << 15
_GAP = 1 << 16  # in no field
_FOREIGN = 1 << 17  # of a type or byte order that no device has
_ANYTHING = (1 << 18) - 1
_STORED_AS = {"S": "u1", "U": "u4", "M": "i8", "m": "i8"}


class TooLarge(Exception):
    """A parameter's type is beyond the limits."""

    @classmethod
    def in_bytes(cls) -> TooLarge:
        return cls("is 2 GiB or larger")

    @classmethod
    def in_depth(cls) -> TooLarge:
        return cls(f"is nested more than {DEPTH_LIMIT} deep")

    def explain(self, kernel: str) -> str:
        return f"kernel {kernel!r} can't be called: the type of a parameter {self}"


class Member(NamedTuple):
    name: str
    offset: int
    element: str | Struct
    """A struct, or numpy's code for a number or for raw bytes."""
    shape: tuple[int, ...] = ()
    """Of an array."""
    lanes: int = 1
    signless: bool = False
    optional: bool = False
    """It is in a union, so a record may describe these bytes by another member."""

    def dtype(self) -> np.dtype[Any]:
        element = self.element.dtype() if isinstance(self.element, Struct) else np.dtype(self.element)
        shape = self.shape + (room(self.lanes),) * (self.lanes > 1)
        if len(shape) > _MOST_AXES:
            shape = (math.prod(shape),)
        return np.dtype((element, shape)) if shape else element


class Struct(NamedTuple):
    size: int
    members: tuple[Member, ...]
    """Empty if there are more than `MEMBER_LIMIT`."""

    def dtype(self) -> np.dtype[Any]:
        if not self.members:
            return np.dtype(f"V{self.size}")
        return np.dtype(
            {
                "names": [member.name for member in self.members],
                "formats": [member.dtype() for member in self.members],
                "offsets": [member.offset for member in self.members],
                "itemsize": self.size,
            }
        )

    @classmethod
    def from_lists(cls, size: int, members: list[Any]) -> Struct:
        """What JSON made of one."""
        return cls(
            size,
            tuple(
                Member(name, at, of if isinstance(of, str) else cls.from_lists(*of), tuple(shape), *rest)
                for name, at, of, shape, *rest in members
            ),
        )


def room(lanes: int) -> int:
    """A vector of three takes the room of four."""
    return 4 if lanes == 3 else lanes


@functools.lru_cache(maxsize=256)  # a value is checked at each launch
def disagreement(struct: Struct, record: np.dtype[Any]) -> str:
    """Why the record can't stand for the struct; empty if it can.

    They are compared number by number, so names don't count, nor fields that lie wholly in padding.
    """
    if record.itemsize != struct.size:
        return f"an element has {record.itemsize} bytes, not {struct.size}"
    if _is_raw(record):
        return ""
    if not struct.members:
        return f"a struct of more than {MEMBER_LIMIT} members takes only raw bytes"
    given = _given(record)
    wrong = np.where(given, given, _GAP) & ~_allowed(struct)
    if not wrong.any():
        return ""
    offset = int(np.argmax(wrong > 0))
    if given[offset] & _FOREIGN:
        return f"the field at byte {offset} has another byte order, or a type that the device lacks"
    name, start, member = _member_at(struct, offset)
    if wrong[offset] == _FOLLOWS:
        return f"a field starts in the padding before {name}, which the device has at byte {start}"
    return f"it has no {np.dtype(str(member.element))} at byte {start}, where the device has {name}"


def _is_raw(record: np.dtype[Any]) -> bool:
    """It has no fields, or just one array of bytes that fills it."""
    if record.names and len(record.names) == 1:
        return record[0].shape == (record.itemsize,) and record[0].base == np.uint8
    return record.kind == "V" and not record.names


def _given(dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """What each byte of a record is."""
    if dtype.subdtype:
        marks = np.tile(_given(dtype.base), math.prod(dtype.shape))
        marks[1:] |= np.uint32(_FOLLOWS * (dtype.base.kind != "V"))
        return marks
    marks = np.zeros(dtype.itemsize, np.uint32)
    if dtype.fields is not None:
        for field, offset, *_ in dtype.fields.values():
            marks[offset : offset + field.itemsize] |= _given(field)
        return marks
    code = f"f{dtype.itemsize // 2}" if dtype.kind == "c" else _STORED_AS.get(dtype.kind, dtype.str[1:])
    if dtype.kind == "V":
        marks[:1], marks[1:] = _RAW_FIRST, _RAW
    elif code not in _FIRST or not dtype.isnative:
        marks[:] = _FOREIGN
    else:
        marks[:] = _LATER
        marks[:: int(code[1:])] = _FIRST["b1" if dtype.kind == "S" else code]  # either sign of char
        marks[1:] |= _FOLLOWS
    return marks


def _allowed(struct: Struct) -> np.ndarray[Any, Any]:
    """What each byte of a struct may be."""
    marks = np.zeros(struct.size, np.uint32)
    for member in struct.members:
        one = _allowed_in_element(member)
        whole = np.tile(one, math.prod(member.shape)) | np.uint32(_GAP * member.optional)
        whole[:1] |= _RAW_FIRST
        marks[member.offset : member.offset + whole.size] |= whole
    padding = marks == 0
    marks[1:][padding[:-1]] &= _ANYTHING - _FOLLOWS
    marks[padding] = _ANYTHING
    return marks


def _allowed_in_element(member: Member) -> np.ndarray[Any, Any]:
    element = member.element
    if isinstance(element, Struct):
        return _allowed(element)
    size = int(element[1:])
    marks = np.full((room(member.lanes), size), _ANYTHING, np.uint32)
    if element in _FIRST:
        codes = [f"i{size}", f"u{size}"] if member.signless else [element]
        codes += ["i1", "u1"] if element == "b1" else ["b1"] if size == 1 else []
        marks[: member.lanes] = _LATER | _FOLLOWS | _RAW
        marks[: member.lanes, 0] = sum(_FIRST[code] for code in codes) | _FOLLOWS | _RAW
    return marks.ravel()


def _member_at(struct: Struct, offset: int) -> tuple[str, int, Member]:
    """The name, offset and member of the number that has this byte."""
    member = next(m for m in struct.members if m.offset <= offset < m.offset + m.dtype().itemsize)
    within = (offset - member.offset) % member.dtype().base.itemsize
    if not isinstance(member.element, Struct):
        return member.name, offset - within, member
    name, start, inner = _member_at(member.element, within)
    return f"{member.name}.{name}", offset - within + start, inner
