"""Sends each operation to the engine, or to the graph that its caller is recording."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.errors import ArgumentError, StateError
from .._engine import Command, Engine, Operation, QueueOrder, Span
from .._memory.region import Region
from .recording import RECORDINGS, Recording, own_recordings


class Dispatcher:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def recording(self, queue: QueueOrder | None) -> Recording | None:
        """Return the caller's recording of that queue or, with None, its latest on this context."""
        for recording in own_recordings() if RECORDINGS else ():
            if recording.queue is queue or (queue is None and recording.engine is self.engine):
                return recording
        return None

    def run(
        self, operation: Operation, queue: QueueOrder | None, wait_for: Sequence[Command] = ()
    ) -> Command:
        """A recording of that queue takes the operation. With no queue, a recording of any queue does."""
        if RECORDINGS:
            if (recording := self.recording(queue)) is not None:
                return recording.capture([operation], wait_for)
            self.note_unrecorded(operation.reads, operation.writes)
        if operation.placeholders:
            raise outside_a_recording(operation.label, operation.placeholders[0])
        return self.engine.submit(operation, queue, wait_for)

    def run_now(self, operation: Operation, wait_for: Sequence[Command] = ()) -> Command:
        """Run a transfer that belongs to no queue, also inside a recording."""
        if RECORDINGS:
            self.note_unrecorded(operation.reads, operation.writes)
        return self.engine.submit(operation, None, wait_for)

    def initialise(self, operation: Operation, wait_for: Sequence[Command] = ()) -> Command:
        """Give new memory its first contents. A recording may use those, as it may any from before it."""
        if RECORDINGS:
            self.note_unrecorded(operation.reads, ())
        return self.engine.submit(operation, None, wait_for)

    def note_unrecorded(self, reads: Sequence[Span], writes: Sequence[Span]) -> None:
        """Raise if something that runs at once would make a replay differ from the block being recorded."""
        for recording in own_recordings() if RECORDINGS else ():
            recording.note_unrecorded(reads, writes)

    def note_result(self, region: Region) -> None:
        """A new buffer that a recorded command will write can't be read before a replay has done so."""
        if RECORDINGS and region.nbytes and self.recording(None) is not None:
            reason = StateError("a recorded command computes this buffer, and no replay has run it yet")
            self.engine.spoil(region.span, reason)


def outside_a_recording(label: str, placeholder: str) -> ArgumentError:
    return ArgumentError(
        f"{label} got the placeholder {placeholder!r} outside a recording; "
        "only graph.launch(values=...) can give it a value"
    )
