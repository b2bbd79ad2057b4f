"""What is known of a value as a function of the index `i`, and what a condition says of `i`."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple, TypeAlias

from ...._base.subscripts import CONDITIONAL, LIMITED, Guard


class Linear(NamedTuple):
    """The integer `step * i + offset`."""

    step: int
    offset: int


class Unknown(IntEnum):
    """Any other number. One that is computed from several is the largest of their kinds."""

    UNIFORM = 0
    """It is the same for every index."""
    INDEXED = 1
    """It is computed from `i` in such a way that a test of it may set a limit to `i`."""
    DATA = 2


Number: TypeAlias = Linear | Unknown


class Pointer(NamedTuple):
    positions: frozenset[int]
    """The parameters whose buffers it may point into."""
    at: Number
    """In bytes."""
    element: int = 0
    """For a pointer to a part of an element, such as a member, the size of the element that `at` locates."""


Value: TypeAlias = Number | Pointer

INDEX, ZERO = Linear(1, 0), Linear(0, 0)
NEVER = Guard(first=1, last=0)
OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


def unknown(*values: Value) -> Unknown:
    """What can be said of anything that is computed from these."""
    numbers = [each.at if isinstance(each, Pointer) else each for each in values]
    kinds = [Unknown(each.step != 0) if isinstance(each, Linear) else each for each in numbers]
    return max(kinds, default=Unknown.UNIFORM)


def combined(operator: str, left: Value, right: Value) -> Number:
    """The result of a binary operator on numbers."""
    if isinstance(left, Linear) and isinstance(right, Linear):
        if operator in ("+", "-"):
            sign = 1 if operator == "+" else -1
            return Linear(left.step + sign * right.step, left.offset + sign * right.offset)
        if operator == "<<" and not right.step and 0 <= right.offset < 63:
            operator, right = "*", Linear(0, 1 << right.offset)
        if operator == "*" and not (left.step and right.step):
            return Linear(left.step * right.offset + right.step * left.offset, left.offset * right.offset)
    kind = unknown(left, right)
    return Unknown.DATA if kind and operator in ("%", "&") else kind  # a remainder comes round again


def moved(pointer: Pointer, count: Value, size: int) -> Pointer:
    """A pointer after `count` elements of `size` bytes have been added to it."""
    if pointer.element:
        return pointer
    return pointer._replace(at=combined("+", pointer.at, combined("*", count, Linear(0, size))))


def weakened(guard: Guard, kind: int = CONDITIONAL) -> Guard:
    return guard._replace(kind=max(guard.kind, kind))


def either(whole: Guard, *parts: Guard) -> Guard:
    """The guard of a place that is reached from these parts of `whole` only."""
    is_open = any(part.kind != LIMITED and part.last == whole.last for part in parts)
    return weakened(whole, CONDITIONAL if is_open else LIMITED)


def assuming(guard: Guard, operator: str, left: Value, right: Value) -> Guard:
    """The guard where a comparison is true."""
    difference = combined("-", left, right)
    if isinstance(difference, Linear):
        return _solved(guard, operator, difference)
    if isinstance(right, Linear) and right.step:
        operator, left, right = _MIRRORED[operator], right, left
    if isinstance(left, Linear) and left.step > 0 and operator in (">", ">="):
        return weakened(guard)
    may_limit = Unknown.INDEXED in (unknown(left), unknown(right))
    return weakened(guard, LIMITED if may_limit else CONDITIONAL)


def _solved(guard: Guard, operator: str, difference: Linear) -> Guard:
    """The guard where `difference` compares so with zero."""
    step, offset = difference
    if step < 0:
        operator, step, offset = _MIRRORED[operator], -step, -offset
    if not step:
        holds = ("<" if offset < 0 else ">" if offset else "=") in {"!=": "<>"}.get(operator, operator)
        return guard if holds else NEVER
    below, above = -offset // step, -(offset // step)  # the integers next to the root
    first, last = guard.first, guard.last
    if operator == "!=":
        if below == above and first < below <= last:
            return weakened(guard, LIMITED)
        return guard._replace(first=first + (below == above == first))
    if operator in (">", ">=", "=="):
        first = max(first, below + 1 if operator == ">" else above)
    if operator in ("<", "<=", "=="):
        last = min(last, above - 1 if operator == "<" else below)
    return Guard(guard.kind, first, last)
