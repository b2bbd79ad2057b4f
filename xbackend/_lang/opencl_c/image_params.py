"""Recognizes image and sampler parameters, and finds what a kernel does to each image.

`read_imagef` on an image of integers is undefined, and no driver says so. Knowing the calls lets a launch.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from clang.cindex import CursorKind

from ..._base.signature import Param
from . import lexer
from .clang import Dialect, Type, Unit, printed
from .parsed import Signature

_IMAGE = re.compile(r"(?:__(read_only|write_only|read_write) )?image([123])d_t$")
_ACCESS: dict[str, Literal["r", "w", "rw"]] = {"read_only": "r", "write_only": "w", "read_write": "rw"}
_BUILT_IN = re.compile(r"(?:read|write)_image(?:f|i|ui|h)$")
_TOKEN = re.compile(r"(\w*)\(|[),]|\w+")
# How clang prints a call that it finds fault with, such as a write to a read-only image.
_FAULTY_CALL = re.compile(r"<recovery-expr>\((\w+), ")
_MISFIT = re.compile(r"no matching function for call to '(?:read|write)_image")
_UNKNOWN = "?"


class _Function(NamedTuple):
    params: list[str]
    passes: set[tuple[str, str, int]]
    """Each name that its body passes to a function, with that function and the position."""


def opaque_param(type_: Type) -> Param | None:
    """For an image or a sampler, with no name yet; None for any other type."""
    spelling = type_.get_canonical().spelling
    if spelling.endswith("sampler_t"):
        return Param("", "private", None, "r", "sampler_t", is_sampler=True)
    if found := _IMAGE.search(spelling):
        qualifier, ndim = found[1] or "read_only", int(found[2])
        return Param("", "private", None, _ACCESS[qualifier], f"{qualifier} image{ndim}d_t", image_ndim=ndim)
    return None


def with_image_calls(kernels: dict[str, Signature], text: str, dialect: Dialect) -> dict[str, Signature]:
    """Fill in `Param.image_calls`. A source with images is parsed again, with the built-in functions."""
    if not any(param.image_ndim for kernel in kernels.values() for param in kernel.params):
        return kernels
    functions: dict[str, list[_Function]] = {}  # several if overloaded
    unit = Unit(text, dialect, builtins=True)
    errors = [
        unit.offsets(each.offset)
        for each in unit.messages()
        if each.is_error and not _MISFIT.match(each.text)
    ]
    for start, end, cursor in unit.declarations():
        if cursor.kind == CursorKind.FUNCTION_DECL and cursor.is_definition():
            params = list(cursor.get_arguments())
            if any(opaque_param(param.type) for param in params):
                passes = set(_passes(printed(cursor, body=True)))
                if any(start <= at <= max(start, end) for at in errors):  # clang drops such statements
                    passes |= {(param.spelling, _UNKNOWN, 0) for param in params}
                function = _Function([param.spelling for param in params], passes)
                functions.setdefault(cursor.spelling, []).append(function)

    def noted(kernel: Signature) -> Signature:
        params = (
            param._replace(image_calls=" ".join(_calls(functions, kernel.name, i)))
            if param.image_ndim
            else param
            for i, param in enumerate(kernel.params)
        )
        return kernel._replace(params=tuple(params))

    return {name: noted(kernel) for name, kernel in kernels.items()}


def _passes(definition: str) -> Iterator[tuple[str, str, int]]:
    calls = [("", 0)]  # those that are open, each at an argument
    for token in _TOKEN.finditer(_FAULTY_CALL.sub(r"\1(", lexer.mask(definition)).partition("{")[2]):
        callee, position = calls[-1]
        if token[0] == "(":
            calls.append((callee, position))
        elif token[1]:
            calls.append((token[1], 0))
        elif token[0] == ")":
            del calls[max(1, len(calls) - 1) :]
        elif token[0] == ",":
            calls[-1] = callee, position + 1
        elif callee:
            yield token[0], callee, position


def _calls(functions: Mapping[str, list[_Function]], kernel: str, index: int) -> list[str]:
    """The built-in functions that a parameter reaches, through any helpers; none if that is in doubt."""
    reached = {(kernel, index)}
    pending = [*reached]
    while pending:
        name, index = pending.pop()
        for function in functions.get(name, ()):
            param = function.params[index : index + 1]
            new = {(callee, position) for passed, callee, position in function.passes if passed in param}
            pending += new - reached
            reached |= new
    if (_UNKNOWN, 0) in reached:
        return []
    return sorted(name for name, position in reached if not position and _BUILT_IN.match(name))
