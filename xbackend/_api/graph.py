"""Recorded commands, replayed as one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING

from .._base.errors import StateError
from .._base.live import Live
from .._engine.command import ENDED, HELD, NO_LANE, Access, Command, Operation, Stream
from .._engine.ranges import Ranges
from .event import Event, commands_of, event_for

if TYPE_CHECKING:
    from .queue import Queue


class Graph(Live):
    """What `Queue.record` returns. Its block captures what this thread enqueues on that queue."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._engine = queue, queue._engine
        self._operations: list[Operation] = []
        self._wait_for: dict[Command, None] = {}
        self._thread: int | None = None
        self._whole: Operation | None = None
        self._placeholder = Command()
        self._placeholder.state, self._placeholder.label = ENDED, "a recorded command"
        self._placeholder.error = StateError("it has no event of its own; use that of graph.launch()")

    def __enter__(self) -> Graph:
        stream, thread = self._queue._stream, threading.get_ident()
        with self._engine.lock:
            self._engine.check()
            if self._thread is not None or thread in stream.recordings:
                raise StateError("a graph is recorded once, and recordings of one queue don't nest")
            self._thread, stream.recordings[thread], stream.direct = thread, self, NO_LANE
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        assert self._thread is not None
        del self._queue._stream.recordings[self._thread]
        if error is None:
            self._whole = _merge(self._operations)

    def __len__(self) -> int:
        return len(self._operations)

    def launch(self, *, wait_for: Iterable[Event] = (), queue: Queue | None = None) -> Event:
        """Run the commands in the order recorded. To other work, they are a single command."""
        if self._whole is None:
            raise StateError("a graph can be launched once its record() block has ended without an error")
        queue = self._queue._context._queue_for(self._queue if queue is None else queue)
        commands = [*commands_of(self._engine, wait_for), *self._wait_for]
        if (outer := queue._recording()) is not None:
            outer._capture(Operation("a graph"), commands)
            outer._operations += self._operations
            return event_for(self._engine, outer._placeholder)
        if not self._operations:
            return queue._submit(queue._context._transfers.nothing("an empty graph"), commands)
        if self._whole.steps:
            self._engine.relieve(queue._stream.lane)
            return queue._submit(self._whole, commands)
        return event_for(self._engine, self._launch_one_by_one(self._whole, commands, queue._stream))

    def _launch_one_by_one(self, whole: Operation, wait_for: list[Command], stream: Stream) -> Command:
        """The host has a part in some operations, so each is a command, failing with the one before."""
        engine, last = self._engine, Command()
        last.state = HELD
        with engine.lock:
            engine.check_accesses(whole.accesses)
            order: dict[Command, None] = {}
            sources = dict.fromkeys(wait_for)
            lane, stream.direct = engine.lane_of(stream), NO_LANE
            stream.add(last, "command", order)
            engine.track(last, whole, order, sources)
            for chain in (order, sources):
                chain.pop(last, None)
            for operation in self._operations:
                command = Command()
                command.state, command.lane, command.patient = HELD, lane, operation.uses_host_early
                engine.admit(command, operation, order, sources)
                order = sources = {command: None}
            engine.admit(last, whole, order, sources)
        return last

    def _capture(self, operation: Operation, wait_for: list[Command]) -> Event:
        self._engine.check_accesses(operation.accesses)
        if operation.steps or operation.work:
            self._operations.append(operation)
        self._wait_for.update(dict.fromkeys(c for c in wait_for if c is not self._placeholder))
        return event_for(self._engine, self._placeholder)


def _merge(operations: list[Operation]) -> Operation:
    whole = Operation(f"a graph of {len(operations)} commands", (), _net_accesses(operations), operations)
    whole.replayed = True
    if all(operation.plain for operation in operations):
        whole.steps = [step for operation in operations for step in operation.steps]
        finishes: list[Callable[[Command], None]] = [op.finish for op in operations if op.finish is not None]

        def finish(command: Command) -> None:
            for function in finishes:
                function(command)

        whole.finish = finish
        whole.only_launches = all(operation.only_launches for operation in operations)
    return whole


def _net_accesses(operations: list[Operation]) -> list[Access]:
    """What the operations write, and what they read without having written it first."""
    reads: dict[Access, None] = {}
    writes: dict[Ranges, dict[tuple[int, int], None]] = {}
    for operation in operations:
        for ranges, start, stop, mode in operation.accesses:
            if mode != "w":
                for first, last in sorted(writes.get(ranges, ())):
                    if first < stop and start < last:
                        if start < first:
                            reads[ranges, start, first, "r"] = None
                        start = last
                if start < stop:
                    reads[ranges, start, stop, "r"] = None
        for ranges, start, stop, mode in operation.accesses:
            if mode != "r":
                writes.setdefault(ranges, {})[start, stop] = None
    return [*reads, *((ranges, start, stop, "w") for ranges in writes for start, stop in writes[ranges])]
