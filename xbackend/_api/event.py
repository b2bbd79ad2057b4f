"""Events: the user's handles on commands."""

from __future__ import annotations

import enum
import functools
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from .._base.call_site import call_site
from .._base.errors import ArgumentError, BuildError, ClosedError, EventFailed, StateError, Unsupported
from .._base.lazy import preload
from .._base.live import Live
from .._base.threads import report
from .._base.tokens import new_token
from .._base.values import Timeout, seconds
from .._engine import FOREVER, Command, Engine
from .._ops.recording import RECORDED

if TYPE_CHECKING:
    from concurrent.futures import Future

NO_EVENTS = ()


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

    __slots__ = ("__weakref__", "_command")
    _command: Command

    @property
    def _engine(self) -> Engine:
        return cast(Engine, self._command.device)

    @property
    def status(self) -> Status:
        command = self._command
        if command.label is RECORDED:
            return Status.QUEUED
        if self.done():
            return Status.COMPLETE if command.error is None else Status.FAILED
        return Status(self._engine.progress(command))

    def done(self) -> bool:
        """Whether the command has completed or failed."""
        return Engine.done(self._command)

    def wait(self, timeout: Timeout = None) -> None:
        """Block until the command ends. Raise `EventFailed` if it failed, or `TimeoutError`."""
        command = self._command
        Engine.wait(command, FOREVER if timeout is None else seconds(timeout))
        if command.error is not None:
            raise self._failure()

    def __await__(self) -> Generator[Any, None, None]:
        return self._within(FOREVER)

    def _within(self, limit: float) -> Generator[Any, None, None]:
        yield from Engine.suspend(self._command, limit)
        if self._command.error is not None:
            raise self._failure()

    def add_callback(self, fn: Callable[[Event], object]) -> None:
        """Call `fn(event)` once, on the context's callback thread, when the command completes or fails."""
        if not callable(fn):
            raise ArgumentError(f"a callback must be callable, not {type(fn).__name__}")
        engine, call = self._engine, functools.partial(_call, [fn], self._recall())
        if not engine.closed:
            call = functools.partial(engine.run_callback, call)
        engine.when_done(self._command, functools.partial(engine.callbacks.submit, call))

    def future(self) -> Future[None]:
        """A future that ends as `wait` would. It can't be cancelled."""
        preload("xbackend._api.future")
        from .future import EventFuture

        return EventFuture(self._engine, self._command, self._recall())

    @property
    def profile(self) -> Profile:
        """The times of an ended command on a queue made with `profiling=True`."""
        if not self.done():
            raise StateError("an event has no profile until it has ended; wait for it first")
        self.wait()
        if (times := self._command.times) is None:
            raise Unsupported("only commands that ran on a queue made with profiling=True have a profile")
        return Profile(times["start"], times["end"])

    def native(self, timeout: Timeout = None) -> Any:
        """The binding's event for this command. It waits while the command is held on the host."""
        engine, command = self._engine, self._command
        engine.wait_until_sent(command, seconds(timeout), time.monotonic())
        if command.error is not None:
            self.wait()
        return engine.call(engine.interop.export, "event", engine.native_event(command))

    def __repr__(self) -> str:
        state = "" if self._engine.forked or self._command.label is RECORDED else f": {self.status.value}"
        return f"<{type(self).__name__} of {self._command.describe()}{state}>"

    def _recall(self) -> Callable[[], Event]:
        """A function that returns this event later."""
        return lambda: self

    def _failure(self) -> BaseException:
        return failure(self._command)


class UserEvent(Event):
    """An event that the program ends. Commands that wait for it stay on the host until then."""

    __slots__ = ("_context", "_token")
    _context: object
    _token: object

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
        myself, stand_in = weakref.ref(self), event_for(self._command)
        return lambda: myself() or stand_in


class TaskEvent(Event):
    """The end of a build. Waiting on it raises the `BuildError` itself."""

    __slots__ = ()

    def _failure(self) -> BaseException:
        error = self._command.error
        return error.with_traceback(None) if isinstance(error, BuildError) else super()._failure()


def wait_all(events: Iterable[Event], timeout: Timeout = None) -> None:
    """Block until every event has ended, then raise the failure of the first that failed, if any."""
    began, listed, limit = time.monotonic(), _listed(events, "wait_all"), seconds(timeout)
    for event in listed:
        Engine.wait(event._command, limit, began)
    for event in listed:
        event.wait()


def event_for(command: Command) -> Event:
    event = Event()
    event._command = command
    return event


def new_user_event(context: object, engine: Engine) -> UserEvent:
    origin, event = f"which was created at {call_site()} and has not been set", UserEvent()
    event._token = new_token()
    event._context = context  # a context that is dropped gets closed
    dropped = StateError(f"a user event was dropped, {origin}")
    event._command = engine.user_event("a user event", origin, event._token, dropped)
    return event


def start_task(
    engine: Engine, label: str, start: Callable[[Callable[[BaseException | None], None]], None]
) -> Event:
    """An event for work on the host. `start` is given the function that ends it."""
    event, token = TaskEvent(), new_token()
    event._command = command = engine.user_event(label, "", token, StateError(f"the {label} was interrupted"))

    def finish(error: BaseException | None, kept: object = token) -> None:
        engine.resolve(command, error)

    try:
        start(finish)
    except BaseException as error:  # Ctrl-C: nothing else may end the event
        finish(error)
        raise
    return event


def commands_of(wait_for: Iterable[Event] | None) -> Sequence[Command]:
    """Check a `wait_for` argument."""
    if type(wait_for) is not list:
        if wait_for is NO_EVENTS or wait_for is None:
            return ()
        wait_for = _listed(wait_for, "wait_for")
    commands = []
    for event in wait_for:
        if not isinstance(event, Event):
            _listed([event], "wait_for")
        commands.append(event._command)
    return commands


def finish(command: Command, limit: float = FOREVER, began: float = 0.0) -> None:
    """Wait, and raise any failure."""
    Engine.wait(command, limit, began)
    if command.error is not None:
        raise failure(command)


def failure(command: Command) -> EventFailed:
    cause = command.error
    Engine.note_reported(command)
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


def _call(once: list[Callable[[Event], object]], recall: Callable[[], Event]) -> None:
    if not once:
        return
    fn, event = once.pop(), recall()
    try:
        fn(event)
    except BaseException as error:
        # Closing cuts short every chain of callbacks that enqueue, which is no fault of theirs.
        if not (isinstance(error, ClosedError) and event._engine.closed):
            report(f"the event callback {fn!r}")
