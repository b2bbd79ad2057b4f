"""Turns the sizes that a user gives into those that the driver gets."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, Final

from .._base.errors import ArgumentError
from .._base.layout import room
from .._base.signature import Param
from .._base.subscripts import IndexUse
from .._base.values import as_integers
from ..plugin import DeviceInfo, Size
from . import arguments
from .index_range import IndexRange

_UNSEEN: Final = object()
_ONLY_INT: Final = frozenset({int})
_NO_BOUNDS: Final[list[Any]] = []
_long: Final[Callable[[int], bytes]] = struct.Struct("=q").pack
_LARGEST_STEP: Final = 8192
_LARGEST_PIECE: Final = 1 << 31  # some compilers count work-items in 32 bits
_MOST_PIECES: Final = 1 << 20
_RECENT: Final = 32  # grids of one kernel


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

    has_bounds = False
    positions: Sequence[int] = ()
    """The arguments on whose lengths the grid depends."""

    def __init__(self, name: str, info: DeviceInfo, required: Size | None, most: Callable[[], int]) -> None:
        """`most` gives the kernel's largest group."""
        self._name, self._required, self._most = name, required, most
        self._shape, self._limit = info.max_local_shape, info.max_global_size
        self._last: tuple[object, object, object, Grid] = (_UNSEEN, _UNSEEN, None, Grid((), None))
        """The global size, the local size and the buffers' lengths of the last launch, and its grid."""
        self._recent: dict[object, Grid] = {}

    def grid(self, args: Sequence[Any], global_size: object, local_size: object, offset: object) -> Grid:
        """The grid of a launch whose arguments have been checked."""
        last = self._last
        same = global_size is last[0] or (type(global_size) is int and global_size == last[0])
        if same and local_size is last[1] and offset is None:
            return last[3]
        return self._remembered(args, global_size, local_size, offset, None)

    def _remembered(
        self, args: Sequence[Any], global_size: object, local_size: object, offset: object, lengths: Any
    ) -> Grid:
        if offset is not None or not (_is_constant(global_size) and _is_constant(local_size)):
            return self._make(args, global_size, local_size, offset)
        key = global_size, local_size, *(lengths or ())
        if (grid := self._recent.get(key)) is None:
            grid = self._make(args, global_size, local_size, None)
            if len(self._recent) >= _RECENT:
                self._recent.clear()
            self._recent[key] = grid
        self._last = global_size, local_size, lengths, grid
        return grid

    def _make(self, args: Sequence[Any], global_size: object, local_size: object, offset: object) -> Grid:
        if global_size is None:
            raise ArgumentError(f"kernel {self._name!r} needs a global_size")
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


class ElementwiseSizing(Sizing):
    """For a kernel that visits a range of indices, and skips the work-items past its end."""

    has_bounds = True

    def __init__(
        self, name: str, info: DeviceInfo, most: Callable[[], int], params: Sequence[Param], use: IndexUse
    ) -> None:
        super().__init__(name, info, None, most)
        self._use = use
        self._range = IndexRange(f"kernel {name!r}", params, use, most)
        self.positions = self._range.positions
        self._widths = {room(p.lanes) * p.extent for p in params if arguments.is_pointer(p)} - {1}
        """The scalars in one element, for the pointers to vectors and to arrays."""

    def grid(self, args: Sequence[Any], global_size: object, local_size: object, offset: object) -> Grid:
        lengths = []
        for position in self.positions:
            arg = args[position]
            lengths.append(None if arg is None else arg._region.nbytes)
        last = self._last
        same = global_size is last[0] or (type(global_size) is int and global_size == last[0])
        if same and lengths == last[2] and local_size is last[1] and offset is None:
            return last[3]
        return self._remembered(args, global_size, local_size, offset, lengths)

    def _make(self, args: Sequence[Any], global_size: object, local_size: object, offset: object) -> Grid:
        if global_size is None:
            origin = self._origin(offset, (0,))
            size: Size = (self._range.count(args, origin[0], None),)
        else:
            size = arguments.sizes(self._name, global_size, None, None)[0]
            origin = self._origin(offset, size)
            self._check_axes(args, size, origin)
            count = size[0] if self._use.sees_grid and all(size) else math.prod(size)
            self._range.count(args, origin[0], count)
        if self._use.sees_grid:
            grid = super()._make(args, size, local_size, offset)
            grid.bounds = [_long(0), _long(origin[0] + size[0])]
            return grid
        group = 0
        if local_size is not None:
            group = math.prod(self._checked(local_size, local_size)[0])
            self._checked(group, group)
        return self._pieces(origin[0], math.prod(size), group)

    def _check_axes(self, args: Sequence[Any], size: Size, origin: Size) -> None:
        """Refuse a size of several dimensions that would not visit each index once."""
        if len(size) == 1 or self._use.sees_axes:
            return
        if self._use.sees_grid:
            if math.prod(size[1:]) > 1:
                raise ArgumentError(
                    f"kernel {self._name!r} asks about its work-items, so a global_size of {size} would "
                    "visit each index several times; give one number"
                )
        elif any(origin):
            raise ArgumentError(f"kernel {self._name!r} has one index, so global_offset needs one dimension")
        elif (length := self._range.default(args)) and math.prod(size) / length in self._widths:
            raise ArgumentError(
                f"kernel {self._name!r}: global_size {size} counts scalars, but `i` counts whole elements, "
                f"of which there are {length}; leave global_size out"
            )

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


def _is_constant(size: object) -> bool:
    """Whether a size can be remembered: it can't change, and is not merely equal to one, as 2.0 is."""
    if type(size) is tuple:
        return _ONLY_INT.issuperset(map(type, size))
    return size is None or type(size) is int
