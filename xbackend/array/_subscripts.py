"""Works out which elements a subscript names, by numpy's rules. It sees only layouts, and no data."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import xbackend as xb

from ._array import BadIndex
from ._layout import Layout, Shape, common_shape


class Mask(NamedTuple):
    shape: Shape
    hits: Layout
    """Of each of the arrays of indices that stand for it."""


class Pick(NamedTuple):
    """An array of indices along one axis."""

    layout: Layout
    """Of the indices. It broadcasts to the shape of the result."""
    axis: int
    length: int
    stride: int


@functools.lru_cache(maxsize=1024)
def parse(x: Layout, items: tuple[Any, ...]) -> tuple[Layout, tuple[Pick, ...]]:
    """Return the layout of the result with each array of indices taken as zeros, and those arrays.

    An item is an integer, None, `...`, a slice as a tuple of its three fields, a `Mask`, or the layout of an
    array of indices.
    """
    used = sum([len(item.shape) if type(item) is Mask else item not in (None, ...) for item in items])
    if used > len(x.shape) or items.count(...) > 1:
        raise BadIndex(f"there are too many indices or ellipses for the shape {x.shape}")
    axes, axis, shift = list(zip(x.shape, x.strides, strict=True)), 0, 0
    kept: list[tuple[int, int]] = []
    picks: list[Pick] = []
    places: dict[int, int] = {}  # for each item that is an integer or an array: the axes kept before it
    for position, item in enumerate(items if ... in items else [*items, ...]):
        if item is None:
            kept.append((1, 0))
        elif item is ...:
            kept += axes[axis : (axis := axis + len(axes) - used)]
        elif type(item) is tuple:
            chosen = range(axes[axis][0])[slice(*item)]
            kept.append((len(chosen), axes[axis][1] * chosen.step if len(chosen) > 1 else 0))
            shift += chosen.start * axes[axis][1]
            axis += 1
        else:
            places[position] = len(kept)
            if type(item) is Mask:
                picks += _picks_of_mask(item, axes, axis)
            elif type(item) is Layout:
                picks.append(Pick(item, axis, *axes[axis]))
            else:
                check_bounds(item, axis, axes[axis][0])
                shift += item % axes[axis][0] * axes[axis][1]
            axis += len(item.shape) if type(item) is Mask else 1
    if picks:
        # The axes of the indices stand where the arrays do, or first if a slice comes between those.
        start = places[min(places)] if max(places) - min(places) < len(places) else 0
        try:
            shape = common_shape(*(pick.layout.shape for pick in picks))
        except xb.ArgumentError as error:
            raise BadIndex(f"of the arrays of indices, {error}") from None
        after = (..., *[None] * (len(kept) - start))
        picks = [pick._replace(layout=parse(pick.layout, after)[0]) for pick in picks]
        kept[start:start] = [(n, 0) for n in shape]
    return x.restrided([n for n, _ in kept], [stride for _, stride in kept], shift), tuple(picks)


def _picks_of_mask(mask: Mask, axes: list[tuple[int, int]], first: int) -> list[Pick]:
    covered = axes[first : first + len(mask.shape)]
    lengths = tuple(n for n, _ in covered)
    if any(ours not in (0, n) for ours, n in zip(mask.shape, lengths, strict=True)):
        raise BadIndex(f"a mask of the shape {mask.shape} doesn't match axes of the lengths {lengths}")
    return [Pick(mask.hits, first + k, *axis) for k, axis in enumerate(covered or [(1, 0)])]


def check_bounds(index: int, axis: int, length: int) -> None:
    if not -length <= index < length:
        raise BadIndex(f"the index {index} is out of bounds for the axis {axis}, whose length is {length}")
