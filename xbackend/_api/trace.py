"""Records a timeline of commands and builds."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from time import perf_counter_ns

from .._base.errors import ArgumentError, StateError
from .._engine import lifetime
from .._engine.command import Command, Times
from .._engine.engine import Engine

_lock = threading.Lock()
_active: Tracer | None = None
_environment_read = False


class Record:
    """One bar of the timeline. `began` and `ended` are host times; `times` are the device's."""

    __slots__ = ("after", "began", "context", "ended", "error", "label", "times", "track")

    def __init__(self, context: tuple[int, str], label: str, after: list[Record]) -> None:
        self.context, self.label, self.after = context, label, after
        self.track = "host"
        self.began = self.ended = 0
        self.times: Times | None = None
        self.error = ""

    def start(self, track: str | None) -> None:
        self.track, self.began = track or self.track, perf_counter_ns()

    def end(self, command: Command) -> None:
        self.ended, self.times = perf_counter_ns(), command.times
        self.began = self.began or self.ended
        self.error = "" if command.error is None else repr(command.error)


class Tracer:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            self.path = os.path.abspath(path)
            open(self.path, "a").close()
        except (OSError, TypeError) as error:
            raise ArgumentError(f"can't write a trace to {path!r}: {error}") from None
        self.records: list[Record] = []

    def command(
        self,
        engine: Engine,
        label: str,
        command: Command,
        order: Iterable[Command],
        sources: Iterable[Command],
    ) -> Record:
        earlier = dict.fromkeys(other.record for other in (*order, *sources) if other.record is not None)
        record = Record(engine.identity, label, list(earlier))
        if command.lane is not None:
            record.track = command.lane.name
        self.records.append(record)
        return record

    @contextlib.contextmanager
    def span(self, engine: Engine, label: str) -> Iterator[None]:
        record = Record(engine.identity, label, [])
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


@contextlib.contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write a timeline of the block, for every context, as JSON that Perfetto opens.

    Leaving the block waits for the commands that are in the driver.
    """
    global _active
    with _lock:
        if _active is not None:
            raise StateError(f"a trace is already being written to {_active.path}")
        tracer = _active = Tracer(path)
        for engine in lifetime.engines():
            engine.set_tracer(tracer)
    try:
        yield
    finally:
        with _lock:
            _active = None
            for engine in lifetime.engines():
                engine.set_tracer(None)
        try:
            for engine in lifetime.engines():
                engine.drain()
        finally:
            tracer.write()


def attach(engine: Engine) -> None:
    """Trace a new engine, if a trace is active or `XBACKEND_TRACE` asks for one."""
    global _active, _environment_read
    with _lock:
        if not _environment_read and _active is None and (path := os.environ.get("XBACKEND_TRACE")):
            _active = Tracer(path.replace("{pid}", str(os.getpid())))
            lifetime.at_exit.append(_active.write)
        _environment_read = True
        engine.set_tracer(_active)
