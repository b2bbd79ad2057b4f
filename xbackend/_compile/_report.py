"""Turns a compiler's log into an error that shows the offending lines."""

from __future__ import annotations

import re

from .._errors import BuildError

_MARKER = re.compile(r'\s*#\s*line\s+(\d+)\s*(?:"((?:\\.|[^"\\])*)")?')
_PLACE = re.compile(r"(?:(?:fatal )?error: )?(.+?):(\d+):(\d+)")
_MESSAGE_LINES = 40


def build_error(headline: str, log: str, text: str) -> BuildError:
    """Some compilers quote the line after each message, and some don't."""
    lines = _by_place(text)
    entries = [entry for entry in log.replace("\0", "").splitlines() if entry.strip()]
    shown = [headline + ":" * bool(entries)]
    for entry, following in zip(entries, [*entries[1:], ""], strict=False):
        shown.append(entry)
        if (place := _PLACE.match(entry)) and "error" in entry:
            line = lines.get((place[1], int(place[2])), "")
            if line.strip() and "".join(line.split())[:40] not in "".join(following.split()):
                shown += _excerpt(line, int(place[2]), int(place[3]))
    if len(shown) > _MESSAGE_LINES:
        shown[_MESSAGE_LINES:] = ["... the rest is in this error's `log`"]
    return BuildError("\n".join(line if len(line) < 400 else f"{line[:400]}..." for line in shown), log)


def _excerpt(line: str, number: int, column: int) -> list[str]:
    first = max(0, column - 100)
    return [
        f"{number:5} | {line[first : first + 200].replace(chr(9), ' ')}",
        f"      | {'^':>{column - first}}",
    ]


def _by_place(text: str) -> dict[tuple[str, int], str]:
    lines = {}
    name, number = "", 1
    for line in text.split("\n"):
        if marker := _MARKER.match(line):
            name, number = re.sub(r"\\(.)", r"\1", marker[2] or "") or name, int(marker[1])
        else:
            if line.strip():
                lines[name, number] = line
            number += 1
    return lines
