"""Maps: commands that last until their block ends."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Generator, Sequence
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any

from .._base.blocks import Block, watched
from .._base.errors import StateError
from .._base.live import Live
from .._engine import Command, Engine, Operation, QueueOrder
from .._memory.region import Region
from .._ops.maps import Map
from .event import event_for, failure, finish

if TYPE_CHECKING:
    from numpy.typing import NDArray


class _Steps:
    """Makes a generator awaitable."""

    def __init__(self, steps: Generator[Any, None, None] | None = None) -> None:
        self._steps = steps

    def __await__(self) -> Generator[Any, None, None]:
        yield from self._steps or ()


class _Open:
    """A map that has been enqueued. Only the first way of ending it counts."""

    entered = False
    block: Command

    def __init__(self, engine: Engine, order: QueueOrder, map: Map, writes: bool) -> None:
        self.engine, self.order, self.map, self.writes = engine, order, map, writes

    def end(self, error: BaseException | None) -> None:
        if not self.entered:
            self.engine.abandon(self.block, self.map.closing(False), None)
        elif error is not None and self.writes:
            self.engine.abandon(self.block, self.map.closing(False), error)
        else:
            self.engine.leave(self.block, self.map.closing(self.writes), self.order, self.map.array_span())

    def end_interrupted(self) -> None:
        self.end(StateError("the end of its block was interrupted"))


class Mapping(Block, Live):
    """What `Queue.map` returns. Entering it, with `with` or `async with`, enqueues the map."""

    _open: _Open | None = None

    def __init__(
        self, order: QueueOrder, region: Region, mode: str, limit: float, wait_for: Sequence[Command]
    ) -> None:
        self._order, self._region, self._mode = order, region, mode
        self._limit, self._wait_for = limit, wait_for

    def __enter__(self) -> NDArray[Any]:
        opened, whole = self._prepare(sys._getframe(1))
        try:
            finish(opened.engine.enter(opened.block, whole, self._order, self._wait_for), self._limit)
        except BaseException:
            opened.end(None)
            raise
        opened.entered = True
        return opened.map.array  # type: ignore[no-any-return]

    async def __aenter__(self) -> NDArray[Any]:
        opened, whole = self._prepare(sys._getframe(1))
        try:
            opening = opened.engine.enter(opened.block, whole, self._order, self._wait_for)
            await _Steps(event_for(opening)._within(self._limit))
        except BaseException:
            opened.end(None)
            raise
        opened.entered = True
        return opened.map.array  # type: ignore[no-any-return]

    def _leave(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        opened = self._open
        assert opened is not None
        if error is not None and opened.engine.forked:  # a child on its way out keeps its exit code
            return
        opened.end(error)
        if error is None and opened.writes and opened.block.error is not None:
            raise failure(opened.block)

    __exit__ = watched(_leave)

    @watched
    def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Awaitable[None]:
        self._leave(kind, error, traceback)
        return _Steps()

    def _prepare(self, caller: FrameType) -> tuple[_Open, Operation]:
        region, context = self._region, self._region.storage.owner
        if self._open is not None:
            raise StateError("a map can be entered once; call queue.map again")
        region.storage.check()
        engine, map = context._engine, Map(context._transfers, region, self._mode, context.empty_pinned)
        whole = map.whole()
        context._dispatcher.note_unrecorded(whole.reads, whole.writes)
        origin = f"whose block is open at {caller.f_code.co_filename}:{caller.f_lineno}"
        opened = _Open(engine, self._order, map, self._mode != "r")
        opened.block = engine.new_block(origin, self._statement(), opened.end_interrupted)
        self._open = opened
        return opened, whole
