"""One allocation of the driver, and the record of its current use."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from .._base.tokens import Notice
from ..plugin import Bytes, Handle


class Block:
    escaped = False
    """The binding's object was handed out, so it is the binding that frees it."""
    when_idle: Notice | None = None
    """It fires when no buffer, array or command needs the block any more."""
    when_dropped: Notice | None = None
    """It fires when only commands still need the block."""
    memory: Callable[[], Any]
    """A weak reference to the history of its current use."""

    def __init__(self, handle: Handle, kind: str, size: int, array: Bytes | None = None) -> None:
        self.handle = handle
        self.kind = kind
        """One of "device", "shared", "pinned" and "image"."""
        self.size = size
        self.array = array
        self.address: int = 0 if array is None else array.ctypes.data

    def is_idle(self) -> bool:
        when_idle = self.when_idle
        return when_idle is None or when_idle() is None

    def on_host(self, lease: object) -> Any:
        """Return a block that the host can address as a buffer for an array, which keeps the lease."""
        memory = _leased_bytes(self.size).from_address(self.address)
        memory.lease, memory.block = lease, self
        return memory


@functools.lru_cache(maxsize=256)
def _leased_bytes(size: int) -> Any:
    return type("LeasedBytes", (ctypes.c_uint8 * size,), {})
