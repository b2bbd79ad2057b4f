"""Collects the commands of a `record()` block, and refuses what a replay would wrongly leave out."""

from __future__ import annotations

import contextvars
import inspect
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from types import FrameType
from typing import Final

from .._base.errors import StateError
from .._engine import AwaitedTasks, Command, Engine, Memory, Operation, QueueOrder, Span, current_task
from .sequences import Footprint

RECORDINGS: Final[list[Recording]] = []
"""The open ones of all threads and contexts, in the order begun."""

_numbers: Final = itertools.count()
_INSIDE: Final = contextvars.ContextVar[frozenset[int]]("xbackend recordings", default=frozenset())
"""The numbers of the recordings in whose blocks the current task is, or was created."""


class Recording:
    def __init__(self, engine: Engine, queue: QueueOrder, is_open: Callable[[], object]) -> None:
        """`is_open` returns None once the block has been left, in whatever way."""
        self.engine, self.queue, self.is_open = engine, queue, is_open
        self.operations: list[Operation] = []
        self.regions: list[object] = []
        """They keep the memory of the operations for as long as the graph lives."""
        self.wait_for: dict[Command, None] = {}
        self.resets: dict[Memory, Callable[[], Operation]] = {}
        """For each buffer that was made with contents inside the block: how a replay gets those back."""
        reason = StateError("it has no event of its own; use that of graph.launch()")
        self.stand_in = engine.failed(RECORDED, reason)
        self._read, self._written, self._written_at_once = Footprint(), Footprint(), Footprint()
        self._arrays: list[object] = []
        """Those that were written at once. They are kept, so that no other array gets their addresses."""
        self._number, self._thread, self._task = next(_numbers), threading.get_ident(), current_task()
        self._awaited: Container[object] = AwaitedTasks(self._task)
        self._frames = {(id(frame), frame.f_code) for frame in _frames()}

    def open(self) -> None:
        _INSIDE.set(_INSIDE.get() & {each._number for each in RECORDINGS.copy()} | {self._number})
        RECORDINGS.append(self)

    def close(self) -> None:
        if self in RECORDINGS:
            RECORDINGS.remove(self)
        self._read = self._written = self._written_at_once = Footprint()
        self.resets, self._arrays, self._awaited = {}, [], ()

    def capture(self, operations: Sequence[Operation], wait_for: Sequence[Command]) -> Command:
        self.engine.check()
        if threading.get_ident() != self._thread:
            raise StateError(
                "this thread was given its work inside record(), as by asyncio.to_thread, and only the "
                "block's own thread is recorded. Enqueue it there, or start the work outside the block"
            )
        reads = [span for operation in operations for span in operation.reads]
        writes = [span for operation in operations for span in operation.writes]
        if self._written_at_once.meets(reads + writes):
            raise StateError(
                "this command uses bytes that were written at once earlier in the recording, by set, a map, "
                "native code or another queue. Replays would leave that write out. Make it before record(), "
                "or record it with queue.copy"
            )
        for span in writes:
            if (reset := self.resets.pop(span[0], None)) is not None:
                self.operations.insert(0, first := reset())
                self.regions.append(first.regions)
                self._written.add(first.writes)
        self._read.add(reads)
        self._written.add(writes)
        self.wait_for.update({command: None for command in wait_for if command is not self.stand_in})
        self.operations += operations
        self.regions += [operation.regions for operation in operations]
        return self.stand_in

    def note_unrecorded(self, reads: Sequence[Span], writes: Sequence[Span]) -> None:
        """Check something that runs at once in the middle of the block."""
        if self._written.meets(reads):
            raise StateError(
                "this reads what the open recording writes, and a recording runs nothing. "
                "Read it after graph.launch(), or record a copy into an array"
            )
        if self._written.meets(writes) or self._read.meets(writes):
            raise StateError(
                "this writes at once to bytes that the open recording uses, and replays would leave it out. "
                "Do it before record(), or record it with queue.copy or queue.run_native"
            )
        self._written_at_once.add(writes)
        self._arrays += [span[4] for span in writes]

    def _is_caller_inside(self) -> bool:
        if threading.get_ident() != self._thread:
            return self._number in _INSIDE.get()
        if (task := current_task()) is not self._task:
            if self._number not in _INSIDE.get():
                return False
            if self._task is not None and task not in self._awaited:
                raise StateError(
                    "this task was started inside record(), and the block is not waiting for it, so it is "
                    "unclear whether its command should be recorded. Await it there, or start it outside"
                )
        for frame in _frames():
            if (id(frame), frame.f_code) in self._frames:
                break
            if _is_interruption(frame):
                return False
        return True


RECORDED: Final = "a recorded command"
"""The label of the command that stands for all of them."""


def own_recordings() -> list[Recording]:
    """Return the recordings in whose blocks the caller is, latest first."""
    found = []
    for recording in reversed(RECORDINGS.copy()):
        if recording.is_open() is None:
            recording.close()
        elif recording._is_caller_inside():
            found.append(recording)
    return found


def _frames() -> Iterator[FrameType]:
    """Yield the frames of the user's code, innermost first."""
    frame = sys._getframe().f_back
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith("xbackend._"):
            yield frame
        frame = frame.f_back


def _is_interruption(frame: FrameType) -> bool:
    """Whether Python itself has started a frame: a finalizer, a weak reference's callback or a handler."""
    code = frame.f_code
    if code.co_name == "__del__" or code is weakref.finalize.__call__.__code__:
        return True
    if code.co_flags & inspect.CO_GENERATOR:
        return isinstance(sys.exception(), GeneratorExit)
    has_rest = bool(code.co_flags & inspect.CO_VARARGS)
    if not code.co_argcount and not has_rest:
        return False
    values = frame.f_locals
    arguments = [values.get(name) for name in code.co_varnames[: code.co_argcount]]
    if has_rest and isinstance(
        rest := values.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount]), tuple
    ):
        arguments += rest
    finalizer = getattr(type(arguments[0]), "__del__", None) if arguments else None
    if getattr(finalizer, "__code__", None) is code:  # as after `__del__ = close`
        return frame.f_back is None or code.co_name not in frame.f_back.f_code.co_names
    return any(
        each is frame.f_back or (isinstance(each, weakref.ref) and each() is None) for each in arguments
    )
