"""The rule for sizes that elementwise kernels, reductions and scans share. See docs/elementwise.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import ArgumentError
from .._base.signature import Param
from .._base.subscripts import ALWAYS, CONDITIONAL, IndexUse, Subscript


class IndexRange:
    """Works out how many indices a call visits, and refuses buffers that are too short for them."""

    def __init__(
        self, label: str, params: Sequence[Param], use: IndexUse, build: Callable[[], object]
    ) -> None:
        """`build` compiles the code, and raises if it is wrong."""
        self._label, self._params, self._use, self._build = label, params, use, build
        self._linear = [each for each in use.subscripts if each.is_linear]
        self.positions = sorted({each.position for each in self._linear})
        """The arguments whose lengths matter."""

    def default(self, args: Sequence[Any]) -> int | None:
        """The size of a call that gives none, or None if the code doesn't tell."""
        if self._use.unread:
            return None
        for leader in self._use.leaders:
            if args[leader.position] is not None:
                return _nbytes(args[leader.position]) // leader.step
        written = [each for each in self._linear if each.written]
        if self._use.runs_once and written and all(_nbytes(args[e.position]) <= e.stop for e in written):
            return 1
        return None

    def count(self, args: Sequence[Any], first: int, asked: int | None) -> int:
        """The number of indices from `first` on. Each pointer's argument must be a buffer or None."""
        count = max(self._required_default(args) - first, 0) if asked is None else asked
        for each in self._linear:
            arg, guard = args[each.position], each.guard
            # A condition on the data may or may not keep a write inside its buffer. Only the user knows.
            in_doubt = guard.kind == CONDITIONAL and each.written and asked is None and arg is not None
            low, high = max(first, guard.first), min(first + count - 1, guard.last)
            if low <= high and (guard.kind == ALWAYS or (in_doubt and each.step > 0)):
                for index in (high,) if in_doubt else (high, low):
                    self._check(each, _nbytes(arg), index, count)
        return count

    def _required_default(self, args: Sequence[Any]) -> int:
        if (default := self.default(args)) is not None:
            return default
        self._build()  # an error in the code is the likelier cause, and says more
        if self._use.unread:
            reason = f"libclang can't read all of its code ({self._use.unread})"
        elif self._use.leaders:
            name = self._params[self._use.leaders[0].position].name
            reason = f"{name!r}, which would give the size, is None"
        else:
            reason = "its code subscripts no buffer with a plain `i`"
        raise ArgumentError(f"{self._label} needs a global_size: {reason}")

    def _check(self, subscript: Subscript, nbytes: int, index: int, count: int) -> None:
        start, width = index * subscript.step + subscript.start, subscript.stop - subscript.start
        is_certain = subscript.guard.kind == ALWAYS
        if start + width <= nbytes and (start >= 0 or not is_certain):
            return
        name = self._params[subscript.position].name
        problem = (
            f"{self._label} visits {count} indices, but {name!r} has only {nbytes // width} elements, "
            f"and at i = {index} the code {'uses' if is_certain else 'may write'} element {start // width}"
        )
        remedy = "" if is_certain else "; if its condition rules that out, say so by giving a global_size"
        raise ArgumentError(problem + remedy)


def _nbytes(arg: Any) -> int:
    return 0 if arg is None else int(arg._region.nbytes)
