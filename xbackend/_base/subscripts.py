"""What the code of an elementwise kernel, a reduction or a scan does with its buffers at the index `i`."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Guard: TypeAlias = Literal["none", "other", "index"]
"""What an access depends on: nothing, a condition that sets no limit to `i`, or one that does (`i < n`)."""


class Subscript(NamedTuple):
    """An access to the bytes from `step * i + start` up to `step * i + stop` of a buffer."""

    position: int
    """The buffer's position among the parameters."""
    step: int
    start: int
    stop: int
    written: bool
    guard: Guard

    @property
    def is_plain(self) -> bool:
        """Whether it takes one element after another from the start of the buffer, as `x[i]` does."""
        return self.start == 0 and self.stop == self.step


class IndexUse(NamedTuple):
    """All that a launch needs to know about how some code uses its index."""

    subscripts: tuple[Subscript, ...]
    """Those that should give the default size come first."""
    sees_grid: bool = False
    """The code asks about work-items or groups, so it would notice any extra ones."""
    sees_axes: bool = False
    """It asks for its place along a second or third dimension."""
