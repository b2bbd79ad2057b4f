"""Finds and reads the headers that a source may include."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from .._base.errors import BuildError
from . import _files, _lexer
from .cache import digest

_INCLUDE = re.compile(r'#[ \t]*include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>)')
_HAS_INCLUDE = re.compile(r'\b__has_include\s*\(\s*(?:"([^"\n]+)"|<([^>\n]+)>)\s*\)')


class Headers:
    """Every header that a text names, under any conditions, so that libclang reads none undecoded."""

    def __init__(self, include_dirs: Sequence[str]) -> None:
        self.include_dirs = include_dirs
        self.texts: dict[str, str] = {}
        """By real path."""
        self.files: dict[str, str | None] = {}
        """As in `Outline`."""

    def scan(self, text: str, path: str) -> str:
        """Load what a text includes. Return it with `__has_include` answered, which the driver can't do."""
        pending: list[str] = []
        text = self._follow(text, path, pending)
        self._load(pending)
        return text

    def add(self, path: str, includer: str) -> None:
        """Load a header that a macro named."""
        for folder in (os.path.dirname(includer), *self.include_dirs):
            if path.startswith(os.path.join(folder, "")):
                self._find(path[len(folder) :].lstrip(os.sep), includer)
        self._load([path])

    def _load(self, pending: list[str]) -> None:
        while pending:
            path = pending.pop()
            real = os.path.realpath(path)
            if real in self.texts and path in self.files:
                continue
            text = _read(path)
            self.files[path] = digest(text)
            if real not in self.texts:
                self.texts[real] = self._follow(text, path, pending)

    def _follow(self, text: str, path: str, pending: list[str]) -> str:
        def find(found: re.Match[str]) -> str | None:
            if header := self._find(found[1] or found[2], path if found[1] else ""):
                pending.append(header)
            return header

        for found in _INCLUDE.finditer(text):
            find(found)
        return _HAS_INCLUDE.sub(lambda found: "1" if find(found) else "0", text)

    def _find(self, name: str, includer: str) -> str | None:
        beside = [os.path.dirname(includer)] if includer or os.path.isabs(name) else []
        for folder in (*beside, *self.include_dirs):
            path = os.path.join(folder, name)
            if _exists(path):
                return path
            self.files[path] = None
        return None


def unchanged(files: Mapping[str, str | None]) -> bool:
    return all((digest(_read(path)) if _exists(path) else None) == known for path, known in files.items())


def _exists(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)


def _read(path: str) -> str:
    """An unreadable header is an error only if it turns out to be included."""
    try:
        return _files.read_text(path)
    except BuildError as error:
        return f"#error {_lexer.quote(str(error))}\n"
