"""Maps: commands that last until their block ends.

A map is three nodes. `opening` waits for conflicts and makes the array valid. `block` is ended by leaving
the block. `closing` follows both, and is the one that later commands see as the reader or writer.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from ._buffer import Buffer
from ._engine.command import HELD, Command, Operation, Stream
from ._engine.engine import call_site
from ._errors import StateError
from ._event import event_for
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
        try:
            await event_for(self._engine, self._opening)._within(self._timeout)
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
        label = f"a map of {buffer._nbytes} bytes"
        access = Operation(label, (), buffer._accesses(self._mode))
        array, opening, closing = self._plan(label)
        self._opening, self._closing = Command(), Command()
        self._opening.state = self._closing.state = HELD
        with engine.lock:
            engine.check_accesses(access.accesses)
            self._block = engine.outside("the end of a map block", f"which is open at {call_site()}")
            self._block.owner = threading.get_ident(), _current_task()
            engine.open_maps.add(self._block)
            self._overwritten = [
                c for ranges, a, b, _ in access.accesses for c in ranges.conflicts(a, b, "r")
            ]
            order, sources = {stream.fence: None}, dict.fromkeys(self._wait_for)
            engine.track(self._closing, access, order, sources)
            self._closing.lane = engine.lane_of(stream)
            engine.admit(self._opening, opening, order, sources)
            engine.admit(self._closing, closing, [self._opening, self._block], [self._opening, self._block])
        return array

    def _plan(self, label: str) -> tuple[NDArray[Any], Operation, Operation]:
        """The array, and the operations before and after the block."""
        buffer, mode, session = self._buffer, self._mode, self._engine.session
        context, lease = buffer._context, buffer._storage.lease
        opening = closing = self._undo = Operation(label, keep=buffer)
        if lease is None or lease.block.array is None or not buffer._nbytes:
            array = context.empty_pinned(buffer._shape, buffer._dtype)
            if mode != "w":
                opening = context._transfers.download(array, buffer, tracked=False)
            if mode != "r":
                closing = context._transfers.upload(buffer, array, tracked=False)
            return array, opening, closing

        memory, offset, nbytes = lease.block.handle, buffer._offset, buffer._nbytes
        mapped: list[Bytes] = []

        def map_it(queue: Handle, wait_for: Sequence[Handle]) -> Handle:
            native_array, event = session.map(queue, memory, offset, nbytes, mode, wait_for)
            mapped.append(native_array)
            return event

        def unmap_it(queue: Handle, wait_for: Sequence[Handle]) -> Handle:
            return session.unmap(queue, memory, mapped.pop(), wait_for)

        if Capability.MAP in self._engine.capabilities:
            opening = Operation(label, [map_it], keep=buffer)
            closing = self._undo = Operation(label, [unmap_it], keep=buffer)
            opening.brief = True
        # The array refers to the block itself, so it is valid memory for as long as it lives.
        return np.ndarray(buffer._shape, buffer._dtype, lease.array(offset, nbytes)), opening, closing

    def _close(self, error: BaseException | None, *, entered: bool) -> None:
        engine, opening, closing = self._engine, self._opening, self._closing
        with engine.lock:
            engine.open_maps.discard(self._block)
            if closing.state == HELD and (not entered or (error is not None and self._mode != "r")):
                # Nothing is written back. The range fails or, if the block never ran, stays as it was.
                undo = Command()
                undo.state = HELD
                engine.admit(undo, self._undo, [opening], [opening])
                sources = [opening, self._block, *(self._overwritten if self._mode == "w" else ())]
                engine.admit(closing, Operation(closing.label), [undo, self._block], sources)
                if error is not None:
                    engine.fail(closing, error)
            engine.resolve(self._block, None)
        del self._undo, self._buffer


def _current_task() -> object:
    asyncio = sys.modules.get("asyncio")
    try:
        return None if asyncio is None else asyncio.current_task()
    except RuntimeError:
        return None
