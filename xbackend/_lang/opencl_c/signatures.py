"""Reads a kernel's signature from libclang's tree."""

from __future__ import annotations

from clang.cindex import CursorKind

from ..._base.layout import TooLarge
from ..._base.signature import Param
from . import lexer
from .clang import Cursor, is_invalid, printed
from .parsed import Signature, unsupported
from .tree import body
from .types import Broken, Types, address_space


class Signatures:
    """Reads the functions of one unit, which it must be shown in order."""

    def __init__(self, has_locals: bool) -> None:
        """Looking for `local` variables takes time, and most sources can have none."""
        self._has_locals = has_locals
        self._prototypes: dict[str, list[Cursor]] = {}
        self._types = Types()
        self._params: dict[str, Param] = {}  # kernels repeat their types, and reading one is slow

    def declare(self, prototype: Cursor) -> None:
        """Note a prototype, which may have some of a kernel's attributes."""
        self._prototypes.setdefault(prototype.spelling, []).append(prototype)

    def read(self, definition: Cursor) -> Signature | None:
        """Return the signature, or None if the function is not a kernel."""
        name = definition.spelling
        heads = lexer.mask(" ".join(map(printed, [definition, *self._prototypes.get(name, ())])))
        if (words := lexer.words(heads)).isdisjoint(("kernel", "__kernel")):
            return None
        try:
            if is_invalid(definition):
                raise Broken
            params = tuple(self._parameter(i, cursor) for i, cursor in enumerate(definition.get_arguments()))
        except Broken:
            return Signature(name, (), readable=False)
        except TooLarge as error:
            return Signature(name, (), unsupported=error.explain(name))
        size = None
        if "reqd_work_group_size" in words:
            size = tuple(map(int, lexer.follows(lexer.spellings(heads), "reqd_work_group_size", 6)[1::2]))
        return Signature(
            name,
            params,
            size,
            unsupported(name, params),
            static_local_bytes=_local_bytes(definition) if self._has_locals else 0,
        )

    def _parameter(self, index: int, cursor: Cursor) -> Param:
        if is_invalid(cursor):
            raise Broken
        if (spelling := cursor.type.spelling) not in self._params or "(" in spelling:
            self._params[spelling] = self._types.param(cursor.type)
        return self._params[spelling]._replace(name=cursor.spelling or f"arg{index}")


def _local_bytes(definition: Cursor) -> int:
    """Add up the `local` variables, which the language allows only in a kernel's outermost block."""
    block, total = body(definition), 0
    for statement in block.get_children() if block else ():
        for variable in statement.get_children() if statement.kind == CursorKind.DECL_STMT else ():
            if variable.kind == CursorKind.VAR_DECL and address_space(variable.type) == "local":
                total += -total % max(1, variable.type.get_align()) + max(0, variable.type.get_size())
    return total
