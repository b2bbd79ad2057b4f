"""Finds what a kernel does to each of its images, through any helpers, and with which samplers.

`read_imagef` on an image of integers is undefined, as are some samplers for some reads, and no driver says
so. A launch that knows the calls can.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeAlias

from clang.cindex import CursorKind, TypeKind

from ..._base.signature import ImageRead
from . import tree
from .clang import Cursor, Unit

_BUILT_INS = {f"{verb}_image{suffix}" for verb in ("read", "write") for suffix in ("f", "i", "ui", "h")}

Values: TypeAlias = frozenset[str | int]
"""What an argument may be: parameters of the kernel, by name, and samplers, by their flags."""


def find(unit: Unit, kernel: str) -> dict[str, tuple[str, list[ImageRead]]]:
    """Return `Param.image_calls` and `Param.image_reads` by the name of the parameter."""
    functions = tree.functions(unit)
    # Clang keeps a call that fits no overload. It may drop a statement with any other error.
    errors = [
        unit.offsets(each.offset)
        for each in unit.messages()
        if each.is_error and not each.text.startswith("no matching function")
    ]
    calls: defaultdict[str, set[str]] = defaultdict(set)
    reads: defaultdict[str, set[ImageRead]] = defaultdict(set)
    in_doubt: set[str | int] = set()
    pending: list[tuple[Cursor, tuple[Values, ...]]] = [
        (each, tuple(frozenset([param.spelling]) for param in each.get_arguments()))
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
            in_doubt.update(*values)
        bound = {param.hash: value for param, value in zip(function.get_arguments(), values, strict=False)}
        for callee, arguments in tree.calls(function):
            if not any(passed := tuple(_values(each, bound) for each in arguments)):
                continue
            pending += [(each, passed) for each in tree.definitions(callee, functions)]
            for image in map(str, passed[0]) if (name := callee.spelling) in _BUILT_INS else ():
                calls[image].add(name)
                if name.startswith("read") and len(passed) > 2:
                    at_integers = _is_integer(arguments[2])
                    reads[image].update(ImageRead(name, each, at_integers) for each in passed[1] or [0])
    return {
        image: ("" if image in in_doubt else " ".join(sorted(names)), sorted(reads[image], key=str))
        for image, names in calls.items()
    }


def _values(argument: Cursor, bound: Mapping[int, Values]) -> Values:
    """Follow an image or a sampler back through variables and choices, to parameters and constants."""
    found: set[str | int] = set()
    pending, seen = [argument] if _is_opaque(argument) else [], set()
    while pending:
        expression = tree.bare(pending.pop())
        declared = expression.referenced if expression.kind == CursorKind.DECL_REF_EXPR else None
        if expression.kind == CursorKind.CONDITIONAL_OPERATOR:
            pending += list(expression.get_children())[1:]
        elif declared is None or not _is_opaque(declared):
            found.add(tree.integer(expression) or 0)
        elif declared.kind == CursorKind.PARM_DECL:
            found |= bound.get(declared.hash, frozenset())
        elif declared.hash not in seen:
            seen.add(declared.hash)
            pending += list((declared.get_definition() or declared).get_children())[-1:]
    return frozenset(found)


def _is_opaque(cursor: Cursor) -> bool:
    return bool(cursor.type.get_canonical().kind.spelling.startswith(("OCLImage", "OCLSampler")))


def _is_integer(coordinate: Cursor) -> bool:
    type_ = coordinate.type.get_canonical()
    return bool((type_.element_type if type_.kind == TypeKind.EXTVECTOR else type_).kind == TypeKind.INT)
