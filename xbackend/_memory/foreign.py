"""Memory that has crossed the boundary, so that every route to the same bytes shares one history."""

from __future__ import annotations

from bisect import bisect_right
from typing import Any, NamedTuple

from .._base.tokens import Notice, new_token, notice
from .._engine import Engine, Ranges
from ..plugin import Foreign, Handle
from .block import Block
from .region import Storage


class _Export(NamedTuple):
    """One of our allocations. `start` and `stop` are what the plugin calls its ends."""

    start: int
    stop: int
    block: Block
    ranges: Ranges
    lease: Notice


class ForeignMemory:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._exports: dict[Handle, list[_Export]] = {}
        self._wrapped: dict[Handle, Notice] = {}
        """The subject of each is the ranges, and its token is what their wrappers hold."""
        self._count = self._prune_at = 0

    def note_export(self, storage: Storage) -> None:
        if storage.ranges.exposed:
            return
        # A round trip tells what the plugin will call this memory if it comes back.
        interop = self._engine.interop
        foreign: Foreign | None = Foreign("memory", storage.block.handle)
        if storage.image is None:
            foreign = interop.adopt(interop.export("memory", storage.block.handle, 0, storage.nbytes))
        if foreign is not None:
            self._prune()
            start, stop = foreign.offset, foreign.offset + storage.nbytes
            entry = _Export(start, stop, storage.block, storage.ranges, Notice(storage.lease))
            exports = self._exports.setdefault(foreign.handle, [])
            first, last = _after(exports, start), _after(exports, stop - 1)
            if first and exports[first - 1].stop > start:  # its memory has been freed, and is now this
                first -= 1
            exports[first:last] = [entry]
        self._engine.expose(storage.whole())

    def storage(self, owner: object, foreign: Foreign) -> Storage:
        """For a new wrapper, which can be freed without touching any other."""
        exports = self._exports.get(foreign.handle, [])
        index = _after(exports, foreign.offset)
        ours = exports[index - 1] if index else None
        if ours is not None and foreign.offset + foreign.nbytes <= ours.stop and _matters(ours):
            token = ours.lease()
            if token is None:  # freed with work pending; its wrappers keep the entry from now on
                token = new_token()
                exports[index - 1] = ours._replace(lease=Notice(token))
            storage = Storage(self._engine, ours.block, ours.ranges, (owner, token), foreign.nbytes)
            storage.first = foreign.offset - ours.start
        else:
            token, ranges = self._ranges_of(foreign.handle)
            block = Block(foreign.handle, "device", foreign.nbytes)
            storage = Storage(self._engine, block, ranges, (owner, token), foreign.nbytes)
            storage.first = foreign.offset
            self._engine.expose(storage.whole())
        storage.read_only = foreign.read_only
        return storage

    def _ranges_of(self, handle: Handle) -> tuple[Any, Ranges]:
        known = self._wrapped.get(handle)
        token = None if known is None else known()
        if known is not None and token is not None:
            return token, known.subject
        self._prune()
        token, ranges = new_token(), Ranges()
        self._wrapped[handle] = notice(token, bool, ranges)
        return token, ranges

    def _prune(self) -> None:
        """Forget memory that nothing of ours refers to, since the handles here keep it allocated."""
        self._count += 1
        if self._count > self._prune_at:
            self._wrapped = {key: each for key, each in self._wrapped.copy().items() if each() is not None}
            lists = {key: list(filter(_matters, each)) for key, each in self._exports.copy().items()}
            self._exports = {key: each for key, each in lists.items() if each}
            self._count, self._prune_at = 0, len(self._wrapped) + sum(map(len, self._exports.values()))


def _after(exports: list[_Export], offset: int) -> int:
    return bisect_right(exports, offset, key=lambda export: export.start)


def _matters(export: _Export) -> bool:
    return export.lease() is not None or bool(export.ranges.pending())
