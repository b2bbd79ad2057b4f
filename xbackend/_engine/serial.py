"""Makes a driver that is not thread-safe take one call at a time, across all of its contexts."""

from __future__ import annotations

from typing import Any

from ..plugin import GROUPS


class Serialized:
    """Stands in for a plugin's session or kernel."""

    def __init__(self, inner: object, lock: Any) -> None:
        """The lock is the engine's: with one of its own, a finalizer could take the two in either order."""
        self.__wrapped__, self._lock = inner, lock

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__wrapped__, name)
        if name in GROUPS and member is not None:
            return Serialized(member, self._lock)
        if not callable(member):
            return member

        def call(*args: Any, **kwargs: Any) -> Any:
            with self._lock:
                result = member(*(_bare(argument) for argument in args), **kwargs)
                return Serialized(result, self._lock) if name == "kernel" else result

        return call


def _bare(argument: object) -> object:
    return argument.__wrapped__ if isinstance(argument, Serialized) else argument
