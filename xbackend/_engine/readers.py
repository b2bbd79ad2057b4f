"""Remembers which commands read each part of a memory, however their ranges overlap. The lock is held.

Any function here can be cut short: a command may then be entered twice, but none is forgotten.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final, TypeAlias
from weakref import ref

from .intervals import Intervals
from .timeline import SENT, Command, Device, QueueOrder, join

FEW: Final = 8
"""More commands than this are replaced by one that ends after them, so no access has many to follow."""

Reference: TypeAlias = ref[Command]
"""Ranges refer to commands weakly, since a failed one keeps its traceback. The engine keeps pending ones."""


class Readers:
    """Ranges that overlap but differ, as a matrix's columns do, cut one another into ever more pieces.

    So a reader that leaves many pieces starts a new layer. The older layers are merged as in a log-structured
    merge tree, so there are few of them, and a piece is seldom visited again.
    """

    def __init__(self) -> None:
        self._layers: list[Intervals[tuple[Reference, ...]]] = [Intervals()]

    def __len__(self) -> int:
        return sum(map(len, self._layers))

    def find(self, start: int, stop: int) -> list[Reference]:
        found: list[Reference] = []
        for layer in self._layers:
            for readers in layer.values(start, stop):
                found += readers or ()
        return found

    def add(self, start: int, stop: int, command: Command, queue: QueueOrder | None) -> None:
        layer, own, before, pieces = self._layers[-1], (ref(command),), None, 0
        for first, end, old in layer.items(start, stop):
            others = not_implied(pending(old), command, queue) if old else None
            new = (*map(ref, others), *own) if others else own
            if new != before:
                before, pieces = new, pieces + 1
            layer.set(first, end, before)
        if pieces > FEW:
            self._start_layer(command.device)
        elif layer.has_doubled:
            layer.prune(_has_pending)

    def add_last(self, start: int, stop: int, command: Command) -> None:
        """Enter a reader that follows all that came before it."""
        (layer := self._layers[-1]).set(start, stop, (ref(command),))
        if layer.has_doubled:
            layer.prune(_has_pending)

    def clear(self, start: int, stop: int) -> None:
        for layer in self._layers:
            layer.set(start, stop, None)

    def prune(self) -> None:
        for layer in self._layers:
            layer.prune(_has_pending)
        if len(self._layers) > 1:
            self._layers = [*filter(None, self._layers[:-1]), self._layers[-1]]

    def _start_layer(self, device: Device) -> None:
        layers = self._layers
        while len(layers) > 1 and len(older := layers[-2]) <= 2 * len(layers[-1]):
            for start, stop, readers in layers[-1].items():
                for first, end, old in older.items(start, stop) if readers else ():
                    both = _joined_if_many(device, pending((*(old or ()), *(readers or ()))))
                    older.set(first, end, tuple(map(ref, both)))
            older.prune(_has_pending)
            layers.pop()
        layers.append(Intervals())


def pending(references: Iterable[Reference | None]) -> list[Command]:
    found = []
    for reference in references:
        if reference is not None and (command := reference()) is not None and command.stream is not None:
            found.append(command)
    return found


def not_implied(readers: Iterable[Command], command: Command, queue: QueueOrder | None) -> list[Command]:
    """Return the readers of a range that a new one can't stand for."""
    kept, own = [], command.stream
    for other in readers:
        stream = other.stream
        if stream is None or stream is own:
            continue
        if other.state == SENT and will_follow(command, other):
            command.after.append(other)
        elif queue is None or not queue.in_order or (queue.home is not stream and queue is not other.queue):
            kept.append(other)
    return kept and _joined_if_many(command.device, kept)


def will_follow(command: Command, other: Command) -> bool:
    """Whether a command writes all of some memory that the other has used last."""
    for span in command.operation.writes[:FEW]:  # noqa: SIM110 (`any` is slower)
        if span[0].last is other and span[5]:
            return True
    return False


def _joined_if_many(device: Device, commands: list[Command]) -> list[Command]:
    return commands if len(commands) < FEW else [join(device, commands)]


def _has_pending(readers: tuple[Reference, ...]) -> bool:
    return bool(pending(readers))
