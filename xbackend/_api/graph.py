"""Recorded commands, replayed as one."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING

from .._base.blocks import Block, watched
from .._base.errors import ArgumentError, StateError
from .._base.live import Live
from .._base.placeholder import Placeholder
from .._base.values import describe
from .._engine import Operation
from .._ops import graphs
from .._ops.recording import Recording
from .._ops.sequences import sequence
from .event import Event, commands_of, event_for

if TYPE_CHECKING:
    from .queue import Queue


class Graph(Block, Live):
    """What `Queue.record` returns. Its block captures what its own code enqueues on that queue."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._dispatcher = queue, queue._dispatcher
        self._recording: Recording | None = None
        self._whole: Operation | None = None
        self._names: dict[str, None] = {}

    def __enter__(self) -> Graph:
        dispatcher, order = self._dispatcher, self._queue._order
        dispatcher.engine.check()
        if self._recording is not None or dispatcher.recording(order) is not None:
            raise StateError("a graph is recorded once, and recordings of one queue don't nest")
        statement = self._statement()
        self._recording = Recording(dispatcher.engine, order, weakref.ref(statement or self))
        del statement  # a traceback must not keep it
        self._recording.open()
        return self

    @watched
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        recording = self._recording
        assert recording is not None
        recording.close()
        if error is None:
            operations = recording.operations or [self._queue._transfers.nothing("an empty graph")]
            lower = functools.partial(graphs.lower, recording.engine)
            whole = sequence(f"a graph of {self._length()}", operations, lower=lower)
            self._names, self._whole = dict.fromkeys(whole.placeholders), whole

    def __len__(self) -> int:
        return 0 if self._recording is None else len(self._recording.operations)

    def _length(self) -> str:
        return "1 command" if len(self) == 1 else f"{len(self)} commands"

    def __repr__(self) -> str:
        state = "" if self._whole is not None else ", not yet recorded"
        names = f", with the placeholders {', '.join(map(repr, self._names))}" if self._names else ""
        return f"<Graph of {self._length()} on {self._queue.context.device.selector}{names}{state}>"

    def launch(
        self,
        *,
        wait_for: Iterable[Event] | None = (),
        queue: Queue | None = None,
        values: Mapping[str, object] | None = None,
    ) -> Event:
        """Run the commands in the order recorded, as a single one. `values` has each placeholder's."""
        whole, recording, dispatcher = self._whole, self._recording, self._dispatcher
        if whole is None or recording is None:
            raise StateError("a graph can be launched once its record() block has ended without an error")
        order = self._queue._order if queue is None else self._queue.context._order_of(queue)
        commands = [*commands_of(wait_for), *recording.wait_for]
        if (outer := dispatcher.recording(order)) is not None:
            operations = recording.operations
            if values is not None:  # or else its placeholders become the outer graph's
                given = self._checked(values)
                operations = [operation.given(given) for operation in operations]
            outer.regions.append(recording.regions)
            return event_for(outer.capture(operations, commands))
        if self._names or values is not None:
            given = self._checked({} if values is None else values)
            for name, value in given.items():
                if isinstance(value, Placeholder):
                    raise ArgumentError(f"placeholder {name!r}: outside a recording it can't be {value!r}")
            whole = whole.given(given)
        return event_for(dispatcher.run(whole, order, commands))

    def _checked(self, values: Mapping[str, object]) -> Mapping[str, object]:
        if type(values) is not dict and not isinstance(values, Mapping):
            raise ArgumentError(
                f"values maps the names of placeholders to scalars, and is {describe(values)}"
            )
        if values.keys() != self._names.keys():
            missing = [name for name in self._names if name not in values]
            unknown = [name for name in values if name not in self._names]
            problem = f"no value for {missing}" if missing else f"no placeholder for {unknown}"
            raise ArgumentError(f"this graph has {problem}; its placeholders are {list(self._names)}")
        return values
