"""Values that remember where they came from, so that a check's conditions can be tested again without it.

Comparing such a value gives a `Claim`. Python's `and`, `or`, `not`, `in` and `sorted` turn a claim into a
plain bool, but first note it on the actor's path. An expectation that fails after the path P has shown that P
is a fault. One that is given a claim C, after P, says that P implies C.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import _objects
from ._actors import current, numbers
from ._contents import capture
from ._objects import term
from .steps import Expect, Holds, Look, Name, Op, Reading, Term, Value

_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


class Claim:
    def __init__(self, term: Term, holds: bool) -> None:
        self.term, self.holds = term, holds

    def __bool__(self) -> bool:
        current.actor.path.append(self.term if self.holds else negate(self.term))
        return self.holds

    def __invert__(self) -> Claim:
        return Claim(negate(self.term), not self.holds)

    def __and__(self, other: object) -> Claim:
        return all_of([self, other])

    def __or__(self, other: object) -> Claim:
        return ~(~self & ~as_claim(other))

    __rand__, __ror__ = __and__, __or__

    def __repr__(self) -> str:
        return repr(self.holds)


def negate(claim: Term) -> Term:
    match claim:
        case None:
            return None
        case Op("!", [operand]):
            return operand
        case Op("&&" | "||" as symbol, operands):
            return Op("||" if symbol == "&&" else "&&", list(map(negate, operands)))
        case Op(symbol, operands) if symbol in _OPPOSITES:
            return Op(_OPPOSITES[symbol], operands)
    return Op("!", [claim])


def as_claim(condition: object) -> Claim:
    """Wrap any condition as a claim. Its term is None if the record can't express the condition."""
    if isinstance(condition, Claim):
        return condition
    if isinstance(condition, ObservedInt):
        return Claim(Op("!=", [condition.term, 0]), int(condition) != 0)
    return Claim(None, bool(condition))


def all_of(conditions: Iterable[object]) -> Claim:
    claims = list(map(as_claim, conditions))
    holds = all(claim.holds for claim in claims)
    if any(claim.term is None and not claim.holds for claim in claims):
        return Claim(None, False)
    return Claim(conjunction([claim.term for claim in claims]), holds)


def conjunction(terms: list[Term]) -> Term:
    known = list({repr(item): item for item in terms if item is not None}.values())
    return Op("&&", known) if known[1:] else known[0] if known else None


def _comparison(symbol: str, test: Callable[[Any, Any], object]) -> Callable[[Any, Any], Any]:
    def compare(self: ObservedInt | Observed, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return Claim(Op(symbol, [self.term, term(other)]), bool(test(plain(self), plain(other))))

    return compare


def _arithmetic(symbol: str, compute: Callable[[int, int], int], swap: bool = False) -> Callable[..., Any]:
    def apply(self: ObservedInt, other: object) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        left, right = (other, self) if swap else (self, other)
        return ObservedInt(compute(int(left), int(right)), Op(symbol, [term(left), term(right)]))

    return apply


class ObservedInt(int):
    """A number that the driver gave, or that was computed from one."""

    term: Term

    def __new__(cls, value: int, term: Term) -> ObservedInt:
        seen = super().__new__(cls, value)
        seen.term = term
        return seen

    def __bool__(self) -> bool:
        return bool(as_claim(self))

    __hash__ = int.__hash__
    __eq__, __ne__ = _comparison("==", operator.eq), _comparison("!=", operator.ne)
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)
    __add__, __radd__ = _arithmetic("+", operator.add), _arithmetic("+", operator.add, swap=True)
    __sub__, __rsub__ = _arithmetic("-", operator.sub), _arithmetic("-", operator.sub, swap=True)
    __mul__, __rmul__ = _arithmetic("*", operator.mul), _arithmetic("*", operator.mul, swap=True)
    __and__, __rand__ = _arithmetic("&", operator.and_), _arithmetic("&", operator.and_, swap=True)


class Observed:
    """A value other than a number that the driver gave. It can only be compared for equality."""

    def __init__(self, value: Any, term: Term) -> None:
        self.value, self.term = value, term

    __eq__, __ne__ = _comparison("==", operator.eq), _comparison("!=", operator.ne)

    def __str__(self) -> str:
        return str(self.value)


class Constant(int):
    """A number that keeps the name that the driver's language has for it."""

    term: Name

    def __new__(cls, value: int, name: str) -> Constant:
        constant = super().__new__(cls, value)
        constant.term = Name(name)
        return constant

    def __or__(self, other: int) -> Constant:
        spelled = other.term.text if isinstance(other, Constant) else str(other)
        return Constant(int(self) | int(other), f"{self.term.text} | {spelled}") if other else self

    def __eq__(self, other: object) -> bool:
        return other == self if isinstance(other, ObservedInt) else int(self) == other

    def __ne__(self, other: object) -> bool:
        return other != self if isinstance(other, ObservedInt) else int(self) != other

    def __repr__(self) -> str:
        return self.term.text

    __ror__, __hash__ = __or__, int.__hash__


def plain(value: Any) -> Any:
    return (
        int(value)
        if isinstance(value, ObservedInt | Constant)
        else value.value
        if isinstance(value, Observed)
        else value
    )


def look(at: Reading | Holds) -> Value:
    current.actor.write(Look(number := next(numbers), at))
    return Value(number)


def equality(actual: Any, wanted: Any) -> Term:
    """Return a term for the equality of numbers, objects or arrays, or None if they were not recorded."""
    if isinstance(actual, ObservedInt | Observed):
        return Op("==", [actual.term, term(wanted)])
    if isinstance(actual, list | tuple):
        each = wanted if isinstance(wanted, list | tuple | np.ndarray) else [wanted] * len(actual)
        terms = [equality(*pair) for pair in zip(actual, each, strict=False)]
        return None if any(item is None for item in terms) else conjunction(terms)
    if not _objects.is_known_memory(actual) or np.shape(wanted) not in ((), actual.shape):
        return None
    values = np.broadcast_to(np.asarray(wanted).astype(actual.dtype, copy=False), actual.shape)
    return conjunction([look(Holds(host, capture(data))) for host, data in _objects.rows(actual, values)])


def expected(condition: object, expectation: str) -> bool:
    """Record an expectation, and return whether it held."""
    claim, actor = as_claim(condition), current.actor
    path = conjunction(actor.path)
    if claim.term is None:
        known = None if claim.holds else negate(path)
    else:
        known = claim.term if path is None else Op("||", [negate(path), claim.term])
    if known is None and claim.holds:
        actor.path = []
    else:
        actor.act(Expect(known, expectation, claim.holds))
    return claim.holds
