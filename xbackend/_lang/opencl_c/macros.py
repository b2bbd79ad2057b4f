"""Works out, without expanding anything, which names a piece of code may contain once it is expanded."""

from __future__ import annotations

import itertools
from collections.abc import Collection

from . import lexer
from .lexer import Directive


class Macros:
    """The macros of a text, each with all of its definitions. Every answer errs towards "it may"."""

    def __init__(self, masked: str = "") -> None:
        self.bodies: dict[str, set[str]] = {}
        """The words in each macro's body, other than its parameters."""
        self.taking_arguments: set[str] = set()
        self.pasting: set[str] = set()
        self.opening: set[str] = set()
        """Those whose bodies open a brace."""
        for directive in lexer.directives(masked):
            if directive.name == "define":
                self.define(directive)

    def define(self, directive: Directive) -> None:
        if not (name := directive.subject):
            return
        params, body = "", directive.rest.partition(name)[2]
        if body.startswith("("):
            params, _, body = body.partition(")")
            self.taking_arguments.add(name)
        self.bodies.setdefault(name, set()).update(lexer.words(body) - lexer.words(params))
        if "##" in body or "%:%:" in body:
            self.pasting.add(name)
        if "{" in body or "<%" in body:
            self.opening.add(name)

    def expansion(self, used: set[str]) -> set[str]:
        """Return the words that the macros among `used` may bring in, before any pasting."""
        found: set[str] = set()
        pending = list(used)
        while pending:
            new = self.bodies.get(pending.pop(), found) - found
            found |= new
            pending += new
        return found

    def may_contain(self, masked: str, names: Collection[str]) -> set[str]:
        """Return those of the names that may be in some code once it is expanded."""
        written = lexer.words(masked)
        seen = written | self.expansion(written)
        if not seen.isdisjoint(self.pasting):
            # A pasted name may be a macro's, which brings in more words to paste.
            while new := {name for name in self.bodies if name not in seen and _joins(name, seen)}:
                seen |= new | self.expansion(new)
            return {name for name in names if _joins(name, seen)}
        return {name for name in seen if name in names}

    def calls(self, masked: str, functions: Collection[str]) -> set[str]:
        """Return those of the functions that some code may call."""
        named, written = self.may_contain(masked, functions), lexer.words(masked)
        brought = self.expansion(written)
        seen = written | brought
        if not named or seen & self.taking_arguments or seen & self.pasting:
            return named
        return {name for name in named if name in brought or self._is_called(name, masked)}

    def _is_called(self, name: str, masked: str) -> bool:
        """A name that neither a parenthesis nor a macro follows is a variable's."""
        start = masked.find(name)
        while start >= 0:
            first, after = [*(each.text for each in itertools.islice(lexer.tokens(masked, start), 2)), ""][:2]
            if first == name and (after == "(" or after in self.bodies):
                return True
            start = masked.find(name, start + 1)
        return False


def _joins(name: str, parts: set[str]) -> bool:
    """Return whether the name is some of the parts in a row."""
    cuts = [0]
    for end in range(1, len(name) + 1):
        for start in cuts:
            if name[start:end] in parts:
                cuts.append(end)
                break
    return cuts[-1] == len(name)
