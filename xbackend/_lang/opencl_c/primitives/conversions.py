"""Finds what C would silently convert or compute wrongly in the expressions of a reduction or a scan."""

from __future__ import annotations

from typing import TypeAlias

from clang.cindex import CursorKind, TypeKind

from .. import tree
from ..clang import Cursor, Type, presumed

Mistake: TypeAlias = tuple[str, int, int, str] | None
"""The file, the line, the column and the cause."""

_FLOATS = (TypeKind.HALF, TypeKind.FLOAT, TypeKind.DOUBLE)
_SIGNED = (TypeKind.CHAR_S, TypeKind.SCHAR, TypeKind.SHORT, TypeKind.INT, TypeKind.LONG, TypeKind.LONGLONG)
_UNSIGNED = (TypeKind.CHAR_U, TypeKind.UCHAR, TypeKind.USHORT, TypeKind.UINT, TypeKind.ULONG)
_MOVING = ("vload", "convert_", "shuffle", "sub_group_")  # built-in functions that compute nothing
_WIDENED = "a real number here would be put in both components"
_REMEDY = "; use <xbackend/complex.h>, or name the components, as in z.xy, to work on each"


def is_scalar(type_: Type) -> bool:
    return type_.kind in (*_FLOATS, *_SIGNED, *_UNSIGNED, TypeKind.BOOL, TypeKind.ENUM)


def mistake(function: Cursor) -> Mistake:
    """A returned value, or a member in its braces, that a scalar argument of its type would not take."""
    statements = [each for each in tree.walk(function) if each.kind == CursorKind.RETURN_STMT]
    pending = [(value, value.type) for statement in statements for value in statement.get_children()]
    while pending:
        expression, target = pending.pop()
        value, target = tree.bare(expression), target.get_canonical()
        parts = [part for part in value.get_children() if part.kind.is_expression()]
        if value.kind in (CursorKind.COMPOUND_LITERAL_EXPR, CursorKind.INIT_LIST_EXPR):
            pending += [(part, part.type) for part in parts]
        elif value.kind == CursorKind.CONDITIONAL_OPERATOR:
            pending += [(part, target) for part in parts[1:]]
        elif tree.operator(value) == ",":
            pending.append((parts[1], target))
        elif cause := _loss(value, target.element_type if target.kind == TypeKind.EXTVECTOR else target):
            return (*presumed(value.extent.start), cause)
    return None


def _loss(value: Cursor, target: Type) -> str:
    source, target = value.type.get_canonical(), target.get_canonical()
    if target.kind not in (*_SIGNED, *_UNSIGNED):
        return ""
    bits, sign = 8 * target.get_size(), target.kind in _SIGNED
    name = f"{'int' if sign else 'uint'}{bits}"
    if source.kind in _FLOATS:
        return f"a floating-point value would be cut to fit {name}; cast it, or accumulate in floats"
    number = None if tree.operator(value) == "~" else tree.integer(value)  # `~0` is a pattern of bits
    if number is not None and source.kind in _UNSIGNED:
        number %= 1 << 64
    low = -(1 << bits - 1) * sign
    if number is not None and not low <= number < low + (1 << bits):
        return f"{number} is out of the range of {name}, {low} to {low + (1 << bits) - 1}"
    return ""


def complex_mistake(function: Cursor) -> Mistake:
    """An operation on a vector of two that differs from the same operation on a complex number."""
    for node in tree.walk(tree.body(function)):
        cause = _not_complex(node)
        if node.kind == CursorKind.RETURN_STMT and (values := list(node.get_children())):
            node, cause = values[0], _WIDENED * (_is_pair(values[0]) and _is_widened(values[0]))
        if cause and (place := presumed(node.extent.start))[0] != "<generated>":
            return (*place, f"the accumulator is complex, but {cause}{_REMEDY}")
    return None


def _not_complex(node: Cursor) -> str:
    parts = [part for part in node.get_children() if part.kind.is_expression()]
    operator = tree.operator(node)
    if not _is_pair(node) or _names_components(node):
        return ""
    if operator in ("*", "*=") and not any(map(_is_real, parts)):
        return "this would multiply component by component"
    if operator in ("/", "/=") and not _is_real(parts[1]):
        return "this would divide component by component"
    if operator in ("+", "-", "+=", "-=", "=") and any(map(_is_widened, parts)):
        return _WIDENED
    if node.kind == CursorKind.CONDITIONAL_OPERATOR:
        if tree.bare(parts[0]).type.get_canonical().kind == TypeKind.EXTVECTOR:
            return "this would compare and choose component by component"
        return _WIDENED if any(map(_is_widened, parts[1:])) else ""
    if node.kind == CursorKind.CALL_EXPR:
        if node.referenced is not None and node.referenced.get_definition() is not None:
            return (
                _WIDENED if any(_is_pair(each) and _is_widened(each) for each in node.get_arguments()) else ""
            )
        is_scaling = node.spelling in ("fma", "mad") and any(map(_is_real, parts[1:3]))
        if not (node.spelling.startswith(_MOVING) or is_scaling):
            return f"{node.spelling} would work on each component"
    return ""


def _is_pair(expression: Cursor) -> bool:
    type_ = expression.type.get_canonical()
    is_vector = type_.kind == TypeKind.EXTVECTOR
    return is_vector and type_.element_count == 2 and type_.element_type.get_canonical().kind in _FLOATS


def _uncast(expression: Cursor) -> Cursor:
    while (expression := tree.bare(expression)).kind == CursorKind.CSTYLE_CAST_EXPR and _is_pair(expression):
        expression = list(expression.get_children())[-1]
    return expression


def _is_real(expression: Cursor) -> bool:
    return is_scalar(_uncast(expression).type.get_canonical())


def _is_widened(expression: Cursor) -> bool:
    """Whether it is a real number, other than a zero, which both components would get."""
    return _is_real(expression) and not tree.is_zero(_uncast(expression))


def _names_components(expression: Cursor) -> bool:
    """Whether it is computed from a selection such as `z.yx`, whose author thinks in components."""
    expression = tree.bare(expression)
    if not _is_pair(expression):
        return False
    parts = [part for part in expression.get_children() if part.kind.is_expression()]
    if expression.kind == CursorKind.UNEXPOSED_EXPR:
        return len(parts) == 1 and parts[0].type.get_canonical().kind == TypeKind.EXTVECTOR
    is_computed = expression.kind == CursorKind.CALL_EXPR or bool(tree.operator(expression))
    return is_computed and any(map(_names_components, parts))
