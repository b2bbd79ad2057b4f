"""Keeps freed blocks of memory for reuse."""

from __future__ import annotations

import ctypes
import functools
import gc
import threading
from typing import Any, NamedTuple

from .._base.errors import ArgumentError, OutOfMemory
from .._base.live import Live
from .._engine.engine import Engine
from ..plugin import Bytes, Handle


class PoolStats(NamedTuple):
    """A snapshot of a pool. Bytes are those of whole blocks."""

    used_bytes: int
    """In live buffers, and in dropped ones that commands still use."""
    idle_bytes: int
    idle_blocks: int
    hits: int
    misses: int


class Block:
    """One allocation of the driver."""

    __slots__ = ("address", "array", "escaped", "handle", "key")

    def __init__(self, handle: Handle, key: tuple[str, int], array: Bytes | None = None) -> None:
        self.handle = handle
        self.key = key
        """Its kind ("device", "shared" or "pinned") and size."""
        self.array = array
        self.address = 0 if array is None else array.ctypes.data
        self.escaped = False
        """The binding's object was handed out, so it is the binding that frees it."""


class Lease:
    """The use of a block. Whatever has work pending on the block refers to its lease."""

    __slots__ = ("block", "pool")

    def __init__(self, block: Block, pool: Pool | None) -> None:
        self.block, self.pool = block, pool

    def __del__(self) -> None:
        if self.pool is not None:
            self.pool._give_back(self.block)

    def memory(self) -> Any:
        """All of a block that the host can address, as a buffer for an array. It keeps the lease."""
        memory = _leased_bytes(self.block.key[1]).from_address(self.block.address)
        memory.lease = self
        return memory


@functools.lru_cache(maxsize=256)
def _leased_bytes(size: int) -> Any:
    return type("LeasedBytes", (ctypes.c_uint8 * size,), {})


def size_class(nbytes: int) -> int:
    """Round up to one of eight sizes between two powers of two, which adds less than an eighth."""
    step = 1 << max(nbytes.bit_length() - 4, 0)
    return -(-nbytes // step) * step


class Pool(Live):
    """A context's memory pool. A block comes back when its buffer is gone and its commands have ended."""

    def __init__(self, engine: Engine, capacity: int, idle_limit: int, *, patient: bool = True) -> None:
        """A `patient` pool waits for running commands before it raises `OutOfMemory`."""
        self._patient = patient
        self._engine = engine
        self._capacity, self._idle_limit = capacity, idle_limit
        self._enabled = True
        # Finalizers add to these lists, in any thread and at any moment, so they are used with no lock.
        self._idle: dict[tuple[str, int], list[Block]] = {}
        self._lock = threading.RLock()
        self._blocks: set[Block] = set()
        self._bytes = self._hits = self._misses = 0

    @property
    def enabled(self) -> bool:
        """Set it to False to allocate exact sizes, and to free each block as soon as it is idle."""
        return self._enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        if not isinstance(value, bool):
            raise ArgumentError(f"enabled must be True or False, not {value!r}")
        self._enabled = value
        if not value:
            self.trim()

    def stats(self) -> PoolStats:
        self._engine.look()
        with self._lock:
            idle = [(key[1], len(blocks)) for key, blocks in list(self._idle.items())]
            idle_bytes = sum(size * count for size, count in idle)
            count = sum(count for _, count in idle)
            return PoolStats(self._bytes - idle_bytes, idle_bytes, count, self._hits, self._misses)

    def trim(self) -> int:
        """Give the idle blocks back to the driver, and return their size. The driver may make it wait."""
        self._engine.look()
        return sum(map(self._free, self._take_idle(0)))

    def _lease(self, kind: str, nbytes: int) -> Lease:
        engine = self._engine
        if nbytes > engine.info.max_alloc:
            raise OutOfMemory(
                f"{nbytes} bytes is over the device's limit of {engine.info.max_alloc} for one buffer"
            )
        key = kind, min(size_class(nbytes), engine.info.max_alloc) if self._enabled else nbytes
        block = self._reuse(key)
        if block is None:
            self._engine.look()
            block = self._reuse(key) or self._allocate(key, nbytes)
        return Lease(block, self)

    def _reuse(self, key: tuple[str, int]) -> Block | None:
        try:
            block = self._idle[key].pop()
        except (KeyError, IndexError):
            return None
        self._hits += 1
        return block

    def _allocate(self, key: tuple[str, int], nbytes: int) -> Block:
        self._misses += 1
        for block in self._take_idle(self._idle_limit):
            self._free_later(block)
        for remedy in (self.trim, self._reclaim_everything) if self._patient else ():
            try:
                return self._new_block(key)
            except OutOfMemory:
                remedy()
        return self._new_block((key[0], nbytes))

    def _reclaim_everything(self) -> None:
        """Buffers may be garbage, or dropped with commands still running."""
        gc.collect()
        self._engine.drain()
        self.trim()

    def _new_block(self, key: tuple[str, int]) -> Block:
        kind, size = key
        # Drivers allocate lazily or overcommit, so they would fail much later, or kill the process.
        if self._bytes + size > self._capacity:
            raise OutOfMemory(f"can't allocate {size} bytes: {self._bytes} of {self._capacity} are in use")
        session = self._engine.session
        try:
            if kind == "device":
                block = Block(session.allocate(size), key)
            else:
                handle, array = (session.allocate_shared if kind == "shared" else session.allocate_pinned)(
                    size
                )
                block = Block(handle, key, array)
        except MemoryError as error:
            raise OutOfMemory(f"can't allocate {size} bytes: {error}") from None
        with self._lock:
            self._blocks.add(block)
            self._bytes += size
        return block

    def _give_back(self, block: Block) -> None:
        if self._engine.closed:
            return
        if self._enabled and not block.escaped:
            self._idle.setdefault(block.key, []).append(block)
        else:
            self._free_later(block)

    def _free_later(self, block: Block) -> None:
        """Freeing waits for running kernels on some drivers, so a worker does it."""
        engine = self._engine
        self._idle.setdefault(("doomed", block.key[1]), []).append(block)
        engine.watcher.post(functools.partial(engine.workers.submit, self._free_doomed))

    def _free_doomed(self) -> None:
        for block in self._take_idle(0, "doomed"):
            self._free(block)

    def _take_idle(self, keep: int, kind: str | None = None) -> list[Block]:
        """Remove idle blocks, largest first, until `keep` bytes are left."""
        taken = []
        lists = [
            (key[1], blocks) for key, blocks in list(self._idle.items()) if blocks and kind in (None, key[0])
        ]
        excess = sum(size * len(blocks) for size, blocks in lists) - keep
        for size, blocks in sorted(lists, key=lambda item: -item[0]) if excess > 0 else ():
            try:
                while excess > 0:
                    taken.append(blocks.pop())
                    excess -= size
            except IndexError:
                continue
        return taken

    def _free(self, block: Block) -> int:
        with self._lock:
            if block not in self._blocks:
                return 0
            self._blocks.remove(block)
            self._bytes -= block.key[1]
        if not block.escaped:
            block.array = None
            self._engine.session.free(block.handle)
        return block.key[1]

    def _reclaim(self) -> None:
        """Like `trim`, but safe in the middle of sending a command."""
        for block in self._take_idle(0):
            self._free(block)

    def _close(self) -> None:
        """Free everything, except blocks that host arrays may still point into."""
        self._reclaim()
        for block in list(self._blocks):
            block.escaped |= block.array is not None
            self._free(block)
