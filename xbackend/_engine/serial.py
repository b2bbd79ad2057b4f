"""Makes a driver that is not thread-safe take one call at a time, across all of its contexts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..plugin import GROUPS


class Serialized:
    """Stands in for a plugin's session, or for one of its groups or kernels."""

    def __init__(self, inner: object, locked: Callable[..., Any]) -> None:
        """`locked` takes the engine's lock. With a second, a finalizer could take them in either order."""
        self.__wrapped__, self._locked = inner, locked

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__wrapped__, name)
        if name in GROUPS and member is not None:
            return Serialized(member, self._locked)
        if not callable(member):
            return member

        def call(*args: Any, **kwargs: Any) -> Any:
            result = self._locked(lambda: member(*map(_bare, args), **kwargs))
            return Serialized(result, self._locked) if name == "kernel" else result

        return call


def _bare(argument: object) -> object:
    return argument.__wrapped__ if isinstance(argument, Serialized) else argument
