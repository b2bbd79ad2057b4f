"""Applies the elementwise functions. A plan holds all that the operands' types and layouts decide."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import xbackend as xb

from . import _dtypes
from ._array import Array
from ._copying import SCALARS, apart_from, asarray, check_writable, context_of
from ._devices import State, mixed
from ._dtypes import DType, floating, implied, real_part, require
from ._formulas import FORMULAS
from ._layout import common_shape, dense
from ._loop import Loop, prepare
from ._operators import forward
from ._source import convert, ctype

_COMPARISONS = "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"


@dataclasses.dataclass(slots=True)
class _Plan:
    loop: Loop
    conversions: dict[int, Callable[[Any], Any]]
    """For the position of each scalar, what makes it the kernel's argument."""


def apply(name: str, operands: Sequence[Any], in_place: bool = False) -> Array:
    """Compute a function of arrays and scalars, into a new array or into the first operand."""
    key: list[object] = ["update", name] if in_place else [name]
    state, arguments = None, []
    for operand in operands:
        if type(operand) is Array:
            if state is None:
                state = operand._state
            elif state is not operand._state:
                raise mixed(state.context, operand.device)
            key.append(operand._layout)
            arguments.append(operand._data)
        elif type(operand) in SCALARS:
            key.append(type(operand))
            arguments.append(operand)
        else:
            return apply(name, _on_device(operands), in_place)
    if state is None:
        return apply(name, [asarray(operands[0]), *operands[1:]])
    signature = tuple(key)
    plan = state.plans.get(signature) or state.remember(signature, _plan(state, name, operands, in_place))
    for position, conversion in plan.conversions.items():
        try:
            arguments[position] = conversion(arguments[position])
        except OverflowError:
            if name not in _COMPARISONS:
                raise
            # No element can equal an integer that the dtype can't hold, so an infinity compares alike.
            beyond = np.float32(math.inf if operands[position] > 0 else -math.inf)
            return apply(name, [*operands[:position], beyond, *operands[position + 1 :]])
    if not in_place:
        return plan.loop.result(*arguments)
    plan.loop.launch(arguments[0], *arguments)
    return operands[0]  # type: ignore[no-any-return]


def update(name: str, x: Array, other: Any) -> Array:
    """Do `x += other` or its like."""
    check_writable(x)
    if type(other) not in SCALARS:
        other = apart_from(x, other if type(other) is Array else _on_device([x, other])[1])
    return apply(name, (x, other), True)


def _on_device(operands: Sequence[Any]) -> list[Any]:
    context = context_of(operands)
    return [each if type(each) in SCALARS else asarray(each, device=context) for each in operands]


def _plan(state: State, name: str, operands: Sequence[Any], in_place: bool) -> _Plan:
    layouts = [each._layout if type(each) is Array else None for each in operands]
    types = [(each.dtype, None) if type(each) is Array else (None, type(each)) for each in operands]
    body, dtype, result, inputs, conversions = state.kernel(_statement, name, in_place, *types)
    shape = common_shape(*[layout.shape for layout in layouts if layout])
    out = operands[0]._layout if in_place else dense(result, shape)
    if shape != out.shape:
        raise xb.ArgumentError(f"{name} gives the shape {shape}, which can't update one of {out.shape}")
    named = [("out", ("array", result, out))]
    for (label, element), layout in zip(inputs, layouts, strict=True):
        named.append((label, ("array" if layout else "scalar", element, layout)))
    # An update reads the buffer that it writes, so it can claim to overwrite it and still clears no failure.
    return _Plan(prepare(state, name, body, dtype, shape, named, True), conversions)


class _Statement(NamedTuple):
    """What the types of the operands decide, whatever their shapes are."""

    body: str
    dtype: DType
    """The one in which it computes."""
    result: DType
    inputs: list[tuple[str, DType]]
    conversions: dict[int, Callable[[Any], Any]]


def _statement(state: State, name: str, in_place: bool, *types: tuple[Any, Any]) -> _Statement:
    """Each operand is given as an array's dtype and None, or as None and a scalar's type."""
    formula, context = FORMULAS[name], state.context
    samples = [
        own if kind is None else kind(0)
        for own, kind in types[name == "where" :]
        if kind is not xb.Placeholder
    ]
    dtype = _dtypes.bool if "logical" in name else implied(np.result_type(*samples or [0.0]), context)
    dtype = floating(dtype, context) if formula.converts_integers else dtype
    require(name, dtype, "".join(formula.code))
    result = {"same": dtype, "bool": _dtypes.bool, "real": real_part(dtype)}[formula.result]
    stored = types[0][0] if in_place else result
    if not np.can_cast(result, stored, "same_kind"):
        raise xb.ArgumentError(f"{name} gives {result}, which can't update an array of {stored}")

    code = formula.code[dtype.kind]
    # Signed integers and uint64 promote to floats, in which neighbouring values would be equal.
    is_exact = name in _COMPARISONS and dtype.kind == "f" and len(samples) == 2
    if is_exact := is_exact and all(np.result_type(each).kind in "iu" for each in samples):
        sign = code.split()[1]
        code = f"(in_a < 0) != (in_b < 0) ? (in_b < 0) {sign} (in_a < 0) : (ulong)in_a {sign} (ulong)in_b"
    inputs, conversions, body = [], {}, ""
    for position, (label, (own, kind)) in enumerate(zip("abc", types, strict=False)):
        wanted = _dtypes.bool if name == "where" and not position else dtype
        if kind is not None:
            own = np.dtype(kind) if is_exact else wanted
            conversions[position] = (
                (lambda placeholder: placeholder) if kind is xb.Placeholder else _conversion(own)
            )
        inputs.append((f"in_{label}", own))
        body += f"const {ctype(wanted)} {label} = {convert(f'in_{label}', own, wanted)};\n"
    body += f"const {ctype(result)} value = {code};\nout = {convert('value', result, stored)}"
    return _Statement(body, dtype, stored, inputs, conversions)


def _conversion(dtype: DType) -> Callable[[Any], Any]:
    if dtype.kind == "b":
        return lambda value: int(bool(value))
    return {"f": float, "c": complex}.get(dtype.kind, dtype.type)


def unary(name: str) -> Callable[[Any], Array]:
    def function(x: Any, /) -> Array:
        if type(x) is Array and (plan := x._state.plans.get((name, x._layout))):
            return plan.loop.result(x._data)  # type: ignore[no-any-return]
        return apply(name, (x,))

    function.__name__ = function.__qualname__ = name
    return function


def binary(name: str) -> Callable[[Any, Any], Array]:
    operator = forward(name)

    def function(x1: Any, x2: Any, /) -> Array:
        result = operator(x1, x2) if type(x1) is Array else NotImplemented
        return apply(name, (x1, x2)) if result is NotImplemented else result

    function.__name__ = function.__qualname__ = name
    return function


_square, _pow = unary("square"), binary("pow")


def pow(x1: Any, x2: Any, /) -> Array:
    # A square is the usual power, and a CPU's compiler makes vectors of a kernel that has no call of pow.
    if type(x2) is int and x2 == 2 and type(x1) is Array and x1._layout.dtype.kind != "b":
        return _square(x1)
    return _pow(x1, x2)


def clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    x = asarray(x)
    if x.dtype.kind in "iu":  # a limit that the dtype can't reach limits nothing
        min = None if type(min) is int and min <= np.iinfo(x.dtype).min else min
        max = None if type(max) is int and max >= np.iinfo(x.dtype).max else max
    if min is None and max is None:
        return x.copy()
    if min is None or max is None:
        result = apply("minimum", (x, max)) if min is None else apply("maximum", (x, min))
    else:
        result = apply("clip", (x, min, max))
    return asarray(result, dtype=x.dtype) if result.dtype.kind == x.dtype.kind else result


def real(x: Array, /) -> Array:
    """Return the real parts, as a view."""
    x = asarray(x)
    return _part(x, 0) if x.dtype.kind == "c" else x


def imag(x: Array, /) -> Array:
    """Return the imaginary parts, as a view. Those of a real array are new zeros."""
    x = asarray(x)
    return _part(x, 1) if x.dtype.kind == "c" else asarray(x.device.zeros(x.shape, x.dtype))


def _part(x: Array, which: int) -> Array:
    dtype, strides = real_part(x.dtype), [2 * stride for stride in x._layout.strides]
    layout = dense(dtype, ()).restrided(x.shape, strides, 2 * x._layout.offset + which)
    return Array(x._state, x._data.reshape(-1).view(dtype), layout)
