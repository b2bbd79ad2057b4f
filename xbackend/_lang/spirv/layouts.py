"""The layouts of a module's types, in one pass: a type is declared before any that contains it."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from ..._base.ctype import ctype
from ..._base.layout import DEPTH_LIMIT, MEMBER_LIMIT, SIZE_LIMIT, Member, Struct, room
from .binary import Binary, Op

_PACKED = (10,)
_HUGE = 1 << 63
_OPAQUE_NAMES: dict[int, str] = {Op.VOID: "void", Op.IMAGE: "image", Op.SAMPLER: "sampler_t", Op.PIPE: "pipe"}
_CODES = {ctype(code): code for code in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")}
_NUMBER = re.compile(rf"({'|'.join(_CODES)})(2|3|4|8|16)?")


class Layout(NamedTuple):
    name: str
    member: Member | None = None
    """With no name or place yet. None for a type that has no layout, or is beyond the limits."""
    size: int = 0
    alignment: int = 1
    members: int = 0
    """Those of nested structs too."""
    depth: int = 0

    @classmethod
    def number(cls, code: str, lanes: int = 1, signless: bool = False) -> Layout:
        size = np.dtype(code).itemsize * room(lanes)
        name = ctype(code) + str(lanes) * (lanes > 1)
        return cls(name, Member("", 0, code, lanes=lanes, signless=signless), size, size)


class Layouts:
    def __init__(self, binary: Binary) -> None:
        self.declarations: dict[int, tuple[int, list[int]]] = {}
        self._binary = binary
        self._layouts: dict[int, Layout] = {}
        self._structs: dict[str, Layout] = {}
        self._constants: dict[int, int] = {}
        self._missed: set[int] = set()
        for instruction in binary.preamble:
            match instruction:
                case Op.CONSTANT | Op.SPEC_CONSTANT, [_, result, low, *high]:
                    self._constants[result] = low + (sum(high) << 32)
                case Op.FORWARD_POINTER, [result, _]:
                    self._layouts[result] = self._read(result, Op.POINTER, [])
                case op, [result, *rest] if Op.VOID <= op <= Op.PIPE or op == Op.UNTYPED_POINTER:
                    self._layouts[result] = self._read(result, op, rest)
                    if result in self._missed or result in self.declarations:  # a cycle
                        raise ValueError
                    self.declarations[result] = op, rest

    def __getitem__(self, type_id: int) -> Layout:
        if type_id not in self._layouts:  # an extension's, unless it turns up later
            self._missed.add(type_id)
        return self._layouts.get(type_id, Layout("opaque"))

    def named(self, spelling: str) -> Layout | None:
        """Return the type that has this name in C, if the name alone tells which it is."""
        spelling = spelling.replace("unsigned ", "u").removeprefix("signed ")
        if number := _NUMBER.fullmatch(spelling):
            return Layout.number(_CODES[number[1]], int(number[2] or 1))
        if spelling in self._structs:
            return self._structs[spelling]
        return Layout(spelling) if spelling.partition(" ")[0] in ("void", "struct", "union") else None

    def _read(self, result: int, op: int, operands: list[int]) -> Layout:
        match op, operands:
            case Op.INT, [8 | 16 | 32 | 64 as bits, *_]:
                return Layout.number(f"i{bits // 8}", signless=True)
            case Op.FLOAT, [16 | 32 | 64 as bits]:
                return Layout.number(f"f{bits // 8}")
            case Op.BOOL, _:
                return Layout.number("b1")
            case Op.POINTER | Op.UNTYPED_POINTER, _:
                return Layout.number("u8", signless=True)._replace(name="pointer")
            case Op.VECTOR, [element, lanes] if lanes and (lane := self[element].member):
                return Layout.number(str(lane.element), lanes, lane.signless)
            case Op.ARRAY, [element, length]:
                return self._array(self[element], self._constants.get(length, 0))
            case Op.STRUCT, members:
                return self._struct(result, [self[member] for member in members])
        return Layout(_OPAQUE_NAMES.get(op, "opaque"))

    def _array(self, inner: Layout, length: int) -> Layout:
        member = inner.member
        if member is not None:
            # LLVM spells padding as an array of bytes.
            member = member._replace(shape=(length, *member.shape), optional=member.element == "i1")
        size = min(inner.size * length, _HUGE)
        return _within_limits(inner._replace(member=member, size=size))

    def _struct(self, result: int, fields: list[Layout]) -> Layout:
        binary = self._binary
        members: dict[str, Member] = {}
        size, widest = 0, 1
        for index, field in enumerate(fields):
            alignment = 1 if _PACKED in binary.decorations[result] else field.alignment
            size += -size % alignment
            name = binary.member_names.get((result, index)) or f"f{index}"
            if field.member is not None:
                members[name] = field.member._replace(name=name, offset=size)
            size, widest = size + field.size, max(widest, alignment)
        size = min(size + -size % widest, _HUGE)
        count = sum(1 + field.members for field in fields)
        name = binary.names.get(result, "struct").replace(".", " ")
        if name.startswith("union "):  # LLVM keeps only one of its members
            members = {"bytes": Member("bytes", 0, f"V{size}")}
        struct = Struct(size, tuple(members.values()) if count <= MEMBER_LIMIT else ())
        depth = 1 + max((field.depth for field in fields), default=0)
        layout = _within_limits(Layout(name, Member("", 0, struct), size, widest, min(count, _HUGE), depth))
        self._structs[name] = self._structs[name.partition(" ")[2] or name] = layout
        return layout


def _within_limits(layout: Layout) -> Layout:
    if layout.member is not None and len(layout.member.shape) > DEPTH_LIMIT:
        layout = layout._replace(depth=len(layout.member.shape))
    fits = 0 < layout.size <= SIZE_LIMIT and layout.depth <= DEPTH_LIMIT
    return layout if fits else layout._replace(member=None)
