"""Makes one operation of several."""

from __future__ import annotations

from bisect import bisect_left, bisect_right

from .._engine import HOST, NOWHERE, ON_DEVICE, Memory, Operation, Span


class _Intervals:
    """Bytes of some memory, as a sorted list: start, stop, start, stop."""

    def __init__(self) -> None:
        self.edges: list[int] = []

    def add(self, start: int, stop: int) -> None:
        first, last = bisect_left(self.edges, start), bisect_right(self.edges, stop)
        self.edges[first:last] = [start] * (1 - first % 2) + [stop] * (1 - last % 2)

    def gaps(self, start: int, stop: int) -> list[int]:
        """What it lacks of a range, in the same form."""
        first, last = bisect_right(self.edges, start), bisect_left(self.edges, stop)
        return [start] * (1 - first % 2) + self.edges[first:last] + [stop] * (1 - last % 2)


class _Bytes:
    """A set of spans."""

    def __init__(self) -> None:
        self.dense: dict[Memory, _Intervals] = {}
        self.others: dict[object, Span] = {}
        """Those with gaps, and host arrays, which fail one by one."""

    def of(self, memory: Memory) -> _Intervals:
        if memory not in self.dense:
            self.dense[memory] = _Intervals()
        return self.dense[memory]

    def spans(self) -> list[Span]:
        return [
            Span(memory, intervals.edges[i], intervals.edges[i + 1])
            for memory, intervals in self.dense.items()
            for i in range(0, len(intervals.edges), 2)
        ]


def _key(span: Span) -> object:
    return span.memory, span.start, span.stop, span.pattern


class Footprint:
    """What some operations write, and what they read without having written it first."""

    def __init__(self) -> None:
        self._read, self._written = _Bytes(), _Bytes()

    def add(self, operation: Operation) -> None:
        read, written = self._read, self._written
        for span in operation.reads:
            gaps = written.of(span.memory).gaps(span.start, span.stop)
            if span.pattern is None:
                for i in range(0, len(gaps), 2):
                    read.of(span.memory).add(gaps[i], gaps[i + 1])
            elif gaps and _key(span) not in written.others:
                read.others[_key(span)] = span
        for span in operation.writes:
            if span.pattern is None:
                written.of(span.memory).add(span.start, span.stop)
            if span.pattern is not None or span.memory is HOST:
                written.others[_key(span)] = span

    def writes_to(self, span: Span) -> bool:
        ends = [span.start, span.stop]
        for memory, intervals in self._written.dense.items():
            if memory.ranges is span.memory.ranges and intervals.gaps(span.start, span.stop) != ends:
                return True
        return any(span.overlaps(other) for other in self._written.others.values())

    def whole(self, label: str, operations: list[Operation]) -> Operation:
        """They run one after another, and to other work they are a single command."""
        parts: list[Operation] = []
        for operation in operations:
            parts += operation.parts or [operation]
        if all(_is_plain(part) for part in parts):
            whole = Operation(label)
            whole.steps = [step for part in parts for step in part.steps or [part]]
            whole.keep = [part.keep for part in parts]
        else:
            whole = Operation(label, NOWHERE)
            whole.parts = parts
        inner = whole.steps or parts
        whole.open_positions = [position for position, each in enumerate(inner) if each.is_incomplete()]
        whole.reads = self._read.spans() + list(self._read.others.values())
        whole.writes = [span for span in self._written.spans() if span.memory is not HOST]
        whole.writes += self._written.others.values()
        return whole


def _is_plain(operation: Operation) -> bool:
    """Whether this context's driver does all of it."""
    if operation.where != ON_DEVICE or operation.runs_on is not None or operation.deliver is not None:
        return False
    return not operation.uses_host_early and not operation.patient


def sequence(label: str, operations: list[Operation], nbytes: int = -1) -> Operation:
    footprint = Footprint()
    for operation in operations:
        footprint.add(operation)
    whole = footprint.whole(label, operations)
    whole.nbytes = nbytes
    return whole
