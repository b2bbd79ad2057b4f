"""Finds the kernels and functions of a text that has no includes or conditions left."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from clang.cindex import CursorKind

from . import lexer
from .clang import Cursor, Dialect, Unit, printed
from .image_params import with_image_calls
from .lexer import DIRECTIVE, Edit, Macros
from .parsed import ParsedSource, Piece, Signature
from .signatures import Signatures, is_mutable

_STATIC_VARIABLE = re.compile(r"\bstatic\b(?![^;={(\n]*const)[^;={(\n]*[;=]")
_LOCAL = re.compile(r"\b(?:__)?local\b|##|address_space")
_CALL = re.compile(r"\w+\s*(\()?")
_BUILT_IN_NAME = re.compile(r"undeclared identifier '(as_|CLK?_|FP_|__|memory_|printf|NULL)")
_STRINGIFY = "#define XB_TEXT_(...) #__VA_ARGS__\n#define XB_TEXT(...) XB_TEXT_(__VA_ARGS__)\n"


class Group(NamedTuple):
    """Declarations that share their text."""

    start: int
    end: int
    cursors: list[Cursor]


def read(text: str, dialect: Dialect, files: dict[str, str | None]) -> ParsedSource:
    """Where one macro call makes several kernels it is expanded, so that each can be built alone."""
    found = _read(text, dialect, files)
    crowded = [
        piece
        for piece in found.pieces
        if sum(name in found.kernels for name in piece.functions) > piece.removable
    ]
    if crowded and not found.stateful:
        expanded = _read(expand(text, dialect, crowded), dialect, files)
        if expanded.kernels == found.kernels:
            return expanded
    return found


def groups(unit: Unit, masked: str) -> list[Group]:
    merged: list[Group] = []
    for start, end, cursor in sorted(unit.declarations(), key=lambda declaration: declaration[0]):
        if end <= start:  # how libclang reports an end inside a macro's argument
            end = end_of_call(masked, start)
        if merged and start < merged[-1].end:
            last = merged.pop()
            merged.append(Group(last.start, max(last.end, end), [*last.cursors, cursor]))
        else:
            merged.append(Group(start, end, [cursor]))
    return merged


def is_function(cursor: Cursor) -> bool:
    return bool(cursor.kind == CursorKind.FUNCTION_DECL and cursor.is_definition())


def expand(text: str, dialect: Dialect, ranges: Sequence[Piece | Group]) -> str:
    """Expand the macros in those of the ranges where that is safe.

    libclang has no preprocessed output, so each range is made the string of an attribute and read back.
    The specification's macros stay as they are, for the driver to expand.
    """
    masked = lexer.mask(text)
    spans = [(each.start, each.end) for each in ranges if not DIRECTIVE.search(masked, each.start, each.end)]
    quoted = [
        Edit(
            start, end, f"typedef int xb_text_{start} __attribute__((annotate(XB_TEXT({text[start:end]}))));"
        )
        for start, end in spans
    ]
    quoting = dialect._replace(driver_macros=_STRINGIFY + dialect.driver_macros)
    unit = Unit(lexer.edit(text, quoted), quoting, bodies=False, standard_macros=False)
    expansions = {
        cursor.spelling: child.spelling
        for _, _, cursor in unit.declarations()
        if cursor.spelling.startswith("xb_text_")
        for child in cursor.get_children()
    }
    macros = Macros(masked)
    edits = []
    for start, end in spans:
        code = expansions.get(f"xb_text_{start}", "")
        bare = lexer.mask(code)
        # A macro that names itself would be expanded a second time.
        again = set(re.findall(r"(\w+)\s*\(", bare)) | (lexer.words(bare) - macros.taking_arguments)
        if code and again.isdisjoint(macros.bodies):
            edits.append(Edit(start, end, code + lexer.newlines(text, start, end)))
    return lexer.edit(text, edits)


def complaints(text: str, dialect: Dialect) -> str:
    """libclang's errors, in a compiler's format. Only the driver can say for sure that a source is wrong."""
    errors = [str(each) for each in Unit(text, dialect, builtins=True).messages() if each.is_error]
    return "\n".join([error for error in errors if not _BUILT_IN_NAME.search(error)][:20])


def _read(text: str, dialect: Dialect, files: dict[str, str | None]) -> ParsedSource:
    masked = lexer.mask(text)
    kernels: dict[str, Signature] = {}
    signatures = Signatures(has_locals=bool(_LOCAL.search(masked)))
    pieces, counts = [], "__COUNTER__" in masked
    stateful = bool(_STATIC_VARIABLE.search(masked))
    for start, end, cursors in groups(Unit(text, dialect), masked):
        names, removable = [], not counts
        for cursor in cursors:
            if is_function(cursor):
                names.append(cursor.spelling)
                if kernel := signatures.read(cursor):
                    kernels[kernel.name] = kernel
                continue
            if cursor.kind == CursorKind.FUNCTION_DECL:
                signatures.declare(cursor)
            stateful |= cursor.kind == CursorKind.VAR_DECL and is_mutable(cursor)
            removable &= cursor.kind == CursorKind.UNEXPOSED_DECL  # a stray semicolon
        if names:
            pieces.append(Piece(start, end, tuple(names), removable))
    kernels = with_image_calls(_with_callees_locals(kernels, text, masked, dialect), text, dialect)
    return ParsedSource(text, dialect.driver_macros, files, kernels, tuple(pieces), stateful)


def _with_callees_locals(
    kernels: dict[str, Signature], text: str, masked: str, dialect: Dialect
) -> dict[str, Signature]:
    """A kernel needs room for the `local` variables of any kernel that it calls."""
    owners = {name: each.static_local_bytes for name, each in kernels.items() if each.static_local_bytes}
    mentions = Counter(lexer.IDENTIFIER.findall(masked) if owners else ())
    if all(mentions[name] == 1 for name in owners):
        return kernels
    calls: defaultdict[str, set[str]] = defaultdict(set)
    # With no built-in functions, clang drops each statement that uses one.
    for *_, cursor in Unit(text, dialect, builtins=True).declarations():
        if is_function(cursor):
            calls[cursor.spelling].update(re.findall(r"(\w+)\(", lexer.mask(printed(cursor, body=True))))

    def total(kernel: str) -> int:
        reached, new = {kernel}, {kernel}
        while new := {callee for name in new for callee in calls[name]} - reached:
            reached |= new
        return sum(owners.get(name, 0) for name in reached)

    return {name: kernel._replace(static_local_bytes=total(name)) for name, kernel in kernels.items()}


def end_of_call(masked: str, start: int) -> int:
    """The end of the name at `start`, or of the parentheses that follow it."""
    call = _CALL.match(masked, start)
    if call is None or not call[1]:
        return call.end() if call else start
    depth = 0
    for found in re.compile(r"[()]").finditer(masked, start):
        depth += 1 if found[0] == "(" else -1
        if not depth:
            return found.end()
    return len(masked)
