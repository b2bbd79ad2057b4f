"""Maps: commands that last until their block ends.

A map is two nodes. `opening` waits for conflicts, and makes the array valid. `closing` is the one that
later commands see as the reader or writer; it is held until the block ends.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from ._buffer import Buffer
from ._engine.command import ENDED, HELD, NOTHING, SENT, Command, Operation, Stream
from ._engine.engine import call_site
from ._errors import StateError
from ._event import Event, event_for
from ._live import Live
from .plugin import Bytes, Capability, Handle

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Mapping(Live):
    """What `Queue.map` returns. Entering it, with `with` or `async with`, enqueues the map."""

    def __init__(
        self, stream: Stream, buffer: Buffer, mode: str, timeout: float | None, wait_for: list[Command]
    ) -> None:
        self._engine = buffer._context._engine
        self._stream, self._buffer, self._mode = stream, buffer, mode
        self._timeout, self._wait_for = timeout, wait_for
        self._entered = False

    def __enter__(self) -> NDArray[Any]:
        array = self._open()
        try:
            event_for(self._engine, self._opening).wait(self._timeout)
        except BaseException:
            self._close(None, entered=False)
            raise
        return array

    async def __aenter__(self) -> NDArray[Any]:
        array = self._open()
        event: Event = event_for(self._engine, self._opening)
        try:
            await (event if self._timeout is None else event._within(self._timeout))
        except BaseException:
            self._close(None, entered=False)
            raise
        return array

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._close(error, entered=True)
        if error is None and self._mode != "r" and self._closing.error is not None:
            event_for(self._engine, self._closing).wait()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, traceback)

    def _open(self) -> NDArray[Any]:
        engine, buffer, stream = self._engine, self._buffer, self._stream
        if self._entered:
            raise StateError("a map can be entered once; call queue.map again")
        self._entered = True
        access = Operation("a map", (), buffer._accesses(self._mode), buffer)
        array, before, self._after = self._plan(access)
        self._closing = closing = Command()
        closing.state, closing.label, closing.origin = HELD, "a map", f"whose block is open at {call_site()}"
        closing.owner = threading.get_ident(), _current_task()
        with engine.lock:
            engine.check_accesses(access.accesses)
            self._overwritten: list[Command] = []
            if self._mode == "w" and access.accesses:
                ranges, start, stop, _ = access.accesses[0]
                self._overwritten = ranges.conflicts(start, stop, "r")
            order, sources = {stream.fence: None}, dict.fromkeys(self._wait_for)
            engine.track(closing, access, order, sources)
            closing.lane = engine.lane_of(stream)
            self._opening = self._opener(before, order, sources)
            closing.order = [self._opening]
            engine.open_maps.add(closing)
        return array

    def _opener(self, before: Operation, order: dict[Command, None], sources: dict[Command, None]) -> Command:
        if not before.steps and before.work is None:
            # There is nothing to do but wait, usually for no command or for the writer alone.
            matter = [other for other in order | sources if other.state != ENDED or other.error is not None]
            if not matter:
                return NOTHING
            if len(matter) == 1 and matter[0] in sources and matter[0].state == SENT:
                return matter[0]
        opening = Command()
        opening.state = HELD
        self._engine.admit(opening, before, order, sources)
        return opening

    def _plan(self, idle: Operation) -> tuple[NDArray[Any], Operation, Operation]:
        """The array, and the operations before and after the block. `idle` is one that does nothing."""
        buffer, mode, session = self._buffer, self._mode, self._engine.session
        context, lease = buffer._context, buffer._storage.lease
        before = after = self._undo = idle
        if lease is None or lease.block.array is None or not buffer._nbytes:
            array = context.empty_pinned(buffer._shape, buffer._dtype)
            if mode != "w":
                before = context._transfers.download(array, buffer, tracked=False)
            if mode != "r":
                after = context._transfers.upload(buffer, array, tracked=False)
            return array, before, after

        memory, offset, nbytes = lease.block.handle, buffer._offset, buffer._nbytes
        if Capability.MAP in self._engine.capabilities:
            mapped: list[Bytes] = []

            def map_it(queue: Handle, wait_for: Sequence[Handle]) -> Handle:
                native_array, event = session.map(queue, memory, offset, nbytes, mode, wait_for)
                mapped.append(native_array)
                return event

            def unmap_it(queue: Handle, wait_for: Sequence[Handle]) -> Handle:
                return session.unmap(queue, memory, mapped.pop(), wait_for)

            before = Operation("a map", [map_it], keep=buffer)
            after = self._undo = Operation("a map", [unmap_it], keep=buffer)
            before.brief = True
        # The array refers to the block itself, so it is valid memory for as long as it lives.
        return np.ndarray(buffer._shape, buffer._dtype, lease.array(), offset), before, after

    def _close(self, error: BaseException | None, *, entered: bool) -> None:
        engine, opening, closing = self._engine, self._opening, self._closing
        with engine.lock:
            engine.open_maps.discard(closing)
            closing.origin, closing.owner = "", None
            if closing.state != HELD:  # the context was closed
                pass
            elif entered and (error is None or self._mode == "r"):
                engine.admit(closing, self._after, (), ())
            else:
                # Nothing is written back. The range fails or, if the block never ran, stays as it was.
                undo = Command()
                undo.state = HELD
                engine.admit(undo, self._undo, [opening], [opening])
                closing.order = [undo]
                if error is None:
                    engine.admit(closing, Operation("a map"), [undo], [opening, *self._overwritten])
                else:
                    engine.fail(closing, error)
        del self._after, self._undo, self._buffer


def _current_task() -> object:
    asyncio = sys.modules.get("asyncio")
    try:
        return None if asyncio is None else asyncio.current_task()
    except RuntimeError:
        return None
