"""C's spelling of text, and the layout of long lines."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator

from xbackend.testing import printable

WIDTH = 120

_ESCAPES = {ord('"'): '\\"', ord("\\"): "\\\\", ord("\n"): "\\n", ord("\t"): "\\t"}
_WORDS = re.compile(r'(?:"(?:\\.|[^"\\])*"|[^"])+?(?:, | && | \|\| |$)')


def string(text: str) -> str:
    """Return a literal of plain ASCII, in which two question marks can't start a trigraph."""
    data = text.encode(errors="backslashreplace")
    spelled = "".join(
        _ESCAPES.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in data
    )
    return '"' + re.sub(r"\?(?=\?)", r"?\\", spelled) + '"'


def long_string(lines: list[str]) -> str:
    return "".join(f"\n    {string(line)}" for line in lines or [""])


def comment(text: str, indent: str = "") -> list[str]:
    """Return comment lines. None ends in a backslash or its trigraph, which would swallow the next line."""
    lines = []
    for line in printable(text).split("\n"):
        wrapped = textwrap.wrap(
            line, WIDTH - 3, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
        lines += [f"// {part}" + " ." * part.endswith(("\\", "??/")) for part in wrapped] or ["//"]
    return lines


def block(statements: Iterable[str]) -> list[str]:
    """Lay out a function's statements. Those of several lines are loops."""
    lines, depth = [], 1
    for text in (line for statement in statements for line in statement.split("\n")):
        depth -= text == "}"
        lines.append(_wrapped(text, " " * 4 * depth))
        depth += text.startswith("for (") and text.endswith("{")
    return lines


def _words(text: str) -> Iterator[str]:
    """Yield the parts between which a line may break. A short list in braces stays whole."""
    word = ""
    for part in _WORDS.findall(text):
        word += part
        if word.count("{") <= word.count("}") or len(word) > WIDTH // 2:
            yield word
            word = ""
    yield word


def _wrapped(text: str, indent: str) -> str:
    """Break a line after commas and logical operators."""
    if text.startswith("//") or not text:
        return f"{indent}{text}".rstrip()
    lines = [indent]
    for word in _words(text):
        if lines[-1].strip() and len(lines[-1] + word.rstrip()) > WIDTH:
            lines.append(indent + " " * 6)
        lines[-1] += word
    return "\n".join(line.rstrip() for line in lines)
