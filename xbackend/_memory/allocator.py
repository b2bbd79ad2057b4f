"""Keeps freed blocks of memory for reuse.

A block's *lease* is a token that its buffers, its host arrays and its unsent operations hold. When that dies,
the block's ticket joins a list, with no Python code run. So the lists change at any moment, and there is no
lock: a block changes hands in a stretch of code with no call, which nothing can interrupt.
"""

from __future__ import annotations

import functools
import gc
from collections import deque
from collections.abc import Callable
from typing import Any, Final

from .._base.errors import OutOfMemory
from .._base.tokens import Notice, new_token, notice
from .._engine import Command, Engine, Ranges
from ..plugin import Capability, Handle
from .block import Block
from .region import Storage

_NEAR: Final = 8
"""How many of the oldest blocks of a size are looked at."""
_TRIFLE: Final = 4 << 10
"""Up to this size, keeping a few more blocks costs less than asking the driver whether one is idle."""
_BUSY_BYTES: Final = 16 << 20
_BUSY_BLOCKS: Final = 64
"""Dropped blocks of one size, still in use by the device, that are let be before one is taken over."""


def size_class(nbytes: int) -> int:
    """Round up to one of eight sizes between two powers of two, which adds less than an eighth."""
    shift = 0
    while nbytes >> shift >= 16:
        shift += 1
    return (((nbytes - 1) >> shift) + 1) << shift


class Allocator:
    """Memory of some kinds, for one context."""

    hits = 0
    misses = 0
    total = 0
    """The bytes of all its blocks."""
    _sweep_is_due = False

    def __init__(self, engine: Engine, capacity: int, idle_limit: int, waits_for_room: bool) -> None:
        self._engine = engine
        self._capacity, self._idle_limit, self._waits_for_room = capacity, idle_limit, waits_for_room
        self._largest = engine.info.max_alloc
        self.enabled = not waits_for_room or Capability.EXACT_ALLOCATIONS not in engine.capabilities
        self._blocks: dict[Block, None] = {}
        self._spare: dict[str, dict[int, deque[Notice]]] = {"device": {}, "shared": {}, "pinned": {}}
        """By kind and size, the tickets of dropped blocks, oldest first."""
        self._doomed: deque[Notice] = deque()

    def allocate(self, kind: str, nbytes: int, follows_queue: bool = False) -> Storage:
        """With `follows_queue`, its first command may have to follow those on a dropped buffer."""
        if nbytes > self._largest:
            raise OutOfMemory(f"{nbytes} bytes is over the device's limit of {self._largest} for one buffer")
        size = nbytes
        if self.enabled:
            size = min(size_class(nbytes), self._largest)
            spare = self._spare[kind].get(size)
            storage = self._reuse(spare, size, nbytes, follows_queue) if spare else None
            if storage is not None:
                self.hits += 1
                return storage
        self.misses += 1
        return self._allocate(kind, size, nbytes)

    def allocate_image(self, nbytes: int, create: Callable[[], Handle]) -> Storage:
        """It counts against the capacity, and is never used again."""
        if nbytes > self._largest:
            raise OutOfMemory(f"{nbytes} bytes is over the device's limit of {self._largest} for one image")
        return self._allocate("image", nbytes, nbytes, create)

    def _reuse(self, spare: deque[Notice], size: int, nbytes: int, follows_queue: bool) -> Storage | None:
        storage = self._take(spare, -1, nbytes, False)  # the likeliest to be in a cache
        for index in range(min(len(spare), _NEAR)):
            storage = storage or self._take(spare, index, nbytes, False)
        if storage is not None:
            return storage
        count = len(spare)
        enough = count >= _BUSY_BLOCKS or (count > 1 and count * size >= _BUSY_BYTES)
        if follows_queue and (enough or self.total + size > self._capacity):
            for index in range(min(count, _NEAR)):
                storage = storage or self._take(spare, index, nbytes, True)
        return storage

    def _take(self, spare: deque[Notice], index: int, nbytes: int, busy: bool) -> Storage | None:
        """Lease a dropped block if it is idle or, with `busy`, if its commands are all in the driver."""
        try:
            old = spare[index]
            block: Block = old.subject[0]
            ranges: Ranges = old.subject[1]
            pending = ranges.pending()
            if pending and not busy:
                asks = index <= 0 and (block.size > _TRIFLE or (index == 0 and len(spare) >= _BUSY_BLOCKS))
                if not asks or not self._engine.done(pending[0]) or ranges.pending():
                    return None
                pending = []
            for command in pending:
                if not command.is_under_way:
                    return None
            storage = Storage(self._engine, block, Ranges(nbytes, pending or None), new_token(), nbytes)
            new = notice(storage.lease, spare.append, (block, storage.ranges))
            if spare[index] is not old:
                return None
            del spare[index]
        except IndexError:  # another thread has taken one
            return None
        if block.ticket is not old:  # an attempt that came to nothing
            return None
        block.ticket = new
        return storage

    def _allocate(
        self, kind: str, size: int, nbytes: int, create: Callable[[], Handle] | None = None
    ) -> Storage:
        if self.total > self._idle_limit and self._dropped_bytes() > self._idle_limit:
            for ticket in self._take_idle(self._idle_limit):
                self._doom(ticket)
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
        storage = Storage(self._engine, block, Ranges(nbytes), new_token(), nbytes)
        self._issue(block, storage.lease, storage.ranges)
        self._blocks[block] = None
        self.total += size
        return storage

    def _issue(self, block: Block, lease: object, ranges: Ranges) -> None:
        if self.enabled and not block.escaped and block.kind != "image":
            spare = self._spare[block.kind].setdefault(block.size, deque())
            block.ticket = notice(lease, spare.append, (block, ranges))
        else:
            alarm = notice(lease, self._engine.post, self._sweep_later)
            block.ticket, block.alarm = notice(lease, self._doomed.append, (block, ranges)), alarm

    def escape(self, storage: Storage) -> None:
        """The binding has this block, so it is never used again."""
        block = storage.block
        block.escaped = True
        if block in self._blocks and not storage.ranges.exposed and block.alarm is None:
            self._issue(block, storage.lease, storage.ranges)

    def enable(self, enabled: bool) -> None:
        self.enabled = enabled
        if enabled:
            return
        for block in list(self._blocks):
            ticket = block.ticket
            if ticket is not None and (lease := ticket()) is not None:
                self._issue(block, lease, ticket.subject[1])
        self.trim()
        for spare in self._lists()[1:]:  # dropped, and still in use
            for ticket in spare.copy():
                self._doom(ticket)
            spare.clear()

    def census(self) -> tuple[int, list[int]]:
        """The bytes in use, and the sizes of the idle blocks."""
        if not self._engine.closed:
            self._engine.look()
        used, idle = 0, []
        for block in list(self._blocks):
            ticket = block.ticket
            if ticket is None or (ticket() is None and self._is_idle(ticket)):
                idle.append(block.size)
            else:
                used += block.size
        return used, idle

    def trim(self) -> int:
        self._engine.look()
        return self.reclaim()

    def reclaim(self) -> int:
        """Like `trim`, but safe in the middle of sending a command."""
        return sum([self._free(ticket.subject[0]) for ticket in self._take_idle(0)])

    def close(self) -> None:
        """Free everything, except blocks that host arrays may still point into."""
        self.reclaim()
        for block in list(self._blocks):
            block.escaped |= block.array is not None
            self._free(block)
        for spare in self._lists():
            spare.clear()

    def _lists(self) -> list[deque[Notice]]:
        """Those of larger blocks first."""
        sized: list[Any] = [item for kind in self._spare.values() for item in kind.copy().items()]
        return [self._doomed, *[spare for _, spare in sorted(sized, key=lambda item: -item[0])]]

    def _dropped_bytes(self) -> int:
        """No less than the idle bytes, with no look at each block."""
        return sum(
            [size * len(spare) for kind in self._spare.values() for size, spare in kind.copy().items()]
        )

    def _is_idle(self, ticket: Notice) -> bool:
        block: Block = ticket.subject[0]
        return block.ticket is ticket and not ticket.subject[1].pending()

    def _take_idle(self, keep: int) -> list[Notice]:
        """Remove idle blocks, largest first, until `keep` bytes are left."""
        lists = self._lists()[1 if keep else 0 :]
        idle = [(spare, ticket) for spare in lists for ticket in spare.copy() if self._is_idle(ticket)]
        excess = sum([ticket.subject[0].size for _, ticket in idle]) - keep
        taken = []
        for spare, ticket in idle:
            if excess <= 0:
                break
            try:
                spare.remove(ticket)
            except (ValueError, IndexError, RuntimeError):  # taken, or the list changed meanwhile
                continue
            taken.append(ticket)
            excess -= ticket.subject[0].size
        return taken

    def _sweep_later(self) -> None:
        """Freeing waits for running kernels on some drivers, so a worker does it."""
        workers = self._engine.workers
        if not self._engine.closed and not (self._sweep_is_due and workers.backlog):
            self._sweep_is_due = True
            workers.submit(self._sweep)

    def _sweep(self) -> None:
        self._sweep_is_due = False
        while True:
            try:
                ticket = self._doomed.popleft()
            except IndexError:
                return
            pending: list[Command] = ticket.subject[1].pending()
            if pending:
                self._engine.after(pending, functools.partial(self._doom, ticket))
            elif ticket.subject[0].ticket is ticket:
                self._free(ticket.subject[0])

    def _doom(self, ticket: Notice) -> None:
        self._doomed.append(ticket)
        self._sweep_later()

    def _free(self, block: Block) -> int:
        if block not in self._blocks:
            return 0
        del self._blocks[block]
        self.total -= block.size
        block.ticket = block.alarm = None
        if not block.escaped:
            block.array = None
            self._engine.session.free(block.handle)
        return block.size
