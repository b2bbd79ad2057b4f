"""Everything that runs behind one context, from opening to closing."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NoReturn, cast

from .._base import fork
from .._base.errors import ClosedError
from .._base.threads import Threads
from ..plugin import Capability, DeviceInfo, Session
from .command import ENDED, HELD, HOST, NO_LANE, SENT, Access, Command, Lane, Operation, Stream
from .ranges import Ranges
from .scheduler import Scheduler
from .serial import Serialized
from .watcher import pause_after

if TYPE_CHECKING:
    from .._api.event import Event

_CALLBACK_PATIENCE = 2.0
_numbers = itertools.count(1)


class _Refusal:
    """Replaces the lock after a fork, when its holder may be gone."""

    def __enter__(self, *args: object, **kwargs: object) -> NoReturn:
        raise fork.error()

    __exit__ = _is_owned = __enter__


class Engine(Scheduler):
    def __init__(self, session: Session, info: DeviceInfo, name: str) -> None:
        if Capability.THREADS not in info.capabilities:
            session = cast(Session, Serialized(session))
        super().__init__(session, info.capabilities)
        self.info = info
        self.identity = next(_numbers), name
        self.closed = self.forked = False
        self.host = Ranges(1 << 64, self, is_host=True)
        self.unset: dict[Command, None] = {}
        """What only the user can end: user events and builds."""
        self.open_maps: set[Command] = set()
        """Held, with no operation yet, until their blocks end."""
        self.shared_streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        self.callbacks = Threads("callbacks", 1)
        self.future_callbacks = Threads("futures", 1)
        self.workers = Threads("worker", max(2, min(8, os.cpu_count() or 1)))
        self.foreign_lane = Lane(None, "wrapped events", in_order=False)
        self.foreign_lane.shared = True

    def check(self) -> None:
        if self.closed:
            raise fork.error() if self.forked else ClosedError("the context is closed")

    def enqueue(
        self,
        operation: Operation,
        wait_for: Iterable[Command] = (),
        stream: Stream | None = None,
        kind: str = "command",
    ) -> Command:
        """Order an operation after its conflicts and its stream, and run it when it may."""
        command = Command()
        command.state = HELD
        with self.lock:
            self.check_accesses(operation.accesses)
            order: dict[Command, None] = {}
            sources = dict.fromkeys(wait_for) if wait_for else {}
            try:
                if stream is not None:
                    command.lane = stream.lane if self.tracer is None else self.lane_of(stream)
                    stream.direct = NO_LANE
                    stream.add(command, kind, order)
                self.track(command, operation, order, sources)
                self.admit(command, operation, order, sources)
            except BaseException as error:  # Ctrl-C: later commands must not wait for this one for ever
                command.order = [other for other in order if other is not command]
                self.fail(command, error)
                raise
            if stream is not None and command.state == SENT:
                self.allow_direct_launches(stream)
        return command

    def check_accesses(self, accesses: Sequence[Access]) -> None:
        self.check()
        for access in accesses:
            if access[0].freed:
                raise ClosedError("a buffer of this command has been freed")

    def track(
        self, command: Command, operation: Operation, order: dict[Command, None], sources: dict[Command, None]
    ) -> None:
        """Locked. Record the operation's accesses as the command's, and collect its dependencies."""
        exposed = False
        for ranges, start, stop, mode in operation.accesses:
            if operation.uses_host_early and ranges.is_host:
                command.patient |= any(other.state != ENDED for other in ranges.conflicts(start, stop, mode))
            ranges.access(command, start, stop, mode, order, sources)
            exposed |= ranges.exposed
        if self.tracer is not None:
            command.record = self.tracer.command(self, operation.label, command, order, sources)
        if exposed:
            # Commands that we never saw may be using these bytes on a queue that we share.
            for stream in self.shared_streams:
                if stream.lane is not command.lane or not stream.lane.in_order:
                    order[self.native_marker(stream.lane)] = None

    def native_marker(self, lane: Lane) -> Command:
        """Locked. A marker that ignores whatever is held."""
        marker = Command()
        marker.state, marker.lane = HELD, lane
        self.admit(marker, Operation("work on a shared queue", [self.session.marker]), (), ())
        return marker

    def join(
        self, label: str, order: Iterable[Command], sources: Sequence[Command] = (), keep: object = None
    ) -> Command:
        """Locked. A command that ends after others."""
        command = Command()
        command.state = HELD
        self.admit(command, Operation(label, keep=keep), order, sources)
        return command

    def lane_of(self, stream: Stream) -> Lane:
        """Locked. A trace needs device times, so it moves the stream to a lane that has them."""
        lane = stream.lane
        if self.times_wanted and not lane.profiling and not lane.shared:
            stream.lane = self.new_lane(lane.name, out_of_order=stream.out_of_order, profiling=True)
        return stream.lane

    def allow_direct_launches(self, stream: Stream) -> None:
        """Locked, with nothing held in the stream."""
        if stream.out_of_order or stream.recordings or self.driver_failed or self.tracer or self.closed:
            return
        if not stream.lane.shared or len(self.shared_streams) == 1:
            stream.direct = stream.lane

    def new_stream(self, lane: Lane, *, out_of_order: bool) -> Stream:
        stream = Stream(lane, out_of_order=out_of_order)
        with self.lock:
            self.streams.add(stream)
            self.allow_direct_launches(stream)
        return stream

    def outside(self, label: str, origin: str = "") -> Command:
        """A command that something outside the engine ends with `resolve`."""
        command = Command()
        command.state, command.label, command.origin = HOST, label, origin
        with self.lock:
            self.check()
            self.unset[command] = None
            if self.tracer is not None:
                command.record = self.tracer.command(self, label, command, (), ())
                command.record.start(None)
        return command

    def resolve(self, command: Command, error: BaseException | None) -> bool:
        """End a command made by `outside`. False if it had ended."""
        with self.lock:
            if command not in self.unset:
                return False
            self.end(command, error)
            del self.unset[command]
            return True

    def task(self, label: str) -> tuple[Event, Callable[[BaseException | None], None]]:
        """An event for work on the host, and the function that ends it."""
        from .._api.event import TaskEvent, event_for

        command = self.outside(label)

        def finish(error: BaseException | None) -> None:
            self.resolve(command, error)

        return event_for(self, command, TaskEvent), finish

    def span(self, label: str) -> contextlib.AbstractContextManager[object]:
        """Show a block of host work in the trace."""
        return contextlib.nullcontext() if self.tracer is None else self.tracer.span(self, label)

    def refuse_new_work(self) -> None:
        """The first half of closing. It fails everything that the user would have had to end."""
        with self.lock:
            self.closed = True
            self.stop_direct_launches()
            for command in list(self.unset):
                self.resolve(command, ClosedError(f"the context was closed before {command.label} ended"))
            for command in list(self.open_maps):
                self.fail(command, ClosedError(f"the context was closed during {command.label}"))
            for command in list(self.foreign_lane.pending):
                if command.opaque:
                    self.end(command, ClosedError(f"the context was closed before {command.label} ended"))

    def drain(self, timeout: float | None = None) -> None:
        """Wait until nothing of ours is in the driver or in a worker."""
        began = time.monotonic()
        while True:
            self.workers.run_orphans()
            with self.lock:
                self.poll()
                lanes = [lane for lane in self.busy if lane.pending and lane.native is not None]
                if not lanes and not self.working:
                    return
                elapsed = time.monotonic() - began
                if timeout is not None and elapsed >= timeout:
                    last = lanes[0].pending[-1] if lanes else next(iter(self.working))
                    raise TimeoutError(f"timed out after {timeout:g} s: {last.describe()} has not ended")
                for lane in lanes if elapsed > 1e-3 else ():
                    self.lend(lane)
            time.sleep(pause_after(elapsed))

    def stop_threads(self) -> None:
        self.watcher.stop()
        self.lenders.threads.stop()
        self.workers.stop()
        self.future_callbacks.stop(_CALLBACK_PATIENCE)
        self.callbacks.stop(_CALLBACK_PATIENCE)

    def abandon_after_fork(self) -> None:
        self.closed = self.forked = True
        self.lock = _Refusal()
        self.stop_direct_launches()


def call_site() -> str:
    """The nearest caller outside this package, as file:line."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("xbackend._"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
