"""The plugin's queue and memory handles."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from xbackend import OutOfMemory
from xbackend.plugin import Bytes

from . import _capi
from ._adapter import Adapter

MOST_ITEMS = (1 << 31) - 1
"""The most work-items in one launch. dpctl is compiled to assume that a work-item's number fits an int."""
_ALIGNMENT = 128  # of the widest OpenCL C type, long16


class Queue:
    def __init__(self, native: Any, adapter: Adapter) -> None:
        self.native, self.adapter = native, adapter
        self.ref = ctypes.c_void_p(native.addressof_ref())
        self.flush = adapter.flusher(self.ref)


class Memory(int):
    """A USM address. `owner` keeps the allocation alive."""

    owner: object

    @classmethod
    def at(cls, address: int, owner: object) -> Memory:
        memory = cls(address)
        memory.owner = owner
        return memory

    def array(self, nbytes: int) -> Bytes:
        raw: Any = (ctypes.c_uint8 * nbytes).from_address(self)
        raw.owner = self.owner
        return np.frombuffer(raw, np.uint8)


class Allocation:
    """Owns USM of one kind: "device", "host" or "shared"."""

    address = 0
    _free = _capi.free

    def __init__(self, queue: Queue, kind: str, nbytes: int) -> None:
        self._queue = queue
        self.address = _capi.allocate[kind](_ALIGNMENT, nbytes, queue.ref) or 0
        if not self.address:
            raise OutOfMemory(f"the SYCL runtime could not allocate {nbytes} bytes of {kind} memory")

    def free(self) -> None:
        address, self.address = self.address, 0
        if address:
            self._free(address, self._queue.ref)

    __del__ = free
