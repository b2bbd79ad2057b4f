"""A base for sessions that wrap another."""

from __future__ import annotations

import abc
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ._groups import Binaries, DLPack, Graphs, HostHelp, Interop, Maps, NativeEvents, Rects
from ._images import Images
from ._records import Handle
from ._session import Kernel, Session

GROUPS: dict[str, type] = {
    "images": Images,
    "maps": Maps,
    "rects": Rects,
    "graphs": Graphs,
    "binaries": Binaries,
    "interop": Interop,
    "dlpack": DLPack,
    "host_help": HostHelp,
    "native_events": NativeEvents,
}
"""The attribute of `Session` that holds each optional group, and the group's class."""

Send = Callable[[Handle, Sequence[Handle]], Any]


class ForwardingSession(Session):
    """Passes every call on to `inner`, and has each group that `inner` has.

    Override the calls that should differ. That goes for a group's calls too: define `write_image` or `map`
    on the subclass, and reach the inner one with `super()`. `HostHelp.wait` is overridden as `host_wait`.
    To see every command, override `enqueue`. To drop a group, set its attribute to None in the subclass.
    """

    def __init__(self, inner: Session) -> None:
        self.inner = inner

    def enqueue(self, name: str, send: Send, queue: Handle, wait_for: Sequence[Handle]) -> Any:
        """Every command passes through here. `name` is its method's, such as "launch" or "copy_rect"."""
        return send(queue, wait_for)

    def kernel(self, program: Handle, name: str) -> Kernel:
        return _ForwardingKernel(self, self.inner.kernel(program, name))

    def reaches(self, other: Session) -> bool:
        """Say no, so that a copy between contexts is a read and a write, which each wrapper sees."""
        return False


class _ForwardingKernel(Kernel):
    def __init__(self, session: ForwardingSession, inner: Kernel) -> None:
        self._session, self.inner = session, inner
        self.max_local_size = inner.max_local_size
        self.preferred_local_multiple = inner.preferred_local_multiple

    def launch(self, queue: Handle, *arguments: Any) -> Handle:
        return _enqueue(self._session, "launch", self.inner.launch, queue, *arguments)


class _ForwardingGroup:
    """Sends a group's calls to the wrapper's methods, and reads anything else from the inner group."""

    def __init__(self, session: ForwardingSession, group: str) -> None:
        self._inner = getattr(session.inner, group)
        for name in _methods(GROUPS[group]):
            setattr(self, name, getattr(session, _name_on_wrapper(group, name)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def _enqueue(session: ForwardingSession, name: str, method: Callable[..., Any], *arguments: Any) -> Any:
    queue, *middle, wait_for = arguments
    return session.enqueue(name, lambda queue, wait_for: method(queue, *middle, wait_for), queue, wait_for)


def _methods(interface: type) -> dict[str, Callable[..., Any]]:
    return {name: member for name, member in vars(interface).items() if inspect.isfunction(member)}


def _name_on_wrapper(group: str, name: str) -> str:
    return "host_wait" if (group, name) == ("host_help", "wait") else name


def _forwarder(group: str | None, declared: Callable[..., Any]) -> Callable[..., Any]:
    name, is_command = declared.__name__, "wait_for" in declared.__annotations__

    @functools.wraps(declared, updated=())
    def forward(self: ForwardingSession, *args: Any, **kwargs: Any) -> Any:
        method = getattr(self.inner if group is None else getattr(self.inner, group), name)
        if not is_command:
            return method(*args, **kwargs)
        if kwargs:
            args = inspect.signature(declared).bind(self, *args, **kwargs).args[1:]
        return _enqueue(self, name, method, *args)

    return forward


def _group_property(group: str) -> functools.cached_property[Any]:
    def get(self: ForwardingSession) -> _ForwardingGroup | None:
        return None if getattr(self.inner, group) is None else _ForwardingGroup(self, group)

    attribute = functools.cached_property(get)
    attribute.__set_name__(ForwardingSession, group)
    return attribute


for _name, _method in _methods(Session).items():
    if _name not in vars(ForwardingSession):
        setattr(ForwardingSession, _name, _forwarder(None, _method))
for _group, _interface in GROUPS.items():
    setattr(ForwardingSession, _group, _group_property(_group))
    for _name, _method in _methods(_interface).items():
        setattr(ForwardingSession, _name_on_wrapper(_group, _name), _forwarder(_group, _method))
abc.update_abstractmethods(ForwardingSession)  # type: ignore[type-abstract]
