"""Turns a compiler's log into an error that shows the offending lines."""

from __future__ import annotations

import re

from .._base.errors import BuildError
from .._lang.opencl_c import software_images

_MARKER = re.compile(r'\s*#\s*line\s+(\d+)\s*(?:"((?:\\.|[^"\\])*)")?')
_PLACE = re.compile(r"((?:(?:fatal )?error: |warning: )?)(.+?):(\d+):(\d+)")
_DRIVERS_NAME = re.compile(r"<kernel>|\d+|\S*\.cl")  # for the text that it was given
_MESSAGE_LINES = 40


def build_error(headline: str, log: str, text: str) -> BuildError:
    """Return the error for a log about a text. Not every compiler quotes the line, or heeds `#line`."""
    lines = _by_place(text)
    places = {(name, number): line for name, number, line in lines if line.strip()}
    entries = [entry for entry in log.replace("\0", "").splitlines() if entry.strip()]
    if not any(f"{name}:" in log for name in {name for name, _ in places if name}):
        entries = [_relocate(entry, lines) for entry in entries]
    entries = _distinct([software_images.in_users_words(entry) for entry in entries])
    shown = [headline + ":" * bool(entries)]
    for entry, following in zip(entries, [*entries[1:], ""], strict=False):
        shown.append(entry)
        if (place := _PLACE.match(entry)) and "error" in entry:
            line = places.get((place[2], int(place[3])), "")
            if line and "".join(line.split())[:40] not in "".join(following.split()):
                shown += _excerpt(line, int(place[3]), int(place[4]))
    if len(shown) > _MESSAGE_LINES:
        shown[_MESSAGE_LINES:] = ["... the rest is in this error's `log`"]
    message = "\n".join(line if len(line) < 400 else f"{line[:400]}..." for line in shown)
    return BuildError(message, "\n".join(entries))


def _distinct(entries: list[str]) -> list[str]:
    """Keep each message once, with its notes. A reduction has the user's expressions in several places."""
    kept, seen, is_new, is_ours = [], set(), True, False
    for entry in entries:
        if _PLACE.match(entry) and "note:" not in entry:
            is_new = entry not in seen
            seen.add(entry)
        if place := _PLACE.match(entry):  # a note about our own text tells the user nothing
            is_ours = place[2] == software_images.LIBRARY_NAME and "note:" in entry
        if is_new and not is_ours:
            kept.append(entry)
    return kept


def _relocate(entry: str, lines: list[tuple[str, int, str]]) -> str:
    place = _PLACE.match(entry)
    if not (place and _DRIVERS_NAME.fullmatch(place[2]) and 0 < int(place[3]) <= len(lines)):
        return entry
    name, number, _ = lines[int(place[3]) - 1]
    return f"{place[1]}{name}:{number}{entry[place.end(3) :]}"


def _excerpt(line: str, number: int, column: int) -> list[str]:
    first = max(0, column - 100)
    quoted = line[first : first + 200].replace("\t", " ")
    return [f"{number:5} | {quoted}", f"      | {'^':>{column - first}}"]


def _by_place(text: str) -> list[tuple[str, int, str]]:
    """Return, for each line of the text, the user's file, its number there, and its code."""
    lines = []
    name, number = "", 1
    for line in text.split("\n"):
        marker = _MARKER.match(line)
        lines.append((name, number, "" if marker else line))
        number += 1
        if marker:
            name, number = re.sub(r"\\(.)", r"\1", marker[2] or "") or name, int(marker[1])
    return lines
