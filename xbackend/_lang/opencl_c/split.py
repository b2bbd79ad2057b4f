"""Cuts a source down to some of its kernels, leaving every line where it was."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from . import lexer
from .lexer import Edit, Macros
from .parsed import ParsedSource, Piece

_CALLED = re.compile(r"\b(\w++)\s*+\(")


class Splitter:
    """It errs towards keeping a function: calls are found by name, through anything a macro may do."""

    def __init__(self, parsed: ParsedSource) -> None:
        self._text, self._pieces = parsed.text, parsed.pieces
        self._masked = lexer.mask(parsed.text)
        self._macros = Macros(f"{lexer.mask(parsed.driver_macros)}\n{self._masked}")
        self._homes: dict[str, list[Piece]] = {}
        for piece in parsed.pieces:
            for name in piece.functions:
                self._homes.setdefault(name, []).append(piece)

    def text(self, kernels: Iterable[str]) -> str:
        pending = [piece for name in kernels for piece in self._homes[name]]
        kept = {*pending, *(piece for piece in self._pieces if not piece.removable)}
        if len(kept) == len(self._pieces):
            return self._text
        pending = list(kept)
        while pending:
            names = self._calls(pending.pop(), self._homes)
            called = {piece for name in names for piece in self._homes[name]}
            pending += called - kept
            kept |= called
        edits = [
            Edit(piece.start, piece.end, lexer.blank(self._text, self._masked, piece.start, piece.end))
            for piece in self._pieces
            if piece not in kept
        ]
        return lexer.edit(self._text, edits)

    def callers(self, built_ins: Collection[str], kernel: str) -> set[str]:
        """The functions that may come to call one of these while the kernel runs, other than itself."""
        candidates = {*built_ins, *self._homes} - {kernel}  # there is no recursion
        calls = {piece: self._calls(piece, candidates) for piece in self._pieces}
        found, new = set[str](), set(built_ins)
        while new := {name for piece in calls if calls[piece] & new for name in piece.functions} - found:
            found |= new
        return found - {kernel}

    def _calls(self, piece: Piece, candidates: Collection[str]) -> set[str]:
        code = self._masked[piece.start : piece.end]
        macros, written = self._macros, lexer.words(code)
        brought = macros.expansion(written)
        seen = written | brought
        if not seen.isdisjoint(macros.pasting):
            # A pasted name may be a macro's, which brings in more words to paste.
            while new := {name for name in macros.bodies if name not in seen and _joins(name, seen)}:
                seen |= new | macros.expansion(new)
            return {name for name in candidates if _joins(name, seen)}
        if not seen.isdisjoint(macros.taking_arguments):
            return {name for name in seen if name in candidates}
        return {name for name in brought.union(_CALLED.findall(code)) if name in candidates}


def _joins(name: str, parts: set[str]) -> bool:
    """Whether the name is some of the parts in a row."""
    cuts = [0]
    for end in range(1, len(name) + 1):
        for start in cuts:
            if name[start:end] in parts:
                cuts.append(end)
                break
    return cuts[-1] == len(name)
