"""Makes one operation of several."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping

from .._engine import (
    HOST,
    NOWHERE,
    ON_DEVICE,
    Extent,
    Medley,
    Memory,
    Operation,
    Outline,
    Ranges,
    Span,
    extent_of,
)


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

    def meets(self, start: int, stop: int) -> bool:
        return bool(self.edges) and self.gaps(start, stop) != [start, stop]


class _Accesses:
    """The reads, or else the writes, of one memory."""

    def __init__(self) -> None:
        self.dense = _Intervals()
        self.uneven: dict[Extent, tuple[Span, int]] = {}
        """Those that no range describes, and for a read how many of the writes came before it."""
        self.reach = _Intervals()
        """The ranges of the uneven ones."""

    def add_uneven(self, span: Span, hidden_by: int) -> None:
        self.uneven.setdefault(extent_of(span), (span, hidden_by))
        self.reach.add(span.start, span.stop)

    def spans(self, memory: Memory, writes: list[Extent]) -> list[Span]:
        """Uneven ones whose ranges overlap become one, or a replay would cost the square of their number."""
        edges = self.dense.edges
        spans = [Span(memory, edges[i], edges[i + 1]) for i in range(0, len(edges), 2)]
        groups: dict[int, list[tuple[Span, int]]] = {}
        for entry in self.uneven.values():
            groups.setdefault(bisect_right(self.reach.edges, entry[0].start), []).append(entry)
        for index, group in groups.items():
            if len(group) == 1 and not group[0][1]:
                spans.append(group[0][0])
            else:
                outline = Outline([(extent_of(span), count) for span, count in group], writes)
                spans.append(Medley(memory, self.reach.edges[index - 1], self.reach.edges[index], outline))
        return spans


class _Use:
    """What some operations do with one memory."""

    def __init__(self) -> None:
        self.read, self.written = _Accesses(), _Accesses()
        self.writes: dict[Extent, None] = {}
        """In order."""

    def add_read(self, span: Span) -> None:
        written = self.written
        gaps = written.dense.gaps(span.start, span.stop)
        if not gaps or extent_of(span) in self.writes:
            return
        if span.pattern is not None:
            self.read.add_uneven(span, len(self.writes))
            return
        for i in range(0, len(gaps), 2):
            if written.reach.meets(gaps[i], gaps[i + 1]):
                self.read.add_uneven(Span(span.memory, gaps[i], gaps[i + 1]), len(self.writes))
            else:
                self.read.dense.add(gaps[i], gaps[i + 1])

    def add_write(self, span: Span) -> None:
        self.writes[extent_of(span)] = None
        if span.pattern is None:
            self.written.dense.add(span.start, span.stop)
        else:
            self.written.add_uneven(span, 0)


class Footprint:
    """What some operations write, and what they read without having written it first."""

    def __init__(self) -> None:
        self._uses: dict[Memory, _Use] = {}
        self._sharers: dict[Ranges, list[_Use]] = {}
        """The same, by bytes, which several wrappers may share."""
        self._arrays: dict[Extent, Span] = {}
        """The host arrays that are written, which fail one by one."""

    def add(self, operation: Operation) -> None:
        if isinstance(operation, _Whole):  # its own accesses may be medleys, which can't be taken apart
            for member in operation.members:
                self.add(member)
            return
        for span in operation.reads:
            self._use_of(span.memory).add_read(span)
        for span in operation.writes:
            self._use_of(span.memory).add_write(span)
            if span.memory is HOST:
                self._arrays[extent_of(span)] = span

    def _use_of(self, memory: Memory) -> _Use:
        use = self._uses.get(memory)
        if use is None:
            use = _Use()
            self._sharers.setdefault(memory.ranges, []).append(use)
            self._uses[memory] = use
        return use

    def writes_to(self, span: Span) -> bool:
        """Spans that interleave count too."""
        for use in self._sharers.get(span.memory.ranges, []):
            dense, reach = use.written.dense, use.written.reach
            if dense.meets(span.start, span.stop) or reach.meets(span.start, span.stop):
                return True
        return False

    def whole(self, label: str, operations: list[Operation]) -> Operation:
        """They run one after another, and to other work they are a single command."""
        parts: list[Operation] = []
        for operation in operations:
            parts += operation.parts or [operation]
        whole = _Whole(label, operations)
        if all(_is_plain(part) for part in parts):
            whole.steps = [step for part in parts for step in part.steps or [part]]
            whole.keep = [part.keep for part in parts]
        else:
            whole.where, whole.parts = NOWHERE, parts
        inner = whole.steps or parts
        whole.open_positions = [position for position, each in enumerate(inner) if each.is_incomplete()]
        whole.reads, whole.writes = [], list(self._arrays.values())
        for memory, use in self._uses.items():
            whole.reads += use.read.spans(memory, list(use.writes))
            if memory is not HOST:
                whole.writes += use.written.spans(memory, [])
        return whole


class _Whole(Operation):
    def __init__(self, label: str, members: list[Operation]) -> None:
        self.label, self.members = label, members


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


def relay(label: str, first: Operation, second: Operation, nbytes: int) -> Operation:
    """A `sequence` in which the second only reads what the first has written to a temporary.

    Nothing else can see what lies between them, so the host's share before or after needs no second command.
    """
    for part in (first, second):
        if part.where != ON_DEVICE or part.patient or part.steps is not None:
            return sequence(label, [first, second], nbytes)
    whole = _Whole(label, [first, second])
    whole.steps, whole.keep, whole.nbytes = whole.members, (first.keep, second.keep), nbytes
    whole.reads, whole.writes = first.reads, first.writes + second.writes
    whole.uses_host_early, whole.deliver = first.uses_host_early, second.deliver
    return whole


def rebuilt(operation: Operation, values: Mapping[str, object]) -> Operation:
    """Like `given`, for an operation that goes into a recording. A value may be another placeholder."""
    if isinstance(operation, _Whole) and operation.is_incomplete():
        return sequence(
            operation.label, [rebuilt(each, values) for each in operation.members], operation.nbytes
        )
    return operation.given(values)
