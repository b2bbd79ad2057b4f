"""Reads the files that users write."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

from xbackend import ArgumentError

_MAX_FILE_BYTES = 64 << 20


def read_text(path: Path, what: str) -> str:
    """Read UTF-8, or UTF-16 with a byte order mark, with any line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"can't read the {what} {path}: {error.strerror}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise ArgumentError(f"the {what} {path} is larger than {_MAX_FILE_BYTES >> 20} MiB")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return re.sub("\r\n?", "\n", data.decode("utf-16" if wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ArgumentError(f"{path}, line {line}: the {what} is not UTF-8 text") from None
