"""Reads and assigns through subscripts, by numpy's rules."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import xbackend as xb

from . import _dtypes
from ._array import Array, BadIndex
from ._copying import apart_from, as_value, asarray, assign, check_writable, context_of, stored, together
from ._creation import arange
from ._devices import State
from ._layout import Layout, dense
from ._loop import Loop, Operand, prepare, run
from ._selection import nonzero, select
from ._source import convert
from ._subscripts import Mask, Pick, check_bounds, parse


class Trusted(NamedTuple):
    """An array of indices that are known to be within bounds, so no check need follow their use."""

    indices: Array


class _Check(NamedTuple):
    """A check of an array of indices against a length. Once it has passed, it holds until they change."""

    version: object
    length: int
    event: xb.Event


def get_item(x: Array, key: Any) -> Array:
    if (mask := _lone_mask(x, key)) is not None and mask._layout.shape == x._layout.shape:
        return select(mask, x)
    items, arrays = _items(x, key)
    layout, picks = parse(x._layout, items)
    if not picks:
        return Array(x._state, x._data, layout)
    indices, doubts = _indices(x, layout, picks, arrays)
    flag = _new_flag(x) if doubts else None
    out = x._state.plan(_move, layout, picks, None).result(x._data, flag, *indices)
    if flag is not None:
        _check(flag, doubts, out)
    return out


def set_item(x: Array, key: Any, value: Any) -> None:
    if (mask := _lone_mask(x, key)) is not None and mask.shape == x.shape[: mask.ndim]:
        rest = x.ndim - mask.ndim
        value = as_value(value, x, rest)
        if type(value) is not Array or value.ndim <= rest:  # so the number of hits doesn't matter
            check_writable(x)
            mask, value = apart_from(x, mask[(..., *[None] * rest)] if rest else mask), apart_from(x, value)
            body = f"if (!mask) return; out = {stored('value', value, x)}"
            run(x._state, "put_where", body, x.dtype, x.shape, out=x, mask=mask, value=value)
            return
    items, arrays = _items(x, key)
    layout, picks = parse(x._layout, items)
    if not picks:
        assign(x._view(layout), value)
        return
    check_writable(x)
    value = apart_from(x, as_value(value, x, len(layout.shape)), False)
    indices, doubts = _indices(x, layout, picks, arrays)
    indices = [each.copy() if each.may_share_memory(x._data) else each for each in indices]
    kind: Operand
    if type(value) is Array:
        kind, value = ("array", value.dtype, value._layout), value._data
    else:
        kind, value = ("scalar", x.dtype, None), int(value) if type(value) is np.bool_ else value
    flag = _new_flag(x) if doubts else None
    x._state.plan(_move, layout, picks, kind).launch(value, x._data, flag, *indices)
    if flag is not None:
        _check(flag, doubts, x)


def _lone_mask(x: Array, key: Any) -> Array | None:
    if type(key) is tuple and len(key) == 1:
        key = key[0]
    if type(key) is np.ndarray and key.dtype.kind == "b":
        return asarray(key, device=x.device)
    is_mask = type(key) is Array and key._layout.dtype.kind == "b" and key._state is x._state
    return key if is_mask else None


def _items(x: Array, key: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """Return the parts of a subscript as `parse` takes them, and its arrays of indices in order."""
    items: list[Any] = []
    arrays: list[Any] = []
    for item in key if type(key) is tuple else (key,):
        kind = type(item)
        if kind is slice:
            start, stop, step = item.start, item.stop, item.step
            items.append(
                (
                    None if start is None else operator.index(start),
                    None if stop is None else operator.index(stop),
                    None if step is None else operator.index(step),
                )
            )
        elif kind is int or item is None or item is ...:
            items.append(item)
        elif kind is Trusted:
            items.append(item.indices._layout)
            arrays.append(item)
        elif type(item := _index(x, item)) is int:
            items.append(item)
        elif item.dtype.kind == "b":
            mask = asarray(item, device=x.device)
            hits = nonzero(mask) if mask.ndim else [select(mask)]
            items.append(Mask(mask.shape, hits[0]._layout))
            arrays += map(Trusted, hits)
        else:
            items.append(item._layout if type(item) is Array else dense(_dtypes.int64, item.shape))
            arrays.append(item)
    return tuple(items), arrays


def _index(x: Array, item: Any) -> Any:
    """Return an integer, or else integers or bools as a numpy array or as an array of the context of `x`."""
    if isinstance(item, (xb.HasBuffer, xb.Buffer)):
        if type(item) is not Array or item._state is not x._state:
            item = asarray(item, device=context_of([x, item]))
    elif isinstance(item, (list, tuple, range, np.ndarray, bool, np.bool_)):
        item = np.asarray(item, None if isinstance(item, np.ndarray) or np.size(item) else "i8")
    elif hasattr(item, "__index__"):
        return operator.index(item)
    else:
        raise BadIndex(f"an index is an integer, a slice, ..., None, or integers or bools, not {item!r}")
    if item.dtype.kind not in "biu":
        raise BadIndex(f"an array of indices has integers or bools, not {item.dtype}")
    return item


_Doubts = list[tuple[Array, object, Pick]]
"""The arrays of indices that the device must check, each with its buffer's version and its place."""


def _indices(
    x: Array, layout: Layout, picks: tuple[Pick, ...], arrays: list[Any]
) -> tuple[list[xb.Buffer], _Doubts]:
    """Return the buffers of the indices. Those on the host are checked, and uploaded."""
    buffers, doubts = [], []
    for array, pick in zip(arrays, picks, strict=True):
        if type(array) is Trusted:
            array = array.indices
        elif type(array) is not Array:
            for extreme in (array.min(), array.max()) if array.size else ():
                check_bounds(int(extreme), pick.axis, pick.length)
            array = asarray(array, _dtypes.int64, device=x.device)
        elif layout.size:
            version, last = array._data.version, _last_check(array, pick)
            # What a replay will find in the indices is not known when it is recorded.
            if last is None or last.event.status is not xb.Status.COMPLETE or x.device.queue.is_recording:
                doubts.append((array, version, pick))
        buffers.append(array._data)
    return buffers, doubts


def _last_check(indices: Array, pick: Pick) -> _Check | None:
    """Return an earlier check whose result holds for this use."""
    last: _Check | None = getattr(indices, "_last_check", None)
    is_valid = last is not None and last.length <= pick.length and last.version == indices._data.version
    return last if is_valid else None


def _new_flag(x: Array) -> xb.Buffer:
    x.device.queue.fill(flag := x.device.queue.empty((), _dtypes.int32), 0)
    return flag


def _check(flag: xb.Buffer, doubts: _Doubts, result: Array) -> None:
    """Have the result fail if the kernel has set the flag."""
    queue = result.device.queue
    axes = " or ".join([f"the axis {pick.axis}, whose length is {pick.length}" for _, _, pick in doubts])
    event = queue.check(flag, BadIndex(f"an index is out of bounds for {axes}"), [result._data])
    for indices, version, pick in () if queue.is_recording else doubts:
        # An earlier check is kept, because it ends sooner.
        last = _last_check(indices, pick)
        if version is not None and (last is None or last.event.status is xb.Status.FAILED):
            indices._last_check = _Check(version, pick.length, event)


def _move(state: State, layout: Layout, picks: tuple[Pick, ...], value: Operand | None) -> Loop:
    """Return a loop that reads the picked elements, or with the operand `value` one that writes them.

    It takes the result or the value, the buffer that is indexed, the flag or None, and the indices.
    """
    dtype, body = layout.dtype, "long at = start; bool is_inside = true;\n"
    first = ("value", value) if value else ("out", ("array", dtype, dense(dtype, layout.shape)))
    operands = [
        first,
        ("out_x" if value else "x", ("pointer", dtype, None)),
        ("out_flag", ("pointer", _dtypes.int32, None)),
        ("start", ("index", _dtypes.int64, layout)),
    ]
    operands += [(f"index{k}", ("array", pick.layout.dtype, pick.layout)) for k, pick in enumerate(picks)]
    for k in range(len(picks)):
        operands += [(f"{each}{k}", ("scalar", _dtypes.int64, None)) for each in ("n", "step")]
        body += (
            f"const ulong p{k} = index{k} < 0 ? index{k} + n{k} : index{k};\n"
            f"if (p{k} < (ulong)n{k}) at += p{k} * step{k}; else is_inside = false;\n"
        )
    body += "if (!is_inside && out_flag) *out_flag = 1;\n"
    if value:
        body += f"if (is_inside) out_x[at] = {convert('value', value[1], dtype)}"
    else:
        body += "out = is_inside ? x[at] : (T)(0)"
    numbers = [number for pick in picks for number in (pick.length, pick.stride)]
    return prepare(state, "put" if value else "take", body, dtype, layout.shape, operands, not value, numbers)


def take(x: Array, indices: Any, /, axis: int | None = None) -> Array:
    x = asarray(x)
    if axis is None:
        x, axis = x if x.ndim == 1 else x.reshape(-1), 0
    if type(indices := _index(x, indices)) is int:
        indices = np.asarray(indices)  # so the result is not a view
    if indices.dtype.kind == "b":
        raise BadIndex("take needs integers as indices, not bools")
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (indices,)]


def take_along_axis(x: Array, indices: Array, /, axis: int = -1) -> Array:
    x, indices = together(x, indices)
    if indices.ndim != x.ndim or indices.dtype.kind not in "iu":
        raise xb.ArgumentError(
            f"the shape {x.shape} needs integers with as many axes, not {indices.dtype} of {indices.shape}"
        )
    axis = normalize_axis_index(axis, x.ndim)
    key = [
        indices if k == axis else Trusted(arange(n, device=x.device).reshape(n, *[1] * (x.ndim - 1 - k)))
        for k, n in enumerate(x.shape)
    ]
    return x[tuple(key)]
