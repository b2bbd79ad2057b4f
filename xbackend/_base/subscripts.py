"""What the code of an elementwise kernel, a reduction or a scan does with its buffers at the index `i`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

# What an access depends on. A larger number says less about the indices at which it happens.
ALWAYS: Final = 0
CONDITIONAL: Final = 1
"""A condition that sets no limit to `i`, such as `x[i] > 0`."""
LIMITED: Final = 2
"""A condition that may set one, such as `i < n`."""

ENDLESS: Final = 1 << 63


class Guard(NamedTuple):
    """When an access happens. Comparisons of `i` with constants give `first` and `last`."""

    kind: int = ALWAYS
    first: int = 0
    last: int = ENDLESS


class Subscript(NamedTuple):
    """An access to the bytes from `step * i + start` up to `step * i + stop` of a buffer.

    Where the place is no such function of `i`, as in `x[at[i]]` or `x[n]`, `is_linear` is false, and `step`
    says only whether the place differs between indices.
    """

    position: int
    """The buffer's position among the parameters."""
    is_linear: bool
    step: int
    start: int
    stop: int
    read: bool
    written: bool
    guard: Guard

    @property
    def is_plain(self) -> bool:
        """Whether it takes one element after another from the start of the buffer, as `x[i]` does."""
        return self.is_linear and self.start == 0 and self.stop == self.step


class IndexUse(NamedTuple):
    """All that a launch needs to know about how some code uses its index."""

    subscripts: tuple[Subscript, ...]
    leaders: tuple[Subscript, ...]
    """Those that may give the default size, the best first."""
    runs_once: bool = False
    """The code ignores `i`, so by default it runs once if its buffers have one element each."""
    unread: str = ""
    """An error of libclang's in the code, which may have hidden some subscripts."""
    sees_grid: bool = False
    """The code asks about work-items or groups, so it would notice any extra ones."""
    sees_axes: bool = False
    """It asks for its place along a second or third dimension."""


def leaders(subscripts: Iterable[Subscript], written_first: bool = False) -> tuple[Subscript, ...]:
    """The subscripts that may give the default size, the best first."""

    def rank(each: Subscript) -> tuple[bool, bool, int, int]:
        is_limited = each.guard.kind == LIMITED or each.guard.last < ENDLESS
        return is_limited, written_first and not each.written, each.guard.kind, each.position

    return tuple(sorted((each for each in subscripts if each.is_plain), key=rank))


def may_race(reads: Iterable[Subscript], writes: Sequence[Subscript], shift: int = 0) -> bool:
    """Whether one index may write what another reads. The written buffer starts `shift` bytes later."""
    for read in reads:
        for write in writes:
            if not (read.is_linear and write.is_linear and read.step == write.step != 0):
                return True
            # The two overlap when their indices differ by a number from `least` to `most`.
            step = abs(read.step)
            least = (read.start - write.stop - shift) // step + 1
            most = (read.stop - write.start - shift - 1) // step
            if least <= most and (least or most):
                return True
    return False
