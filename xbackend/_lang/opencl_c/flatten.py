"""Writes out what libclang's preprocessor decided: which headers were entered, and which branches taken.

Nothing is evaluated here. The texts are walked in step with libclang's record of what it skipped and entered.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Mapping, Sequence

from . import files, lexer
from .clang import Inclusion, Offsets, Unit
from .conditions import CONDITIONS, Conditions
from .headers import INCLUDES
from .lexer import Directive

_DECIDED = (*CONDITIONS, "else", "endif", *INCLUDES)
_SKIP = "#if 0\n#endif\n"


class OutOfStep(Exception):
    """The walk does not fit libclang's record, as after an error in a directive."""


def framed(text: str) -> str:
    """Return a text as libclang gets it.

    Its record does not say which inclusion of a file a skipped range is in. One at each end tells them apart.
    """
    return f"{_SKIP}#line 1\n{text}\n\n{_SKIP}"


def has_decisions(masked: str) -> bool:
    return any(map(_is_decided, lexer.directives(masked)))


def _is_decided(directive: Directive) -> bool:
    return directive.name in _DECIDED or (directive.name, directive.rest.strip()) == ("pragma", "once")


class _File:
    def __init__(self, text: str, offsets: Offsets) -> None:
        self.text, self.offsets, self.masked = text, offsets, lexer.mask(text)

    def end_of_line(self, offset: int) -> int:
        """Return the end of the line that has this byte, with any continuation lines."""
        return self.masked.index("\n", self.offsets(offset))


class Flattening:
    def __init__(
        self, unit: Unit, headers: Mapping[str, str], inclusions: Sequence[Inclusion], conditions: Conditions
    ) -> None:
        """`headers` has the framed texts by real path."""
        self.conditions = conditions
        self._name, self._headers = unit.name, headers
        self._skipped, self._inclusions = deque(unit.skipped()), deque(inclusions)
        self._files = {unit.name: _File(unit.text, unit.offsets)}
        self._parts: list[str] = []
        self._size = 0

    def run(self) -> str:
        """Return the one text, with no include and no condition, and every line in its place."""
        self._walk(self._file(self._name), 1)
        if self._skipped or self._inclusions:
            raise OutOfStep
        return "".join([self.conditions.safeguards(), *self._parts])

    def hides(self, path: str, offset: int) -> bool:
        """Return whether the place is in a directive that the driver won't see."""
        file = self._file(path)
        start = file.masked.rfind("\n", 0, max(0, file.offsets(offset))) + 1
        found = next(lexer.directives(file.masked, start), None)
        return found is not None and found.start == start and found.name in _DECIDED

    def _file(self, path: str) -> _File:
        if path not in self._files:
            text = self._headers.get(os.path.realpath(path), "")
            self._files[path] = _File(text, Offsets(text))
        return self._files[path]

    def _walk(self, file: _File, depth: int) -> None:
        written = position = 0
        while found := next(lexer.directives(file.masked, position), None):
            start, position = found.start, found.end
            if self._skipped and start <= file.offsets(self._skipped[0][0]) < position:
                position = file.end_of_line(self._skipped.popleft()[1] - 1)
            self.conditions.note(file.text, file.masked, found, position)
            if not _is_decided(found):
                continue
            self._write(file.text[written:start])
            if found.name in INCLUDES and self._enters(file, found, depth):
                self._include(file, position, depth)
            else:
                self._write(lexer.newlines(file.text, start, position))
            written = position
        self._write(file.text[written:])

    def _enters(self, file: _File, directive: Directive, depth: int) -> bool:
        """Return whether libclang entered this include. It skips a header that is to be read only once."""
        if not self._inclusions or self._inclusions[0].depth != depth:
            return False
        return directive.start <= file.offsets(self._inclusions[0].offset) <= directive.end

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
