"""Queues and events."""

from __future__ import annotations

import functools
import operator
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xbackend.plugin import DriverError

from ._capi import Context, check, cu, pop, push, translate

_NON_BLOCKING, _UNTIMED = 1, 2
_record, _wait = cu.cuEventRecord, cu.cuStreamWaitEvent


class Event:
    """A CUDA event, which goes back to a pool when it is dropped."""

    native: Any
    give_back: Callable[[], object] = bool
    start: Event | None = None
    """On a profiling queue: the event before the command."""
    times: Mapping[str, int] | None = None

    # The finalizer is `give_back`. It runs no Python code, in which a Ctrl-C would be lost.
    __del__: Any = property(operator.attrgetter("give_back"))

    def hold(self, stream: Any) -> None:
        """Make a stream's later work wait for this event. The context must be current."""
        check(_wait(stream, self.native, 0))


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
        self._pool = _pool(context, native.is_timed)

    @classmethod
    def create(cls, context: Context, is_timed: bool = False) -> Stream:
        """Return a new stream, which doesn't take turns with the default one."""
        handle = context.call(cu.cuStreamCreate, _NON_BLOCKING)
        native = NativeStream(int(handle))
        native.is_timed = is_timed
        weakref.finalize(native, context.release, cu.cuStreamDestroy, handle).atexit = False
        return cls(context, native)

    def begin(self, wait_for: Sequence[Event]) -> Event:
        """Enqueue what precedes a command, and return the event to record. The context must be current."""
        event = self._new_event()
        for other in wait_for:
            other.hold(self.native)
        if self._is_timed:
            event.start = self._new_event()
            check(_record(event.start.native, self.native))
        return event

    def run(self, wait_for: Sequence[Event], function: Any = None, *arguments: Any) -> Event:
        """Enqueue `function(*arguments, stream)`, or with no function only the waits."""
        try:
            push(self.context.native)
            event = self.begin(wait_for)
            result = function and function(*arguments, self.native)[0]
            if result := result or _record(event.native, self.native)[0]:
                raise translate(result)
            return event
        finally:
            pop()

    def _new_event(self) -> Event:
        event = Event()
        try:
            event.native = self._pool.pop()
        except IndexError:
            event.native = check(cu.cuEventCreate(0 if self._is_timed else _UNTIMED))
        event.give_back = functools.partial(self._pool.append, event.native)
        return event


class EveryStream(Stream):
    """Stands for all the streams of the context, ours and other libraries'. It takes only barriers.

    DLPack doesn't say on which stream a producer works. And it names a consumer's stream by a bare address,
    which we can't use after the call, since the stream may be destroyed at any time.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context, NativeStream(0))

    def run(self, wait_for: Sequence[Event], function: Any = None, *arguments: Any) -> Event:
        assert function is None
        native = self.context.native
        try:
            push(native)
            event = self._new_event()
            for other in wait_for:
                check(cu.cuCtxWaitEvent(native, other.native))
            check(cu.cuCtxRecordEvent(native, event.native))
            return event
        finally:
            pop()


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
            check(cu.cuEventQuery(event.native))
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
