"""Queues and events."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any

from xbackend.plugin import DriverError

from ._capi import Context, cu, translate
from ._direct import Finalizer, pointer

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
_NON_BLOCKING, _UNTIMED = 1, 2


class Event(Finalizer):
    """A CUDA event, which goes back to a pool when it is dropped."""

    native: Any
    handle: Any
    """`native` as a `pointer`."""
    start: Event | None = None
    """On a profiling queue: the event before the command."""
    times: Mapping[str, int] | None = None


@functools.cache
def _pool(context: Context, is_timed: bool) -> list[Any]:
    return []


class NativeStream(cu.CUstream):  # type: ignore[misc]
    """A `CUstream` that keeps its stream alive, and that CuPy, torch and cuda.core take."""

    owner: object = None
    is_timed = False

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


class Stream:
    """A queue. Each command is a call of the driver's, and then an event."""

    def __init__(self, context: Context, native: NativeStream) -> None:
        self.context, self.native, self._is_timed = context, native, native.is_timed
        self.address, self.handle = int(native), pointer(int(native))
        self.is_plain = self.address > PER_THREAD_STREAM and not native.is_timed
        """It is not a default stream, which is the current context's, and its commands need no `start`."""
        self._driver, self._pool = context.driver, _pool(context, native.is_timed)

    @classmethod
    def create(cls, context: Context, is_timed: bool = False) -> Stream:
        """Return a new stream, which doesn't take turns with the default one."""
        handle = context.call(cu.cuStreamCreate, _NON_BLOCKING)
        native = NativeStream(int(handle))
        native.owner, native.is_timed = context.owner("cuStreamDestroy_v2", handle), is_timed
        return cls(context, native)

    def run(self, wait_for: Sequence[Any], function: Any = None, *arguments: Any) -> Event:
        """Enqueue the waits, and then `function(*arguments, stream)`, which returns CUDA's result."""
        driver, stream, event = self._driver, self.handle, self.new_event()
        try:
            driver.push(self.context.handle)
            for other in wait_for:
                if other.native is None:  # a user event
                    other.hold(self.native)
                elif result := driver.wait(stream, other.handle, 0):
                    raise translate(result)
            if self._is_timed:
                event.start = self.new_event()
                if result := driver.record(event.start.handle, stream):
                    raise translate(result)
            if result := (function and function(*arguments, stream)) or driver.record(event.handle, stream):
                raise translate(result)
            return event
        finally:
            driver.pop(None)

    def new_event(self) -> Event:
        event = Event()
        try:
            event.native, event.handle, event.action = self._pool.pop()
        except IndexError:
            native = self.context.call(cu.cuEventCreate, 0 if self._is_timed else _UNTIMED)
            entry = [native, pointer(int(native))]
            entry.append(functools.partial(self._pool.append, entry))
            event.native, event.handle, event.action = entry
        return event


class EveryStream(Stream):
    """Stands for all the streams of the context, ours and other libraries'. It takes only barriers.

    DLPack doesn't say on which stream a producer works. And it names a consumer's stream by a bare address,
    which we can't use after the call, since the stream may be destroyed at any time.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context, NativeStream(PER_THREAD_STREAM))  # equal to no other queue of ours

    def run(self, wait_for: Sequence[Any], function: Any = None, *arguments: Any) -> Event:
        assert function is None
        driver, context, event = self._driver, self.context.handle, self.new_event()
        try:
            driver.push(context)
            for other in wait_for:
                if result := driver.wait_all(context, other.handle):
                    raise translate(result)
            if result := driver.record_all(context, event.handle):
                raise translate(result)
            return event
        finally:
            driver.pop(None)


class Clock:
    """Gives events times in nanoseconds.

    CUDA gives only the milliseconds between two events, as a 32-bit float. So the times count from a recent
    event, to stay precise.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._origin: tuple[Event, int] | None = None

    def times(self, event: Event) -> Mapping[str, int]:
        if event.start is None:
            raise DriverError("only a command of a profiling queue has times")
        if event.times is None:
            self._context.call(cu.cuEventQuery, event.native)
            origin = self._origin = self._origin or (event.start, time.perf_counter_ns())
            start = self._time(event.start, *origin)
            if start - origin[1] > 10**9:
                origin = self._origin = event.start, start
            # The first event is when the stream reached the command. CUDA doesn't say when that started.
            event.times = {"submit": start, "start": start, "end": self._time(event, *origin)}
        return event.times

    def _time(self, event: Event, origin: Event, its_time: int) -> int:
        milliseconds: float = self._context.call(cu.cuEventElapsedTime, origin.native, event.native)
        return its_time + round(milliseconds * 1e6)
