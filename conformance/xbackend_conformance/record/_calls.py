"""Records the calls that a check makes to a driver."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

from xbackend.plugin import GROUPS, Backend, DeviceInfo, EventOrigin, Kernel, LocalMemory, Session

from . import _objects
from ._actors import current, numbers
from ._claims import Observed, ObservedInt, expected, plain
from ._objects import Origin
from .steps import Call, Name, Return, Term, Value

T = TypeVar("T")

_QUERIES = ("status", "profile", "event_origin")


class Calling:
    """A call in progress. What is written on entering survives if the call never returns."""

    def __init__(
        self,
        name: str,
        arguments: Sequence[object],
        *,
        query: bool = False,
        driver_writes: Sequence[object] | None = None,
    ) -> None:
        """A `query` changes nothing. `driver_writes` names the arrays that it may write: by default, all."""
        self.number, self._origin = next(numbers), Origin()
        self._result: Term = None
        actor = self._actor = current.actor
        terms = [_objects.term(argument, self._origin) for argument in arguments]
        for argument in arguments:
            written = driver_writes is None or any(argument is array for array in driver_writes)
            _objects.note_argument(argument, written)
        self._origin.steps.append(step := Call(self.number, name, terms, actor.may_fail))
        actor.last_call = self.number
        (actor.write if query else actor.act)(step)

    def __enter__(self) -> Calling:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            step = Return(self.number, self._result)
        else:
            vars(error)["recorded_call"] = self.number
            step = Return(self.number, None, str(error) or type(error).__name__, _code_of(error))
        self._origin.steps.append(step)
        self._actor.write(step)

    def made(self, result: T) -> T:
        """Record the object or array that the call returned, or a tuple of them."""
        self._result = _objects.result(result, self._origin)
        return result

    def gave(self, results: tuple[Any, ...]) -> tuple[Any, ...]:
        """Record what the call gave through pointers, so that later calls and claims can refer to it."""
        self.made(results)
        return tuple(
            ObservedInt(item, Value(self.number, f"result_{index}")) if isinstance(item, int) else item
            for index, item in enumerate(results)
        )

    def saw(self, number: int) -> ObservedInt:
        self._result = _objects.term(int(number))
        return ObservedInt(number, Value(self.number))

    def told(self, value: object) -> Observed:
        self._result = Name(str(value))
        return Observed(value, Value(self.number))

    def saw_each(self, numbers: Mapping[str, int]) -> dict[str, ObservedInt]:
        self._result = [[Name(name), int(number)] for name, number in numbers.items()]
        return {name: ObservedInt(number, Value(self.number, name)) for name, number in numbers.items()}


def call(name: str, function: Callable[..., T], *arguments: object) -> T:
    """Make and record a call that the plugin interface lacks."""
    with Calling(name, arguments) as calling:
        return calling.made(function(*map(unwrapped, arguments)))


def code(error: BaseException | None) -> int:
    """Return the error code of the call that raised `error`, or with None of this thread's last call."""
    if error is None:
        number, value = current.actor.last_call, 0
    else:
        number, value = vars(error).get("recorded_call", 0), _code_of(error) or -1
    return ObservedInt(value, Value(number, "code")) if number else value


def escaped(error: BaseException) -> None:
    """Record that the check ended with this error, which shows a fault if a recorded call raised it."""
    current.actor.path = []
    expected(code(error) == 0, "no error")


def _code_of(error: BaseException) -> int | None:
    return int(number) if isinstance(number := getattr(error, "code", None), int) else None


@contextlib.contextmanager
def allowing_errors() -> Iterator[None]:
    """The calls in the block may fail on another driver, though they succeed on this one."""
    actor = current.actor
    before, actor.may_fail = actor.may_fail, True
    try:
        yield
    finally:
        actor.may_fail = before


class _Recorded:
    """Stands for a plugin's session or kernel, and records the calls of its methods."""

    def __init__(self, inner: object) -> None:
        self._inner = inner
        _objects.alias(self, inner)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._inner)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._inner, name)
        return functools.partial(self._call, name, attribute) if callable(attribute) else attribute

    def _call(self, name: str, method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        named: list[Term] = [[_Named(key), value] for key, value in keywords.items()]
        query, written = name in _QUERIES, () if name.startswith("write") else None
        with Calling(name, [self, *arguments, *named], query=query, driver_writes=written) as calling:
            result = method(*map(unwrapped, arguments), **keywords)
            if name == "status":
                return calling.saw(result)
            if name == "profile":
                return calling.saw_each(result)
            if name == "event_origin":
                calling.told(result.command)
                fields = result._asdict().items()
                return EventOrigin._make(Observed(value, Value(calling.number, key)) for key, value in fields)
            calling.made(result)
        return _RecordedKernel(result) if isinstance(result, Kernel) else result


class _RecordedSession(_Recorded):
    def __getattr__(self, name: str) -> Any:
        if name in GROUPS and (group := getattr(self._inner, name)) is not None:
            return _RecordedGroup(group, self)
        return super().__getattr__(name)


class _RecordedGroup(_Recorded):
    """Stands for one of a session's optional groups. Its calls are recorded as the session's."""

    def __init__(self, inner: object, session: _RecordedSession) -> None:
        self._inner, self._session = inner, session

    def _call(self, name: str, method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        return self._session._call(name, method, *arguments, **keywords)

    def export(self, kind: str, handle: object, *place: int) -> object:
        native = cast(Any, self._inner).export(kind, handle, *place)
        if kind != "memory":
            _objects.alias(native, self._session if kind == "context" else handle)
        return native


class _RecordedKernel(_Recorded):
    """Records a launch as a driver sees it: a call for each argument that has changed, then the launch."""

    def __init__(self, inner: object) -> None:
        super().__init__(inner)
        self._arguments: list[Any] = []

    def launch(self, queue: object, arguments: list[Any], *launch: Any) -> object:
        size, local_size, offset, wait_for = launch
        last, self._arguments = self._arguments, arguments
        for index, value in enumerate(arguments):
            is_value = isinstance(value, bytes | LocalMemory)
            if last and (value == last[index] if is_value else value is last[index]):
                continue
            name = (
                "set_local" if isinstance(value, LocalMemory) else "set_value" if is_value else "set_memory"
            )
            with Calling(name, [self, index, value.nbytes if name == "set_local" else value]):
                pass
        offsets = [] if offset is None else [offset]
        with Calling("launch", [self, queue, size, local_size, *offsets, wait_for]) as calling:
            plain_launch = map(unwrapped, (queue, arguments, *launch))
            return calling.made(cast(Kernel, self._inner).launch(*cast(Any, plain_launch)))

    def __del__(self) -> None:
        _objects.released(self)


class _Named:
    def __init__(self, text: str) -> None:
        self.term = Name(text)


class _RecordedBackend(_Recorded):
    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def open(self, device: DeviceInfo) -> Session:
        with Calling("open", [_Named("device")]) as calling:
            return cast(Session, _RecordedSession(calling.made(cast(Backend, self._inner).open(device))))


def recorded(backend: Backend) -> Backend:
    """Return a stand-in for the backend, whose sessions and kernels record their calls."""
    return cast(Backend, _RecordedBackend(unwrapped(backend)))


def unwrapped(thing: T) -> T:
    """Return the plugin's own backend, session, kernel or value behind a recording stand-in."""
    return cast(T, vars(thing)["_inner"] if issubclass(type(thing), _Recorded) else plain(thing))
