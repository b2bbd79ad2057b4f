"""Writes out what libclang's preprocessor decided: which headers were entered, and which branches taken.

Nothing is evaluated here. The texts are walked in step with libclang's record of what it skipped and entered.
"""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Mapping, Sequence

from . import files, lexer
from .clang import Inclusion, Offsets, Unit
from .conditions import CONDITIONS, Conditions
from .lexer import DIRECTIVE

_INCLUDES = ("include", "include_next", "import")
_DECIDED = (*CONDITIONS, "else", "endif", *_INCLUDES)
_SKIP = "#if 0\n#endif\n"


class OutOfStep(Exception):
    """The walk does not fit libclang's record, as after an error in a directive."""


def framed(text: str) -> str:
    """A text as libclang gets it.

    Its record does not say which inclusion of a file a skipped range is in. One at each end tells them apart.
    """
    return f"{_SKIP}#line 1\n{text}\n\n{_SKIP}"


def has_decisions(masked: str) -> bool:
    return any(map(_is_decided, DIRECTIVE.finditer(masked)))


def _is_decided(directive: re.Match[str]) -> bool:
    return directive[1] in _DECIDED or (directive[1], directive[2].strip()) == ("pragma", "once")


class _File:
    def __init__(self, text: str, offsets: Offsets) -> None:
        self.text, self.offsets, self.masked = text, offsets, lexer.mask(text)

    def end_of_line(self, offset: int) -> int:
        """Of the logical line."""
        return self.masked.index("\n", self.offsets(offset))


class Flattening:
    def __init__(self, unit: Unit, headers: Mapping[str, str], inclusions: Sequence[Inclusion]) -> None:
        """`headers` has the framed texts by real path."""
        self.conditions = Conditions()
        self._name, self._headers = unit.name, headers
        self._skipped, self._inclusions = deque(unit.skipped()), deque(inclusions)
        self._files = {unit.name: _File(unit.text, unit.offsets)}
        self._parts: list[str] = []
        self._size = 0

    def run(self) -> str:
        """The one text, with no include and no condition, and every line in its place."""
        self._walk(self._file(self._name), 1)
        if self._skipped or self._inclusions:
            raise OutOfStep
        return "".join([self.conditions.safeguards(), *self._parts])

    def hides(self, path: str, offset: int) -> bool:
        """Whether the place is in a directive that the driver won't see."""
        file = self._file(path)
        found = DIRECTIVE.match(file.masked, file.masked.rfind("\n", 0, max(0, file.offsets(offset))) + 1)
        return found is not None and found[1] in _DECIDED

    def _file(self, path: str) -> _File:
        if path not in self._files:
            text = self._headers.get(os.path.realpath(path), "")
            self._files[path] = _File(text, Offsets(text))
        return self._files[path]

    def _walk(self, file: _File, depth: int) -> None:
        written = position = 0
        while found := DIRECTIVE.search(file.masked, position):
            start, position = found.span()
            if self._skipped and start <= file.offsets(self._skipped[0][0]) < position:
                position = file.end_of_line(self._skipped.popleft()[1] - 1)
            self.conditions.note(file.text, file.masked, found, position)
            if not _is_decided(found):
                continue
            self._write(file.text[written:start])
            if found[1] in _INCLUDES and self._enters(file, found, depth):
                self._include(file, position, depth)
            else:
                self._write(lexer.newlines(file.text, start, position))
            written = position
        self._write(file.text[written:])

    def _enters(self, file: _File, directive: re.Match[str], depth: int) -> bool:
        """False for a header that is read only once."""
        if not self._inclusions or self._inclusions[0].depth != depth:
            return False
        return directive.start() <= file.offsets(self._inclusions[0].offset) <= directive.end()

    def _include(self, file: _File, end: int, depth: int) -> None:
        header = self._inclusions.popleft()
        self._write(f"#line 1 {lexer.quote(header.path)}\n")
        self._walk(self._file(header.path), depth + 1)
        line = header.line + file.text.count("\n", file.offsets(header.offset), end)
        self._write(f"#line {line + 1} {lexer.quote(header.includer)}")

    def _write(self, text: str) -> None:
        self._size += len(text)
        files.check_size(self._size, "the source, with its includes,")
        self._parts.append(text)
