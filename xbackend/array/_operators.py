"""Makes the methods for an array's operators.

On small arrays Python takes most of the time. So each method first looks for the plan that
`_elementwise.apply` has remembered for such operands, and launches it with no further call.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import xbackend as xb

_xp: Any = sys.modules[__name__.rpartition(".")[0]]
_OPERANDS = xb.HasBuffer, float, int, complex, np.generic, np.ndarray, list, tuple, xb.Buffer, xb.Placeholder


def prefix(name: str) -> Callable[[Any], Any]:
    """Return the method for `-x` or its like."""

    def method(x: Any, /) -> Any:
        plan = x._state.plans.get((name, x._layout))
        return plan.loop.result(x._data) if plan else _xp._elementwise.apply(name, (x,))

    return method


def forward(name: str) -> Callable[[Any, Any], Any]:
    """Return the method for `x + other` or its like."""

    def method(x: Any, other: Any, /) -> Any:
        state, kind = x._state, type(other)
        if kind is type(x):
            if other._state is state and (plan := state.plans.get((name, x._layout, other._layout))):
                return plan.loop.result(x._data, other._data)
        elif plan := state.plans.get((name, x._layout, kind)):
            try:
                return plan.loop.result(x._data, plan.conversions[1](other))
            except OverflowError:
                pass  # a comparison takes any integer, which `apply` sees to
        return _xp._elementwise.apply(name, (x, other)) if isinstance(other, _OPERANDS) else NotImplemented

    return method


def reflected(name: str) -> Callable[[Any, Any], Any]:
    """Return the method for `other + x` or its like."""

    def method(x: Any, other: Any, /) -> Any:
        if plan := x._state.plans.get((name, type(other), x._layout)):
            return plan.loop.result(plan.conversions[0](other), x._data)
        return _xp._elementwise.apply(name, (other, x)) if isinstance(other, _OPERANDS) else NotImplemented

    return method


def in_place(name: str) -> Callable[[Any, Any], Any]:
    """Return the method for `x += other` or its like."""

    def method(x: Any, other: Any, /) -> Any:
        state, data, kind = x._state, x._data, type(other)
        if kind is type(x):
            plan = state.plans.get(("update", name, x._layout, other._layout))
            if plan and other._state is state and not data.may_share_memory(other._data):
                plan.loop.launch(data, data, other._data)
                return x
        elif plan := state.plans.get(("update", name, x._layout, kind)):
            plan.loop.launch(data, data, plan.conversions[1](other))
            return x
        return _xp._elementwise.update(name, x, other) if isinstance(other, _OPERANDS) else NotImplemented

    return method


def arithmetic(name: str) -> tuple[Callable[[Any, Any], Any], ...]:
    return forward(name), reflected(name), in_place(name)


def call(name: str) -> Callable[[Any, Any], Any]:
    """Return an operator's method that passes both operands to a function of the namespace."""

    def method(x: Any, other: Any, /) -> Any:
        return getattr(_xp, name)(x, other) if isinstance(other, _OPERANDS) else NotImplemented

    return method
