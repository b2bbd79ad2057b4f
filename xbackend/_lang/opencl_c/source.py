"""The arguments of `Context.program`, checked and in one form."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._base.ctype import ctype
from ..._base.errors import ArgumentError
from . import files
from . import options as _options
from .lexer import COMMENT_OR_LITERAL, IDENTIFIER

Defines: TypeAlias = tuple[tuple[str, str], ...]


class Source(NamedTuple):
    text: str
    path: str
    """Empty for a source that was given as text."""
    defines: Defines
    include_dirs: tuple[str, ...]
    options: tuple[str, ...]
    """For the driver. Defines and folders never reach it, as drivers disagree on how to quote them."""
    software_images: bool = False
    """Its kernels take buffers for images, and integers for samplers."""
    strings: tuple[tuple[str, str, str], ...] = ()
    """For each option like `-DS="abc"`: the name, and the text without and with its quotes."""

    @classmethod
    def from_arguments(
        cls, source: object, defines: object = None, include_dirs: object = (), options: object = ()
    ) -> Source:
        if isinstance(source, str):
            path, text = "", files.normalize(source, "the source")
        elif isinstance(source, os.PathLike):
            path = _absolute(source)
            text = files.read_text(path)
        else:
            raise ArgumentError(
                f"a source is a str of OpenCL C or a Path to a file, not {type(source).__name__}; "
                "for SPIR-V, use program_from_spirv"
            )
        if defines is not None and not isinstance(defines, Mapping):
            raise ArgumentError(f"defines maps names to values; got {type(defines).__name__}")
        if isinstance(include_dirs, str | os.PathLike):
            include_dirs = [include_dirs]
        folders = [os.path.dirname(path)] if path else []
        folders += map(_absolute, _folders(include_dirs))
        macros: Defines = ()
        plain, strings = [], []
        for flag, value, as_string in _options.split(options):
            if flag == "-I":
                folders.append(_absolute(value))
            elif flag == "-D":
                name, equals, body = value.partition("=")
                macro = _macro_name(name), _one_line(name, body) if equals else "1"
                macros = _merged(macros, (macro,))
                strings += [(*macro, _one_line(name, as_string))] if as_string else []
            elif (
                flag == "-U" and (rest := tuple(each for each in macros if _bare(each[0]) != value)) != macros
            ):
                macros = rest
            else:
                plain.append(flag + value)
        # Drivers count warnings aloud on the terminal.
        quiet = [] if "-Werror" in plain or "-w" in plain else ["-w"]
        macros = _merged(macros, spell(defines or {}))
        return cls(text, path, macros, tuple(folders), (*plain, *quiet), strings=tuple(strings))

    @property
    def name(self) -> str:
        return self.path or "<source>"

    def with_defines(self, defines: Defines) -> Source:
        return self._replace(defines=_merged(self.defines, defines))

    def with_strings(self) -> Source:
        """The other reading of its options, in which quotes make C strings."""
        return self.with_defines(
            tuple((name, quoted) for name, bare, quoted in self.strings if (name, bare) in self.defines)
        )


def _merged(earlier: Defines, later: Defines) -> Defines:
    return tuple(sorted({_bare(name): (name, text) for name, text in earlier + later}.values()))


def _bare(name: str) -> str:
    """A macro's name, without its parameters."""
    return name.partition("(")[0]


def spell(defines: Mapping[Any, object]) -> Defines:
    """Each macro's name and text."""
    pairs = [
        (_remembered if isinstance(value, _REMEMBERED) else _macro)(name, value)
        for name, value in defines.items()
    ]
    return tuple(sorted(pairs))


def _macro(name: str, value: object) -> tuple[str, str]:
    return _macro_name(name), _macro_text(name, value)


# `specialize` may be in a hot loop. Floats are left out, as 0.0 equals -0.0.
_REMEMBERED = (np.dtype, type, int, str)
_remembered: Callable[[str, object], tuple[str, str]] = functools.lru_cache(4096, typed=True)(_macro)


def _macro_name(name: object) -> str:
    if isinstance(name, str):
        if name.isascii() and name.isidentifier():
            return name
        head, _, params = name.partition("(")
        names = [head, *filter(None, params[:-1].replace(" ", "").removesuffix("...").split(","))]
        if params.endswith(")") and all(map(IDENTIFIER.fullmatch, names)):
            return name
    raise ArgumentError(f"{name!r} can't be the name of a macro")


def _macro_text(name: str, value: object) -> str:
    if isinstance(value, str):
        return _one_line(name, value)
    if isinstance(value, np.dtype | type):
        return ctype(value)
    if value is None:
        return "1"
    if isinstance(value, int | np.integer | np.bool_):
        number = int(value)
        if not -(2**63) <= number < 2**64:
            raise ArgumentError(f"the define {name} is {number}, which fits no OpenCL C integer")
        if number == -(2**63):  # C has no negative literals, and the positive one is too large
            return f"({number + 1} - 1)"
        return f"{number}UL" if number >= 2**63 else str(number)
    if isinstance(value, float | np.floating):
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return repr(float(value)) + "f" * isinstance(value, np.float32 | np.float16)
    raise ArgumentError(f"the define {name} must be text, a number or a dtype, not {type(value).__name__}")


def _one_line(name: str, text: str) -> str:
    """A macro's text, such that it can't reach beyond its `#define`."""
    if text.isidentifier():
        return text
    text = files.normalize(text, f"the define {name}") + "\n"
    for found in reversed(list(COMMENT_OR_LITERAL.finditer(text))):
        if found[0].startswith("/*") and not found[0][2:].endswith("*/"):
            raise ArgumentError(f"the define {name} has a comment that never ends")
        if found[0][0] not in "\"'":
            text = f"{text[: found.start()]} {text[found.end() :]}"
    return text.replace("\n", " ").rstrip("\\ \t").lstrip()


def _absolute(path: Any) -> str:
    return os.path.join(os.getcwd(), os.fsdecode(path)) if not os.path.isabs(path) else os.fsdecode(path)


def _folders(include_dirs: object) -> list[Any]:
    if not isinstance(include_dirs, Iterable):
        raise ArgumentError(f"include_dirs must be a sequence, not {type(include_dirs).__name__}")
    folders = list(include_dirs)
    for folder in folders:
        if not isinstance(folder, str | os.PathLike):
            raise ArgumentError(f"include_dirs can't hold {folder!r}")
    return folders
