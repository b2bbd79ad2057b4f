"""Events: the user's handles on commands."""

from __future__ import annotations

import contextlib
import enum
import functools
import time
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .._base.errors import ArgumentError, BuildError, ClosedError, EventFailed, StateError, Unsupported
from .._base.live import Live
from .._base.threads import report
from .._engine import stuck, waiting
from .._engine.command import GHOST, HELD, HOST, Command
from .._engine.engine import Engine, call_site
from ..plugin import RUNNING

if TYPE_CHECKING:
    from concurrent.futures import Future

E = TypeVar("E", bound="Event")


class Status(enum.Enum):
    """Where a command is. It only moves forward."""

    QUEUED = "queued"
    SUBMITTED = "submitted"
    RUNNING = "running"
    COMPLETE = "complete"
    FAILED = "failed"


class Profile(NamedTuple):
    """When a command ran, on the device's clock."""

    start_ns: int
    end_ns: int


class Event(Live):
    """The end of a command. Dropping it never affects the command."""

    __slots__ = ("__weakref__", "_command", "_engine")
    _command: Command
    _engine: Engine

    @property
    def status(self) -> Status:
        command = self._command
        if self.done():
            return Status.COMPLETE if command.error is None else Status.FAILED
        state, native = command.state, command.native
        if state == HELD:
            return Status.QUEUED
        if native is not None:
            return Status.SUBMITTED if self._engine.native_status(native) > RUNNING else Status.RUNNING
        return Status.SUBMITTED if command.origin else Status.RUNNING

    def done(self) -> bool:
        """Whether the command has completed or failed."""
        return waiting.check(self._engine, self._command)

    def wait(self, timeout: float | None = None) -> None:
        """Block until the command ends. Raise `EventFailed` if it failed, or `TimeoutError`."""
        command = self._command
        if command.state < GHOST or timeout is not None:
            waiting.wait(self._engine, command, timeout)
        if command.error is not None:
            raise self._failure()

    def __await__(self) -> Generator[Any, None, None]:
        yield from waiting.suspend(self._engine, self._command)
        if self._command.error is not None:
            raise self._failure()

    async def _within(self, timeout: float) -> None:
        import asyncio

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self
        if not self.done():
            raise TimeoutError(f"timed out after {timeout:g} s {stuck.explain(self._command)}")
        self.wait()

    def add_callback(self, fn: Callable[[Event], object]) -> None:
        """Call `fn(event)` once, on the context's callback thread, when the command completes or fails."""
        if not callable(fn):
            raise ArgumentError(f"a callback must be callable, not {type(fn).__name__}")
        engine, recall = self._engine, self._recall()

        def hook() -> None:
            engine.callbacks.submit(functools.partial(_call, fn, recall()))

        with engine.lock:
            engine.when_done(self._command, hook)

    def future(self) -> Future[None]:
        """A future that ends as `wait` would. It can't be cancelled."""
        from .future import EventFuture

        engine, command, recall = self._engine, self._command, self._recall()
        future = EventFuture(engine.future_callbacks)

        def hook() -> None:
            if command.error is None:
                future.set_result(None)
            else:
                future.set_exception(recall()._failure())

        with engine.lock:
            engine.when_done(command, hook)
        return future

    @property
    def profile(self) -> Profile:
        """The times of an ended command on a queue made with `profiling=True`."""
        if not self.done():
            raise StateError("an event has no profile until it has ended; wait for it first")
        self.wait()
        if (times := self._command.times) is None:
            raise Unsupported("only commands that ran on a queue made with profiling=True have a profile")
        return Profile(times["start"], times["end"])

    def native(self, timeout: float | None = None) -> Any:
        """The binding's event for this command. It waits while the command is held on the host."""
        from .interop import export_event

        return export_event(self, timeout)

    def __repr__(self) -> str:
        state = "" if self._engine.forked else f": {self.status.value}"
        return f"<{type(self).__name__} of {self._command.describe()}{state}>"

    def _recall(self) -> Callable[[], Event]:
        """A function that returns this event later."""
        return lambda: self

    def _failure(self) -> BaseException:
        return failure(self._command)


class UserEvent(Event):
    """An event that the program ends. Commands that wait for it stay on the host until then."""

    __slots__ = ("_context",)
    _context: object

    def complete(self) -> None:
        """Release the commands that wait for this event."""
        self._set(None)

    def fail(self, exception: BaseException | None = None) -> None:
        """Fail the commands that wait for this event. `exception` becomes their `__cause__`."""
        if exception is None:
            exception = EventFailed(f"fail() was called on a user event at {call_site()}")
        elif not isinstance(exception, BaseException):
            raise ArgumentError(f"fail() takes an exception instance or None, not {exception!r}")
        self._set(exception)

    def _set(self, error: BaseException | None) -> None:
        if not self._engine.resolve(self._command, error):
            self._engine.check()
            raise StateError("this user event has already been set")

    def _recall(self) -> Callable[[], Event]:
        # A callback must not keep an unset event alive, or dropping it would go unnoticed.
        myself, stand_in = weakref.ref(self), event_for(self._engine, self._command, Event)
        return lambda: myself() or stand_in

    def __del__(self) -> None:
        command = getattr(self, "_command", None)
        if command is not None and command.state == HOST:
            error = StateError(f"a user event was dropped, {command.origin}")
            self._engine.watcher.post(functools.partial(self._engine.resolve, command, error))


class TaskEvent(Event):
    """The end of a build. Waiting on it raises the `BuildError` itself."""

    __slots__ = ()

    def _failure(self) -> BaseException:
        error = self._command.error
        return error.with_traceback(None) if isinstance(error, BuildError) else super()._failure()


def wait_all(events: Iterable[Event], timeout: float | None = None) -> None:
    """Block until every event has ended, then raise the failure of the first that failed, if any."""
    began, listed = time.monotonic(), _listed(events, "wait_all")
    waiting.seconds(timeout)
    for event in listed:
        if event._command.state < GHOST:
            waiting.wait(event._engine, event._command, timeout, began)
    for event in listed:
        event.wait()


def event_for(engine: Engine, command: Command, kind: type[E] = Event) -> E:  # type: ignore[assignment]
    event = kind()
    event._engine, event._command = engine, command
    return event


def new_user_event(context: object, engine: Engine) -> UserEvent:
    command = engine.outside("a user event", f"which was created at {call_site()} and has not been set")
    event = event_for(engine, command, UserEvent)
    event._context = context  # a context that is dropped gets closed
    return event


def commands_of(engine: Engine, wait_for: Iterable[Event] | None) -> list[Command]:
    """Check a `wait_for` argument."""
    if wait_for is None or (type(wait_for) is tuple and not wait_for):
        return []
    events = _listed(wait_for, "wait_for")
    if any(event._engine is not engine for event in events):
        raise ArgumentError("wait_for has an event of another context")
    return [event._command for event in events]


def failure(command: Command) -> EventFailed:
    cause = command.error
    command.reported = True
    error = EventFailed(f"{command.describe()} failed: {type(cause).__name__}: {_text(cause)}")
    error.__cause__ = cause
    return error


def _text(error: BaseException | None) -> str:
    try:
        return str(error)
    except Exception:
        return "(unprintable)"


def _listed(events: Iterable[Event], where: str) -> list[Event]:
    if not isinstance(events, Iterable):
        raise ArgumentError(f"{where} takes a list of events, not {type(events).__name__}")
    listed = list(events)
    for event in listed:
        if not isinstance(event, Event):
            raise ArgumentError(f"{where} takes xbackend events, not {type(event).__name__}")
    return listed


def _call(fn: Callable[[Event], object], event: Event) -> None:
    try:
        fn(event)
    except BaseException as error:
        # Closing cuts short every chain of callbacks that enqueue, which is no fault of theirs.
        if not (isinstance(error, ClosedError) and event._engine.closed):
            report(f"the event callback {fn!r}")
