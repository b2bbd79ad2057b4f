"""Reads source files as people save them."""

from __future__ import annotations

import functools
import os
import stat
import time

from ..._base.digest import digest
from ..._base.errors import BuildError
from ..._base.lazy import preload
from .lexer import plain

SIZE_LIMIT = 64 << 20

# C itself is ASCII, so the one-byte encodings serve for any other whose letters are only in comments.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_SETTLED_NS = 2 * 10**9  # some file systems keep times to two seconds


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


def fingerprint(path: str) -> str | None:
    """Return the digest of a file's bytes, None if there is no file, or "" if it can't be read."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if stat.S_ISDIR(status.st_mode):
        return None
    # Two changes within one tick of the clock leave the same times, so a fresh file is read each time.
    is_settled = time.time_ns() - max(status.st_ctime_ns, status.st_mtime_ns) > _SETTLED_NS
    read = _digest if is_settled else _digest.__wrapped__
    return read(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(4096)
def _digest(path: str, *status: int) -> str:
    try:
        return digest(read_bytes(path))
    except BuildError:
        return ""


def as_text(source: str | bytes, name: str) -> str:
    """Return a source with plain newlines and spelling, and without what compilers stop at."""
    check_size(len(source), name)
    text = source if isinstance(source, str) else _decode(source)
    text = text.lstrip("\ufeff").rstrip("\x1a\0").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BuildError(
            f"{name} is not source text: line {line} has a NUL. For SPIR-V, use program_from_spirv"
        )
    # Lone surrogates can't be passed on.
    return plain(text if text.isascii() else text.encode(errors="replace").decode())


def _decode(data: bytes) -> str:
    preload("charset_normalizer")
    from charset_normalizer import from_bytes

    # Code is not prose, so no amount of punctuation rules an encoding out. Latin-1 then always fits.
    return str(from_bytes(data, threshold=1e9, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best())
