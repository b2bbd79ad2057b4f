"""Applies the elementwise functions. A plan holds all that the operands' types and layouts decide."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import xbackend as xb

from . import _dtypes
from ._array import Array
from ._copying import apart_from, asarray, check_writable, context_of
from ._devices import mixed, state_of
from ._dtypes import PYTHON_SCALARS, DType, floating, implied, real_part, require
from ._formulas import FORMULAS
from ._layout import Layout, Shape, broadcast_shapes, dense
from ._loop import Operand, covers, prepare
from ._source import convert, ctype

_SCALARS = frozenset({*PYTHON_SCALARS, xb.Placeholder, *(dtype.type for dtype in _dtypes.ALL)})
_COMPARISONS = "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"


class _Plan(NamedTuple):
    kernel: xb.Kernel
    constants: list[int]
    size: int | Shape
    layout: Layout
    """Of the result."""
    conversions: list[tuple[int, Callable[[Any], Any]]]
    """The position of each scalar, and what makes it the kernel's argument."""


def apply(name: str, operands: Sequence[Any], out: Array | None = None) -> Array:
    """Compute a function of arrays and scalars. No operand may overlap `out` at another position."""
    key: list[object] = [name, out is not None and (out._layout, covers(out))]
    context, arguments = None, []
    for operand in operands:
        if type(operand) is Array:
            if context is None:
                context = operand._device
            elif context is not operand._device:
                raise mixed(context, operand._device)
            key.append(operand._layout)
            arguments.append(operand._data)
        elif type(operand) in _SCALARS:
            key.append(type(operand))
            arguments.append(operand)
        else:
            return apply(name, _on_device(operands), out)
    if context is None:
        return apply(name, [asarray(operands[0]), *operands[1:]], out)
    state, signature = state_of(context), tuple(key)
    plan = state.plans.get(signature) or state.remember(signature, _plan(context, name, operands, out))
    kernel, constants, size, layout, conversions = plan
    for position, conversion in conversions:
        try:
            arguments[position] = conversion(arguments[position])
        except OverflowError:
            if name not in _COMPARISONS:
                raise
            # No element can equal an integer that the dtype can't hold, so an infinity compares alike.
            beyond = np.float32(math.inf if operands[position] > 0 else -math.inf)
            return apply(name, [*operands[:position], beyond, *operands[position + 1 :]])
    if out is None:
        out = Array(context, context.empty(layout.shape, layout.dtype), layout, True)
    if layout.size:
        kernel(out._data, *arguments, *constants, global_size=size)
    return out


def update(name: str, x: Array, other: Any) -> Array:
    """Do `x += other` or its like."""
    check_writable(x)
    if type(other) not in _SCALARS:
        other = apart_from(x, other if type(other) is Array else _on_device([x, other])[1])
    return apply(name, (x, other), x)


def _on_device(operands: Sequence[Any]) -> list[Any]:
    context = context_of(operands)
    return [each if type(each) in _SCALARS else asarray(each, device=context) for each in operands]


def _plan(context: xb.Context, name: str, operands: Sequence[Any], out: Array | None) -> _Plan:
    formula = FORMULAS[name]
    promoted = [each for each in operands[name == "where" :] if type(each) is not xb.Placeholder]
    samples = [type(each)(0) if type(each) in PYTHON_SCALARS else each.dtype for each in promoted]
    dtype = implied(np.result_type(*samples or [0.0]), context)
    dtype = floating(dtype, context) if formula.converts_integers else dtype
    require(name, dtype, "".join(formula.code))
    result = {"same": dtype, "bool": _dtypes.bool, "real": real_part(dtype)}[formula.result]
    shape = broadcast_shapes(*(each.shape for each in operands if type(each) is Array))
    layout = dense(result, shape) if out is None else out._layout
    if shape != layout.shape:
        raise xb.ArgumentError(f"{name} gives the shape {shape}, which can't update one of {layout.shape}")
    if not np.can_cast(result, layout.dtype, "same_kind"):
        raise xb.ArgumentError(f"{name} gives {result}, which can't update an array of {layout.dtype}")

    kinds, conversions, body = {"out": Operand("array", layout.dtype, layout)}, [], ""
    for position, (label, each) in enumerate(zip("abc", operands, strict=False)):
        wanted = _dtypes.bool if name == "where" and not position else dtype
        if type(each) is Array:
            kinds[f"in_{label}"] = Operand("array", each.dtype, each._layout)
            body += f"const {ctype(wanted)} {label} = {convert(f'in_{label}', each.dtype, wanted)};\n"
        else:
            kinds[label] = Operand("scalar", wanted)
            conversions += [] if type(each) is xb.Placeholder else [(position, _conversion(wanted))]
    code = formula.code[dtype.kind]
    if (
        name in _COMPARISONS
        and dtype.kind == "f"
        and [*kinds] == ["out", "in_a", "in_b"]
        and all(each.dtype.kind in "iu" for each in operands)
    ):
        # Signed integers and uint64 promote to floats, in which neighbouring values would be equal.
        sign = code.split()[1]
        code = f"(in_a < 0) != (in_b < 0) ? (in_b < 0) {sign} (in_a < 0) : (ulong)in_a {sign} (ulong)in_b"
    body += f"const {ctype(result)} value = {code};\n"
    body += f"out = {convert('value', result, layout.dtype)}"
    loop = prepare(context, name, body, dtype, shape, kinds, out is None or covers(out))
    return _Plan(*loop, layout, conversions)


def _conversion(dtype: DType) -> Callable[[Any], Any]:
    if dtype.kind == "b":
        return lambda value: int(bool(value))
    return {"f": float, "c": complex}.get(dtype.kind, dtype.type)


def unary(name: str) -> Callable[[Any], Array]:
    def function(x: Any, /) -> Array:
        return apply(name, (x,))

    function.__name__ = function.__qualname__ = name
    return function


def binary(name: str) -> Callable[[Any, Any], Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        # This is `apply` for two arrays with a known plan. On small arrays, Python takes most of the time.
        if type(x1) is type(x2) is Array and (context := x1._device) is x2._device:
            plan = state_of(context).plans.get((name, False, x1._layout, x2._layout))
            if plan is not None and plan.size:
                layout = plan.layout
                data = context.empty(layout.size if len(layout.shape) == 1 else layout.shape, layout.dtype)
                plan.kernel(data, x1._data, x2._data, *plan.constants, global_size=plan.size)
                return Array(context, data, layout, True)
        return apply(name, (x1, x2))

    function.__name__ = function.__qualname__ = name
    return function


def pow(x1: Any, x2: Any, /) -> Array:
    # A square is the usual power. A product is exact where a driver's pow is not, and many times faster.
    if type(x2) is int and x2 == 2 and type(x1) is Array and x1.dtype.kind != "b":
        return apply("square", (x1,))
    return apply("pow", (x1, x2))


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
    return Array(x.device, x._data.reshape(-1).view(dtype), layout)
