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
    def __init__(self, fill: Callable[..., Handle], region: Region, pattern: bytes) -> None:
        self.label, self.nbytes, self.writes = "a fill", region.nbytes, [region]
        self.fill, self.region, self.pattern = fill, region, pattern
        self.keeps_event = False

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        region = self.region
        return self.fill(
            queue, region.storage.block.handle, region.start, region.nbytes, self.pattern, wait_for
        )


class OpenFill(Operation):
    """A fill whose value is a placeholder. How it is lowered depends on the value."""

    def __init__(
        self, lower: Callable[[Region, bytes], Operation], region: Region, value: Placeholder
    ) -> None:
        self.label, self.nbytes, self.writes = "a fill", region.nbytes, region.spans()
        self.lower, self.region, self.name = lower, region, value.name

    def placeholders(self) -> list[str]:
        return [self.name]

    def is_incomplete(self) -> bool:
        return True

    def given(self, values: Mapping[str, object]) -> Operation:
        value = values[self.name]
        if isinstance(value, Placeholder):
            return OpenFill(self.lower, self.region, value)
        try:
            element = element_bytes(self.region.dtype, value)
        except ArgumentError as error:
            raise ArgumentError(f"placeholder {self.name!r}: {error}") from None
        return self.lower(self.region, element)
