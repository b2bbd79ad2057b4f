"""The rule for sizes that elementwise kernels, reductions and scans share. See docs/elementwise.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import ArgumentError
from .._base.signature import Param
from .._base.subscripts import Subscript


class IndexRange:
    """Works out how many indices a call visits, and refuses buffers that are too short for them."""

    def __init__(
        self,
        label: str,
        params: Sequence[Param],
        subscripts: Sequence[Subscript],
        build: Callable[[], object],
    ) -> None:
        """`build` compiles the code, and raises if it is wrong."""
        self._label, self._params, self._subscripts, self._build = label, params, subscripts, build
        plain = [each for each in subscripts if each.is_plain]
        self._leader = min(plain, key=lambda each: each.guard == "index", default=None)
        self.positions = sorted({each.position for each in subscripts})
        """The arguments whose lengths matter."""

    def default(self, args: Sequence[Any]) -> int | None:
        """The length of the buffer that gives the default size, or None if there is no such buffer."""
        leader = self._leader
        if leader is None or args[leader.position] is None:
            return None
        return _nbytes(args[leader.position]) // leader.step

    def count(self, args: Sequence[Any], first: int, asked: int | None) -> int:
        """The number of indices from `first` on. Each pointer's argument must be a buffer or None."""
        count = max(self._required_default(args) - first, 0) if asked is None else asked
        for each in self._subscripts if count else ():
            # A condition on the data may or may not keep a write inside its buffer. Only the user knows.
            in_doubt = each.guard == "other" and each.written and asked is None
            if each.guard == "none" or (in_doubt and args[each.position] is not None):
                self._check(each, _nbytes(args[each.position]), first, count)
        return count

    def _required_default(self, args: Sequence[Any]) -> int:
        if (default := self.default(args)) is not None:
            return default
        self._build()  # an error in the code is the likelier cause, and says more
        if self._leader is None:
            reason = "its code subscripts no buffer with a plain `i`"
        else:
            reason = f"{self._params[self._leader.position].name!r}, which would give the size, is None"
        raise ArgumentError(f"{self._label} needs a global_size: {reason}")

    def _check(self, subscript: Subscript, nbytes: int, first: int, count: int) -> None:
        _, step, start, stop, _, guard = subscript
        low, high = sorted((first, first + count - 1), key=lambda index: index * step)
        if low * step + start >= 0 and high * step + stop <= nbytes:
            return
        name, width = self._params[subscript.position].name, stop - start
        index = low if low * step + start < 0 else high
        problem = (
            f"{self._label} visits {count} indices, but {name!r} has only {nbytes // width} elements, "
            f"and at i = {index} the code {'uses' if guard == 'none' else 'may write'} "
            f"element {(index * step + start) // width}"
        )
        remedy = "; if its condition rules that out, say so by giving a global_size"
        raise ArgumentError(problem + remedy * (guard != "none"))


def _nbytes(arg: Any) -> int:
    return 0 if arg is None else int(arg._region.nbytes)
