"""Splits OpenCL C into tokens and directives, and edits it without moving its lines.

These are the only patterns that look at C, and they know nothing but how tokens are spelled. They serve where
libclang can't: on directives, which its tree leaves out, and on a cached source, for which it isn't loaded.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_SPLICE = r"\\[ \t\f\v]*\n"
# This matches a line continuation too. A quote that is never closed takes the rest of its line, as in clang.
_COMMENT_OR_LITERAL = re.compile(
    r"""/(?:~)*+\*.*?(?:\*(?:~)*+/|\Z) | /(?:~)*+/(?:~|[^\n])*+ | ~
      | "(?:~|\\(?:~)*+.|[^"\n])*+"? | '(?:~|\\(?:~)*+.|[^'\n])*+'?""".replace("~", _SPLICE),
    re.DOTALL | re.VERBOSE,
)
_TOKEN = re.compile(
    _COMMENT_OR_LITERAL.pattern
    + r"""| \.?\d(?:[eEpP][+-]|[\w.])*+ | [\w$]++ | \.\.\. | <<=? | >>=? | -> | \+\+ | -- | && | \|\|
          | \#\# | %:%: | %: | <: | :> | <% | %> | [-+*/%&|^<>=!]= | \S""",
    re.DOTALL | re.VERBOSE,
)
_WORD = re.compile(r"[\w$]+")
_DIRECTIVE = re.compile(r"^[ \t\f\v]*+(?:#|%:)[ \t\f\v]*+(\w*)(.*)", re.MULTILINE)
_CUT_TOKEN = re.compile(rf"\b\w++(?:(?:{_SPLICE})++\w++)+|%(?:{_SPLICE})++:|#(?:{_SPLICE})++#")
_DIGRAPHS = {"<:": "[", ":>": "]", "<%": "{", "%>": "}", "%:": "#", "%:%:": "##"}
_TRIGRAPHS = dict(zip("=(/)'<!>-", "#[\\]^{|}~", strict=True))
# These pragmas hold to the end of the file, wherever they are. Any other ends with its statement or block.
_LASTING_PRAGMAS = frozenset({"EXTENSION", "pack", "push_macro", "pop_macro", "diagnostic"})


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Token(NamedTuple):
    text: str
    start: int
    end: int


class Directive(NamedTuple):
    name: str
    """The word after the `#`, such as "define"."""
    rest: str
    """What follows the name, masked."""
    start: int
    end: int

    @property
    def subject(self) -> str:
        """The first word after the name, such as the macro of a `#define`."""
        return found[0] if (found := _WORD.search(self.rest)) else ""


def plain(text: str) -> str:
    """Return the same program on the same lines, with no trigraph and no line continuation inside a word."""

    def join(cut: re.Match[str]) -> str:
        return re.sub(_SPLICE, "", cut[0]) + "\\\n" * cut[0].count("\n")

    for last, meaning in _TRIGRAPHS.items() if "??" in text else ():
        text = text.replace(f"??{last}", meaning)
    return _CUT_TOKEN.sub(join, text) if re.search(rf"{_SPLICE}[\w:#]", text) else text


def mask(text: str) -> str:
    """Put spaces in place of comments, literals and line continuations. Every offset stays as it was."""
    return _COMMENT_OR_LITERAL.sub(lambda found: " " * len(found[0]), text)


def tokens(text: str, start: int = 0, end: int = sys.maxsize) -> Iterator[Token]:
    """Yield the preprocessing tokens of a text, without its comments. No macro is expanded."""
    for found in _TOKEN.finditer(text, start, end):
        if not (spelling := found[0]).startswith(("/*", "//", "/\\", "\\")):
            yield Token(_DIGRAPHS.get(spelling, spelling), *found.span())


def spellings(text: str) -> list[str]:
    return [token.text for token in tokens(text)]


def words(masked: str) -> set[str]:
    """Return the identifiers, keywords and runs of digits. This is much faster than `tokens`."""
    return set(_WORD.findall(masked))


def directives(masked: str, start: int = 0, end: int = sys.maxsize) -> Iterator[Directive]:
    for found in _DIRECTIVE.finditer(masked, start, end):
        yield Directive(found[1], found[2], *found.span())


def end_of_call(masked: str, start: int) -> int:
    """Return the end of the name at `start`, or of the parentheses that follow it."""
    following = tokens(masked, start)
    name, depth = next(following, Token("", start, start)), 0
    for token in following:
        depth += (token.text == "(") - (token.text == ")")
        if depth <= 0:
            return token.end if (token.text, depth) == (")", 0) else name.end
    return len(masked) if depth else name.end


def follows(spelled: Sequence[str], word: str, count: int) -> Sequence[str]:
    """Return up to `count` tokens that come after the first `word`, or none if it is absent."""
    return spelled[(at := spelled.index(word) + 1) : at + count] if word in spelled else ()


def edit(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits that don't overlap. Insertions at one place are made in the order given."""
    parts: list[str] = []
    position = 0
    for start, end, replacement in sorted(edits, key=lambda each: each[:2]):
        parts += text[position:start], replacement
        position = end
    return "".join([*parts, text[position:]])


def newlines(text: str, start: int, end: int) -> str:
    return "\n" * text.count("\n", start, end)


def blank(text: str, masked: str, start: int, end: int) -> str:
    """Return what stands for a range whose code is removed: its lines, and the directives that outlast it."""
    parts: list[str] = []
    position = start
    for found in directives(masked, start, end):
        if found.name != "pragma" or not _LASTING_PRAGMAS.isdisjoint(spellings(found.rest)[:2]):
            parts += newlines(text, position, found.start), text[found.start : found.end]
            position = found.end
    return "".join([*parts, newlines(text, position, end), " "])


def quote(text: str) -> str:
    """Return a C string literal."""
    escapes = {**dict.fromkeys(range(32), " "), ord('"'): '\\"', ord("\\"): "\\\\"}
    if "??" in text:  # it could start a trigraph
        escapes[ord("?")] = "\\?"
    return f'"{text.encode(errors="replace").decode().translate(escapes)}"'
