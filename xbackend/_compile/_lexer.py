"""The little that is done to C as text. Offsets in a masked text are those of the original."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

IDENTIFIER = re.compile(r"(?!\d)\w+")
DIRECTIVE = re.compile(r"^[ \t\f\v]*#[ \t]*(\w*)(.*)", re.MULTILINE)
"""For masked text. The groups are the directive's name and the rest."""
COMMENT_OR_LITERAL = re.compile(
    r"""/\*.*?(?:\*/|\Z) | //(?:\\[ \t]*\n|[^\n])*+ | \\[ \t]*\n
      | "(?:\\.|[^"\\\n])*+" | '(?:\\.|[^'\\\n])*+'""",
    re.DOTALL | re.VERBOSE,
)

_WORD = re.compile(r"\w+")
_DEFINITION = re.compile(r"\s*(\w+)(?:\(([^)]*)\))?(.*)")
# Other pragmas belong to the statement after them.
_LASTING_PRAGMA = re.compile(r"\s*(OPENCL|STDC|pack|push_macro|pop_macro|(clang|GCC)\s+diagnostic)\b")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Macros:
    """What each macro of a text may expand to, under any of its definitions."""

    def __init__(self, masked: str) -> None:
        self.bodies: dict[str, set[str]] = {}
        self.taking_arguments: set[str] = set()
        self.pasting: set[str] = set()
        for directive, rest in DIRECTIVE.findall(masked):
            if directive == "define" and (found := _DEFINITION.match(rest)):
                name, params, body = found.groups()
                self.bodies.setdefault(name, set()).update(words(body) - words(params or ""))
                if params is not None:
                    self.taking_arguments.add(name)
                if "##" in body:
                    self.pasting.add(name)

    def expansion(self, used: set[str]) -> set[str]:
        """The words that the macros among `used` may bring in."""
        found: set[str] = set()
        pending = list(used)
        while pending:
            new = self.bodies.get(pending.pop(), found) - found
            found |= new
            pending += new
        return found


def mask(text: str) -> str:
    """Spaces in place of comments, literals and line continuations, so that a directive is one line."""
    return COMMENT_OR_LITERAL.sub(lambda found: " " * len(found[0]), text)


def words(masked: str) -> set[str]:
    return set(_WORD.findall(masked))


def edit(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits that are in order and don't overlap."""
    parts: list[str] = []
    position = 0
    for start, end, replacement in edits:
        parts += text[position:start], replacement
        position = end
    return "".join([*parts, text[position:]])


def newlines(text: str, start: int, end: int) -> str:
    return "\n" * text.count("\n", start, end)


def blank(text: str, masked: str, start: int, end: int) -> str:
    """What stands for a range whose code is removed: its lines, and the directives in it."""
    parts: list[str] = []
    position = start
    for found in DIRECTIVE.finditer(masked, start, end):
        if found[1] != "pragma" or _LASTING_PRAGMA.match(found[2]):
            parts += newlines(text, position, found.start()), text[found.start() : found.end()]
            position = found.end()
    return "".join([*parts, newlines(text, position, end), " "])


def quote(text: str) -> str:
    """A C string literal."""
    text = text.encode(errors="replace").decode()
    return '"' + re.sub(r'(["\\])', r"\\\1", re.sub(r"[\x00-\x1f]", " ", text)) + '"'
