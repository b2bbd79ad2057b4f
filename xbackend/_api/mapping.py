"""Maps: commands that last until their block ends.

A map is two nodes. `opening` waits for conflicts, and makes the array valid. `closing` is the one that
later commands see as the reader or writer; it is held until the block ends.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.errors import StateError
from .._base.live import Live
from .._engine.command import ENDED, HELD, NOTHING, Command, Direct, Operation, Stream
from ..plugin import Bytes, Capability, Handle
from .buffer import Buffer
from .event import Event, event_for

if TYPE_CHECKING:
    from numpy.typing import NDArray


_MAP = Direct("a map")


class Mapping(Live):
    """What `Queue.map` returns. Entering it, with `with` or `async with`, enqueues the map."""

    _closing: Command = NOTHING
    _overwritten: Sequence[Command] = ()
    """The writers of what a "w" map covers."""
    _mapped: Bytes | None = None
    """The driver's array, between its map and unmap."""

    def __init__(
        self, stream: Stream, buffer: Buffer, mode: str, timeout: float | None, wait_for: list[Command]
    ) -> None:
        self._engine = buffer._context._engine
        self._stream, self._buffer, self._mode = stream, buffer, mode
        self._timeout, self._wait_for = timeout, wait_for

    def __enter__(self) -> NDArray[Any]:
        array = self._open(sys._getframe(1))
        try:
            event_for(self._engine, self._opening).wait(self._timeout)
        except BaseException:
            self._close(None, entered=False)
            raise
        return array

    async def __aenter__(self) -> NDArray[Any]:
        array = self._open(sys._getframe(1))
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

    def _open(self, caller: FrameType) -> NDArray[Any]:
        engine, buffer = self._engine, self._buffer
        if self._closing is not NOTHING:
            raise StateError("a map can be entered once; call queue.map again")
        buffer._check()
        lease = buffer._storage.lease
        self._copy: NDArray[Any] | None = None
        if lease is not None and lease.block.address and buffer._nbytes:
            # The array keeps the block itself, so it is valid memory for as long as it lives.
            array = np.ndarray(buffer._shape, buffer._dtype, lease.memory(), buffer._offset)
        else:
            array = self._copy = buffer._context.empty_pinned(buffer._shape, buffer._dtype)
        self._native = self._copy is None and Capability.MAP in engine.capabilities
        self._closing = closing = Command()
        closing.state, closing.label = HELD, "a map"
        closing.origin = f"whose block is open at {caller.f_code.co_filename}:{caller.f_lineno}"
        closing.owner = threading.get_ident(), _current_task()
        with engine.lock:
            self._opening = self._open_directly() or self._open_in_order()
            closing.order = [self._opening]
            engine.open_maps.add(closing)
        return array

    def _open_directly(self) -> Command | None:
        """For shared memory, if all that the map must wait for is in its queue already."""
        engine, segment, lane = self._engine, self._buffer._segment, self._stream.direct
        if self._copy is not None or self._wait_for or not segment.claim(lane, engine):
            return None
        if self._native:
            try:
                event = self._map(lane.native, ())
            except Exception:
                return None  # the general path tries again, and records the failure
            sources = () if self._mode == "w" else (segment.writer,)
            opening = engine.sent_directly(Command(), lane, event, (_MAP, self._buffer, *sources))
        elif engine.can_fail:
            return None
        else:
            opening = lane.pending[-1] if lane.pending else NOTHING
        self._closing.lane, segment.lane = lane, None
        if self._mode == "r":
            segment.add_reader(self._closing)
        else:
            self._overwritten, segment.writer = (segment.writer,), self._closing
        return opening

    def _open_in_order(self) -> Command:
        engine, buffer, closing = self._engine, self._buffer, self._closing
        before = access = Operation("a map", (), buffer._accesses(self._mode), buffer)
        if self._native:
            before = Operation("a map", [self._map], keep=buffer)
            before.brief = True
        elif self._copy is not None and self._mode != "w":
            before = buffer._context._transfers.download(self._copy, buffer, tracked=False)
        if self._mode == "w":
            self._overwritten = [
                c for ranges, a, b, _ in access.accesses for c in ranges.conflicts(a, b, "r")
            ]
        order, sources = {self._stream.fence: None}, dict.fromkeys(self._wait_for)
        engine.track(closing, access, order, sources)
        closing.lane = engine.lane_of(self._stream)
        opening = Command()
        opening.state = HELD
        engine.admit(opening, before, order, sources)
        return opening

    def _close(self, error: BaseException | None, *, entered: bool) -> None:
        engine, opening, closing = self._engine, self._opening, self._closing
        with engine.lock:
            engine.open_maps.discard(closing)
            closing.origin, closing.owner = "", None
            if closing.state != HELD:  # the context was closed
                pass
            elif not entered or (error is not None and self._mode != "r"):
                # Nothing is written back. The range fails or, if the block never ran, stays as it was.
                undo = Command()
                undo.state = HELD
                engine.admit(undo, self._after(write_back=False), [opening], [opening])
                closing.order = [undo]
                if error is None:
                    engine.admit(closing, Operation("a map"), [undo], [opening, *self._overwritten])
                else:
                    engine.fail(closing, error)
            elif not self._close_directly():
                engine.admit(closing, self._after(write_back=self._mode != "r"), (), ())

    def _close_directly(self) -> bool:
        closing, lane = self._closing, self._stream.direct
        if self._copy is not None or closing.dependents or closing.record or lane is not closing.lane:
            return False
        closing.order = ()
        if not self._native:
            closing.state = ENDED
            return True
        try:
            event = self._unmap(lane.native, ())
        except Exception:
            return False
        self._engine.sent_directly(closing, lane, event, (_MAP, self._buffer))
        return True

    def _after(self, *, write_back: bool) -> Operation:
        if self._copy is not None and write_back:
            return self._buffer._context._transfers.upload(self._buffer, self._copy, tracked=False)
        return Operation("a map", [self._unmap] * self._native, keep=self._buffer)

    def _map(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        buffer, memory = self._buffer, self._buffer._storage.block.handle
        self._mapped, event = self._engine.session.map(
            queue, memory, buffer._offset, buffer._nbytes, self._mode, wait_for
        )
        return event

    def _unmap(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        assert self._mapped is not None
        event = self._engine.session.unmap(queue, self._buffer._storage.block.handle, self._mapped, wait_for)
        self._mapped = None
        return event


def _current_task() -> object:
    asyncio = sys.modules.get("asyncio")
    try:
        return None if asyncio is None else asyncio.current_task()
    except RuntimeError:
        return None
