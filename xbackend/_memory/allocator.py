"""Keeps freed blocks of memory for reuse.

A block in use has two tokens. Its buffers and host arrays hold its *lease*, and when that dies the block is
dropped. The lease and the pending commands hold the other, and when that dies the block is idle. Each death
puts a notice on a list with no Python code run. So the lists change at any moment, and there is no lock: a
block changes hands in a stretch of code with no call, which nothing can interrupt.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, Final

from .._base.errors import OutOfMemory
from .._base.tokens import Notice, WeakList, new_token, notice
from .._engine import Call, Engine, Memory, QueueOrder
from ..plugin import Capability, Handle
from .block import Block
from .region import Storage

_NEAR: Final = 8
"""How many of the oldest dropped blocks of a size are looked at."""
_TRIFLE: Final = 4 << 10
"""Up to this size, keeping a few more blocks costs less than asking the driver whether one is idle."""
_BUSY_BYTES: Final = 16 << 20
_BUSY_BLOCKS: Final = 64
"""When so many dropped blocks of one size are still in use by the device, a new buffer takes one over."""
_HANDED_OUT: Final = "handed out"
"""The kind in whose lists are the blocks that another library's work may still be using."""


@functools.lru_cache(maxsize=1024)
def size_class(nbytes: int) -> int:
    """Round up to one of eight sizes between two powers of two, which adds less than an eighth."""
    shift = max(nbytes.bit_length() - 4, 0)
    return (((nbytes - 1) >> shift) + 1) << shift


class _Lists:
    """The notices of the blocks of one kind and size, oldest first. Some may be out of date."""

    def __init__(self) -> None:
        self.idle: deque[Notice] = deque()
        self.dropped: deque[Notice] = deque(maxlen=4 * _BUSY_BLOCKS)
        self.note_idle, self.note_dropped = self.idle.append, self.dropped.append


class Allocator:
    """Memory of some kinds, for one context."""

    def __init__(self, engine: Engine, capacity: int, idle_limit: int, waits_for_room: bool) -> None:
        self._engine = engine
        self._capacity, self._idle_limit, self._waits_for_room = capacity, idle_limit, waits_for_room
        self._largest = engine.info.max_alloc
        self.enabled = not waits_for_room or Capability.EXACT_ALLOCATIONS not in engine.capabilities
        self.hits = self.misses = 0
        self.total = 0
        """The bytes of all its blocks."""
        self.caches: WeakList[Any] = WeakList()
        """They keep dropped buffers for reuse, until their `clear()` is called."""
        self._blocks: dict[Block, None] = {}
        self._lists: dict[tuple[str, int], _Lists] = {}
        self._all_queues: QueueOrder | None = None

    def allocate(self, kind: str, nbytes: int, may_take_over: bool = False) -> Storage:
        """With `may_take_over`, its first command may have to follow those on a dropped buffer."""
        size = size_class(nbytes) if self.enabled else nbytes
        if size > self._largest and nbytes > (size := self._largest):
            raise OutOfMemory(f"{nbytes} bytes is over the device's limit of {size} for one buffer")
        if self.enabled and (lists := self._lists.get((kind, size))) is not None:
            storage = self._take_idle(lists, nbytes) or self._take_dropped(lists, size, nbytes, may_take_over)
            if storage is not None:
                self.hits += 1
                return storage
        if kind == "device" and (lists := self._lists.get((_HANDED_OUT, size))) is not None:
            storage = self._take_back(lists, size, nbytes)
            if storage is not None and may_take_over:  # otherwise it is dropped, and will soon be idle
                self.hits += 1
                return storage
        self.misses += 1
        return self._allocate(kind, size, nbytes)

    def allocate_image(self, nbytes: int, create: Callable[[], Handle]) -> Storage:
        """An image counts against the capacity, and is never used again."""
        if nbytes > self._largest:
            raise OutOfMemory(f"{nbytes} bytes is over the device's limit of {self._largest} for one image")
        return self._allocate("image", nbytes, nbytes, create)

    def _take_idle(self, lists: _Lists, nbytes: int) -> Storage | None:
        while lists.idle:
            try:
                old = lists.idle.pop()  # the likeliest to be in a cache
            except IndexError:  # another thread has taken it
                break
            block: Block = old.subject
            token = new_token()
            new = Notice(token, lists.note_idle)
            new.subject = block
            if block.when_idle is old:
                block.when_idle, block.when_dropped = new, None
                return self._lease(block, lists, Memory(nbytes, token))
            del new  # before its token, or it would join the list
        return None

    def _take_dropped(self, lists: _Lists, size: int, nbytes: int, may_take_over: bool) -> Storage | None:
        """Lease a dropped block whose commands are all in the driver, or one that turns out to be idle."""
        engine, dropped = self._engine, lists.dropped
        try:
            while (memory := _memory_of(oldest := dropped[0])) is None:
                dropped.popleft()
        except IndexError:
            return None
        count = len(dropped)
        is_plenty = count >= _BUSY_BLOCKS or (count > 1 and count * size >= _BUSY_BYTES)
        may_take_over &= is_plenty or self.total + size > self._capacity
        if may_take_over and (storage := self._take_over(oldest, lists, nbytes)) is not None:
            return storage
        if size > _TRIFLE or is_plenty:
            pending = engine.users((memory, 0, memory.size, None, None, True))
            del memory
            if all(map(engine.done, pending[:_NEAR])) and (storage := self._take_idle(lists, nbytes)):
                return storage
        for old in list(dropped)[1:_NEAR] if may_take_over else ():
            if (storage := self._take_over(old, lists, nbytes)) is not None:
                return storage
        return None

    def _take_over(self, when_dropped: Notice, lists: _Lists, nbytes: int) -> Storage | None:
        block: Block = when_dropped.subject
        when_idle, earlier = block.when_idle, block.memory()
        if block.when_dropped is not when_dropped or earlier is None or when_idle is None:
            return None
        if (token := when_idle()) is not None:
            successor = self._engine.successor(earlier, nbytes, token)
            if successor is not None and block.when_dropped is when_dropped:
                block.when_dropped = None
                return self._lease(block, lists, successor)
        return None

    def _lease(self, block: Block, lists: _Lists | None, memory: Memory) -> Storage:
        lease = memory.token.view()
        if lists is not None:
            block.memory = weakref.ref(memory)
            block.when_dropped = when_dropped = Notice(lease, lists.note_dropped)
            when_dropped.subject = block
        return Storage(self._engine, block, memory, lease, memory.size)

    def _allocate(
        self, kind: str, size: int, nbytes: int, create: Callable[[], Handle] | None = None
    ) -> Storage:
        if self.total > self._idle_limit:
            self._shed(self._idle_limit)
        for remedy in (self.trim, self._reclaim_everything) if self._waits_for_room else ():
            try:
                return self._new_block(kind, size, nbytes, create)
            except OutOfMemory:
                remedy()
        return self._new_block(kind, nbytes if self._waits_for_room else size, nbytes, create)

    def _reclaim_everything(self) -> int:
        """Buffers may be garbage, or dropped with commands still running."""
        gc.collect()
        if self._engine.may_wait():
            self._engine.drain()
        return self.trim()

    def _new_block(self, kind: str, size: int, nbytes: int, create: Callable[[], Handle] | None) -> Storage:
        # Drivers allocate lazily or overcommit, so they would fail much later, or kill the process.
        if self.total + size > self._capacity:
            raise OutOfMemory(f"can't allocate {size} bytes: {self.total} of {self._capacity} are in use")
        session = self._engine.session
        try:
            if create is not None:
                block = Block(create(), kind, size)
            elif kind == "device":
                block = Block(session.allocate(size), kind, size)
            else:
                pair = session.allocate_shared(size) if kind == "shared" else session.allocate_pinned(size)
                block = Block(pair[0], kind, size, pair[1])
        except MemoryError as error:
            raise OutOfMemory(f"can't allocate {size} bytes: {error}") from None
        token, lists = new_token(), None
        if self.enabled and kind != "image":
            lists = self._lists.get((kind, size)) or self._lists.setdefault((kind, size), _Lists())
            block.when_idle = notice(token, lists.note_idle, block)
        else:
            self._free_when_idle(block, token)
        self._blocks[block] = None
        self.total += size
        return self._lease(block, lists, Memory(nbytes, token))

    def _free_when_idle(self, block: Block, token: object) -> None:
        when_idle = notice(token, self._engine.post, functools.partial(self._free_later, block))
        block.when_idle, block.when_dropped = when_idle, None

    def escape(self, storage: Storage, all_queues: QueueOrder | None) -> None:
        """The binding has this memory. It is used again only if some queue follows all native work."""
        block = storage.block
        if not block.escaped and block.when_idle is not None and (token := block.when_idle()) is not None:
            if all_queues is None or not self.enabled or block.kind != "device":
                self._free_when_idle(block, token)
            else:
                self._all_queues = all_queues
                self._move(storage, _HANDED_OUT)
        block.escaped = True

    def _take_back(self, lists: _Lists, size: int, nbytes: int) -> Storage | None:
        """Lease a block that was handed out. Its first write will follow the native work so far."""
        storage = self._take_idle(lists, nbytes) or self._take_dropped(lists, size, nbytes, True)
        if storage is None:
            return None
        marker = Call("a marker", self._engine.session.marker)
        marker.reads = storage.bytes(0, nbytes).spans()
        if self._engine.submit(marker, self._all_queues).error is not None:
            return None
        storage.block.escaped = False
        self._move(storage, "device")
        return storage

    def _move(self, storage: Storage, kind: str) -> None:
        """Have a block that is in use join the lists of that kind."""
        block, lease = storage.block, storage.lease
        lists = self._lists.setdefault((kind, block.size), _Lists())
        if block.when_idle is not None and (token := block.when_idle()) is not None:
            when_dropped = None if lease is None else notice(lease, lists.note_dropped, block)
            block.when_idle, block.when_dropped = notice(token, lists.note_idle, block), when_dropped

    def enable(self, enabled: bool) -> None:
        self.enabled = enabled
        if not enabled:
            for block in list(self._blocks):
                if block.when_idle is not None and (token := block.when_idle()) is not None:
                    self._free_when_idle(block, token)
            self.trim()

    def census(self) -> tuple[int, list[int]]:
        """Return the bytes in use, and the sizes of the idle blocks."""
        self._clear_caches()
        if not self._engine.closed:
            self._engine.look()
        blocks = [(block.size, block.is_idle()) for block in list(self._blocks)]
        return sum([size for size, idle in blocks if not idle]), [size for size, idle in blocks if idle]

    def _clear_caches(self) -> None:
        for cache in self.caches.items():
            cache.clear()

    def trim(self) -> int:
        self._clear_caches()
        self._engine.look()
        return self.reclaim()

    def reclaim(self) -> int:
        """Free the idle blocks. Unlike `trim`, it is safe in the middle of sending a command."""
        freed = sum([self._free_if_idle(block) for block in list(self._blocks)])
        for lists in list(self._lists.values()):
            with contextlib.suppress(IndexError):
                while lists.idle[0].subject.when_idle is None:
                    lists.idle.popleft()
        return freed

    def close(self) -> None:
        """Free everything, except blocks that host arrays may still point into."""
        self._clear_caches()
        self.reclaim()
        for block in list(self._blocks):
            block.escaped |= block.array is not None
            self._free(block, block.when_idle)
        self._lists.clear()

    def _shed(self, keep: int) -> None:
        """Have idle blocks freed, largest first, until `keep` bytes are left."""
        by_size = sorted(self._lists.copy().items(), key=lambda item: -item[0][1])
        excess = sum([size * len(lists.idle) for (_, size), lists in by_size]) - keep
        for (_, size), lists in by_size:
            while excess > 0 and lists.idle:
                excess -= size
                try:
                    self._free_later(lists.idle.popleft().subject)
                except IndexError:
                    break

    def _free_later(self, block: Block) -> None:
        """Freeing waits for running kernels on some drivers, so a worker does it."""
        if not self._engine.closed:
            self._engine.workers.submit(functools.partial(self._free_if_idle, block))

    def _free_if_idle(self, block: Block) -> int:
        when_idle = block.when_idle
        return self._free(block, when_idle) if when_idle is not None and when_idle() is None else 0

    def _free(self, block: Block, when_idle: Any) -> int:
        if block not in self._blocks or block.when_idle is not when_idle:
            return 0
        del self._blocks[block]
        self.total -= block.size
        block.when_idle = block.when_dropped = None
        if not block.escaped:
            block.array = None
            self._engine.session.free(block.handle)
        return block.size


def _memory_of(when_dropped: Notice) -> Memory | None:
    """Return the history of a dropped block, unless the block is idle or has been leased since."""
    block: Block = when_dropped.subject
    return block.memory() if block.when_dropped is when_dropped else None
