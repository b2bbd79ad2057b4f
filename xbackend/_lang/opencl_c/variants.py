"""Rewrites a kernel to take, as arguments, what a backend can't give it: offsets of views, or of the grid.

The kernel keeps its name, its lines and its body. A wrapper that called the original would be simpler, but
what becomes of a called kernel's `local` variables is up to the driver.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from clang.cindex import CursorKind

from . import frontend, lexer
from .clang import Cursor, Dialect, Unit, printed
from .frontend import Group
from .lexer import DIRECTIVE, Edit
from .parsed import Signature, Variant
from .signatures import body
from .types import ARRAYS

# `get_global_linear_id` is not among them: it takes the offset away again.
SEE_THE_ORIGIN = frozenset({"get_global_id", "get_global_offset"})

_ORIGIN = ("xb_origin0", "xb_origin1", "xb_origin2")
_ORIGIN_PARAMS = ", ".join(f"ulong {name}" for name in _ORIGIN)
_ORIGIN_ARGUMENTS = ", ".join(_ORIGIN)
# Each name leads to a macro with no function behind it, so `(get_global_id)(0)` is an error, not a wrong id.
_ORIGIN_PRELUDE = f"""
size_t xb_offset_at(uint d, ulong x, ulong y, ulong z) {{ return d == 0 ? x : d == 1 ? y : d == 2 ? z : 0; }}
size_t xb_id_at(uint d, ulong x, ulong y, ulong z) {{ return get_global_id(d) + xb_offset_at(d, x, y, z); }}
#define XB_NO_CALL
#undef get_global_id
#undef get_global_offset
#define get_global_id xb_global_id
#define get_global_offset xb_global_offset
#define xb_global_id(d) xb_id_at(d, {_ORIGIN_ARGUMENTS})
#define xb_global_offset(d) xb_offset_at(d, {_ORIGIN_ARGUMENTS})
"""


def rewrite(
    text: str, dialect: Dialect, kernel: Signature, variant: Variant, helpers: Collection[str]
) -> str | None:
    """`helpers` are the functions that the global offset must reach. None if macros are in the way."""
    if variant.origin and not SEE_THE_ORIGIN.union(helpers).isdisjoint(_redefined(text)):
        return None
    for _ in range(2):
        masked, unit = lexer.mask(text), Unit(text, dialect)
        edits, hidden, macros = [], [], {}
        for group, cursor in _functions(unit, masked, {kernel.name, *helpers}):
            if cursor.spelling == kernel.name:
                edit = _edit_kernel(unit, masked, group, cursor, kernel, variant)
            else:
                edit = _edit_helper(unit, masked, cursor)
                macros[cursor.spelling] = _passing_origin(cursor)
            if edit is not None:
                edits.append(edit)
            elif (head := _head_range(unit, masked, group, cursor)) not in hidden:
                hidden.append(head)
        if not hidden:
            return _ORIGIN_PRELUDE * variant.origin + "".join(macros.values()) + lexer.edit(text, edits)
        text = frontend.expand(text, dialect, hidden)
    return None


def _redefined(text: str) -> set[str]:
    """The names that the text's own directives would take from the macros that pass the offset on."""
    rests = (rest for kind, rest in DIRECTIVE.findall(lexer.mask(text)) if kind in ("define", "undef"))
    return {name for rest in rests for name in lexer.IDENTIFIER.findall(rest)[:1]}


def _functions(unit: Unit, masked: str, names: Collection[str]) -> Iterator[tuple[Group, Cursor]]:
    for group in frontend.groups(unit, masked):
        for cursor in group.cursors:
            if cursor.kind == CursorKind.FUNCTION_DECL and cursor.spelling in names:
                yield group, cursor


def _brace(unit: Unit, masked: str, group: Group, cursor: Cursor) -> int | None:
    """The end of the brace that opens the body, unless a macro makes it."""
    block = body(cursor)
    if block is None or len(group.cursors) > 1:
        return None
    found = re.compile(r"\{|<%").match(masked, unit.extent(block)[0])
    return found.end() if found else None


def _head_range(unit: Unit, masked: str, group: Group, cursor: Cursor) -> Group:
    """As little as will show the function's head when it is expanded."""
    directive = DIRECTIVE.search(masked, group.start, group.end)
    end = _brace(unit, masked, group, cursor) or (directive.start() if directive else group.end)
    return Group(group.start, end, [])


def _edit_kernel(
    unit: Unit, masked: str, group: Group, cursor: Cursor, kernel: Signature, variant: Variant
) -> Edit | None:
    if not cursor.is_definition() and len(group.cursors) == 1:  # the prototype no longer fits
        return Edit(group.start, group.end, lexer.blank(unit.text, masked, group.start, group.end))
    if (end := _brace(unit, masked, group, cursor)) is None:
        return None
    return Edit(
        group.start, end, lexer.blank(unit.text, masked, group.start, end) + _head(cursor, kernel, variant)
    )


def _head(cursor: Cursor, kernel: Signature, variant: Variant) -> str:
    """The declaration, the opening brace, and variables in place of shifted pointers."""
    params, offsets, variables = [], [], []
    for i, (argument, param) in enumerate(zip(cursor.get_arguments(), kernel.params, strict=True)):
        declaration = printed(argument)
        if param.space == "private" and param.dtype is None:  # clang misprints an image's qualifiers
            declaration = f"{argument.type.spelling.replace('__private', '')} {param.name}"
        if not variant.shifted or param.space not in ("global", "constant"):
            params.append(declaration)
            continue
        if argument.type.kind in ARRAYS:
            declaration = f"__typeof__({argument.type.element_type.spelling}) *{param.name}"
        const = "const " * ((param.space, param.access) == ("global", "r"))
        restrict = "restrict " * argument.type.get_canonical().is_restrict_qualified()
        params.append(f"{const}__{param.space} char *{restrict}xb_base{i}")
        offsets.append(f"ulong xb_offset{i}")
        if argument.spelling:
            variables.append(f"{declaration} = (__{param.space} void *)(xb_base{i} + xb_offset{i});")
    attributes = re.findall(r"__attribute__\(\(\w+_(?:hint|sub_group_size)\([^()]*\)\)\)", printed(cursor))
    if kernel.required_local_size:
        attributes.append(f"__attribute__((reqd_work_group_size{kernel.required_local_size}))")
    listed = ", ".join(params + offsets + [_ORIGIN_PARAMS] * variant.origin)
    return " ".join(["__kernel", *attributes, f"void {kernel.name}({listed}) {{", *variables])


def _edit_helper(unit: Unit, masked: str, cursor: Cursor) -> Edit | None:
    """Add the parameters, and hide the name from the macro that adds the arguments.

    Parentheses would hide it too, but Intel's compiler crashes on a kernel whose name is in them.
    """
    name, start = cursor.spelling, unit.offsets(cursor.location.offset)
    opening = re.compile(rf"{re.escape(name)}\s*\(").match(masked, start)
    if opening is None:
        return None
    end = frontend.end_of_call(masked, start) - 1
    if any(True for _ in cursor.get_arguments()):
        return Edit(start, end, f"{name} XB_NO_CALL{unit.text[start + len(name) : end]}, {_ORIGIN_PARAMS}")
    return Edit(start, end, f"{name} XB_NO_CALL({_ORIGIN_PARAMS}{lexer.blank(unit.text, masked, start, end)}")


def _passing_origin(helper: Cursor) -> str:
    name = helper.spelling
    params, passed = ("...", "__VA_ARGS__, ") if any(True for _ in helper.get_arguments()) else ("", "")
    return f"#undef {name}\n#define {name}({params}) {name}({passed}{_ORIGIN_ARGUMENTS})\n"
