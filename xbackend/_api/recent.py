"""Gives a queue's small buffers out again once they have been dropped, history and all.

Leasing a block from the pool makes eight objects, which takes as long as a launch. A region that nothing
refers to any more can become a new buffer as it is. To the engine that is one buffer which is overwritten.
"""

from __future__ import annotations

from sys import getrefcount
from typing import TYPE_CHECKING, Any, Final

from .._engine import QueueOrder
from .._ops.recording import RECORDINGS
from .buffer import Buffer

if TYPE_CHECKING:
    from .._memory.region import Region
    from .context import Context

_MOST_BYTES: Final = 64 << 10
_MOST_LAYOUTS: Final = 32
_MOST_OF_A_LAYOUT: Final = 8
_new: Final = object.__new__
_PROBE: Final = [object()]
_ONE: Final = getrefcount(_PROBE[0])
"""The count of what has one owner. No variable may hold what is counted, since they don't always count."""
_TWO: Final = _ONE + 1


class RecentBuffers:
    def __init__(self, context: Context, order: QueueOrder) -> None:
        self._context, self._order, self._allocator = context, order, context._resources.allocator
        self._stream = order.home if order.in_order else None
        self._kept: dict[object, tuple[tuple[Region], ...]] = {}
        """For each shape and dtype, the newest regions. Each is in a tuple, so no variable need hold it."""
        self._allocator.caches.add(self)

    def empty(self, shape: Any, dtype: Any) -> Buffer:
        if RECORDINGS:  # they judge by histories, and would take the old buffer's for the new one's
            buffer = self._context.empty(shape, dtype)
            if self._context._dispatcher.recording(self._order) is not None:
                self._context._dispatcher.note_result(buffer._region)
            return buffer
        try:
            recent = self._kept.get((shape, dtype), ())
        except TypeError:  # a list
            return self._context.empty(shape, dtype)
        buffer = _new(Buffer)
        for kept in recent:
            buffer._region = kept[0]  # before the count, so two threads can't both find it free
            if getrefcount(kept[0]) == _TWO and getrefcount(kept[0].storage) == _ONE:
                storage = kept[0].storage
                # Memory that has failed, or that another library can reach, has neither of these streams.
                stream = storage.memory.last.stream
                if (
                    (stream is self._stream or stream is None)
                    and getrefcount(storage.lease) == _ONE
                    and not (storage.freed or storage.downloads)
                ):
                    self._allocator.hits += 1
                    return buffer
        buffer = self._context.empty(shape, dtype)
        if 0 < buffer._region.nbytes <= _MOST_BYTES and self._allocator.enabled:
            if not recent and len(self._kept) >= _MOST_LAYOUTS:
                self._kept.clear()
            self._kept[shape, dtype] = ((buffer._region,), *recent[: _MOST_OF_A_LAYOUT - 1])
        return buffer

    def clear(self) -> None:
        self._kept.clear()
