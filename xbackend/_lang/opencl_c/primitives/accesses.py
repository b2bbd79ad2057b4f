"""Finds where a function reads and writes its buffers, by following its syntax tree.

It follows local variables, pointer arithmetic and calls. Whatever it can't follow becomes an access at an
unknown place, which neither gives a default size nor refuses a buffer.
"""

from __future__ import annotations

from collections.abc import Sequence

from clang.cindex import CursorKind, TypeKind

from ...._base.subscripts import LIMITED, Guard, Subscript
from .. import tree
from ..clang import Cursor, Type
from ..types import ARRAYS, address_space
from . import indices
from .indices import INDEX, OPPOSITES, ZERO, Linear, Pointer, Unknown, Value, either, unknown, weakened

_LOOPS = (CursorKind.FOR_STMT, CursorKind.WHILE_STMT, CursorKind.SWITCH_STMT, CursorKind.DO_STMT)
_EXITS = (CursorKind.RETURN_STMT, CursorKind.GOTO_STMT)
_JUMPS = (*_EXITS, CursorKind.BREAK_STMT, CursorKind.CONTINUE_STMT)
_TRANSPARENT = (CursorKind.PAREN_EXPR, CursorKind.UNEXPOSED_EXPR, CursorKind.CSTYLE_CAST_EXPR)
_WIDE_INTEGERS = {getattr(TypeKind, name) for name in ("INT", "UINT", "LONG", "ULONG", "LONGLONG", "ENUM")}
_UNSIGNED = (TypeKind.UINT, TypeKind.ULONG)
_STEPS = ("++", "--")


def subscripts(function: Cursor, count: int, guard: Guard) -> list[Subscript]:
    """The first `count` parameters are the user's. Of the others, one may be `i`."""
    parameters = list(function.get_arguments())
    buffers = frozenset(at for at, each in enumerate(parameters[:count]) if _reaches_buffers(each.type))
    values: list[Value] = [
        Pointer(frozenset({at}), ZERO) if at in buffers else Unknown.UNIFORM for at in range(count)
    ]
    values += [INDEX if each.spelling == "i" else Unknown.DATA for each in parameters[count:]]
    call = _Call(function, values, guard, buffers, {})
    return [each for each in dict.fromkeys(call.found) if each.guard.first <= each.guard.last]


class _Call:
    """One call of a function. Making it follows the body, which fills in `found` and `result`."""

    def __init__(
        self,
        function: Cursor,
        arguments: Sequence[Value],
        guard: Guard,
        buffers: frozenset[int],
        calls: dict[object, _Call | None],
    ) -> None:
        """`calls` has those that have been followed already, and None for those that are under way."""
        self.found: list[Subscript] = []
        self._buffers, self._calls, body = buffers, calls, tree.body(function)
        self._changed = _changed_variables(body)
        self._variables: dict[object, Value] = {}
        self._exits: list[Guard] = []
        self._results: list[Value] = []
        for parameter, value in zip(function.get_arguments(), arguments, strict=False):
            self._bind(parameter, value)
        self._run(body, guard)
        self.result = self._results[0] if len(self._results) == 1 else _merged(*self._results, *arguments)

    def _bind(self, variable: Cursor, value: Value) -> None:
        self._variables[_key(variable)] = _merged(value) if _key(variable) in self._changed else value

    # Statements

    def _run(self, statement: Cursor, guard: Guard) -> Guard | None:
        """Return the guard of what follows the statement, or None if it always jumps away."""
        kind, parts = statement.kind, list(statement.get_children())
        if kind.is_expression():
            self._value(statement, guard)
        elif kind == CursorKind.VAR_DECL:
            initial = [self._value(part, guard) for part in parts if part.kind.is_expression()]
            is_array = statement.type.get_canonical().kind in ARRAYS
            self._bind(statement, initial[-1] if initial and not is_array else Unknown.UNIFORM)
        elif kind == CursorKind.IF_STMT:
            return self._if(parts, guard)
        elif kind in _LOOPS:
            return self._loop(kind, parts, guard)
        elif kind in _EXITS:
            self._results += [self._value(part, guard) for part in parts if kind == CursorKind.RETURN_STMT]
            self._exits.append(guard)
            return None
        elif kind in _JUMPS:
            return None
        elif kind.is_statement():
            after: Guard | None = guard
            for part in parts:
                after = self._run(part, after or weakened(guard))  # a label may follow a jump
            return after
        return guard

    def _if(self, parts: list[Cursor], guard: Guard) -> Guard | None:
        taken, skipped = self._test(parts[0], guard)
        start, after_then = len(self.found), self._run(parts[1], taken)
        middle, after_else = len(self.found), self._run(parts[2], skipped) if parts[2:] else skipped
        self._join(guard, (start, taken), (middle, skipped))
        if after_then is None or after_else is None:
            return after_then or after_else
        return (
            guard if (after_then, after_else) == (taken, skipped) else either(guard, after_then, after_else)
        )

    def _loop(self, kind: CursorKind, parts: list[Cursor], guard: Guard) -> Guard:
        exits, inner = len(self._exits), guard
        if kind == CursorKind.DO_STMT:
            self._value(parts[1], self._run(parts[0], guard) or weakened(guard))
        else:
            for part in parts[:-1]:  # libclang doesn't say which part of a `for` is its condition
                if part.kind.is_expression():
                    inner = either(inner, self._test(part, inner)[0])
                else:
                    self._run(part, inner)
            self._run(parts[-1], weakened(inner))
            if kind == CursorKind.FOR_STMT and len(parts) == 4:
                self._first_and_last_rounds(parts, guard)
        if leaving := self._exits[exits:]:
            may_limit = any(each.kind == LIMITED or each[1:] != guard[1:] for each in leaving)
            return weakened(guard, LIMITED) if may_limit else weakened(guard)
        return guard

    def _first_and_last_rounds(self, parts: list[Cursor], guard: Guard) -> None:
        """A loop like `for (int k = 0; k < 3; k++)` is certain to run its body with these two values."""
        start, test, step, body = ([each, *each.get_children()] for each in parts)
        if len(start) != 2 or tree.operator(test[0]) not in ("<", "<=") or tree.operator(step[0]) != "++":
            return
        counter, first, bound = _key(start[1]), tree.integer(start[1]), tree.integer(test[2])
        counted = [_key(tree.bare(each[1]).referenced) for each in (test, step)]
        if first is None or bound is None or counted != [counter, counter]:
            return
        if counter not in _changed_variables(body[0]) and not any(
            n.kind in _JUMPS for n in tree.walk(body[0])
        ):
            values = range(first, bound + (tree.operator(test[0]) == "<="))
            for value in {*values[:1], *values[-1:]}:
                self._variables[counter] = Linear(0, value)
                self._run(body[0], guard)

    def _join(self, whole: Guard, first: tuple[int, Guard], second: tuple[int, Guard]) -> None:
        """An access that both branches of a condition make doesn't depend on that condition."""
        others = {each[:5] for each in self.found[second[0] :] if each.guard == second[1]}
        self.found += [
            each._replace(guard=whole)
            for each in self.found[first[0] : second[0]]
            if each.guard == first[1] and each[:5] in others
        ]

    def _test(self, condition: Cursor, guard: Guard) -> tuple[Guard, Guard]:
        """Return the guards where a condition is true, and where it is false."""
        condition = tree.bare(condition)
        operator, parts = tree.operator(condition), list(condition.get_children())
        if operator == "!":
            return self._test(parts[0], guard)[::-1]
        if operator in ("&&", "||"):
            going = int(operator == "||")  # the outcome of the left operand that leads to the right one
            first = self._test(parts[0], guard)
            second = self._test(parts[1], first[going])
            others = [each for each in (first[1 - going], second[1 - going]) if each.first <= each.last]
            failed = others[0] if len(others) == 1 else either(guard, *others) if others else indices.NEVER
            return (failed, second[1]) if going else (second[0], failed)
        if operator in OPPOSITES:
            left, right = (self._value(part, guard) for part in parts)
            if parts[0].type.get_canonical().kind in _UNSIGNED:  # a negative number would wrap
                left, right = (_unless_negative(each) for each in (left, right))
        else:
            operator, left, right = "!=", self._value(condition, guard), ZERO
        return (
            indices.assuming(guard, operator, left, right),
            indices.assuming(guard, OPPOSITES[operator], left, right),
        )

    # Expressions

    def _value(self, expression: Cursor, guard: Guard, use: str = "r") -> Value:
        """`use` has "r" if it is read and "w" if it is written. With neither, the result is its address."""
        kind, type_ = expression.kind, expression.type.get_canonical()
        parts = [part for part in expression.get_children() if not part.kind.is_reference()]
        if type_.kind in ARRAYS and kind not in _TRANSPARENT:
            use = ""  # an array stands for its address
        if kind == CursorKind.DECL_REF_EXPR and _key(expression.referenced) in self._variables:
            value = self._variables[_key(expression.referenced)]
            return value if use or type_.kind in ARRAYS else unknown(value)
        if kind in (CursorKind.DECL_REF_EXPR, CursorKind.CXX_UNARY_EXPR) or not parts:  # or `sizeof`
            return _constant(expression)
        if kind in _TRANSPARENT and len(parts) == 1:
            value = self._value(parts[0], guard, use)
            return unknown(value) if isinstance(value, Linear) and type_.kind not in _WIDE_INTEGERS else value
        if kind == CursorKind.ARRAY_SUBSCRIPT_EXPR or (
            kind == CursorKind.UNARY_OPERATOR and tree.operator(expression) == "*"
        ):
            return self._element(parts, type_, guard, use)
        if kind == CursorKind.MEMBER_REF_EXPR:
            if (whole := _target(parts[0].type)) is not None:
                return self._element(parts, whole, guard, use)
            return _merged(self._value(parts[0], guard, use)) if use else self._value(parts[0], guard, use)
        if kind == CursorKind.CALL_EXPR:
            return self._call(expression, guard)
        if kind == CursorKind.CONDITIONAL_OPERATOR:
            taken, skipped = self._test(parts[0], guard)
            start, first = len(self.found), self._value(parts[1], taken)
            middle, second = len(self.found), self._value(parts[2], skipped)
            self._join(guard, (start, taken), (middle, skipped))
            return _merged(first, second, _outcome(guard, taken, skipped))
        if operator := tree.operator(expression):
            return self._operation(expression, operator, parts, guard)
        values = [self._value(part, guard) for part in parts if part.kind.is_expression()]
        for statement in (part for part in parts if part.kind.is_statement()):
            self._run(statement, guard)
        return _merged(*values) if values else Unknown.DATA

    def _operation(self, expression: Cursor, operator: str, parts: list[Cursor], guard: Guard) -> Value:
        if operator in ("&&", "||", "!", *OPPOSITES):
            return _outcome(guard, *self._test(expression, guard))
        if _assigns(operator):
            given = [self._value(part, guard) for part in parts[1:]]
            value = _merged(self._value(parts[0], guard, "w" if operator == "=" else "rw"), *given)
            if (target := tree.bare(parts[0])).kind == CursorKind.DECL_REF_EXPR:
                self._variables[_key(target.referenced)] = value
            return value
        if len(parts) == 1:
            value = self._value(parts[0], guard, "" if operator == "&" else "r")
            if isinstance(value, Pointer) and value.element == parts[0].type.get_size():
                return value._replace(element=0)  # of a whole element, so it may move on to the next
            return value if operator in "&+" else indices.combined(operator, ZERO, value)
        chain = [(expression, parts[1])]  # a long sum nests too deeply for recursion
        while tree.operator(parts[0]) in ("+", "-", "*") and parts[0].kind == CursorKind.BINARY_OPERATOR:
            link, parts = parts[0], list(parts[0].get_children())
            chain.append((link, parts[1]))
        value = self._value(parts[0], guard)
        for link, operand in reversed(chain):
            value = _arithmetic(link, value, self._value(operand, guard))
        return value

    def _element(self, parts: list[Cursor], type_: Type, guard: Guard, use: str) -> Value:
        """`*p`, `p[k]` or `k[p]`."""
        if len(parts) == 2 and _target(parts[1].type) is not None:
            parts = parts[::-1]
        is_vector = parts[0].type.get_canonical().kind == TypeKind.EXTVECTOR
        base = self._value(parts[0], guard, use if is_vector else "r")
        count = self._value(parts[1], guard) if parts[1:] else ZERO
        if is_vector:
            return base
        if (pointer := self._pointer(base, parts[0].type)) is None:
            return unknown(base, count)
        pointer = indices.moved(pointer, count, size := max(type_.get_size(), 1))
        if not use:
            return pointer._replace(element=pointer.element or size)
        return self._access(pointer, size, use, guard)

    def _call(self, call: Cursor, guard: Guard) -> Value:
        arguments = list(call.get_arguments())
        values = [self._value(each, guard) for each in arguments]
        pointers = {
            at: pointer
            for at, each in enumerate(arguments)
            if (pointer := self._pointer(values[at], each.type))
        }
        definition = call.referenced and call.referenced.get_definition()
        if definition is not None and tree.is_function(definition):
            key = _key(definition), tuple(values), guard
            if key not in self._calls and any(isinstance(each, Pointer | Linear) for each in values):
                self._calls[key] = None
                self._calls[key] = _Call(definition, values, guard, self._buffers, self._calls)
            if (followed := self._calls.get(key)) is not None:
                self.found += dict.fromkeys(followed.found)
                return followed.result
        if call.spelling == "get_global_id" and values == [ZERO]:
            return INDEX
        for at, pointer in pointers.items():
            self._built_in_access(call, arguments, values, at, pointer, guard)
        if call.spelling.startswith("get_"):
            return Unknown.INDEXED
        return Unknown.DATA if pointers else unknown(*values)

    def _built_in_access(
        self, call: Cursor, arguments: list[Cursor], values: list[Value], at: int, to: Pointer, guard: Guard
    ) -> None:
        name, target = call.spelling, _target(arguments[at].type)
        size, use = max(target.get_size(), 1), "r" if target.is_const_qualified() else "rw"
        if name.startswith(("vload", "vstore")) and at:
            moved = (arguments[0] if at == 2 else call).type.get_canonical()
            lanes = moved.element_count if moved.kind == TypeKind.EXTVECTOR else 1
            room = 4 if lanes == 3 and name.startswith(("vloada", "vstorea")) else lanes
            to, size, use = indices.moved(to, values[at - 1], room * size), lanes * size, use[-1]
        elif name.startswith(("async_", "prefetch")) or target.get_size() <= 0:
            to = Pointer(to.positions, Unknown.DATA)
        self._access(to, size, use, guard)

    def _pointer(self, value: Value, type_: Type) -> Pointer | None:
        """A pointer whose origin was lost, say in a struct, may point into any buffer."""
        if (target := _target(type_)) is None:
            return None
        if isinstance(value, Pointer):
            return value
        return Pointer(self._buffers, Unknown.DATA) if address_space(target) == "global" else None

    def _access(self, pointer: Pointer, size: int, use: str, guard: Guard) -> Unknown:
        is_linear = isinstance(pointer.at, Linear)
        step, start = (
            pointer.at if isinstance(pointer.at, Linear) else (int(pointer.at != Unknown.UNIFORM), 0)
        )
        stop = start + (pointer.element or size)
        self.found += [
            Subscript(position, is_linear, step, start, stop, "r" in use, "w" in use, guard)
            for position in sorted(pointer.positions)
        ]
        return Unknown.DATA if step or "w" in use else Unknown.UNIFORM


def _arithmetic(expression: Cursor, left: Value, right: Value) -> Value:
    operator = tree.operator(expression)
    if operator == ",":
        return right
    if (target := _target(expression.type)) is not None:
        pointer, count = (right, left) if isinstance(right, Pointer) else (left, right)
        if isinstance(pointer, Pointer):
            size = max(target.get_size(), 1)
            return indices.moved(pointer, count, -size if operator == "-" else size)
    is_constant = all(isinstance(each, Linear) and not each.step for each in (left, right))
    return _constant(expression) if is_constant else indices.combined(operator, left, right)


def _constant(expression: Cursor) -> Value:
    number = tree.integer(expression)
    return Unknown.UNIFORM if number is None else Linear(0, number)


def _outcome(guard: Guard, taken: Guard, skipped: Guard) -> Unknown:
    """A condition as a number, which a later test takes for what the condition itself says of `i`."""
    may_limit = any(each.kind == LIMITED or each[1:] != guard[1:] for each in (taken, skipped))
    return Unknown.INDEXED if may_limit else Unknown.DATA


def _merged(*values: Value) -> Value:
    """A value that is any of these, or is computed from them."""
    positions = [each.positions for each in values if isinstance(each, Pointer)]
    return Pointer(frozenset[int]().union(*positions), Unknown.DATA) if positions else unknown(*values)


def _unless_negative(value: Value) -> Value:
    return unknown(value) if isinstance(value, Linear) and min(value) < 0 else value


def _assigns(operator: str) -> bool:
    return operator in _STEPS or (operator.endswith("=") and operator not in OPPOSITES)


def _changed_variables(body: Cursor) -> set[object]:
    """Those that are assigned after their declaration, or whose address is taken."""
    changed = set()
    for node in tree.walk(body):
        operator = tree.operator(node)
        if _assigns(operator) or (operator == "&" and node.kind == CursorKind.UNARY_OPERATOR):
            target = tree.bare(next(node.get_children()))
            if target.kind == CursorKind.DECL_REF_EXPR:
                changed.add(_key(target.referenced))
    return changed


def _target(type_: Type) -> Type:
    """What a pointer points to, or None. libclang shows a parameter declared as an array as that array."""
    type_ = type_.get_canonical()
    if type_.kind in ARRAYS:
        return type_.element_type
    return type_.get_pointee() if type_.kind == TypeKind.POINTER else None


def _reaches_buffers(type_: Type) -> bool:
    type_ = type_.get_canonical()
    target = type_.get_pointee() if type_.kind == TypeKind.POINTER else type_
    return type_.kind in (TypeKind.POINTER, *ARRAYS) and address_space(target) in ("global", "constant")


def _key(declaration: Cursor | None) -> object:
    return declaration and declaration.data[0]
