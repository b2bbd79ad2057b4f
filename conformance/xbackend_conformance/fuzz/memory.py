"""The model of a program's memory: its bytes, and the commands that last used it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xbackend.plugin import Bytes

from ..record.steps import Host, Term
from .program import HOST, NewMemory, Place, Triple


class Invalid(Exception):
    """A step can't be made valid, as when it reaches beyond its memory. It is left out."""


def require(condition: object) -> None:
    if not condition:
        raise Invalid


@dataclass(eq=False)
class Allocation:
    """What a buffer shares with its sub-buffers.

    OpenCL leaves it undefined to change a buffer while another queue uses any part of it. So commands are
    ordered by whole allocations. A set of commands is an integer, as in `order`.
    """

    whole: Memory
    defined: bool = False
    writer: int = 0
    readers: int = 0
    maps: list[Mapping] = field(default_factory=list)


class Memory:
    def __init__(self, spec: NewMemory, parent: Memory | None = None) -> None:
        self.spec, self.kind, self.family = spec, spec.kind, spec.family
        self.allocation: Allocation = parent.allocation if parent else Allocation(self)
        self.data: Bytes = (
            parent.data[spec.offset :][: spec.nbytes] if parent else np.empty(spec.nbytes, "u1")
        )
        self.handle: Term = None
        self.host: Host | None = None
        """Its address, if the host may use it with no map."""
        self.released = False


OWN_HOST_MEMORY = Memory(NewMemory(HOST, (0, 1, 1), "host"))
"""Stands for the host memory of a read or a write, which is made to fit."""


class Region(NamedTuple):
    """The bytes that one side of a command uses."""

    memory: Memory
    origin: Triple
    size: Triple
    row_pitch: int
    slice_pitch: int

    @classmethod
    def at(cls, place: Place, size: Triple, memory: Memory) -> Region:
        """Raise `Invalid` unless the rows lie apart from each other, and inside the memory."""
        (x, y, _), (width, height, _) = place.origin, size
        row, plane = place.pitches if any(place.pitches) else (width, width * height)
        if memory.family == "image":
            row, plane = memory.spec.shape[0], memory.spec.shape[0] * memory.spec.shape[1]
            require(x % memory.spec.pixel_bytes == width % memory.spec.pixel_bytes == 0)
        region = cls(memory, place.origin, size, row, plane)
        if any(place.pitches) or memory.family == "image":
            require(x + width <= row and (y + height) * row <= plane and plane % row == 0)
        require(memory is OWN_HOST_MEMORY or region.end <= memory.spec.nbytes)
        return region

    @property
    def start(self) -> int:
        return self.origin[0] + self.origin[1] * self.row_pitch + self.origin[2] * self.slice_pitch

    @property
    def end(self) -> int:
        width, height, depth = self.size
        return self.start + (depth - 1) * self.slice_pitch + (height - 1) * self.row_pitch + width

    @property
    def nbytes(self) -> int:
        return self.size[0] * self.size[1] * self.size[2]

    def of(self, data: Bytes) -> np.ndarray[Any, Any]:
        """Return a view of the region, indexed by slice, row and byte."""
        return np.ndarray(self.size[::-1], "u1", data, self.start, (self.slice_pitch, self.row_pitch, 1))

    def in_pixels(self) -> tuple[Triple, Triple]:
        """Return an image's origin and region as the driver takes them."""
        pixel = self.memory.spec.pixel_bytes
        return (self.origin[0] // pixel, *self.origin[1:]), (self.size[0] // pixel, *self.size[1:])


class Mapping(NamedTuple):
    id: int
    region: Region
    mode: str
    """It is "r", "rw", or "w" if the old bytes are dropped."""
    host: Host
    command: int
    key: int
