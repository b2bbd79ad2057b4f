"""Answers questions about statements and expressions, from libclang's syntax tree.

Macros are already expanded in the tree, and each name refers to its declaration.
"""

from __future__ import annotations

from collections.abc import Iterator

from clang import cindex
from clang.cindex import CursorKind

from .clang import Cursor, Dialect, Unit
from .libclang import library

_INTEGER, _FLOAT = 1, 2  # CXEval_Int and CXEval_Float


def parse(text: str, dialect: Dialect) -> Unit:
    """Parse a preprocessed text with the built-in functions declared, so that its bodies are whole.

    Clang may drop a statement that has an error, so a caller that must be sure looks at `Unit.messages`.
    """
    return Unit(text, dialect, builtins=True)


def functions(unit: Unit) -> list[Cursor]:
    """Return the definitions of the text's functions, in order."""
    return [cursor for *_, cursor in unit.declarations() if is_function(cursor)]


def is_function(cursor: Cursor) -> bool:
    return bool(cursor.kind == CursorKind.FUNCTION_DECL and cursor.is_definition())


def body(definition: Cursor) -> Cursor | None:
    return next((each for each in definition.get_children() if each.kind == CursorKind.COMPOUND_STMT), None)


def walk(cursor: Cursor) -> Iterator[Cursor]:
    """Yield a cursor and everything below it, parents first. A long sum nests too deeply for recursion."""
    pending = [cursor]
    while pending:
        yield (current := pending.pop())
        pending += reversed(list(current.get_children()))


def bare(expression: Cursor) -> Cursor:
    """Return an expression without the parentheses and implicit conversions around it."""
    while expression.kind in (CursorKind.PAREN_EXPR, CursorKind.UNEXPOSED_EXPR):
        children = list(expression.get_children())
        # A vector's component, as in `v.x`, is unexposed too, but it is longer than its operand.
        if len(children) != 1 or (
            expression.kind == CursorKind.UNEXPOSED_EXPR and children[0].extent != expression.extent
        ):
            break
        expression = children[0]
    return expression


def operator(expression: Cursor) -> str:
    """Return the operator of a unary, binary or compound assignment expression, such as "&&", or else ""."""
    loaded = library()
    if kind := loaded.clang_getCursorBinaryOperatorKind(expression):
        return str(cindex._CXString.from_result(loaded.clang_getBinaryOperatorKindSpelling(kind)))
    if kind := loaded.clang_getCursorUnaryOperatorKind(expression):
        return str(cindex._CXString.from_result(loaded.clang_getUnaryOperatorKindSpelling(kind)))
    return ""


def integer(expression: Cursor) -> int | None:
    """Return the value of a constant integer expression, or None for any other expression."""
    loaded = library()
    if not (result := loaded.clang_Cursor_Evaluate(expression)):
        return None
    value: int = loaded.clang_EvalResult_getAsLongLong(result)
    is_integer = loaded.clang_EvalResult_getKind(result) == _INTEGER
    loaded.clang_EvalResult_dispose(result)
    return value if is_integer else None


def is_zero(expression: Cursor) -> bool:
    """Return whether an expression is a constant zero, of an integer or a floating-point type."""
    loaded = library()
    if not (result := loaded.clang_Cursor_Evaluate(expression)):
        return False
    is_float = loaded.clang_EvalResult_getKind(result) == _FLOAT
    value = loaded.clang_EvalResult_getAsDouble(result) if is_float else integer(expression)
    loaded.clang_EvalResult_dispose(result)
    return bool(value == 0)
