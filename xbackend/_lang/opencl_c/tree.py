"""Answers questions about statements and expressions, from libclang's syntax tree.

Macros are already expanded in the tree, and each name refers to its declaration.
"""

from __future__ import annotations

from collections.abc import Iterator

from clang import cindex
from clang.cindex import CursorKind

from . import standard
from .clang import Cursor, Dialect, Message, Unit, below
from .libclang import library

_INTEGER, _FLOAT = 1, 2  # CXEval_Int and CXEval_Float


def parse(text: str, dialect: Dialect) -> Unit:
    """Parse a preprocessed text with the built-in functions declared, so that its bodies are whole.

    Clang may drop a statement that has an error, so a caller that must be sure looks at `Unit.messages`.
    """
    return Unit(text, dialect, builtins=True)


def parse_leniently(text: str, dialect: Dialect) -> Unit:
    """Parse so that statements survive even if they use what only the driver has.

    That may be a function of its own, or a later version of the language than the options ask for.
    """
    unit = parse(text, dialect)
    if (errors := _errors(unit)) and standard.version(dialect.options) < 200:
        later = dialect._replace(options=[*dialect.options, "-cl-std=CL2.0"])
        if len(fewer := _errors(other := parse(text, later))) < len(errors):
            unit, dialect, errors = other, later, fewer
    if not (unknown := {each.unknown_name for each in errors} - {""}):
        return unit
    # No call fits these, and clang keeps a call that fits no overload, with its arguments.
    declarations = "".join(
        f"__attribute__((overloadable)) {result} {name}(__xb_{result});\n"
        for name in sorted(unknown)
        for result in ("int", "void")
    )
    types = "typedef struct { int x; } __xb_int; typedef struct { int x; } __xb_void;\n"
    return parse(text, dialect._replace(driver_macros=dialect.driver_macros + types + declarations))


def _errors(unit: Unit) -> list[Message]:
    return [each for each in unit.messages() if each.is_error]


def functions(unit: Unit) -> list[Cursor]:
    """Return the definitions of the text's functions, in order."""
    return [cursor for *_, cursor in unit.declarations() if is_function(cursor)]


def is_function(cursor: Cursor) -> bool:
    return bool(cursor.kind == CursorKind.FUNCTION_DECL and cursor.is_definition())


def body(definition: Cursor) -> Cursor | None:
    return next((each for each in definition.get_children() if each.kind == CursorKind.COMPOUND_STMT), None)


def walk(cursor: Cursor) -> Iterator[Cursor]:
    """Yield a cursor and everything below it, parents first."""
    return iter([cursor, *below(cursor, recurse=True)])


def calls(definition: Cursor) -> Iterator[tuple[Cursor, list[Cursor]]]:
    """Yield the callee and the arguments of each call in a function, even of one that clang finds wrong."""
    for each in walk(definition):
        if each.kind in (CursorKind.CALL_EXPR, CursorKind.UNEXPOSED_EXPR):
            children = list(each.get_children())
            if len(children) > (each.kind != CursorKind.CALL_EXPR):
                callee = bare(children[0])
                if callee.kind == CursorKind.DECL_REF_EXPR:
                    yield next(callee.get_children(), callee), children[1:]


def definitions(callee: Cursor, functions: list[Cursor]) -> list[Cursor]:
    """Return the function that a call goes to, or each of that name if clang could not choose."""
    named = [each for each in functions if each.spelling == callee.spelling]
    chosen = callee.get_definition() if len(named) > 1 else None
    return [each for each in named if chosen is not None and each == chosen] or named


def reached(unit: Unit, name: str) -> set[str]:
    """Return the names of the text's functions that run when this one does, itself included."""
    every, found, new = functions(unit), {name}, {name}
    while (
        new := {callee.spelling for each in every if each.spelling in new for callee, _ in calls(each)}
        - found
    ):
        found |= new
    return found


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


def is_constant(expression: Cursor) -> bool:
    if result := library().clang_Cursor_Evaluate(expression):
        library().clang_EvalResult_dispose(result)
    return bool(result)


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
