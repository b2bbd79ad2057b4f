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
from . import files, lexer
from . import options as _options

Defines: TypeAlias = tuple[tuple[str, str], ...]


class Source(NamedTuple):
    text: str
    path: str
    """It is empty for a source that was given as text."""
    defines: Defines
    include_dirs: tuple[str, ...]
    options: tuple[str, ...]
    """What the driver gets. Defines and folders never reach it, as drivers disagree on how to quote them."""
    software_images: bool = False
    """Its kernels take buffers for images, and integers for samplers."""

    @classmethod
    def from_arguments(
        cls, source: object, defines: object = None, include_dirs: object = (), options: object = ()
    ) -> Source:
        return cls.unread(source, defines, include_dirs, options).read()

    @classmethod
    def unread(cls, source: object, defines: object, include_dirs: object, options: object) -> Source:
        """Return what identifies a source, quickly. Until it is `read`, a file's text is its digest."""
        if isinstance(source, str):
            path, text = "", source
        elif isinstance(source, os.PathLike):
            path = _absolute(source)
            text = files.fingerprint(path) or ""
        else:
            raise ArgumentError(
                f"a source is a str of OpenCL C or a Path to a file, not {type(source).__name__}; "
                "for SPIR-V, use program_from_spirv"
            )
        if defines is not None and not isinstance(defines, Mapping):
            raise ArgumentError(f"defines maps names to values; got {type(defines).__name__}")
        macros, listed, plain = _sorted_options(_options.split(options) if options != () else ())
        folders = [os.path.dirname(path)] if path else []
        folders += map(_absolute, (*_folders(include_dirs), *listed))
        return cls(text, path, _merged(macros, spell(defines)) if defines else macros, tuple(folders), plain)

    def read(self) -> Source:
        content = files.read_bytes(self.path) if self.path else self.text
        return self._replace(text=files.as_text(content, self.path or "the source"))

    @property
    def name(self) -> str:
        return self.path or "<source>"

    def with_defines(self, defines: Defines) -> Source:
        return self._replace(defines=_merged(self.defines, defines))


@functools.lru_cache(256)
def _sorted_options(options: tuple[_options.Option, ...]) -> tuple[Defines, tuple[str, ...], tuple[str, ...]]:
    """Return the macros, the folders, and the options for the driver."""
    macros: Defines = ()
    folders, plain = [], []
    for flag, value in options:
        if flag == "-I":
            folders.append(value)
        elif flag == "-D":
            name, equals, body = value.partition("=")
            macros = _merged(macros, ((_macro_name(name), _one_line(name, body) if equals else "1"),))
        elif flag == "-U" and any(_bare(name) == value for name, _ in macros):
            macros = tuple(each for each in macros if _bare(each[0]) != value)
        else:
            plain.append(flag + value)
    quiet = [] if "-Werror" in plain or "-w" in plain else ["-w"]  # drivers count warnings on the terminal
    return macros, tuple(folders), (*plain, *quiet)


def _merged(earlier: Defines, later: Defines) -> Defines:
    return tuple(sorted({_bare(name): (name, text) for name, text in earlier + later}.values()))


def _bare(name: str) -> str:
    """Return a macro's name without its parameters."""
    return name.partition("(")[0]


def spell(defines: Mapping[Any, object]) -> Defines:
    """Return each macro's name and text."""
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
        if params.endswith(")") and all(map(str.isidentifier, names)):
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
    """Return a macro's text without comments or newlines, so that it can't reach beyond its `#define`."""
    if text.isidentifier():
        return text
    text = files.as_text(text, f"the define {name}") + "\n"
    if not lexer.mask(f"{text}\n").endswith("\n"):
        raise ArgumentError(f"the define {name} has a comment that never ends")
    parts: list[str] = []
    position = 0
    for token in lexer.tokens(text):
        parts += " " * (token.start > position), text[token.start : token.end].replace("\\\n", "")
        position = token.end
    return "".join(parts).lstrip()


def _absolute(path: Any) -> str:
    return os.path.join(os.getcwd(), os.fsdecode(path)) if not os.path.isabs(path) else os.fsdecode(path)


def _folders(include_dirs: object) -> tuple[Any, ...]:
    if include_dirs == ():
        return ()
    if isinstance(include_dirs, str | os.PathLike):
        return (include_dirs,)
    if not isinstance(include_dirs, Iterable):
        raise ArgumentError(f"include_dirs must be a sequence, not {type(include_dirs).__name__}")
    folders = tuple(include_dirs)
    for folder in folders:
        if not isinstance(folder, str | os.PathLike):
            raise ArgumentError(f"include_dirs can't hold {folder!r}")
    return folders
