"""Reads and assigns through subscripts, by numpy's rules."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import xbackend as xb

from . import _dtypes
from ._array import Array, BadIndex, new
from ._copying import apart_from, as_value, asarray, assign, check_writable, context_of, together
from ._creation import arange
from ._layout import Layout, broadcast_shapes
from ._loop import run
from ._selection import nonzero, select
from ._source import convert


class Trusted(NamedTuple):
    """An array of indices that are known to be within bounds, so no check need follow their use."""

    indices: Array


class _Pick(NamedTuple):
    """An array of indices along one axis."""

    indices: Array
    axis: int
    length: int
    stride: int
    is_trusted: bool


def get_item(x: Array, key: Any) -> Array:
    items = _items(x, key)
    if len(items) == 1 and _is_mask(items[0]) and items[0].shape == x.shape:
        return select(items[0], x)
    layout, picks = _parse(x, items)
    if not picks:
        return x._view(layout)
    out = new(x.device, layout.shape, x.dtype)
    _move("take", "out = is_inside ? x[at] : (T)(0)", out, layout, picks, out=out, x=x._data)
    return out


def set_item(x: Array, key: Any, value: Any) -> None:
    items = _items(x, key)
    if len(items) == 1 and _is_mask(mask := items[0]) and mask.shape == x.shape[: mask.ndim]:
        rest = x.ndim - mask.ndim
        if (value := as_value(value, x, rest)).ndim <= rest:  # so the number of hits doesn't matter
            check_writable(x)
            mask, value = apart_from(x, mask[(..., *[None] * rest)]), apart_from(x, value)
            body = f"if (!mask) return; out = {convert('value', value.dtype, x.dtype)}"
            run(x.device, "put_where", body, x.dtype, x.shape, out=x, mask=mask, value=value)
            return
    layout, picks = _parse(x, items)
    if not picks:
        assign(x._view(layout), value)
        return
    check_writable(x)
    value = apart_from(x, as_value(value, x, len(layout.shape)), False)
    picks = [pick._replace(indices=apart_from(x, pick.indices, False)) for pick in picks]
    body = f"if (is_inside) out_x[at] = {convert('value', value.dtype, x.dtype)}"
    _move("put", body, x, layout, picks, out_x=x._data, value=value)


def _is_mask(item: Any) -> bool:
    return type(item) is Array and item.dtype.kind == "b"


def _items(x: Array, key: Any) -> list[Any]:
    """Return the parts of a subscript. Masks are on the device, and lists have become numpy arrays."""
    items = []
    for item in key if type(key) is tuple else (key,):
        if isinstance(item, (xb.Buffer, xb.HasBuffer)):
            item = asarray(item, device=context_of([x, item]))
        elif isinstance(item, (list, tuple, range, np.ndarray, bool, np.bool_)) and type(item) is not Trusted:
            item = np.asarray(item, None if isinstance(item, np.ndarray) or np.size(item) else "i8")
            item = asarray(item, device=x.device) if item.dtype.kind == "b" else item
        elif not (
            item is None or item is ... or isinstance(item, (slice, Trusted)) or hasattr(item, "__index__")
        ):
            raise BadIndex(f"an index is an integer, a slice, ..., None, or integers or bools, not {item!r}")
        if isinstance(item, (Array, np.ndarray)) and item.dtype.kind not in "biu":
            raise BadIndex(f"an array of indices has integers or bools, not {item.dtype}")
        items.append(item)
    return items


def _parse(x: Array, items: list[Any]) -> tuple[Layout, list[_Pick]]:
    """Return the layout of the result with each array of indices taken as zeros, and those arrays."""
    used = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in items)
    dots = sum(item is ... for item in items)
    if used > x.ndim or dots > 1:
        raise BadIndex(f"there are too many indices or ellipses for the shape {x.shape}")
    axes, axis, shift = list(zip(x.shape, x._layout.strides, strict=True)), 0, 0
    kept: list[tuple[int, int]] = []
    picks: list[_Pick] = []
    places: dict[int, int] = {}  # for each item that is an integer or an array: the axes kept before it
    for position, item in enumerate(items if dots else [*items, ...]):
        if item is None:
            kept.append((1, 0))
            continue
        if item is ...:
            kept += axes[axis : (axis := axis + x.ndim - used)]
            continue
        if isinstance(item, slice):
            chosen = range(axes[axis][0])[item]
            kept.append((len(chosen), axes[axis][1] * chosen.step if len(chosen) > 1 else 0))
            shift += chosen.start * axes[axis][1]
        elif _is_mask(item):
            picks += _picks_of_mask(item, axes, axis)
        elif isinstance(item, (Array, Trusted)):
            is_trusted = isinstance(item, Trusted)
            picks.append(
                _Pick(item.indices if isinstance(item, Trusted) else item, axis, *axes[axis], is_trusted)
            )
        elif isinstance(item, np.ndarray):
            for extreme in (item.min(), item.max()) if item.size else ():
                _position(int(extreme), axis, axes[axis][0])
            picks.append(_Pick(asarray(item, device=x.device), axis, *axes[axis], True))
        else:
            shift += _position(operator.index(item), axis, axes[axis][0]) * axes[axis][1]
        if not isinstance(item, slice):
            places[position] = len(kept)
        axis += item.ndim if _is_mask(item) else 1
    if picks:
        # The axes of the indices stand where the arrays do, or first if a slice comes between those.
        start = places[min(places)] if max(places) - min(places) < len(places) else 0
        try:
            shape = broadcast_shapes(*(pick.indices.shape for pick in picks))
        except xb.ArgumentError as error:
            raise BadIndex(f"of the arrays of indices, {error}") from None
        picks = [pick._replace(indices=pick.indices[(..., *[None] * (len(kept) - start))]) for pick in picks]
        kept[start:start] = [(n, 0) for n in shape]
    return x._layout.restrided([n for n, _ in kept], [stride for _, stride in kept], shift), picks


def _picks_of_mask(mask: Array, axes: list[tuple[int, int]], first: int) -> list[_Pick]:
    covered = axes[first : first + mask.ndim]
    lengths = tuple(n for n, _ in covered)
    if any(ours not in (0, n) for ours, n in zip(mask.shape, lengths, strict=True)):
        raise BadIndex(f"a mask of the shape {mask.shape} doesn't match axes of the lengths {lengths}")
    if not mask.ndim:
        return [_Pick(select(mask), first, 1, 0, True)]
    return [_Pick(indices, first + k, *covered[k], True) for k, indices in enumerate(nonzero(mask))]


def _position(index: int, axis: int, length: int) -> int:
    if not -length <= index < length:
        raise BadIndex(f"the index {index} is out of bounds for the axis {axis}, whose length is {length}")
    return index % length


def _move(
    name: str, statement: str, result: Array, layout: Layout, picks: list[_Pick], /, **operands: Any
) -> None:
    """Run a statement in `at`, the index in the buffer that the picks lead to, and `is_inside`."""
    context, body = result.device, "long at = start; bool is_inside = true;\n"
    checked = [pick for pick in picks if not pick.is_trusted] if layout.size else []
    if checked:
        operands["out_flag"] = context.empty((), _dtypes.int32)
        context.queue.fill(operands["out_flag"], 0)
    for k, pick in enumerate(picks):
        operands |= {f"index{k}": pick.indices, f"n{k}": pick.length, f"step{k}": pick.stride}
        body += (
            f"const ulong p{k} = index{k} < 0 ? index{k} + n{k} : index{k};\n"
            f"if (p{k} < (ulong)n{k}) at += p{k} * step{k}; else is_inside = false;\n"
        )
    body += "if (!is_inside) *out_flag = 1;\n" * bool(checked)
    run(context, name, body + statement, result.dtype, layout.shape, start=layout, **operands)
    if checked:
        axes = " or ".join(f"the axis {pick.axis}, whose length is {pick.length}" for pick in checked)
        context.queue.check(
            operands["out_flag"], BadIndex(f"an index is out of bounds for {axes}"), [result._data]
        )


def take(x: Array, indices: Any, /, axis: int | None = None) -> Array:
    x = asarray(x)
    if axis is None:
        x, axis = x.reshape(-1), 0
    (indices,) = _items(x, (indices,))
    if _is_mask(indices):
        raise BadIndex("take needs integers as indices, not bools")
    return x[
        (slice(None),) * normalize_axis_index(axis, x.ndim)
        + (np.asarray(indices) if np.isscalar(indices) else indices,)
    ]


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
