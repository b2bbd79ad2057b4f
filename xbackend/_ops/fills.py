"""Fills, as data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from .._base.errors import ArgumentError
from .._base.placeholder import Placeholder
from .._base.values import describe, scalar_bytes
from .._engine import Operation
from .._memory.region import Region
from ..plugin import Handle
from .scalars import packer

_WIDTHS: Final = (16, 8, 4, 2, 1)  # wide patterns are the fastest


def element_bytes(dtype: Any, value: object) -> bytes:
    quick = packer(dtype)
    data = None if quick is None else quick.pack(value)
    try:
        return data or scalar_bytes(value, dtype)
    except ValueError as error:
        raise ArgumentError(f"can't fill a buffer of {dtype} with {describe(value)}: {error}") from None


def pattern_for(region: Region, element: bytes) -> bytes | None:
    """What a driver can repeat over a contiguous region, if there is any such thing."""
    size, ends = len(element), region.start | region.nbytes
    for width in _WIDTHS:
        if not ends % width:
            if not width % size:
                return element * (width // size)
            pattern = (element * 16)[:width]
            if pattern * size == element * width:
                return pattern
    return None


class Fill(Operation):
    label, keeps_event = "a fill", False

    def __init__(self, fill: Callable[..., Handle], region: Region, pattern: bytes) -> None:
        self.nbytes = region.nbytes
        self.writes = (region.span,)
        self.fill = fill
        self.regions = region
        self.memory = region.storage.block.handle
        self.offset = region.start
        self.pattern = pattern

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return self.fill(queue, self.memory, self.offset, self.nbytes, self.pattern, wait_for)


class OpenFill(Operation):
    """A fill whose value is a placeholder. `lower` makes the real one, whose form depends on the value."""

    def __init__(self, lower: Callable[[object], Operation], region: Region, value: Placeholder) -> None:
        self.label, self.nbytes, self.writes = "a fill", region.nbytes, region.spans()
        self.lower, self.placeholders = lower, [value.name]

    def given(self, values: Mapping[str, object]) -> Operation:
        (name,) = self.placeholders
        try:
            return self.lower(values[name])
        except ArgumentError as error:
            raise ArgumentError(f"placeholder {name!r}: {error}") from None
