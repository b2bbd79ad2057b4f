"""Finds and reads the headers that a source may include."""

from __future__ import annotations

import contextlib
import importlib.util
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..._base.errors import BuildError
from . import files as _files
from . import lexer

_OWN_HEADERS = str(Path(__file__).parents[2] / "include")
INCLUDES = ("include", "include_next", "import")


class Headers:
    """The headers that were read, and the places where a new file would change the program."""

    def __init__(self, include_dirs: Sequence[str]) -> None:
        self.include_dirs = include_dirs
        self.texts: dict[str, str] = {}
        """The text of each header, by its real path."""
        self.files: dict[str, str | None] = {}
        """As in `ParsedSource`."""

    def foresee(self, text: str, path: str) -> None:
        """Load what a text seems to include, so that libclang needs few rounds and reads little undecoded."""
        self._load(self._named(text, path))

    def add(self, path: str, includer: str) -> None:
        """Load a header that libclang entered."""
        rivals = [
            rival
            for folder in (os.path.dirname(includer), *self.include_dirs)
            if path.startswith(os.path.join(folder, ""))
            for rival in self._find(path[len(folder) :].lstrip(os.sep), includer)
        ]
        self._load([*rivals, path])

    def _load(self, pending: list[str]) -> None:
        while pending:
            if self.files.get(path := pending.pop()) is not None:
                continue
            self.files[path], text = _files.fingerprint(path) or "", _read(path)
            if (real := os.path.realpath(path)) not in self.texts:
                self.texts[real] = text
                pending += self._named(text, path)

    def _named(self, text: str, path: str) -> list[str]:
        """Return the headers that a text names in quotes or angle brackets, whatever its conditions are."""
        found = []
        for directive in lexer.directives(lexer.mask(text)):
            rest = text[directive.end - len(directive.rest) : directive.end].strip()
            if directive.name in INCLUDES and rest.startswith(('"', "<")):
                name = rest[1:].partition('"' if rest[0] == '"' else ">")[0]
                found += self._find(name, path if rest[0] == '"' else "")
        return found

    def _find(self, name: str, includer: str) -> list[str]:
        """Return every file of that name, since `#include_next` goes past the first."""
        beside = [os.path.dirname(includer)] if includer or os.path.isabs(name) else []
        paths = [os.path.join(folder, name) for folder in (*beside, *self.include_dirs)]
        found = list(filter(_exists, paths))
        self.files.update((path, None) for path in paths if path not in found)
        return found


def bundled_dirs() -> tuple[str, ...]:
    """Return the folders that are searched after the user's: xbackend's headers, then pyopencl's."""
    folders = [_OWN_HEADERS]
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec("pyopencl"):
            folders += [os.path.join(folder, "cl") for folder in spec.submodule_search_locations or ()]
    return tuple(folders)


def own_includes(paths: Iterable[str]) -> set[str]:
    """Return an `#include` line for each of these headers that is one of xbackend's public ones."""
    folder = Path(_OWN_HEADERS, "xbackend")
    return {f"#include <xbackend/{path.name}>\n" for path in map(Path, paths) if path.parent == folder}


def unchanged(files: Mapping[str, str | None]) -> bool:
    return all(_files.fingerprint(path) == known for path, known in files.items())


def _exists(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)


def _read(path: str) -> str:
    """Return a header's text. One that can't be read is an error only if it turns out to be included."""
    try:
        return _files.as_text(_files.read_bytes(path), path)
    except BuildError as error:
        return f"#error {lexer.quote(str(error))}\n"
