"""Reads the files that users give: reports, expectations and Markdown pages."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

from xbackend import ArgumentError

UNICODE = ("utf_8", "utf_16", "utf_32")
_MAX_FILE_BYTES = 64 << 20


def read_bytes(path: Path, what: str) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"can't read the {what} {path}: {error.strerror}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise ArgumentError(f"the {what} {path} is larger than {_MAX_FILE_BYTES >> 20} MiB")
    return data


def read_text(path: Path, what: str, encodings: Sequence[str] = UNICODE) -> str:
    """Read text in one of these encodings, with any line ends."""
    import charset_normalizer  # each worker imports this module, and would pay for it

    text = charset_normalizer.from_bytes(
        read_bytes(path, what), cp_isolation=list(encodings), threshold=10
    ).best()
    if text is None:
        raise ArgumentError(f"the {what} {path} is not UTF-8 text")
    return io.StringIO(str(text), newline=None).read()


def require_format(data: object, known: int, path: object, number: str) -> None:
    """Refuse a file of another format before its other fields are looked at. `number` names what it lacks."""
    found = data.get("format") if isinstance(data, dict) else None
    if type(found) is not int:
        raise ArgumentError(f"{path} lacks {number}")
    if found != known:
        advice = "; upgrade xbackend" if found > known else ""
        raise ArgumentError(f"{path} has format {found}, and this version reads format {known}{advice}")
