"""Cuts a source down to some of its kernels, leaving every line where it was."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from . import lexer
from .lexer import Edit
from .macros import Macros
from .parsed import ParsedSource, Piece


class Splitter:
    """Follows calls by name, through anything that a macro may do, and so errs towards keeping a function.

    The syntax tree would not do: clang drops a statement that uses what only the driver has.
    """

    def __init__(self, parsed: ParsedSource) -> None:
        self._text, self._pieces = parsed.text, parsed.pieces
        self._masked = lexer.mask(parsed.text)
        self._macros = Macros(f"{lexer.mask(parsed.driver_macros)}\n{self._masked}")
        self._homes: dict[str, list[Piece]] = {}
        for piece in parsed.pieces:
            for name in piece.functions:
                self._homes.setdefault(name, []).append(piece)
        self._fixed = [piece.functions[0] for piece in parsed.pieces if not piece.removable]
        self._callees: dict[Piece, set[str]] = {}

    def text(self, functions: Iterable[str]) -> str:
        """Return the source without the functions that these don't need."""
        kept = self._needed([*functions, *self._fixed])
        edits = [
            Edit(piece.start, piece.end, lexer.blank(self._text, self._masked, piece.start, piece.end))
            for piece in self._pieces
            if piece not in kept
        ]
        return lexer.edit(self._text, edits)

    def reached(self, kernel: str) -> set[str]:
        """Return the source's functions that may run when the kernel does, itself included."""
        return {name for piece in self._needed([kernel]) for name in piece.functions}

    def may_call(self, kernel: str, built_ins: Collection[str]) -> bool:
        return any(self._macros.calls(self._code(piece), built_ins) for piece in self._needed([kernel]))

    def callers(self, built_ins: Collection[str], kernel: str) -> set[str]:
        """Return the other functions in a kernel's `text` that may call one of these, directly or not."""
        pieces, found = self._needed([kernel, *self._fixed]), set[str]()
        new = [piece for piece in pieces if self._macros.calls(self._code(piece), built_ins)]
        while new:
            found.update(name for piece in new for name in piece.functions)
            pieces.difference_update(new)
            # There is no recursion, so whatever looks like a call of the kernel is not one.
            new = [piece for piece in pieces if (self._callees[piece] & found) - {kernel}]
        return found - {kernel}

    def _needed(self, functions: Iterable[str]) -> set[Piece]:
        found: set[Piece] = set()
        pending = [piece for name in functions for piece in self._homes[name]]
        while pending:
            if (piece := pending.pop()) in found:
                continue
            found.add(piece)
            if piece not in self._callees:
                self._callees[piece] = self._macros.calls(self._code(piece), self._homes)
            pending += [callee for name in self._callees[piece] for callee in self._homes[name]]
        return found

    def _code(self, piece: Piece) -> str:
        return self._masked[piece.start : piece.end]
