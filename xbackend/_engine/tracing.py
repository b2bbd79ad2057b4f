"""Records a timeline of commands and builds."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from time import perf_counter_ns

from .operation import BY_HAND, Operation, Times
from .timeline import Command


class Record:
    """One bar of the timeline. `began` and `ended` are host times; `times` are the device's."""

    __slots__ = ("after", "began", "context", "ended", "error", "label", "times", "track")

    def __init__(self, context: tuple[int, str], label: str, after: list[Record]) -> None:
        self.context, self.label, self.after = context, label, after
        self.track = "host"
        self.began = self.ended = 0
        self.times: Times | None = None
        self.error: BaseException | None = None

    def start(self, track: str | None) -> None:
        self.track, self.began = track or self.track, perf_counter_ns()

    def end(self, times: Times | None, error: BaseException | None) -> None:
        if not self.ended:
            self.times, self.error = times, error
            self.ended = perf_counter_ns()
            self.began = self.began or self.ended


class Tracer:
    def __init__(self, path: str, is_open: Callable[[], object]) -> None:
        """`is_open` returns None once the block of the trace has been left, in whatever way."""
        self.path, self.is_open = path, is_open
        self.records: list[Record] = []

    def add(self, command: Command, operation: Operation) -> Record | None:
        if self.is_open() is None:
            return None
        earlier = dict.fromkeys(other.record for other in command.after)
        record = Record(command.device.identity, command.describe(), [each for each in earlier if each])
        if command.queue is not None:
            record.track = command.queue.home.name
        if operation.parts or operation.where == BY_HAND:
            record.start(None)
        self.records.append(record)
        return record

    @contextlib.contextmanager
    def span(self, context: tuple[int, str], label: str) -> Iterator[None]:
        record = Record(context, label, [])
        record.start("builds")
        self.records.append(record)
        try:
            yield
        finally:
            record.ended = perf_counter_ns()
