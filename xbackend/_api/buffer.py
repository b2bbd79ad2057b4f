"""Typed views of device memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.errors import ArgumentError, ClosedError
from .._base.live import Live
from .._base.values import as_dtype, as_integers, describe
from .._engine import stuck
from .._engine.command import ENDED, Access, Operation
from .._engine.ranges import NO_SEGMENT, Segment
from .._engine.waiting import seconds
from .._memory.storage import Storage
from .event import Event, commands_of, event_for

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from .context import Context
    from .queue import Queue


class Buffer(Live):
    """A C-contiguous array on the device. Contexts make them; slicing, `view` and `reshape` share memory."""

    __slots__ = ("__weakref__", "_context", "_dtype", "_nbytes", "_offset", "_segment", "_shape", "_storage")
    __iter__ = None

    def __init__(
        self, context: Context, storage: Storage, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._context, self._storage, self._offset = context, storage, offset
        self._shape, self._dtype = shape, dtype
        self._nbytes = math.prod(shape) * dtype.itemsize
        self._segment: Segment = NO_SEGMENT

    @property
    def context(self) -> Context:
        return self._context

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def size(self) -> int:
        return self._nbytes // self._dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._nbytes

    def __len__(self) -> int:
        if not self._shape:
            raise ArgumentError("a buffer with no axes has no length")
        return self._shape[0]

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        freed = ", freed" if self._storage.lease is None else ""
        return f"<Buffer {self._shape} {self._dtype} on {self._context.device.selector}{freed}>"

    # Views

    def __getitem__(self, index: slice | int) -> Buffer:
        """A view of a range of the first axis, or of one row."""
        rows, row = len(self), self._shape[1:]
        try:
            chosen = range(rows)[index if isinstance(index, slice) else operator.index(index)]
        except (TypeError, ValueError, IndexError):
            chosen = range(0, 0, -1)
        if isinstance(chosen, int):
            first, shape = chosen, row
        elif chosen.step == 1:
            first, shape = chosen.start, (len(chosen), *row)
        else:
            raise ArgumentError(f"can't index {self!r} with {index!r}: use a row, or a slice with no step")
        return self._view(first * math.prod(row) * self._dtype.itemsize, shape, self._dtype)

    def view(self, dtype: DTypeLike) -> Buffer:
        """The same bytes as another dtype. The last axis changes length to fit."""
        new = as_dtype(dtype)
        shape = self._shape
        if new.itemsize != self._dtype.itemsize:
            length, rest = divmod(math.prod(shape[-1:]) * self._dtype.itemsize, new.itemsize)
            if rest:
                raise ArgumentError(
                    f"can't view {self!r} as {new}: its last axis is no whole number of those"
                )
            shape = (*shape[:-1], length)
        return self._view(0, shape + new.shape, new.base)

    def reshape(self, *shape: int | tuple[int, ...]) -> Buffer:
        """The same elements in another shape. One length may be -1."""
        asked = as_integers(shape[0] if len(shape) == 1 else shape, "a shape", -1)
        known = math.prod(length for length in asked if length != -1)
        new = tuple(self.size // known if length == -1 and known else length for length in asked)
        if asked.count(-1) > 1 or -1 in new or math.prod(new) != self.size:
            raise ArgumentError(f"can't reshape {self!r} to {asked}")
        return self._view(0, new, self._dtype)

    def _view(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        self._check()
        view = Buffer(self._context, self._storage, self._offset + offset, shape, dtype)
        if view._nbytes == self._nbytes:
            view._segment = self._segment
        return view

    # Transfers that belong to no queue

    def get(self, timeout: float | None = None, *, wait_for: Iterable[Event] = ()) -> NDArray[Any]:
        """Wait for the commands that write this buffer, and return its contents."""
        seconds(timeout)
        array, event = self.get_async(wait_for=wait_for)
        event.wait(timeout)
        return array

    def get_async(self, *, wait_for: Iterable[Event] = ()) -> tuple[NDArray[Any], Event]:
        """Start a download. The array holds the data once the event has completed."""
        context, engine = self._context, self._context._engine
        self._check()
        array = np.empty(self._shape, self._dtype)
        if wait_for == () and (
            event := context._transfers.direct(context._queue._stream, self, array, False, False)
        ):
            return array, event
        operation = context._transfers.download(array, self)
        return array, event_for(engine, engine.enqueue(operation, commands_of(engine, wait_for)))

    def set(self, array: ArrayLike, timeout: float | None = None, *, wait_for: Iterable[Event] = ()) -> None:
        """Overwrite the buffer with an array of its dtype and size, in any layout, and wait for that."""
        seconds(timeout)
        context, engine = self._context, self._context._engine
        source, commands = context._transfers.host_array(array), commands_of(engine, wait_for)
        context._transfers.check_match(self, source)
        with engine.lock:
            earlier = [c for ranges, *span in self._accesses("w") for c in ranges.conflicts(*span)]  # type: ignore[arg-type]
        earlier = [command for command in (*earlier, *commands) if command.state != ENDED]
        stuck.refuse_deadlock(engine, earlier, None)
        # After a timeout the caller has no event to tell when the array is theirs again.
        if not source.flags.c_contiguous or (earlier and timeout is not None):
            source = context._transfers.snapshot(source)
        event_for(engine, engine.enqueue(context._transfers.upload(self, source), commands)).wait(timeout)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError("a buffer can't become a numpy array without a copy; use queue.map")
        return self.get() if dtype is None else self.get().astype(dtype, copy=False)

    # Ordering and lifetime

    def add_event(self, event: Event) -> None:
        """Count an event as a pending write: later commands wait for it, and readers fail if it does."""
        engine = self._context._engine
        (command,) = commands_of(engine, [event])
        with engine.lock:
            for ranges, start, stop, mode in self._accesses("rw"):
                earlier = ranges.conflicts(start, stop, mode)
                if all(other.state == ENDED and other.error is None for other in earlier):
                    ranges.access(command, start, stop, mode, {}, {})
                else:
                    operation = Operation(
                        "an added event", [engine.session.marker], self._accesses(mode), self
                    )
                    engine.enqueue(operation, [command])

    def clear_error(self) -> None:
        """Accept the old contents of bytes that failed commands should have written."""
        engine = self._context._engine
        with engine.lock:
            engine.poll()
            for ranges, start, stop, _ in self._accesses("w"):
                for first, last, segment in ranges.overlapping(start, stop):
                    if segment.writer.error is not None:
                        engine.enqueue(Operation("clear_error", (), [(ranges, first, last, "w")], self))

    def free(self) -> None:
        """Give up the memory, and with it every view, once pending commands have ended. It never waits."""
        engine, storage = self._context._engine, self._storage
        if engine.lock._is_owned():  # called by a finalizer, in the middle of a change to the graph
            engine.watcher.post(self.free)
            return
        with engine.lock:
            lease, storage.lease = storage.lease, None
            if lease is None or engine.closed or storage.start == storage.stop:
                return
            if lease.pool is None:  # other wrappers may share its ranges
                pending = storage.ranges.forget(storage.start, storage.stop)
            else:
                pending = storage.ranges.free()
            for command in pending:
                if command.keep is None:
                    engine.join("free", pending, keep=lease)
                    break
                command.keep += (lease,)  # a direct command can keep it itself

    def native(self, timeout: float | None = None, *, queue: Queue | None = None) -> Any:
        """The binding's object for this memory, once the commands on it have ended.

        With `queue`, it waits only until they are in the driver, ahead of what is enqueued on
        `queue.native()` next.
        """
        from .interop import export_buffer

        return export_buffer(self, timeout, queue)

    def _check(self) -> None:
        self._context._engine.check()
        if self._storage.lease is None:
            raise ClosedError("the buffer has been freed")

    def _accesses(self, mode: str) -> list[Access]:
        self._check()
        if not self._nbytes:
            return []
        return [(self._storage.ranges, self._offset, self._offset + self._nbytes, mode)]


def own_buffer(context: Context, value: object, what: str) -> Buffer:
    if not isinstance(value, Buffer):
        raise ArgumentError(f"{what} must be a Buffer, not {describe(value)}")
    if value._context is not context:
        raise ArgumentError(f"{what} is a buffer of another context")
    value._check()
    return value
