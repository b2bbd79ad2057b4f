"""Rewrites a source for a compiler that has `Fault.NEGATION_AT_BARRIER`, without changing any result.

Each negation of a float becomes a call that flips the sign in a way that the compiler can't recognise. That
includes the negation which fusing `a - b * c` or `b * c - a` into one operation would make. The sign goes to
a product's first factor, so that the same operations are fused as before.
"""

from __future__ import annotations

from collections.abc import Iterator

from clang.cindex import CursorKind, TypeKind

from . import lexer, tree
from .clang import Cursor, Dialect, Unit
from .expansion import expand, groups
from .lexer import Edit
from .macros import Macros

_FLOATS = {TypeKind.HALF: "half", TypeKind.FLOAT: "float", TypeKind.DOUBLE: "double"}
_BITS = {"half": ("ushort", 15), "float": ("uint", 31), "double": ("ulong", 63)}
_OPERATORS = (CursorKind.UNARY_OPERATOR, CursorKind.BINARY_OPERATOR, CursorKind.COMPOUND_ASSIGNMENT_OPERATOR)
_REPLACEMENTS = {(1, "-"): " ", (2, "-"): "+", (2, "-="): "+="}  # by the number of operands


def rewrite(text: str, dialect: Dialect) -> str:
    edits, types, in_macros = _edits(text, dialect)
    if in_macros and (expanded := expand(text, dialect, in_macros)) != text:
        text, (edits, types, _) = expanded, _edits(expanded, dialect)
    return "".join(map(_definition, sorted(types))) + lexer.edit(text, edits)


def _edits(text: str, dialect: Dialect) -> tuple[list[Edit], set[tuple[str, str]], list[tuple[int, int]]]:
    """Return the edits, the types that they negate, and the functions in which macros are in the way."""
    unit, masked = tree.parse_leniently(text, dialect), lexer.mask(text)
    macros = Macros(masked).bodies
    edits: list[Edit] = []
    types, in_macros = set(), []
    for group in groups(unit, masked):
        for expression in (each for cursor in group.cursors for each in _negations(cursor)):
            operator, operand = _operator(unit, masked, expression), _first_factor(_operands(expression)[-1])
            if operator is None or not lexer.words(masked[slice(*unit.extent(expression))]).isdisjoint(
                macros
            ):
                in_macros.append(group[:2])
            elif type_ := _float_type(operand):
                start, end = unit.extent(operand)
                edits += operator, Edit(start, start, f"__xb_negate_{''.join(type_)}("), Edit(end, end, ")")
                types.add(type_)
    return edits, types, in_macros


def _negations(declaration: Cursor) -> Iterator[Cursor]:
    for each in tree.walk(declaration) if tree.is_function(declaration) else ():
        if each.kind in _OPERATORS and tree.operator(each) in ("-", "-="):
            operands = _operands(each)
            is_fused = len(operands) == 2 and any(map(_is_product, operands))
            if (is_fused or len(operands) == 1) and _float_type(last := operands[-1]):
                yield from [] if tree.is_constant(last) else [each]


def _operator(unit: Unit, masked: str, expression: Cursor) -> Edit | None:
    """Return the edit that takes the minus away, or None if a macro makes it."""
    *left, right = map(unit.extent, _operands(expression))
    between = list(lexer.tokens(masked, left[0][1] if left else unit.extent(expression)[0], right[0]))
    replacement = _REPLACEMENTS.get((len(left) + 1, between[0].text)) if len(between) == 1 else None
    return None if replacement is None else Edit(between[0].start, between[0].end, f" {replacement} ")


def _operands(expression: Cursor) -> list[Cursor]:
    return list(expression.get_children())


def _is_product(expression: Cursor) -> bool:
    """Return whether an expression is a product of floats, or the negation of one."""
    if not _float_type(expression := tree.bare(expression)):
        return False
    operands = _operands(expression)
    if expression.kind == CursorKind.UNARY_OPERATOR:
        return tree.operator(expression) == "-" and _is_product(operands[0])
    return bool(expression.kind == CursorKind.BINARY_OPERATOR and tree.operator(expression) == "*")


def _first_factor(expression: Cursor) -> Cursor:
    while _is_product(expression):
        expression = _operands(tree.bare(expression))[0]
    return expression


def _float_type(expression: Cursor) -> tuple[str, str] | None:
    """Return the type of a floating expression in two parts, such as "float" and "4"."""
    type_, lanes = expression.type.get_canonical(), ""
    if type_.kind == TypeKind.EXTVECTOR:
        type_, lanes = type_.element_type, str(type_.element_count)
    return (_FLOATS[type_.kind], lanes) if type_.kind in _FLOATS else None


def _definition(type_: tuple[str, str]) -> str:
    (name, lanes), (bits, sign) = type_, _BITS[type_[0]]
    mask = f"({bits})(({bits})(get_num_groups(0) != 0) << {sign})"
    code = (
        f"static inline __attribute__((always_inline)) {name}{lanes} __xb_negate_{name}{lanes}"
        f"({name}{lanes} x) {{ return as_{name}{lanes}(({bits}{lanes})(as_{bits}{lanes}(x) ^ {mask})); }}\n"
    )
    return "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n" * (name == "half") + code
