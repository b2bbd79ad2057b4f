"""Random sizes, offsets and shapes, with many at the edges where drivers go wrong."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

from .program import HOST, LARGE, NewMemory, Place, Triple

_RANKS = {"image_1d": 1, "image_2d": 2, "image_1d_array": 2, "image_3d": 3, "image_2d_array": 3}
_MAX_ROWS = {"map": (4, 2), "launch": (64, 1)}
"""The most rows and slices of an image that these commands use, since each row is a step of its own."""


class Geometry:
    def __init__(self, rng: random.Random, scale: int) -> None:
        self._rng, self.scale = rng, scale
        """`scale` is the most bytes that a memory can have."""

    def size(self, most: int) -> int:
        """Return a number from 1 to `most`: often that itself, or one at or beside a power of two."""
        rng, most = self._rng, max(most, 1)
        power = (1 << rng.randint(0, most.bit_length())) + rng.choice([-1, 0, 0, 1])
        size = rng.choice([round(most ** rng.random()), power, rng.randint(1, most), most])
        return min(max(size, 1), most)

    def length(self, most: int) -> int:
        """Return a size for bytes in a row. In large memory it is mostly large."""
        if most < LARGE or self._rng.random() < 0.3:
            return self.size(most)
        return most - self.offset(self._rng.choice([5000, most // 4, most // 2]))

    def offset(self, most: int, multiple: int = 1) -> int:
        most = max(most, 0)
        offset = self._rng.choice([0, most, self.size(most + 1) - 1, self._rng.randint(0, most)])
        return offset - offset % multiple

    def buffer_shape(self) -> Triple:
        return max(self.length(self.scale), self.length(self.scale)), 1, 1

    def image_shape(self, kind: str, pixel_bytes: int) -> Triple:
        rank = _RANKS[kind]
        most = min(
            2048 if kind in ("image_1d", "image_2d") else 256, (self.scale / pixel_bytes) ** (1 / rank)
        )
        width, height, depth = (1 + self.size(int(most) - 1) if axis < rank else 1 for axis in range(3))
        return width * pixel_bytes, height, depth

    def extent(self, kind: str, sides: Sequence[NewMemory], multiple: int) -> Triple:
        """Return a size for a command that fits in each of its memories."""
        room = min((side.nbytes for side in sides if side.family != "image"), default=self.scale)
        room //= 2 if sides[1:] and sides[0] is sides[1] else 1
        if images := [side for side in sides if side.family == "image"]:
            width, height, depth = (min(image.shape[axis] for image in images) for axis in range(3))
            rows, slices = _MAX_ROWS.get(kind, (height, depth))
            width = self.size(min(width, room) // multiple) * multiple
            height = self.size(min(height, rows, room // width))
            return width, height, self.size(min(depth, slices, room // width // height))
        if kind.endswith("_rect"):
            depth = self.size(min(room, 5))
            height = self.size(min(room // depth, 300))
            return max(1, self.length(room) // depth // height // self._rng.choice([1, 2, 4])), height, depth
        return max(1, self.length(room) // multiple) * multiple, 1, 1

    def place(self, kind: str, memory: NewMemory, size: Triple, multiple: int) -> Place:
        if kind.endswith("_rect"):
            return self._in_rows(memory.id, memory.nbytes, size, 1)
        if memory.family != "image":
            return Place(memory.id, (self.offset(memory.nbytes - math.prod(size), multiple), 0, 0))
        x, y, z = (memory.shape[axis] - size[axis] for axis in range(3))
        return Place(memory.id, (self.offset(x, multiple), self.offset(y), self.offset(z)))

    def place_on_host(self, kind: str, memory: NewMemory, size: Triple, pitches: bool) -> Place:
        if not (kind.endswith("_rect") or memory.family == "image"):
            return Place(HOST, (self.offset(67), 0, 0))
        return self._in_rows(HOST, 3 * math.prod(size), size, memory.pixel_bytes) if pitches else Place()

    def _in_rows(self, id: int, nbytes: int, size: Triple, multiple: int) -> Place:
        """Return a place for rows, with gaps between them as far as there is room."""
        width, height, depth = size
        row = width + self.offset(min(nbytes // height // depth - width, 5000), multiple)
        rows = height + self.offset(min(nbytes // row // depth - height, 5))
        x, y = self.offset(row - width, multiple), self.offset(rows - height)
        return Place(id, (x, y, self.offset(nbytes // row // rows - depth)), (row, row * rows))
