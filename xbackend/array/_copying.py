"""Gets data into arrays: from the host, from buffers and from other arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import xbackend as xb

from ._array import Array, blank, new
from ._devices import mixed, resolve
from ._dtypes import PYTHON_SCALARS, checked, implied
from ._layout import dense
from ._loop import run
from ._source import convert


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
    context = obj.device if device is None else resolve(device)
    dtype = obj.dtype if dtype is None else checked(dtype, context)
    if context is obj.device and dtype == obj.dtype and not copy:
        return obj  # type: ignore[no-any-return]
    if copy is False:
        raise xb.ArgumentError("another dtype or device needs a copy, and copy=False")
    result = new(context, obj.shape, checked(dtype, context))
    if context is obj.device:
        assign(result, obj)
    else:
        context.queue.copy(result, contiguous(asarray(obj, dtype=dtype)))
    return result


def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: xb.Context | None = None) -> Array:
    return asarray(x, dtype=np.dtype(dtype), device=device, copy=copy or None)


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
        return Array(buffer.context, buffer, layout, True)
    reach = 1 + sum((n - 1) * stride for n, stride in zip(layout.shape, layout.strides, strict=True))
    return Array(buffer.context, buffer.as_strided(reach, size), layout)


def _upload(obj: Any, dtype: Any, device: xb.Context | None) -> Array:
    context = resolve(device)
    with np.errstate(over="ignore"):
        host = np.asarray(obj, dtype=None if dtype is None else checked(dtype, context))
        # A list has no dtype of its own, so it gets the device's default precision.
        wanted = checked(host.dtype, context) if hasattr(obj, "dtype") else implied(host.dtype, context)
        return _sharing(context.to_device(host.astype(wanted, copy=False)))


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
        device, (len(parts), *parts[0].shape), implied(np.result_type(*{x.dtype for x in parts}), device)
    )
    for position, part in enumerate(parts):
        assign(result[position], part)
    return result


def together(*values: Any) -> list[Array]:
    """Return the values as arrays of one context. Host data is uploaded to that of the others."""
    context = context_of(values)
    return [asarray(value, device=context) for value in values]


def context_of(values: Sequence[Any]) -> xb.Context:
    contexts = [asarray(value).device for value in values if isinstance(value, (xb.Buffer, xb.HasBuffer))]
    for other in contexts:
        if other is not contexts[0]:
            raise mixed(contexts[0], other)
    return contexts[0] if contexts else resolve(None)


def contiguous(x: Array) -> Array:
    return x if x._layout.is_contiguous else x.copy()


def compact(x: Array) -> xb.Buffer:
    """Return a buffer that starts with the elements in C order."""
    return (x.copy() if x._layout.offset or not x._layout.is_contiguous else x)._data


def apart_from(out: Array, x: Array, same_position: bool = True) -> Array:
    """Return `x`, or a copy if writing `out` could change an element of it before that is read.

    With `same_position`, each element is read only by the work-item that writes that position.
    """
    if not x._data.may_share_memory(out._data) or (same_position and is_same(x, out)):
        return x
    if x._layout.fits_a_buffer and out._layout.fits_a_buffer and not x.buffer.may_share_memory(out):
        return x
    return x.copy()


def is_same(x: Array, y: Array) -> bool:
    return x._data is y._data and x._layout == y._layout


def check_writable(out: Array) -> None:
    if not out._layout.is_contiguous and out._layout.repeats:
        raise xb.ArgumentError(
            "a broadcast array repeats its elements, so it can't be written; use its copy()"
        )


def as_value(value: Any, target: Array, ndim: int) -> Array:
    """Return what is assigned to `ndim` axes of the target. It may have extra axes of length 1."""
    is_on_device = isinstance(value, (xb.Buffer, xb.HasBuffer))
    x = asarray(value, dtype=None if is_on_device else target.dtype, device=context_of([target, value]))
    while x.ndim > ndim and x.shape[0] == 1:
        x = x[0]
    return x


def assign(out: Array, value: Any) -> None:
    """Do `out[...] = value`, with numpy's conversions and its result where the two overlap."""
    check_writable(out)
    queue, has_buffer = out.device.queue, out._layout.fits_a_buffer
    if has_buffer and isinstance(value, (*PYTHON_SCALARS, xb.Placeholder)):
        with np.errstate(over="ignore"):
            queue.fill(out, value if isinstance(value, xb.Placeholder) else out.dtype.type(value))
        return
    x = as_value(value, out, out.ndim)
    if is_same(x, out):
        return
    if has_buffer and x._layout.fits_a_buffer and (x.dtype, x.shape) == (out.dtype, out.shape):
        queue.copy(out, x)
    else:
        body = f"out = {convert('x', x.dtype, out.dtype)}"
        run(out.device, "copy", body, out.dtype, out.shape, out=out, x=apart_from(out, x))
