"""Turns the sizes that a user gives into those that the driver gets."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import Any, Final

from .._base.errors import ArgumentError
from .._base.values import as_integers
from ..plugin import DeviceInfo, Size
from . import arguments

_NO_BOUNDS: Final[list[Any]] = []
_long: Final[Callable[[int], bytes]] = struct.Struct("=q").pack
_LARGEST_STEP: Final = 8192
_LARGEST_PIECE: Final = 1 << 31  # beyond it, Intel's CPU compiler skips work-items of some kernels
_MOST_PIECES: Final = 1 << 20


class Grid:
    is_empty = False
    offset: object = None
    bounds: list[Any] = _NO_BOUNDS
    """The hidden arguments of an elementwise kernel: its first index, and how many follow."""
    later: list[Grid] | None = None
    """Further launches, where one can't hold it all."""

    def __init__(self, size: object, group: object) -> None:
        self.size = size
        self.group = group


class Sizing:
    """For a kernel that gets the sizes as they are given."""

    widths: tuple[int, ...] | None = None
    """Of an elementwise kernel's pointers to vectors and to arrays: the scalars in one element."""

    def __init__(self, name: str, info: DeviceInfo, required: Size | None, most: Callable[[], int]) -> None:
        """`most` gives the kernel's largest group."""
        self._name, self._required, self._most = name, required, most
        self._shape, self._limit = info.max_local_shape, info.max_global_size
        self._last: tuple[object, object, int, Grid] | None = None

    def grid(self, global_size: object, local_size: object, offset: object, elements: int) -> Grid:
        """`elements` counts the first buffer that the kernel writes. It is negative if there is none."""
        last = self._last
        if global_size is not None and self.widths is None:
            elements = 0
        same = last is not None and _same(global_size, last[0]) and _same(local_size, last[1])
        if last is not None and same and elements == last[2] and offset is None:
            return last[3]
        grid = self._make(global_size, local_size, offset, elements)
        if offset is None and _same(global_size, global_size) and _same(local_size, local_size):
            self._last = global_size, local_size, elements, grid
        return grid

    def _make(self, global_size: object, local_size: object, offset: object, elements: int) -> Grid:
        if global_size is None:
            raise self._unsized()
        plain = local_size is None and offset is None and self._required is None
        if plain and type(global_size) is int and 0 < global_size <= self._limit:
            return Grid((global_size,), None)
        size, group = self._checked(global_size, local_size)
        if math.prod(size) > self._limit:
            raise ArgumentError(
                f"kernel {self._name!r}: global_size {size} is over this device's limit of {self._limit} "
                "work-items in one launch; launch it in pieces, with global_offset"
            )
        grid = Grid(size, group)
        grid.is_empty = 0 in size
        origin = self._origin(offset, size)
        grid.offset = origin if any(origin) else None
        return grid

    def _checked(self, global_size: object, local_size: object) -> tuple[Size, Size | None]:
        size, group = arguments.sizes(self._name, global_size, local_size, self._required)
        if group is not None:
            arguments.check_group(self._name, group, self._most(), self._shape)
        return size, group

    def _origin(self, offset: object, size: Size) -> Size:
        if offset is None:
            return (0,) * len(size)
        origin = as_integers(offset, f"kernel {self._name!r}: global_offset")
        if len(origin) != len(size) or max(map(sum, zip(origin, size, strict=True))) >= arguments.SIZE_LIMIT:
            raise ArgumentError(
                f"kernel {self._name!r}: global_offset {origin} must have the dimensions of global_size "
                f"{size}, and their sum must fit 63 bits"
            )
        return origin

    def _unsized(self) -> ArgumentError:
        return ArgumentError(f"kernel {self._name!r} needs a global_size")


class ElementwiseSizing(Sizing):
    """For a kernel that visits a range of indices, and skips the work-items past its end."""

    sees_grid = False
    """Its code asks about work-items or groups, so it must be launched as the user says."""
    sees_axes = False
    """It asks for its place along a second or third dimension."""

    def _make(self, global_size: object, local_size: object, offset: object, elements: int) -> Grid:
        if global_size is None:
            if elements < 0:
                raise self._unsized()
            global_size = elements if offset is None else max(elements - self._origin(offset, (0,))[0], 0)
        if self.sees_grid:
            grid = super()._make(global_size, local_size, offset, elements)
            size: Any = grid.size
            if len(size) > 1 and math.prod(size[1:]) > 1 and not self.sees_axes:
                raise ArgumentError(
                    f"kernel {self._name!r} asks about its work-items, so a global_size of {size} would "
                    "visit each index several times; give one number"
                )
            grid.bounds = [_long(0), _long(size[0] + self._origin(offset, size)[0])]
            return grid
        if type(global_size) is int and 0 <= global_size < _LARGEST_PIECE and local_size is offset is None:
            return self._pieces(0, global_size, 0)
        size = arguments.sizes(self._name, global_size, None, None)[0]
        origin, step = self._origin(offset, size), 0
        if any(origin) and len(size) > 1:
            raise ArgumentError(f"kernel {self._name!r} has one index, so global_offset needs one dimension")
        in_scalars = [elements * width for width in self.widths or ()]
        if len(size) > 1 and elements > 0 and math.prod(size) in in_scalars:
            raise ArgumentError(
                f"kernel {self._name!r}: global_size {size} counts scalars, but `i` counts whole elements, "
                f"of which the first buffer that it writes has {elements}; leave global_size out"
            )
        if local_size is not None:
            step = math.prod(self._checked(local_size, local_size)[0])
            self._checked(step, step)
        return self._pieces(origin[0], math.prod(size), step)

    def _pieces(self, first: int, count: int, group: int) -> Grid:
        limit = min(self._limit, _LARGEST_PIECE)
        step = group or min(_LARGEST_STEP, 1 << (limit.bit_length() - 1))
        most = max(limit // step, 1) * step
        if count > most * _MOST_PIECES:
            raise ArgumentError(
                f"kernel {self._name!r}: a global_size of {count} is over the limit of {most * _MOST_PIECES}"
            )
        grid = self._piece(first, min(count, most), group)
        if count > most:
            starts = range(most, count, most)
            grid.later = [self._piece(first + start, min(count - start, most), group) for start in starts]
        return grid

    def _piece(self, first: int, count: int, group: int) -> Grid:
        grid = Grid((_rounded(count, group),), (group,) if group else None)
        grid.is_empty, grid.bounds = count == 0, [_long(first), _long(count)]
        return grid


def _rounded(count: int, step: int) -> int:
    """A driver picks a group that divides the size, so an awkward size gets groups of one work-item."""
    if not step:
        step = 1
        while step < _LARGEST_STEP and step * 8 <= count:
            step *= 2
    return (count + step - 1) // step * step


def _same(size: object, seen: object) -> bool:
    """Equal, and of types that can't change, or merely compare equal as 2.0 does."""
    if size is None:
        return seen is None
    if type(size) is int:
        return type(seen) is int and size == seen
    if type(size) is not tuple:
        return False
    for length in size:
        if type(length) is not int:
            return False
    return size == seen
