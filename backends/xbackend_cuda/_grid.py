"""Turns an OpenCL range into CUDA grids, and the last parameter from which work_items.cl reads the rest."""

from __future__ import annotations

import itertools
import math
import struct

from xbackend import Unsupported
from xbackend.plugin import Size

_PER_AXIS = ("first_id", "first_group", "get_num_groups", "get_global_offset")
FIELDS = (*(f"{name}{axis}" for name in _PER_AXIS for axis in range(3)), "get_work_dim")
"""The parameter's fields in order. Each is a `ulong`."""

_LARGEST_GRID = ((1 << 31) - 1, 65535, 65535)
_MOST_GRIDS = 1 << 16
_pack = struct.Struct(f"={len(FIELDS)}Q").pack


def place(global_size: Size, local_size: Size, global_offset: Size | None) -> list[tuple[Size, bytes]]:
    """Return each launch's grid and last parameter. It takes several if there are too many work-groups."""
    block, offset = (*local_size, 1, 1)[:3], (*(global_offset or ()), 0, 0, 0)[:3]
    groups = [size // local for size, local in zip((*global_size, 1, 1), block, strict=False)]
    starts = [range(0, count, most) for count, most in zip(groups, _LARGEST_GRID, strict=True)]
    if math.prod(map(len, starts)) > _MOST_GRIDS:
        raise Unsupported(
            f"global_size {global_size} in groups of {local_size} would take over {_MOST_GRIDS} of CUDA's "
            f"grids, which hold at most {_LARGEST_GRID} groups; make the longest dimension the first"
        )
    launches = []
    for first in itertools.product(*starts):
        grid = tuple(min(groups[axis] - first[axis], _LARGEST_GRID[axis]) for axis in range(3))
        ids = [offset[axis] + first[axis] * block[axis] for axis in range(3)]
        launches.append((grid, _pack(*ids, *first, *groups, *offset, len(global_size))))
    return launches
