"""One allocation of the driver, and the record of its current use."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from .._base.tokens import Notice
from ..plugin import Bytes, Handle


class Block:
    escaped = False
    """The binding's object was handed out, so it is the binding that frees it."""
    ticket: Notice | None = None
    """Joins one of the pool's lists when the lease dies. Its subject is the block and its ranges."""
    alarm: Notice | None = None
    """Tells the watcher then, if the block is not to be used again."""

    def __init__(self, handle: Handle, kind: str, size: int, array: Bytes | None = None) -> None:
        self.handle = handle
        self.kind = kind
        """One of "device", "shared", "pinned" and "image"."""
        self.size = size
        self.array = array
        self.address: int = 0 if array is None else array.ctypes.data

    def on_host(self, lease: object) -> Any:
        """All of a block that the host can address, as a buffer for an array. It keeps the lease."""
        memory = _leased_bytes(self.size).from_address(self.address)
        memory.lease, memory.block = lease, self
        return memory


@functools.lru_cache(maxsize=256)
def _leased_bytes(size: int) -> Any:
    return type("LeasedBytes", (ctypes.c_uint8 * size,), {})
