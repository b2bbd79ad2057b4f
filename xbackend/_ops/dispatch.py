"""Sends each operation to the engine, or to the graph that its thread is recording."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Final

from .._base.errors import ArgumentError, StateError
from .._engine import NO_COMMANDS, Command, Engine, Operation, Span, Stream
from .sequences import Footprint


class Recording:
    def __init__(self, engine: Engine, stream: Stream, is_open: Callable[[], object]) -> None:
        self.engine, self.stream = engine, stream
        self.thread = threading.get_ident()
        self.is_open = is_open
        """None once its block has been left, in whatever way."""
        self.operations: list[Operation] = []
        self.wait_for: dict[Command, None] = {}
        self.footprint = Footprint()
        self.zeroed = Footprint()
        reason = StateError("it has no event of its own; use that of graph.launch()")
        self.stand_in = engine.imaginary("a recorded command", reason)

    def capture(self, operations: list[Operation], wait_for: list[Command]) -> Command:
        for operation in operations:
            self.footprint.add(operation)
        self.wait_for.update({command: None for command in wait_for if command is not self.stand_in})
        self.operations += operations
        return self.stand_in


_RECORDINGS: Final[list[Recording]] = []


class Dispatcher:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.recordings = _RECORDINGS
        """Of all threads and all contexts, since one may write another's buffers, in the order begun."""

    def recording(self, stream: Stream | None) -> Recording | None:
        """This thread's, on that stream or else its latest."""
        if not self.recordings:
            return None
        for recording in reversed(self._mine()):
            if recording.stream is stream or (stream is None and recording.engine is self.engine):
                return recording
        return None

    def run(self, operation: Operation, stream: Stream, wait_for: list[Command] = NO_COMMANDS) -> Command:
        recording = self.recording(stream)
        if recording is None:
            return self.run_now(operation, stream, wait_for)
        self.engine.check()
        return recording.capture([operation], wait_for)

    def run_anywhere(self, operation: Operation, wait_for: list[Command] = NO_COMMANDS) -> Command:
        """For work on the device that belongs to no queue. A recording on any queue takes it."""
        recording = self.recording(None)
        if recording is None:
            return self.run_now(operation, None, wait_for)
        return recording.capture([operation], wait_for)

    def run_now(
        self, operation: Operation, stream: Stream | None = None, wait_for: list[Command] = NO_COMMANDS
    ) -> Command:
        if self.recordings:
            self.refuse_unrecorded(operation.reads, operation.writes)
        if operation.is_incomplete():
            raise ArgumentError(
                f"{operation.label} got the placeholder {operation.placeholders()[0]!r} outside a recording; "
                "only graph.launch(values=...) can give it a value"
            )
        return self.engine.submit(operation, stream, wait_for)

    def refuse_unrecorded(self, reads: list[Span], writes: list[Span]) -> None:
        """What runs at once in the middle of a recording must not depend on what has only been recorded."""
        for recording in self._mine():
            if any(recording.footprint.writes_to(span) for span in reads):
                raise StateError(
                    "this reads what the open recording writes, and a recording runs nothing. "
                    "Read it after graph.launch(), or record a copy into an array"
                )
            if any(recording.zeroed.writes_to(span) for span in writes):
                raise StateError(
                    "this writes at once to a buffer that each replay sets to zero. "
                    "Make the buffer before record(), or record the write with queue.copy"
                )

    def _mine(self) -> list[Recording]:
        thread = threading.get_ident()
        for recording in self.recordings.copy():
            if recording.thread == thread and recording.is_open() is None:
                self.close(recording)
        return [recording for recording in self.recordings.copy() if recording.thread == thread]

    def close(self, recording: Recording) -> None:
        if recording in self.recordings:
            self.recordings.remove(recording)
