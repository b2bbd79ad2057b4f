"""Reads source files as people save them."""

from __future__ import annotations

import codecs
import os
import stat

from ..._base.errors import BuildError
from .lexer import plain

SIZE_LIMIT = 64 << 20

# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def check_size(size: int, name: str) -> None:
    if size > SIZE_LIMIT:
        raise BuildError(f"{name} is larger than the limit of {SIZE_LIMIT >> 20} MiB for a program")


def read_bytes(path: str) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise BuildError(f"can't read {path}: it is not a regular file")
        check_size(status.st_size, path)
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        raise BuildError(f"can't read {path}: {getattr(error, 'strerror', error)}") from error


def read_text(path: str) -> str:
    data = read_bytes(path)
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and data[:2].count(0) == 1:  # UTF-16 with no mark
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding:
            raise BuildError(f"{path} starts like {encoding.upper()} text, but is not: {error}") from None
        # Any one-byte encoding will do: the other characters are in comments.
        text = data.removeprefix(codecs.BOM_UTF8).decode("latin-1")
    return normalize(text, path)


def normalize(text: str, name: str) -> str:
    """The text with plain newlines and spelling, and without what compilers stop at."""
    check_size(len(text), name)
    text = text.lstrip("\ufeff").rstrip("\x1a\0").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BuildError(
            f"{name} is not source text: line {line} has a NUL. For SPIR-V, use program_from_spirv"
        )
    # Lone surrogates can't be passed on.
    return plain(text if text.isascii() else text.encode(errors="replace").decode())
