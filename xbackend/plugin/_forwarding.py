"""A base for sessions that wrap another."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable
from typing import Any

from ._interface import Session


class ForwardingSession(Session):
    """Passes every call on to `inner`. Override the calls that should differ."""

    def __init__(self, inner: Session) -> None:
        self.inner = inner


def _forwarder(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method, updated=())
    def forward(self: ForwardingSession, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.inner, method.__name__)(*args, **kwargs)

    return forward


for _name, _method in vars(Session).items():
    if not _name.startswith("_"):
        setattr(ForwardingSession, _name, _forwarder(_method))
abc.update_abstractmethods(ForwardingSession)  # type: ignore[type-abstract]
