"""Records a timeline of commands and builds."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from time import perf_counter_ns

from .command import Command
from .operation import Times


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

    def end(self, command: Command) -> None:
        if not self.ended:
            self.times, self.error = command.times, command.error
            self.ended = perf_counter_ns()
            self.began = self.began or self.ended


class Tracer:
    def __init__(self, path: str) -> None:
        self.path = path
        self.records: list[Record] = []

    def command(self, command: Command) -> Record:
        earlier = (other.record for other in (*command.order, *command.sources))
        after = [record for record in dict.fromkeys(earlier) if record is not None]
        record = Record(command.driver.identity, command.describe(), after)
        if command.lane is not None:
            record.track = command.lane.name
        if command.prelude or command.origin:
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

    def write(self) -> None:
        from .trace_format import write

        write(self.path, self.records)
        for record in self.records:  # commands outlive the trace, and must not keep all of it
            record.after = []
