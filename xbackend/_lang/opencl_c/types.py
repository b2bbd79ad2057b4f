"""Reads types and their layouts from libclang's tree, in time linear in the source."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from clang.cindex import CursorKind, TypeKind

from ..._base.layout import DEPTH_LIMIT, MEMBER_LIMIT, SIZE_LIMIT, Member, Struct, TooLarge
from ..._base.signature import Param
from . import lexer
from .clang import Cursor, Type, is_invalid, without_atomic

ARRAYS = (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY)

_SPACES: dict[int, Literal["global", "local", "constant"]] = {1: "global", 2: "local", 3: "constant"}
_NUMBERS = {
    getattr(TypeKind, name): code
    for code, names in {
        "b": ("BOOL",),
        # C makes an enum's constants ints, whatever type holds them.
        "i": ("CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG", "ENUM"),
        "u": ("CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG", "POINTER"),
        "f": ("HALF", "FLOAT", "DOUBLE"),
    }.items()
    for name in names
}
_PLAIN_WORDS = {"__private": "", "restrict": "", **{f"__{space}": space for space in _SPACES.values()}}
_QUALIFIERS: dict[str, tuple[str, Literal["r", "w", "rw"]]] = {
    "RO": ("read_only", "r"),
    "WO": ("write_only", "w"),
    "RW": ("read_write", "rw"),
}


class Broken(Exception):
    """A type rests on a declaration with an error, which clang papers over with `int`."""


class _Value(NamedTuple):
    member: Member | None
    """It has no name or place yet, and is None for a type that has no layout."""
    members: int = 0
    """How many it has, counting those of nested structs."""
    depth: int = 0


class Types:
    """Reads the types of one unit, and remembers its structs and typedefs."""

    def __init__(self) -> None:
        self._structs: dict[int, _Value] = {}
        self._typedefs: dict[int, Type] = {}

    def param(self, declared: Type) -> Param:
        """Describe a parameter of this type, with no name yet. Raise `Broken` or `TooLarge`."""
        if opaque := _opaque(declared):
            return opaque
        spelling = _plain(declared.spelling)
        type_, canonical = self._bare(declared), declared.get_canonical()
        if type_.kind == TypeKind.POINTER:
            target, canonical = type_.get_pointee(), canonical.get_pointee()
        elif type_.kind in ARRAYS:
            target = type_.element_type
        else:
            return self._describe(Param("", "private", None, "r", spelling), declared)
        space = _SPACES.get(canonical.get_address_space(), "global")
        read_only = space == "constant" or (space == "global" and canonical.is_const_qualified())
        return self._describe(Param("", space, None, "r" if read_only else "rw", spelling), target)

    def _describe(self, param: Param, type_: Type) -> Param:
        member = self._value(type_, 0).member
        if member is None:
            return param
        return param._replace(
            dtype=member.dtype().base,
            lanes=member.lanes,
            alignment=max(1, type_.get_align()),  # not of the canonical type: a typedef may change it
            extent=max(1, math.prod(member.shape)),
            struct=member.element if isinstance(member.element, Struct) else None,
        )

    def _bare(self, type_: Type) -> Type:
        """Return what a name stands for. The types that it is made of keep their typedefs."""
        passed = []
        while type_.kind in (TypeKind.ELABORATED, TypeKind.TYPEDEF):
            declaration = type_.get_declaration()
            if is_invalid(declaration):
                raise Broken
            if declaration.kind != CursorKind.TYPEDEF_DECL:
                type_ = type_.get_canonical()
                break
            passed.append(identity := _identity(declaration))
            type_ = self._typedefs.get(identity) or declaration.underlying_typedef_type
        if type_.kind == TypeKind.UNEXPOSED:  # typeof
            type_ = type_.get_canonical()
        self._typedefs.update(dict.fromkeys(passed, type_))
        return type_

    def _value(self, type_: Type, depth: int) -> _Value:
        shape = []
        while (type_ := self._bare(without_atomic(self._bare(type_)))).kind in ARRAYS:
            shape.append(max(0, type_.get_array_size()))
            type_ = type_.element_type
        lanes = 1
        if type_.kind in (TypeKind.EXTVECTOR, TypeKind.VECTOR):
            type_, lanes = self._bare(type_.element_type), type_.element_count
        size = type_.get_size()
        if type_.kind == TypeKind.RECORD:
            value = self._struct(type_, depth + 1)
        elif type_.kind in _NUMBERS and size > 0:
            code = f"{_NUMBERS[type_.kind] if size <= 8 else 'V'}{size}"
            signless = type_.kind in (TypeKind.ENUM, TypeKind.POINTER)
            value = _Value(Member("", 0, code, signless=signless))
        else:
            return _Value(None)
        if size * lanes * math.prod(shape) > SIZE_LIMIT:
            raise TooLarge.in_bytes()
        return value._replace(member=value.member and value.member._replace(shape=tuple(shape), lanes=lanes))

    def _struct(self, type_: Type, depth: int) -> _Value:
        declaration = type_.get_declaration()
        if is_invalid(declaration):
            raise Broken
        if (identity := _identity(declaration)) not in self._structs and depth <= DEPTH_LIMIT:
            self._structs[identity] = self._read_struct(type_, declaration, depth)
        if depth > DEPTH_LIMIT or self._structs[identity].depth > DEPTH_LIMIT:
            raise TooLarge.in_depth()
        return self._structs[identity]

    def _read_struct(self, type_: Type, declaration: Cursor, depth: int) -> _Value:
        fields = [(field, self._value(field.type, depth)) for field in type_.get_fields()]
        if type_.get_size() <= 0:
            return _Value(None)
        count = sum(1 + value.members for _, value in fields)
        members = []
        # libclang visits every nested member to give one offset.
        for field, value in fields if count <= MEMBER_LIMIT else ():
            if value.member is not None and 0 not in value.member.shape and not field.is_bitfield():
                members += _placed(value.member, field.spelling, field.get_field_offsetof() // 8)
        if declaration.kind == CursorKind.UNION_DECL:
            members = [member._replace(optional=True) for member in members]
        struct = Struct(type_.get_size(), tuple(members))
        return _Value(Member("", 0, struct), count, 1 + max((value.depth for _, value in fields), default=0))


def _opaque(declared: Type) -> Param | None:
    """Describe an image or a sampler. Return None for any other type."""
    kind = declared.get_canonical().kind.spelling
    # The built-in `sampler_t` is a typedef too.
    aliased = (
        declared.kind in (TypeKind.ELABORATED, TypeKind.TYPEDEF)
        and "sampler_t" not in declared.spelling.split()
    )
    if is_sampler(declared):
        return Param("", "private", None, "r", "sampler_t", is_sampler=True, aliased=aliased)
    if kind[:-2] not in ("OCLImage1d", "OCLImage2d", "OCLImage3d"):
        return None
    ndim, (qualifier, access) = int(kind[-4]), _QUALIFIERS[kind[-2:]]
    return Param("", "private", None, access, f"{qualifier} image{ndim}d_t", image_ndim=ndim, aliased=aliased)


def _plain(spelling: str) -> str:
    """Return a type as a user would write it, from the way that clang does."""
    edits = [
        lexer.Edit(
            start - (not _PLAIN_WORDS[word] and spelling[start - 1 : start] == " "), end, _PLAIN_WORDS[word]
        )
        for word, start, end in lexer.tokens(spelling)
        if word in _PLAIN_WORDS
    ]
    return lexer.edit(spelling, edits).strip()


def is_sampler(type_: Type) -> bool:
    return bool(type_.get_canonical().kind == TypeKind.OCLSAMPLER)


def address_space(type_: Type) -> str:
    return _SPACES.get(type_.get_canonical().get_address_space(), "private")


def _placed(member: Member, name: str, offset: int) -> list[Member]:
    """The members of an anonymous struct or union are its parent's."""
    if isinstance(member.element, Struct) and (not name or "(" in name):
        return [each._replace(offset=offset + each.offset) for each in member.element.members]
    return [member._replace(name=name, offset=offset)]


def _identity(declaration: Cursor) -> int:
    return int(declaration.data[0])
