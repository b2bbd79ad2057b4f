"""Expands the macros in parts of a text, so that what they make can be cut or edited."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clang.cindex import CursorKind

from . import lexer
from .clang import Cursor, Dialect, Unit
from .lexer import Edit
from .macros import Macros

_STRINGIFY = """
typedef int __xb_text;
#define __XB_TEXT_(...) #__VA_ARGS__
#define __XB_TEXT(...) __XB_TEXT_(__VA_ARGS__)
"""


class Group(NamedTuple):
    """Declarations that share their text, as those that one macro call makes do."""

    start: int
    end: int
    cursors: list[Cursor]


def groups(unit: Unit, masked: str) -> list[Group]:
    merged: list[Group] = []
    for start, end, cursor in sorted(unit.declarations(), key=lambda declaration: declaration[0]):
        if end <= start:  # this is how libclang reports an end inside a macro's argument
            end = lexer.end_of_call(masked, start)
        if merged and start < merged[-1].end:
            last = merged.pop()
            merged.append(Group(last.start, max(last.end, end), [*last.cursors, cursor]))
        else:
            merged.append(Group(start, end, [cursor]))
    return merged


def expand(text: str, dialect: Dialect, ranges: Iterable[tuple[int, int]]) -> str:
    """Return the text with the source's own macros expanded in these ranges, wherever that is safe.

    libclang has no preprocessed output, so each statement is made the string of an attribute and read back.
    The specification's macros stay as they are, for the driver to expand.
    """
    masked = lexer.mask(text)
    if "__COUNTER__" in masked:  # its later values would change
        return text
    macros = Macros(masked)
    spans = [
        (start, end)
        for whole in sorted(set(ranges))
        for start, end in _statements(text, masked, *whole)
        if not lexer.words(masked[start:end]).isdisjoint(macros.bodies)
    ]
    parts: list[str] = []
    position = 0
    for start, end in spans:
        attribute = f"__attribute((__annotate__(__XB_TEXT({text[start:end]}))))"
        parts += lexer.blank(text, masked, position, start), f"typedef __xb_text __xb_{start} {attribute};"
        position = end
    quoting = dialect._replace(driver_macros=_STRINGIFY + dialect.driver_macros)
    expansions = {
        cursor.spelling: child.spelling
        for *_, cursor in Unit("".join(parts), quoting, standard_macros=False).declarations()
        for child in cursor.get_children()
        if child.kind == CursorKind.ANNOTATE_ATTR
    }
    edits = [
        Edit(start, end, code + lexer.newlines(text, start, end))
        for start, end in spans
        if (code := expansions.get(f"__xb_{start}")) and not _would_expand_again(code, macros)
    ]
    return lexer.edit(text, edits)


def _statements(text: str, masked: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield runs of code that have no directive, and that no macro's arguments can reach out of."""
    depth = 0
    for stop, resume in [*(each[2:] for each in lexer.directives(masked, start, end)), (end, end)]:
        run, is_whole = list(lexer.tokens(text, start, stop)), not depth
        first = 0
        for index, token in enumerate(run):
            depth += (token.text == "(") - (token.text == ")")
            if not depth and (token.text in (";", "{", "}") or token is run[-1]):
                if is_whole:
                    yield run[first].start, token.end
                first, is_whole = index + 1, True
        start = resume


def _would_expand_again(code: str, macros: Macros) -> bool:
    """Return whether a macro has named itself, so that the driver would expand it a second time."""
    return any(
        name in macros.bodies and (after == "(" or name not in macros.taking_arguments)
        for name, after in itertools.pairwise([*lexer.spellings(code), ""])
    )
