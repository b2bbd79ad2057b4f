"""Reads a kernel's parameters from libclang's tree."""

from __future__ import annotations

import re
from typing import Any, Literal

import numpy as np
from clang.cindex import CursorKind, TypeKind

from .._base.signature import Param
from ._clang import Cursor, Type, is_invalid, printed, without_atomic
from ._outline import Signature, unsupported

ARRAYS = (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY)

_SPACES: dict[int, Literal["global", "local", "constant"]] = {1: "global", 2: "local", 3: "constant"}
_NUMBERS = {
    getattr(TypeKind, name): code
    for code, names in {
        "b": ("BOOL",),
        "i": ("CHAR_S", "SCHAR", "SHORT", "INT", "LONG", "LONGLONG"),
        "u": ("CHAR_U", "UCHAR", "USHORT", "UINT", "ULONG", "ULONGLONG"),
        "f": ("HALF", "FLOAT", "DOUBLE"),
    }.items()
    for name in names
}
_KERNEL = re.compile(r"\b(?:__)?kernel\b")
_REQUIRED_SIZE = re.compile(r"\breqd_work_group_size\((\d+), (\d+), (\d+)\)")
_NOISE = re.compile(r"\s*\b(?:__private|restrict)\b")


class Signatures:
    """For the functions of one unit, in order."""

    def __init__(self) -> None:
        self._prototypes: dict[str, list[Cursor]] = {}
        self._types: dict[str, Param | None] = {}  # kernels repeat their types, and reading one is slow

    def declare(self, prototype: Cursor) -> None:
        """A kernel's attributes may be on its prototype."""
        self._prototypes.setdefault(prototype.spelling, []).append(prototype)

    def read(self, definition: Cursor) -> Signature | None:
        """None if the function is not a kernel."""
        name = definition.spelling
        heads = " ".join(map(printed, [definition, *self._prototypes.get(name, ())]))
        if not _KERNEL.search(heads):
            return None
        found = [self._parameter(i, cursor) for i, cursor in enumerate(definition.get_arguments())]
        params = tuple(filter(None, found))
        if is_invalid(definition) or len(params) < len(found):
            return Signature(name, (), readable=False)
        size = _REQUIRED_SIZE.search(heads)
        return Signature(
            name, params, tuple(map(int, size.groups())) if size else None, unsupported(name, params)
        )

    def _parameter(self, index: int, cursor: Cursor) -> Param | None:
        if (spelling := cursor.type.spelling) not in self._types:
            self._types[spelling] = None if _is_broken(cursor.type) else _param(cursor.type)
        param = None if is_invalid(cursor) else self._types[spelling]
        return param and param._replace(name=cursor.spelling or f"arg{index}")


def is_mutable(variable: Cursor) -> bool:
    type_ = variable.type.get_canonical()
    return _SPACES.get(type_.get_address_space()) != "constant" and not type_.is_const_qualified()


def _param(declared: Type) -> Param:
    type_ = declared.get_canonical()
    spelling = _NOISE.sub("", declared.spelling).replace("__global", "global")
    spelling = spelling.replace("__constant", "constant").replace("__local", "local").strip()
    if type_.kind == TypeKind.POINTER:
        type_ = type_.get_pointee()
    elif type_.kind not in ARRAYS:
        dtype, lanes, alignment = _layout(type_)
        return Param("", "private", dtype, "r", spelling, lanes, alignment)
    space = _SPACES.get(type_.get_address_space(), "global")
    read_only = space == "constant" or (space == "global" and type_.is_const_qualified())
    while type_.kind in ARRAYS:
        type_ = type_.element_type
    dtype, lanes, alignment = _layout(type_)
    return Param("", space, dtype, "r" if read_only else "rw", spelling, lanes, alignment)


def _layout(type_: Type) -> tuple[np.dtype[Any] | None, int, int]:
    """The dtype, lanes and alignment of a canonical type."""
    type_, lanes = without_atomic(type_).get_canonical(), 1
    alignment = max(1, type_.get_align())
    if type_.kind in (TypeKind.EXTVECTOR, TypeKind.VECTOR):
        type_, lanes = type_.element_type.get_canonical(), type_.element_count
    if type_.kind == TypeKind.ENUM:
        # C makes its constants ints, whatever type holds them.
        return np.dtype(f"i{type_.get_size()}"), 1, alignment
    code = {**_NUMBERS, TypeKind.RECORD: "V", TypeKind.POINTER: "u"}.get(type_.kind)
    if code is None or type_.get_size() <= 0:
        return None, 1, 1
    return np.dtype(f"{code if type_.get_size() <= 8 else 'V'}{type_.get_size()}"), lanes, alignment


def _is_broken(type_: Type) -> bool:
    """Whether a type rests on a declaration with an error, which clang papers over with `int`."""
    if type_.kind == TypeKind.POINTER:
        return _is_broken(type_.get_pointee())
    if type_.kind in ARRAYS:
        return _is_broken(type_.element_type)
    declaration = type_.get_declaration()
    if is_invalid(declaration):
        return True
    if declaration.kind == CursorKind.TYPEDEF_DECL:
        return _is_broken(declaration.underlying_typedef_type)
    fields = type_.get_canonical().get_fields() if type_.get_canonical().kind == TypeKind.RECORD else ()
    return any(
        field.type.get_canonical().kind != TypeKind.POINTER and _is_broken(field.type) for field in fields
    )
