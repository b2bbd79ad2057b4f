"""Samplers: how a kernel reads between and beyond an image's pixels."""

from __future__ import annotations

import dataclasses
from typing import Literal

import numpy as np

from .._base.errors import ArgumentError
from .._memory.image_layout import ADDRESSING, FILTERS


@dataclasses.dataclass(frozen=True, slots=True)
class Sampler:
    """The argument for a `sampler_t` parameter. It is a plain value, which serves any context."""

    normalized: bool = False
    """Coordinates run from 0 to 1 across the image, not from 0 to its size."""
    addressing: Literal["none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"] = "clamp_to_edge"
    filter: Literal["nearest", "linear"] = "nearest"

    def __post_init__(self) -> None:
        if not isinstance(self.normalized, (bool, np.bool_)):
            raise ArgumentError(f"a sampler's normalized must be True or False, not {self.normalized!r}")
        object.__setattr__(self, "normalized", bool(self.normalized))
        for name, choices in (("addressing", ADDRESSING), ("filter", FILTERS)):
            if not isinstance(value := getattr(self, name), str) or value not in choices:
                known = ", ".join(map(repr, choices))
                raise ArgumentError(f"a sampler's {name} must be one of {known}, not {value!r}")
        if self.addressing.endswith("repeat") and not self.normalized:
            raise ArgumentError(
                f"addressing={self.addressing!r} needs normalized=True: OpenCL leaves it undefined otherwise"
            )
