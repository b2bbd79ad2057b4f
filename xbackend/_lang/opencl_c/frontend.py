"""Finds the kernels, functions and variables of a text that has no includes or conditions left."""

from __future__ import annotations

from clang.cindex import CursorKind, StorageClass

from . import lexer, standard, tree
from .clang import Cursor, Dialect, Unit
from .expansion import expand, groups
from .macros import Macros
from .parsed import ParsedSource, Piece, Signature
from .signatures import Signatures
from .split import Splitter
from .types import address_space, is_sampler


def read(text: str, dialect: Dialect, files: dict[str, str | None]) -> ParsedSource:
    """Read a source. A macro call that makes several kernels is expanded, so that each can be built alone."""
    found = _read(text, dialect, files)
    crowded = [
        piece[:2]
        for piece in found.pieces
        if sum(name in found.kernels for name in piece.functions) > piece.removable
    ]
    if crowded and not found.stateful and (expanded := expand(text, dialect, crowded)) != text:
        again = _read(expanded, dialect, files)
        return again if again.kernels == found.kernels else found
    return found


def complaints(text: str, dialect: Dialect) -> str:
    """Return libclang's errors in a compiler's format. Only the driver can be sure that a source is wrong."""
    errors = [
        str(each)
        for each in tree.parse(text, dialect).messages()
        if each.is_error and not standard.may_be_predefined(each.unknown_name)
    ]
    return "\n".join(errors[:20])


def _read(text: str, dialect: Dialect, files: dict[str, str | None]) -> ParsedSource:
    masked = lexer.mask(text)
    macros = Macros(masked)

    def may_have(*names: str) -> bool:
        """A quick test, which spares most sources a slower look at each function."""
        return bool(macros.pasting) or any(name in masked for name in names)

    signatures = Signatures(has_locals=may_have("local", "address_space"))
    kernels: dict[str, Signature] = {}
    pieces, stateful = [], False
    counts, has_pragmas = "__COUNTER__" in masked, "_Pragma" in masked
    for start, end, cursors in groups(Unit(text, dialect), masked):
        names, removable = [], not counts
        for cursor in cursors:
            if tree.is_function(cursor):
                names.append(cursor.spelling)
                if kernel := signatures.read(cursor):
                    kernels[kernel.name] = kernel
                continue
            if cursor.kind == CursorKind.FUNCTION_DECL:
                signatures.declare(cursor)
            stateful |= _is_variable(cursor)
            removable &= cursor.kind == CursorKind.UNEXPOSED_DECL  # a stray semicolon
        if names and has_pragmas:  # one that a macro puts before a function holds for the next functions too
            removable &= "_Pragma" not in macros.expansion(lexer.words(masked[start:end].partition("{")[0]))
        if names:
            pieces.append(Piece(start, end, tuple(names), removable))
    found = ParsedSource(text, dialect.driver_macros, files, kernels, tuple(pieces), stateful)
    if not stateful and may_have("static"):
        return found._replace(stateful=_has_static_variables(found, masked, macros, dialect))
    return found


def _is_variable(cursor: Cursor) -> bool:
    """Return whether a cursor declares something that a kernel can change."""
    return (
        cursor.kind == CursorKind.VAR_DECL
        and not is_sampler(cursor.type)
        and address_space(cursor.type) != "constant"
        and not cursor.type.get_canonical().is_const_qualified()
    )


def _has_static_variables(parsed: ParsedSource, masked: str, macros: Macros, dialect: Dialect) -> bool:
    """Tokens tell which functions may have one. Those are parsed again, since clang dropped parts of them."""
    suspects: list[str] = []
    for start, end, functions, _ in parsed.pieces:
        head, _, body = masked[start:end].partition("{")
        in_head = lexer.words(head)
        has_own_brace = body and (in_head | macros.expansion(in_head)).isdisjoint(macros.opening)
        if macros.may_contain(body if has_own_brace else masked[start:end], ["static"]):
            suspects += functions
    if not suspects:
        return False
    return any(
        _is_variable(each) and each.storage_class == StorageClass.STATIC
        for function in tree.functions(tree.parse_leniently(Splitter(parsed).text(suspects), dialect))
        if function.spelling in suspects
        for each in tree.walk(function)
    )
