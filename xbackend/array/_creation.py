"""Functions that make arrays from shapes and numbers. The elements are computed on the device."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

import xbackend as xb

from . import _dtypes
from ._array import Array, new
from ._copying import SCALARS, asarray, assign, together
from ._devices import resolve, state_of
from ._dtypes import DType, checked, implied
from ._layout import Layout, Shape, as_shape, dense
from ._loop import run
from ._source import convert

Device = xb.Context | None


def empty(shape: int | Shape, dtype: Any = None, *, device: Device = None) -> Array:
    context, lengths, dtype = _described(shape, dtype, device)
    return Array(state_of(context), context.empty(lengths, dtype), dense(dtype, lengths), True)


def _result(shape: int | Shape, dtype: Any, device: Device) -> Array:
    """Return an array that the next command must overwrite."""
    context, lengths, dtype = _described(shape, dtype, device)
    return new(state_of(context), lengths, dtype)


def _described(shape: int | Shape, dtype: Any, device: Device) -> tuple[xb.Context, Shape, DType]:
    context = resolve(device)
    dtype = implied(_dtypes.float64, context) if dtype is None else checked(dtype, context)
    return context, as_shape(shape), dtype


def full(shape: int | Shape, fill_value: Any, dtype: Any = None, *, device: Device = None) -> Array:
    if type(fill_value) not in SCALARS:
        fill_value = asarray(fill_value, dtype, device=device)
        device, dtype = fill_value.device, fill_value.dtype
    elif dtype is None and type(fill_value) is not xb.Placeholder:
        dtype = implied(np.result_type(fill_value), resolve(device))
    assign(out := _result(shape, dtype, device), fill_value)
    return out


def _filled(out: Array, value: int) -> Array:
    out._state.context.queue.fill(out._data, value)
    return out


def zeros(shape: int | Shape, dtype: Any = None, *, device: Device = None) -> Array:
    return _filled(_result(shape, dtype, device), 0)


def ones(shape: int | Shape, dtype: Any = None, *, device: Device = None) -> Array:
    return _filled(_result(shape, dtype, device), 1)


def empty_like(x: Array, /, dtype: Any = None, *, device: Device = None) -> Array:
    x = asarray(x)
    return empty(x.shape, dtype=x.dtype if dtype is None else dtype, device=device or x.device)


def _result_like(x: Array, dtype: Any, device: Device) -> Array:
    x = asarray(x)
    if dtype is None and device is None:
        return new(x._state, x._layout.shape, x._layout.dtype)
    return _result(x.shape, x.dtype if dtype is None else dtype, device or x.device)


def full_like(x: Array, /, fill_value: Any, dtype: Any = None, *, device: Device = None) -> Array:
    assign(out := _result_like(x, dtype, device), fill_value)
    return out


def zeros_like(x: Array, /, dtype: Any = None, *, device: Device = None) -> Array:
    return _filled(_result_like(x, dtype, device), 0)


def ones_like(x: Array, /, dtype: Any = None, *, device: Device = None) -> Array:
    return _filled(_result_like(x, dtype, device), 1)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, (Array, np.generic, np.ndarray)) else value


def _times_i(step: str) -> str:
    """Return a product that the compiler can't fuse with a sum, which would round otherwise than numpy."""
    return f"fma((T)((R)i), {step}, (T)(0))"


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Device = None
) -> Array:
    start, stop, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    if step == 0:
        raise xb.ArgumentError("the step of arange can't be 0")
    context, are_integers = resolve(device), isinstance(start + stop + step, int)
    count = max(0, -((start - stop) // step) if are_integers else math.ceil((stop - start) / step))
    out = _result(count, _dtypes.int64 if dtype is None and are_integers else dtype, context)
    if out.dtype.kind in "iu":
        start, step = int(start), int(start + step) - int(start) if count > 1 else 0
        for end in (start, start + (count - 1) * step) if count else ():
            out.dtype.type(end)  # it raises if that doesn't fit
        exact, start, step, offset = _dtypes.uint64, start % 2**64, step % 2**64, "i * by"
    else:
        exact, offset = implied(_dtypes.float64, context), _times_i("by")
        step = (start + step) - start if count > 1 else 0  # as numpy rounds it
    body = f"const T value = start + {offset}; out = {convert('value', exact, out.dtype)}"
    run(out._state, "arange", body, exact, out.shape, out=out, start=exact.type(start), by=exact.type(step))
    return out


def linspace(
    start: Any, stop: Any, /, num: int, *, dtype: Any = None, device: Device = None, endpoint: bool = True
) -> Array:
    start, stop, context = _number(start), _number(stop), resolve(device)
    exact = implied(np.result_type(start, stop, 0.0), context)
    out = _result(operator.index(num), exact if dtype is None else dtype, context)
    steps = max(out.size - bool(endpoint), 1)
    # Half of a step can't overflow, however far apart the ends are.
    numbers = {"start": start, "stop": stop, "half_step": (stop / 2 - start / 2) / steps}
    value = f"const T value = i == 0 ? start : i == steps ? stop : 2 * (start / 2 + {_times_i('half_step')});"
    body = f"{value} out = {convert('floor(value)' if out.dtype.kind in 'iu' else 'value', exact, out.dtype)}"
    scalars = {name: exact.type(number) for name, number in numbers.items()}
    run(out._state, "linspace", body, exact, out.shape, out=out, steps=steps, **scalars)
    return out


def _diagonals(shape: Shape, k: int) -> Layout:
    """Return a layout whose index is 0 on the diagonal `k`, positive above it, and negative below."""
    k = min(max(operator.index(k), -shape[-2]), shape[-1])
    return dense(_dtypes.int64, ()).restrided(shape[-2:], (-1, 1), -k)


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Device = None
) -> Array:
    out = _result((n_rows, n_rows if n_cols is None else n_cols), dtype, device)
    body = f"out = {convert('(above == 0)', _dtypes.bool, out.dtype)}"
    run(out._state, "eye", body, out.dtype, out.shape, out=out, above=_diagonals(out.shape, k))
    return out


def _triangle(name: str, test: str, x: Array, k: int) -> Array:
    if (x := asarray(x)).ndim < 2:
        raise xb.ArgumentError(f"{name} needs two axes or more, and the shape is {x.shape}")
    out, body = new(x._state, x.shape, x.dtype), f"out = {test} ? x : (T)(0)"
    run(x._state, name, body, x.dtype, x.shape, out=out, x=x, above=_diagonals(x.shape, k))
    return out


def tril(x: Array, /, k: int = 0) -> Array:
    return _triangle("tril", "above <= 0", x, k)


def triu(x: Array, /, k: int = 0) -> Array:
    return _triangle("triu", "above >= 0", x, k)


def meshgrid(*arrays: Array, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise xb.ArgumentError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    lines, axes = together(*arrays), list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = tuple(lines[axis].size for axis in axes)
    columns = [x.reshape(-1, *[1] * (len(axes) - 1 - axis)) for x, axis in zip(lines, axes, strict=True)]
    return tuple(full(shape, column) for column in columns)
