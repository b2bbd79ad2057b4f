"""A map from ranges of integers to values. It is the one interval structure of the core."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")

END = 1 << 64
"""It lies beyond every offset and every address."""


class Intervals(Generic[T]):
    """Gives each number from 0 up a value, or None. Neighbouring ranges with the same value are one."""

    def __init__(self) -> None:
        self._edges = [0]
        self._values: list[T | None] = [None]
        """The value from each edge up to the next."""
        self._prune_at = 64

    def __len__(self) -> int:
        """The number of places where the value changes. It is 0 only if there is no value at all."""
        return len(self._edges) - 1

    def values(self, start: int = 0, stop: int = END) -> list[T | None]:
        """Return the values that a range meets, with None for each gap."""
        edges = self._edges
        return self._values[bisect_right(edges, start) - 1 : bisect_left(edges, stop)]

    def items(self, start: int = 0, stop: int = END) -> Iterator[tuple[int, int, T | None]]:
        """Yield the start, stop and value of each piece of a range. The caller may `set` that piece."""
        while start < stop:
            index = bisect_right(self._edges, start)
            end = min(self._edges[index], stop) if index < len(self._edges) else stop
            yield start, end, self._values[index - 1]
            start = end

    def widen(self, start: int, stop: int) -> tuple[int, int]:
        """Return the range of the pieces that a range meets."""
        edges = self._edges
        last = bisect_left(edges, stop)
        return edges[bisect_right(edges, start) - 1], edges[last] if last < len(edges) else END

    def set(self, start: int, stop: int, value: T | None) -> None:
        edges, values = self._edges, self._values
        first, last = bisect_left(edges, start), bisect_right(edges, stop)
        new_edges: list[int] = []
        new_values: list[T | None] = []
        if not first or values[first - 1] is not value:
            new_edges.append(start)
            new_values.append(value)
        if values[last - 1] is not value:
            new_edges.append(stop)
            new_values.append(values[last - 1])
        where = slice(first, last)
        edges[where], values[where] = new_edges, new_values  # no signal can land between the two

    @property
    def has_doubled(self) -> bool:
        """Whether it has grown so much since the last `prune` that another costs little for each range."""
        return len(self._edges) > self._prune_at

    def prune(self, matters: Callable[[T], bool]) -> None:
        """Forget the values that no longer matter."""
        edges: list[int] = []
        values: list[T | None] = []
        for edge, value in zip(self._edges, self._values, strict=True):
            kept = value if value is not None and matters(value) else None
            if not values or values[-1] is not kept:
                edges.append(edge)
                values.append(kept)
        self._edges, self._values, self._prune_at = edges, values, 2 * len(edges) + 64
