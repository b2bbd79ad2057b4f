"""Gets data into arrays: from the host, from buffers and from other arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import xbackend as xb

from ._array import Array, blank, new
from ._devices import State, mixed, resolve, state_of
from ._dtypes import ALL, PYTHON_SCALARS, DType, checked, implied
from ._layout import Layout, dense
from ._loop import Loop, prepare, run
from ._source import convert

SCALARS = frozenset({*PYTHON_SCALARS, xb.Placeholder, *(dtype.type for dtype in ALL)})
"""The types of the operands that a kernel gets as arguments."""


def asarray(
    obj: Any, /, dtype: Any = None, *, device: xb.Context | None = None, copy: bool | None = None
) -> Array:
    """Return an array for numbers, nested sequences, host arrays, or a `Buffer`, whose memory it shares."""
    if type(obj) is not Array:
        if not isinstance(obj, (xb.Buffer, xb.HasBuffer)):
            if copy is False:
                raise xb.ArgumentError(f"a {type(obj).__name__} gets to the device by a copy, and copy=False")
            return _from_sequence(obj, dtype, device) if _holds_arrays(obj) else _upload(obj, dtype, device)
        obj = _sharing(obj if isinstance(obj, xb.Buffer) else obj.buffer)
    if dtype is None and device is None and not copy:
        return obj  # type: ignore[no-any-return]
    own, had = obj._state.context, obj._layout.dtype
    context = own if device is None else resolve(device)
    dtype = checked(had if dtype is None else dtype, context)
    if context is own and dtype is had and not copy:
        return obj  # type: ignore[no-any-return]
    if copy is False:
        raise xb.ArgumentError("another dtype or device needs a copy, and copy=False")
    if context is own:
        return converted(obj, dtype)
    result = new(state_of(context), obj.shape, dtype)
    context.queue.copy(result, contiguous(asarray(obj, dtype=dtype)))
    return result


def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: xb.Context | None = None) -> Array:
    return asarray(x, np.dtype(dtype), device=device, copy=copy or None)


def converted(x: Array, dtype: DType) -> Array:
    """Return a new C-contiguous array with the elements in a dtype that has been checked."""
    state, layout = x._state, x._layout
    if dtype is not layout.dtype or not layout.fits_a_buffer:
        return state.plan(_conversion, layout, dtype).result(x._data)
    out = new(state, layout.shape, dtype)
    state.context.queue.copy(out._data, x.buffer)
    return out


def _conversion(state: State, layout: Layout, dtype: DType) -> Loop:
    operands = [("out", ("array", dtype, dense(dtype, layout.shape))), ("x", ("array", layout.dtype, layout))]
    return prepare(
        state, "copy", f"out = {convert('x', layout.dtype, dtype)}", dtype, layout.shape, operands, True
    )


def from_dlpack(x: Any, /, *, device: xb.Context | None = None, copy: bool | None = None) -> Array:
    if isinstance(x, (xb.Buffer, xb.HasBuffer)):
        if copy is False and device not in (None, asarray(x).device):
            raise BufferError("another device needs a copy, and copy=False")
        return asarray(x, device=device, copy=copy)
    return _sharing(resolve(device).from_dlpack(x, copy))


def _sharing(buffer: xb.Buffer) -> Array:
    dtype, size = checked(buffer.dtype, buffer.context), buffer.itemsize
    if not buffer.dtype.isnative or any(stride % size for stride in buffer.strides):
        raise xb.ArgumentError(
            f"the elements of {buffer!r} are not aligned, or not in the device's byte order"
        )
    layout = dense(dtype, buffer.shape).restrided(buffer.shape, [stride // size for stride in buffer.strides])
    if layout.is_contiguous:
        return Array(state_of(buffer.context), buffer, layout, True)
    reach = 1 + sum((n - 1) * stride for n, stride in zip(layout.shape, layout.strides, strict=True))
    return Array(state_of(buffer.context), buffer.as_strided(reach, size), layout)


def _upload(obj: Any, dtype: Any, device: xb.Context | None) -> Array:
    context = resolve(device)
    with np.errstate(over="ignore"):
        host = np.asarray(obj, dtype=None if dtype is None else checked(dtype, context))
        # A list has no dtype of its own, so it gets the device's default precision.
        wanted = checked(host.dtype, context) if hasattr(obj, "dtype") else implied(host.dtype, context)
        host = host.astype(wanted, copy=False)
    return Array(state_of(context), context.to_device(host), dense(wanted, host.shape), True)


def _holds_arrays(obj: Any) -> bool:
    if not isinstance(obj, (list, tuple)):
        return type(obj) is Array
    return not set(map(type, obj)).issubset(PYTHON_SCALARS) and any(map(_holds_arrays, obj))


def _from_sequence(items: Sequence[Any], dtype: Any, device: xb.Context | None) -> Array:
    """Stack a sequence that holds arrays. numpy would download each of them."""
    if device is None:
        device = asarray(next(filter(_holds_arrays, items))).device
    parts = [asarray(item, dtype=dtype, device=device) for item in items]
    if len(shapes := {part.shape for part in parts}) > 1:
        raise xb.ArgumentError(
            f"the items of a sequence must have one shape, and these have {sorted(shapes)}"
        )
    result = blank(
        state_of(device),
        (len(parts), *parts[0].shape),
        implied(np.result_type(*{x.dtype for x in parts}), device),
    )
    for position, part in enumerate(parts):
        assign(result[position], part)
    return result


def together(*values: Any) -> list[Array]:
    """Return the values as arrays of one context. Host data is uploaded to that of the others."""
    context = context_of(values)
    return [value if type(value) is Array else asarray(value, device=context) for value in values]


def context_of(values: Sequence[Any]) -> xb.Context:
    contexts = [
        asarray(value)._state.context for value in values if isinstance(value, (xb.Buffer, xb.HasBuffer))
    ]
    for other in contexts:
        if other is not contexts[0]:
            raise mixed(contexts[0], other)
    return contexts[0] if contexts else resolve(None)


def contiguous(x: Array) -> Array:
    return x if x._layout.is_contiguous else x.copy()


def compact(x: Array) -> xb.Buffer:
    """Return a buffer that starts with the elements in C order."""
    return (x.copy() if x._layout.offset or not x._layout.is_contiguous else x)._data


def apart_from(out: Array, x: Any, same_position: bool = True) -> Any:
    """Return `x`, or a copy if writing `out` could change an element of it before that is read.

    With `same_position`, each element is read only by the work-item that writes that position.
    """
    if type(x) is not Array or not x._data.may_share_memory(out._data) or (same_position and is_same(x, out)):
        return x
    if x._layout.fits_a_buffer and out._layout.fits_a_buffer and not x.buffer.may_share_memory(out):
        return x
    return x.copy()


def is_same(x: Array, y: Array) -> bool:
    a, b = x._layout, y._layout
    return x._data is y._data and (a.offset, a.shape, a.strides) == (b.offset, b.shape, b.strides)


def check_writable(out: Array) -> None:
    if not out._layout.is_contiguous and out._layout.repeats:
        raise xb.ArgumentError(
            "a broadcast array repeats its elements, so it can't be written; use its copy()"
        )


def as_value(value: Any, target: Array, ndim: int) -> Any:
    """Return what is assigned to `ndim` axes of the target. It may have extra axes of length 1.

    That is an array, a `Placeholder`, or a scalar of the target's dtype.
    """
    if type(value) in SCALARS:
        return _as_scalar(value, target._layout.dtype)
    if type(value) is not Array or value._state is not target._state:
        is_on_device = isinstance(value, (xb.Buffer, xb.HasBuffer))
        value = asarray(value, None if is_on_device else target.dtype, device=context_of([target, value]))
    while len(value._layout.shape) > ndim and value.shape[0] == 1:
        value = value[0]
    return value


def _as_scalar(value: Any, dtype: DType) -> Any:
    if type(value) is xb.Placeholder:
        return value
    if isinstance(value, np.integer):
        value = int(value)  # or one that the dtype can't hold would wrap
    if dtype.kind not in "fc" or max(abs(value.real), abs(value.imag)) < 1e38:
        return dtype.type(value)
    with np.errstate(over="ignore"):
        return dtype.type(value)


def stored(label: str, value: Any, target: Array) -> str:
    """Return an expression for an operand that `as_value` has returned, in the target's dtype."""
    return convert(label, getattr(value, "dtype", target.dtype), target.dtype)


def assign(out: Array, value: Any) -> None:
    """Do `out[...] = value`, with numpy's conversions and its result where the two overlap."""
    check_writable(out)
    layout, queue = out._layout, out._state.context.queue
    x = as_value(value, out, len(layout.shape))
    if type(x) is not Array:
        if layout.fits_a_buffer:
            queue.fill(out.buffer, x)
            return
    elif is_same(x, out):
        return
    elif layout.fits_a_buffer and x._layout.fits_a_buffer and (x.dtype, x.shape) == (out.dtype, out.shape):
        queue.copy(out.buffer, x.buffer)
        return
    body = f"out = {stored('x', x, out)}"
    run(out._state, "copy", body, layout.dtype, layout.shape, out=out, x=apart_from(out, x))
