"""Rewrites a kernel to take a byte offset for each of its buffers.

The body stays in the kernel itself. A wrapper that called the original would be simpler, but what becomes of
a called kernel's `local` variables is up to the driver.
"""

from __future__ import annotations

import re

from clang.cindex import CursorKind

from . import _frontend, _lexer
from ._clang import Cursor, Dialect, Unit, printed
from ._lexer import Edit
from ._outline import Signature
from ._signatures import ARRAYS


def shifted(text: str, dialect: Dialect, kernel: Signature, new_name: str) -> str | None:
    """None if a macro hides the start of the body and can't be expanded."""
    for _ in range(2):
        masked, unit = _lexer.mask(text), Unit(text, dialect)
        group, cursor = next(
            (group, cursor)
            for group in _frontend.groups(unit, masked)
            for cursor in group.cursors
            if cursor.spelling == kernel.name and _frontend.is_function(cursor)
        )
        bodies = [child for child in cursor.get_children() if child.kind == CursorKind.COMPOUND_STMT]
        brace = unit.extent(bodies[-1])[0] if bodies else group.start
        if masked[brace] == "{" and len(group.cursors) == 1:
            head = _head(cursor, kernel, new_name)
            # The old head's directives come first: its conditions may enclose the new one's place.
            replacement = _lexer.blank(text, masked, group.start, brace) + head
            return _lexer.edit(text, [Edit(group.start, brace + 1, replacement)])
        text = _frontend.expand(text, dialect, [group])
    return None


def _head(cursor: Cursor, kernel: Signature, new_name: str) -> str:
    """The declaration, the opening brace, and variables in place of the pointers."""
    params, offsets, variables = [], [], []
    for i, (argument, param) in enumerate(zip(cursor.get_arguments(), kernel.params, strict=True)):
        if param.space not in ("global", "constant"):
            params.append(printed(argument))
            continue
        declaration = printed(argument)
        if argument.type.kind in ARRAYS:
            declaration = f"__typeof__({argument.type.element_type.spelling}) *{param.name}"
        byte = (
            "const global char" if (param.space, param.access) == ("global", "r") else f"{param.space} char"
        )
        restrict = "restrict " * argument.type.get_canonical().is_restrict_qualified()
        params.append(f"{byte} *{restrict}xb_base{i}")
        offsets.append(f"ulong xb_offset{i}")
        if argument.spelling:
            variables.append(f"{declaration} = ({param.space} void *)(xb_base{i} + xb_offset{i});")
    attributes = re.findall(r"__attribute__\(\(\w+_hint\([^()]*\)\)\)", printed(cursor))
    attributes += re.findall(r"__attribute__\(\(\w+_sub_group_size\(\d+\)\)\)", printed(cursor))
    if kernel.required_local_size:
        attributes.append(f"__attribute__((reqd_work_group_size{kernel.required_local_size}))")
    return " ".join(["kernel", *attributes, f"void {new_name}({', '.join(params + offsets)}) {{", *variables])
