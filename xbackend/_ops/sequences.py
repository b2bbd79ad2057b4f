"""Makes one operation of several."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final

from .._engine import NOWHERE, ON_DEVICE, Intervals, Memory, Operation, Span

_FEW: Final = 8  # spans, which are not worth merging

Lower = Callable[[list[Operation]], list[Operation]]
"""Returns steps that do the same as those that it is given."""


class _Whole(Operation):
    """Its members run one after another, and to other work they are a single command."""

    is_simple = False

    def __init__(self, label: str, operations: Sequence[Operation], nbytes: int, lower: Lower | None) -> None:
        self.label, self.nbytes = label, nbytes
        parts = [part for operation in operations for part in _parts_of(operation)]
        if all(map(_is_step, parts)):
            steps = [step for part in parts for step in part.steps or [part]]
            self.steps = inner = steps if lower is None else lower(steps)
        else:
            self.where = NOWHERE
            self.parts = inner = []
            for are_steps, group in itertools.groupby(parts, _is_step):
                run = list(group)
                inner += [_Whole(label, run, -1, lower)] if are_steps and len(run) > 1 else run
        self._open = [position for position, each in enumerate(inner) if each.placeholders]
        if self._open:
            self.placeholders = [name for each in inner for name in each.placeholders]

    def given(self, values: Mapping[str, object]) -> Operation:
        if not self._open:
            return self
        twin, inner, left = self.twin(), list(self.steps or self.parts), list[str]()
        for position in reversed(self._open):
            made = inner[position].given(values)
            inner[position : position + 1] = made.steps if self.steps and made.steps else [made]
            left[:0] = made.placeholders
            if made.steps:  # lowering it may have taken memory that the whole doesn't know of
                twin.keep = twin.keep, made
        twin.steps, twin.parts = (inner, ()) if self.steps else (None, inner)
        twin._open = [position for position, each in enumerate(inner) if each.placeholders] if left else []
        twin.placeholders = left
        return twin


def sequence(
    label: str, operations: Sequence[Operation], nbytes: int = -1, lower: Lower | None = None
) -> Operation:
    return _taking_regions(covering(_Whole(label, operations, nbytes, lower), operations), operations)


def relay(label: str, first: Operation, second: Operation, nbytes: int) -> Operation:
    """A `sequence` in which the second only reads what the first has written to a temporary.

    Nothing else can see what lies between them, so the host's share before or after needs no second command.
    """
    for each in first, second:
        if each.where != ON_DEVICE or each.needs_ends or each.steps:
            return sequence(label, [first, second], nbytes)
    whole = Operation()
    whole.label, whole.nbytes, whole.steps, whole.is_simple = label, nbytes, [first, second], False
    whole.reads, whole.writes = first.reads, [*first.writes, *second.writes]
    whole.uses_host_early, whole.deliver = first.uses_host_early, second.deliver
    return _taking_regions(whole, whole.steps)


def covering(whole: Operation, operations: Sequence[Operation]) -> Operation:
    """Give an operation the accesses of those that it stands for."""
    whole.members = [
        member
        for operation in operations
        for member in operation.members or [(operation.reads, operation.writes)]
    ]
    whole.reads = _merged([span for operation in operations for span in operation.reads])
    whole.writes = _merged([span for operation in operations for span in operation.writes])
    return whole


def _taking_regions(whole: Operation, operations: Sequence[Operation]) -> Operation:
    """Move the members' regions to the whole, from which the engine drops them."""
    whole.regions = [operation.regions for operation in operations]
    for operation in operations:
        operation.regions = None
    return whole


def _parts_of(operation: Operation) -> Sequence[Operation]:
    return (
        operation.parts if operation.where == NOWHERE and operation.parts else [*operation.parts, operation]
    )


def _is_step(operation: Operation) -> bool:
    """Whether this context's driver does all of it."""
    if operation.is_simple or operation.runs_on is not None:
        return operation.runs_on is None
    needs_host = operation.deliver is not None or operation.uses_host_early or operation.needs_ends
    return operation.where == ON_DEVICE and not needs_host


def _merged(spans: list[Span]) -> list[Span]:
    """Return as few spans as cover these, so that a replay costs little however many commands it has."""
    if len(spans) <= _FEW:
        return spans
    owned = {(*span[:4], id(span[4])): span for span in spans if span[4] is not None}
    with_gaps = {span[0] for span in spans if span[3] is not None}
    return [
        *owned.values(),
        *(
            (
                memory,
                start,
                stop,
                (stop - start, ()) if memory in with_gaps else None,
                None,
                stop - start == memory.size,
            )
            for memory, ranges in Footprint(span for span in spans if span[4] is None).ranges.items()
            for start, stop, is_used in ranges.items()
            if is_used
        ),
    ]


class Footprint:
    """The ranges that some spans cover. The gaps of a strided span count too."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self.ranges: dict[Memory, Intervals[bool]] = {}
        self.add(spans)

    def add(self, spans: Iterable[Span]) -> None:
        for memory, start, stop, *_ in spans:
            if memory not in self.ranges:
                self.ranges[memory] = Intervals()
            self.ranges[memory].set(start, stop, True)

    def meets(self, spans: Iterable[Span]) -> bool:
        return any(
            is_used
            for memory, start, stop, *_ in spans
            if memory in self.ranges
            for _, _, is_used in self.ranges[memory].items(start, stop)
        )
