"""Puts a source's headers in its text.

So the driver sees exactly what the cache key covers, and never a file's encoding or an awkward path.
libclang says which includes take effect.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._base.errors import BuildError
from . import _files, _lexer
from ._clang import Dialect, Offsets, Unit
from ._headers import Headers
from ._lexer import DIRECTIVE, Edit
from ._recipe import Recipe

_INCLUDES = ("include", "include_next", "import")
_MARKER = re.compile(r'\s*line\s+(\d+)\s*("(?:\\.|[^"\\])*")?')


class _File(NamedTuple):
    """One inclusion of a file, and those in it by their offsets."""

    path: str
    text: str
    offsets: Offsets
    included: dict[int, _File]


def flatten(
    recipe: Recipe, driver_macros: Callable[[Iterable[str]], str]
) -> tuple[str, Dialect, dict[str, str | None]]:
    """Return the one text, its dialect and the files read. `driver_macros` takes every text involved."""
    headers = Headers(recipe.include_dirs)
    defines = "".join(f"#define {name} {value}\n" for name, value in recipe.defines)
    text = f'#line 1 "<defines>"\n{defines}#line 1 {_lexer.quote(recipe.name)}\n'
    text += headers.scan(recipe.text, recipe.path) + "\n\n"
    while True:
        dialect = Dialect(recipe.options, driver_macros([text, *headers.texts.values()]))
        if not re.search(r"#\s*(include|import)", text):
            return text, dialect, headers.files
        # A folder that can't exist keeps the working directory out of the search.
        name = os.path.join(os.path.dirname(recipe.path) or os.devnull, "<source>")
        unit = Unit(
            text, dialect, name=name, headers=headers.texts, include_dirs=recipe.include_dirs, bodies=False
        )
        if root := _tree(unit, recipe, headers):
            _check_found(unit, recipe)
            return _inline(root), dialect, headers.files


def _tree(unit: Unit, recipe: Recipe, headers: Headers) -> _File | None:
    """None if libclang came upon a header that was not loaded yet."""
    stack = [_File(recipe.name, unit.text, unit.offsets, {})]
    size, complete = len(unit.text), True
    for inclusion in unit.native.get_includes():
        path = inclusion.include.name
        del stack[inclusion.depth :]
        real = os.path.realpath(path)
        if real not in headers.texts:
            headers.add(path, stack[-1].path if len(stack) > 1 else recipe.path)
            complete = False
        text = headers.texts[real]
        size += len(text)
        _files.check_size(size, f"{recipe.name}, with its includes,")
        file = _File(path, text, Offsets(text), {})
        stack[-1].included[stack[-1].offsets(inclusion.location.offset)] = file
        stack.append(file)
        if len(stack) > 190:  # clang gives up at 200
            raise BuildError(f"include cycle: {_cycle([each.path for each in stack])}; add an include guard")
    return stack[0] if complete else None


def _cycle(paths: list[str]) -> str:
    paths = [os.path.realpath(path) for path in paths]
    earlier = paths[-2::-1]
    length = earlier.index(paths[-1]) + 1 if paths[-1] in earlier else len(earlier)
    first = min(paths.index(path) for path in paths[-length:])
    return " -> ".join(paths[first : first + length + 1])


def _check_found(unit: Unit, recipe: Recipe) -> None:
    for error in unit.errors():
        if re.search("' file not found|cannot open file|FILENAME", error):
            searched = ", ".join(dict.fromkeys(recipe.include_dirs)) or "no folder; pass include_dirs"
            raise BuildError(f"{error}\nsearched {searched}", error)


def _inline(file: _File) -> str:
    text, masked = file.text, _lexer.mask(file.text)
    name, line, position = _lexer.quote(file.path), 1, 0
    edits = []
    for found in DIRECTIVE.finditer(masked):
        start, end = found.span()
        line, position = line + text.count("\n", position, end), end
        if marker := _MARKER.match(text, found.start(1)):
            name, line = marker[2] or name, int(marker[1]) - 1
        elif found[1] in _INCLUDES or (found[1], found[2].strip()) == ("pragma", "once"):
            header = next((each for at, each in file.included.items() if start <= at < end), None)
            replacement = _lexer.newlines(text, start, end)
            if header is not None:
                replacement = (
                    f"#line 1 {_lexer.quote(header.path)}\n{_inline(header)}\n\n#line {line + 1} {name}"
                )
            edits.append(Edit(start, end, replacement))
    return _lexer.edit(text, edits)
