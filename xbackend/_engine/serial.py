"""Makes a driver that is not thread-safe take one call at a time, across all of its contexts."""

from __future__ import annotations

import threading
from typing import Any

_lock = threading.RLock()


class Serialized:
    """Stands in for a plugin's session or kernel."""

    def __init__(self, inner: object) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._inner, name)
        if not callable(member):
            return member

        def call(*args: Any, **kwargs: Any) -> Any:
            with _lock:
                result = member(*args, **kwargs)
                return Serialized(result) if name == "kernel" else result

        return call
