"""The little that is done to C as text. Offsets in a masked text are those of the original."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_SPLICE = r"\\[ \t\f\v]*\n"

IDENTIFIER = re.compile(r"(?!\d)\w+")
DIRECTIVE = re.compile(r"^[ \t\f\v]*+(?:#|%:)[ \t\f\v]*+(\w*)(.*)", re.MULTILINE)
"""For masked text. The groups are the directive's name and the rest."""
COMMENT_OR_LITERAL = re.compile(
    r"""/(?:~)*+\*.*?(?:\*(?:~)*+/|\Z) | /(?:~)*+/(?:~|[^\n])*+ | ~
      | "(?:~|\\(?:~)*+.|[^"\n])*+"? | '(?:~|\\(?:~)*+.|[^'\n])*+'?""".replace("~", _SPLICE),
    re.DOTALL | re.VERBOSE,
)
"""Line continuations too. A quote that is never closed takes the rest of its line, as in clang."""

_TOKEN = re.compile(
    COMMENT_OR_LITERAL.pattern
    + r"""| \.?\d(?:[eEpP][+-]|[\w.])*+ | [\w$]++ | \.\.\. | <<=? | >>=? | -> | \+\+ | -- | && | \|\|
          | \#\# | %:%: | %: | <: | :> | <% | %> | [-+*/%&|^<>=!]= | \S""",
    re.DOTALL | re.VERBOSE,
)
_DIGRAPHS = {"<:": "[", ":>": "]", "<%": "{", "%>": "}", "%:": "#", "%:%:": "##"}
_TRIGRAPHS = dict(zip("=(/)'<!>-", "#[\\]^{|}~", strict=True))
_CUT_TOKEN = re.compile(rf"\b\w++(?:(?:{_SPLICE})++\w++)+|%(?:{_SPLICE})++:|#(?:{_SPLICE})++#")
_WORD = re.compile(r"\w+")
_DEFINITION = re.compile(r"\s*(\w+)(?:\(([^)]*)\))?(.*)")
# Other pragmas belong to the statement after them.
_LASTING_PRAGMA = re.compile(r"\s*(OPENCL|STDC|pack|push_macro|pop_macro|(clang|GCC)\s+diagnostic)\b")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Token(NamedTuple):
    text: str
    start: int
    end: int


class Macros:
    """What each macro of a text may expand to, under any of its definitions."""

    def __init__(self, masked: str = "") -> None:
        self.bodies: dict[str, set[str]] = {}
        self.taking_arguments: set[str] = set()
        self.pasting: set[str] = set()
        for directive, rest in DIRECTIVE.findall(masked):
            if directive == "define":
                self.define(rest)

    def define(self, definition: str) -> None:
        if found := _DEFINITION.match(definition):
            name, params, body = found.groups()
            self.bodies.setdefault(name, set()).update(words(body) - words(params or ""))
            if params is not None:
                self.taking_arguments.add(name)
            if "##" in body or "%:%:" in body:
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


def plain(text: str) -> str:
    """The same program on the same lines, with no trigraph, and no line continuation inside a word."""

    def join(cut: re.Match[str]) -> str:
        return re.sub(_SPLICE, "", cut[0]) + "\\\n" * cut[0].count("\n")

    text = re.sub(r"\?\?([=(/)'<!>-])", lambda found: _TRIGRAPHS[found[1]], text)
    return _CUT_TOKEN.sub(join, text) if re.search(rf"{_SPLICE}[\w:#]", text) else text


def mask(text: str) -> str:
    """Spaces in place of comments, literals and line continuations, so that a directive is one line."""
    return COMMENT_OR_LITERAL.sub(lambda found: " " * len(found[0]), text)


def tokens(text: str, start: int = 0, end: int = sys.maxsize) -> Iterator[Token]:
    """Yield the preprocessing tokens of a text, without its comments. No macro is expanded."""
    for found in _TOKEN.finditer(text, start, end):
        if not (spelling := found[0]).startswith(("/*", "//", "/\\", "\\")):
            yield Token(_DIGRAPHS.get(spelling, spelling), *found.span())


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
    return '"' + re.sub(r'(["\\]|(?<=\?)\?)', r"\\\1", re.sub(r"[\x00-\x1f]", " ", text)) + '"'
