"""Rewrites a kernel to take, as arguments, what a backend can't give it: offsets of views, or of the grid.

The kernel keeps its name, its lines, its attributes and its body. A wrapper that called the original would be
simpler, but what becomes of a called kernel's `local` variables is up to the driver. What is put into the
user's text has only reserved names, which a prelude defines before any macro of the user's exists.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from clang.cindex import CursorKind

from . import lexer, tree
from .clang import Cursor, Dialect, Unit, presumed
from .expansion import Group, expand, groups
from .lexer import Edit
from .parsed import Signature, Variant

# `get_global_linear_id` is not among them, since it takes the offset away again.
SEE_THE_ORIGIN = frozenset({"get_global_id", "get_global_offset"})

# A compiler has dropped an offset that was added to a plain `char *`, for a struct that starts with a `char`.
_PRELUDE = """
typedef ulong __xb_ulong; typedef struct { char __xb_value; } __xb_byte;
typedef __global __xb_byte *__xb_global_bytes; typedef __global void *__xb_global_pointer;
typedef __constant __xb_byte *__xb_constant_bytes; typedef __constant void *__xb_constant_pointer;
"""
_ORIGIN = ("__xb_origin0", "__xb_origin1", "__xb_origin2")
_ORIGIN_ARGUMENTS = ", ".join(_ORIGIN)
# Each name leads to a macro with no function behind it, so `(get_global_id)(0)` is an error, not a wrong id.
_ORIGIN_PRELUDE = f"""
size_t __xb_offset_at(uint d, ulong x, ulong y, ulong z) {{ return d > 2 ? 0 : d > 1 ? z : d ? y : x; }}
size_t __xb_id_at(uint d, ulong x, ulong y, ulong z)
    {{ return get_global_id(d) + __xb_offset_at(d, x, y, z); }}
#define __XB_NO_CALL
#undef get_global_id
#undef get_global_offset
#define get_global_id __xb_global_id
#define get_global_offset __xb_global_offset
#define __xb_global_id(d) __xb_id_at(d, {_ORIGIN_ARGUMENTS})
#define __xb_global_offset(d) __xb_offset_at(d, {_ORIGIN_ARGUMENTS})
"""


class _MadeByMacro(Exception):
    """A token that must be edited is not in the text."""


def rewrite(
    text: str, dialect: Dialect, kernel: Signature, variant: Variant, helpers: Collection[str]
) -> str | None:
    """Return the variant, or None if macros are in the way. The global offset is passed on to `helpers`."""
    defined = {
        each.subject for each in lexer.directives(lexer.mask(text)) if each.name in ("define", "undef")
    }
    if variant.origin and not defined.isdisjoint([*SEE_THE_ORIGIN, *helpers]):
        return None
    for _ in range(2):
        unit, masked = tree.parse_leniently(text, dialect), lexer.mask(text)
        edits: list[Edit] = []
        hidden, counts = [], {name: set[bool]() for name in sorted(helpers)}
        for group in groups(unit, masked):
            for cursor in (each for each in group.cursors if each.kind == CursorKind.FUNCTION_DECL):
                try:
                    if cursor.spelling == kernel.name:
                        edits += _edit_kernel(unit, masked, cursor, kernel, variant)
                    elif cursor.spelling in counts:
                        counts[cursor.spelling].add(any(True for _ in cursor.get_arguments()))
                        edits += _edit_helper(unit, masked, cursor)
                except _MadeByMacro:
                    hidden.append(_head(masked, group))
        if not hidden:
            macros = "".join(_passing_origin(*each) for each in counts.items())
            return _PRELUDE + _ORIGIN_PRELUDE * variant.origin + macros + lexer.edit(text, edits)
        text = expand(text, dialect, hidden)
    return None


def _head(masked: str, group: Group) -> tuple[int, int]:
    """Return the range to expand so that a function's name, parameters and opening brace show."""
    head, brace, _ = masked[group.start : group.end].partition("{")
    if brace and len(group.cursors) == 1 and head.count("(") == head.count(")"):
        return group.start, group.start + len(head) + 1
    return group.start, group.end


def _name(unit: Unit, masked: str, cursor: Cursor) -> lexer.Token:
    token = next(lexer.tokens(masked, unit.offsets(cursor.location.offset)))
    if token.text != cursor.spelling:
        raise _MadeByMacro
    return token


def _add_params(unit: Unit, masked: str, function: Cursor, params: list[str]) -> Edit:
    name = _name(unit, masked, function)
    if (end := lexer.end_of_call(masked, name.start)) == name.end:
        raise _MadeByMacro
    listed = ", ".join(f"__xb_ulong {each}" for each in params)
    if any(True for _ in function.get_arguments()):
        return Edit(end - 1, end - 1, f", {listed}" * bool(params))
    return Edit(name.end, end, f"({listed}{lexer.blank(unit.text, masked, name.end, end)})")


def _edit_kernel(unit: Unit, masked: str, cursor: Cursor, kernel: Signature, variant: Variant) -> list[Edit]:
    """Rename each shifted pointer, and give its name to a variable of the same type."""
    edits, offsets, variables = [], [], ""
    for i, (argument, param) in enumerate(zip(cursor.get_arguments(), kernel.params, strict=False)):
        if variant.shifted and param.space in ("global", "constant"):
            offsets.append(f"__xb_offset{i}")
            if argument.spelling and cursor.is_definition():
                base, space = f"__xb_base{i}", f"__xb_{param.space}"
                edits.append(Edit(*_name(unit, masked, argument)[1:], base))
                address = f"({space}_pointer)(({space}_bytes){base} + {offsets[-1]})"
                variables += f"__typeof__({base}) {argument.spelling} = {address}; "
    edits.append(_add_params(unit, masked, cursor, offsets + [*_ORIGIN] * variant.origin))
    return [*edits, *_at_start_of_body(unit, masked, cursor, variables)] if variables else edits


def _at_start_of_body(unit: Unit, masked: str, function: Cursor, code: str) -> Iterator[Edit]:
    """Insert code before the first statement. That is after any pragma that must be first in its block."""
    if (block := tree.body(function)) is None:
        raise _MadeByMacro
    if (brace := next(lexer.tokens(masked, unit.extent(block)[0]))).text != "{":
        raise _MadeByMacro
    first = next(block.get_children(), None)
    start = unit.extent(first)[0] if first else brace.end
    if ";" in masked[brace.end : start]:  # clang has dropped a statement
        start = brace.end
    line = masked.rfind("\n", 0, start) + 1
    if first and line > brace.start and next(lexer.directives(masked, line, start + 1), None):
        yield Edit(
            line, line, f"{code}\n#line {presumed(first.extent.start)[1]}\n"
        )  # as before `#pragma unroll`
    else:
        yield Edit(start, start, code)


def _edit_helper(unit: Unit, masked: str, cursor: Cursor) -> list[Edit]:
    """Add the parameters, and hide the name from the macro that adds the arguments.

    Parentheses would hide it too, but a compiler has crashed on a kernel whose name is in them.
    """
    end = _name(unit, masked, cursor).end
    return [Edit(end, end, " __XB_NO_CALL"), _add_params(unit, masked, cursor, [*_ORIGIN])]


def _passing_origin(helper: str, takes_arguments: set[bool]) -> str:
    """Return the macro that adds the offset to each call. Older compilers lack `__VA_OPT__`."""
    comma = "__VA_OPT__(,)" if len(takes_arguments) > 1 else "," * (True in takes_arguments)
    return f"#undef {helper}\n#define {helper}(...) {helper}(__VA_ARGS__ {comma} {_ORIGIN_ARGUMENTS})\n"
