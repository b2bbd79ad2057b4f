"""Finds what a kernel does to each of its images, through any helpers, and with which samplers.

`read_imagef` on an image of integers is undefined, as are some samplers for some reads, and no driver says
so. A launch that knows the calls can.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from clang.cindex import CursorKind, TypeKind

from ..._base.signature import ImageRead
from . import tree
from .clang import Cursor, Unit
from .types import is_sampler

_BUILT_INS = {f"{verb}_image{suffix}" for verb in ("read", "write") for suffix in ("f", "i", "ui", "h")}

Value: TypeAlias = str | int | None
"""The name of one of the kernel's parameters, the flags of a sampler, or None for what is unknown."""


def find(unit: Unit, kernel: str) -> dict[str, tuple[str, list[ImageRead]]]:
    """Return `Param.image_calls` and `Param.image_reads` by the name of the parameter."""
    functions = tree.functions(unit)
    # Clang keeps a call that fits no overload. It may drop a statement with any other error.
    errors = [
        unit.offsets(each.offset)
        for each in unit.messages()
        if each.is_error and not each.text.startswith("no matching function")
    ]
    calls: dict[Value, set[str]] = {}
    reads: dict[Value, dict[ImageRead, None]] = {}
    in_doubt: set[Value] = set()
    pending: list[tuple[Cursor, tuple[Value, ...]]] = [
        (each, tuple(param.spelling for param in each.get_arguments()))
        for each in functions
        if each.spelling == kernel
    ]
    seen = set()
    while pending:
        function, values = pending.pop()
        if (visit := (function.hash, values)) in seen:
            continue
        seen.add(visit)
        start, end = unit.extent(function)
        if any(start <= at <= max(start, end) for at in errors):
            in_doubt.update(values)
        bound = {param.hash: value for param, value in zip(function.get_arguments(), values, strict=False)}
        for callee, arguments in tree.calls(function):
            passed = tuple(_value(each, bound) for each in arguments)
            if any(isinstance(each, str) for each in passed):
                pending += [(each, passed) for each in tree.definitions(callee, functions)]
            if callee.spelling in _BUILT_INS and passed:
                calls.setdefault(passed[0], set()).add(callee.spelling)
                if callee.spelling.startswith("read") and len(passed) > 2:
                    read = ImageRead(callee.spelling, passed[1] or 0, _is_integer(arguments[2]))
                    reads.setdefault(passed[0], {})[read] = None
    return {
        name: ("" if name in in_doubt else " ".join(sorted(names)), list(reads.get(name, ())))
        for name, names in calls.items()
        if isinstance(name, str)
    }


def _value(argument: Cursor, bound: Mapping[int, Value]) -> Value:
    """Follow an image or a sampler back through variables, to a parameter or a constant."""
    expression, seen = tree.bare(argument), set()
    while expression.kind == CursorKind.DECL_REF_EXPR and (declared := expression.referenced):
        if declared.kind == CursorKind.PARM_DECL:
            is_opaque = declared.type.get_canonical().kind.spelling.startswith("OCL")
            return bound.get(declared.hash) if is_opaque else None
        children = list((declared.get_definition() or declared).get_children())
        if not is_sampler(declared.type) or not children or declared.hash in seen:
            break
        seen.add(declared.hash)
        expression = tree.bare(children[-1])
    return tree.integer(expression) if is_sampler(argument.type) else None


def _is_integer(coordinate: Cursor) -> bool:
    type_ = coordinate.type.get_canonical()
    return bool((type_.element_type if type_.kind == TypeKind.EXTVECTOR else type_).kind == TypeKind.INT)
