"""Moves data through chunks of host memory: to and from a discrete device, and between two devices."""

from __future__ import annotations

import contextlib
import functools
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final

import numpy as np

from .._base.errors import Error
from .._engine import ON_HOST, Engine, Operation, Times
from .._memory.allocator import Allocator
from .._memory.chunks import Chunks, pinned_bytes
from .._memory.region import Region
from ..plugin import Capability, Handle
from .copies import Transfer

ONE_CHUNK: Final = 2 << 20
_WORTH_PIPELINE: Final = 512 << 10  # less goes sooner through our chunk than through the driver's
_WORTH_THREADS: Final = 12 << 20
_LARGEST_PIECE: Final = 4 << 20  # each piece costs several turns of the GIL
_BRIDGE_THREADS: Final = 4
_WINDOW: Final = 64 << 20  # of a map, which a driver may yet stage


class Staging:
    """One context's chunks, and the queues that they pass through."""

    def __init__(self, engine: Engine, pinned: Allocator) -> None:
        self.engine = engine
        self.is_discrete = Capability.UNIFIED_MEMORY not in engine.capabilities
        self._pinned = pinned
        self.chunks = Chunks(pinned)
        self._channels: list[_Channel] = []

    def transfer(self, label: str, region: Region, data: Any, up: bool) -> Operation:
        session = self.engine.session
        if region.nbytes <= ONE_CHUNK:
            if (chunk := self.chunks.take(region.nbytes)) is None:
                return _Staged(label, self, region, data, up)
            if up:
                return _ChunkUpload(label, session.write, region, chunk, data)
            download = Transfer(label, session.read, region, chunk)
            download.deliver, download.is_simple = functools.partial(np.copyto, data, chunk), False
            return download
        if region.nbytes <= _WORTH_THREADS:
            # The driver's own staging. It may block the call while earlier commands run, so there are none.
            direct = Transfer(label, session.write if up else session.read, region, data)
            direct.needs_ends, direct.is_simple = True, False
            return direct
        return _Staged(label, self, region, data, up)

    @contextlib.contextmanager
    def channel(self) -> Iterator[_Channel]:
        try:
            channel = self._channels.pop()
        except IndexError:
            channel = _Channel(self.engine)
        try:
            yield channel
        except BaseException:
            channel.drain()
            raise
        self._channels.append(channel)

    def chunks_of(self, channel: _Channel) -> list[Any]:
        if not channel.chunks:
            size = 2 * _LARGEST_PIECE
            both = pinned_bytes(self._pinned, size) if self.is_discrete else np.empty(size, np.uint8)
            channel.chunks = list(np.split(both, 2))
        return channel.chunks

    def close(self) -> None:
        self._channels.clear()
        self.chunks.close()


class _ChunkUpload(Transfer):
    uses_host_early, is_simple = True, False

    def __init__(
        self, label: str, move: Callable[..., Handle], region: Region, chunk: Any, source: Any
    ) -> None:
        super().__init__(label, move, region, chunk)
        self.source, self.engine = source, region.storage.engine

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        # The driver stages in a pipeline, but it may block the call while earlier commands run.
        if self.nbytes > _WORTH_PIPELINE and self.engine.is_idle():
            return self.move(queue, self.memory, self.offset, self.source, wait_for)
        self.data[:] = self.source
        return super().send(queue, wait_for)


class _Channel:
    """A queue and two chunks: one thread fills or empties one chunk while the device moves the other."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.profiling = Capability.PROFILING in engine.capabilities
        self.queue: Handle = engine.session.create_queue(profiling=self.profiling)
        self.chunks: list[Any] = []
        self._flying: deque[Handle] = deque()

    def send(self, region: Region, start: int, chunk: Any, up: bool) -> None:
        session = self.engine.session
        move = session.write if up else session.read
        # As every other enqueue. A driver that allocates a buffer at first use may do so with no lock.
        memory, offset = region.storage.block.handle, region.start + start
        self._flying.append(self.engine.locked(move, self.queue, memory, offset, chunk, ()))
        session.flush(self.queue)

    @property
    def _maps(self) -> Any:
        return self.engine.session.maps

    def mapped(self, region: Region, start: int, nbytes: int, mode: str) -> Any:
        engine, memory = self.engine, region.storage.block.handle
        array, event = engine.locked(
            self._maps.map, self.queue, memory, region.start + start, nbytes, mode, ()
        )
        self.complete(event)
        return array

    def unmap(self, region: Region, array: Any) -> None:
        engine = self.engine
        self.complete(engine.locked(self._maps.unmap, self.queue, region.storage.block.handle, array, ()))

    def complete(self, event: Handle) -> None:
        self._flying.append(event)
        self.engine.session.flush(self.queue)
        self.land()

    def land(self) -> Handle:
        """Wait for the oldest piece, and return its event."""
        session, event = self.engine.session, self._flying[0]
        if session.status(event):  # asking keeps the GIL; waiting would have to win it back
            self.engine.await_event(event)
        return self._flying.popleft()

    def drain(self) -> None:
        with contextlib.suppress(Error):
            self.engine.session.finish(self.queue)


class _Pieces:
    """The pieces of a transfer, which several threads take in turn."""

    def __init__(self, nbytes: int, threads: int) -> None:
        self.size = min(max(nbytes // (2 * threads), ONE_CHUNK), _LARGEST_PIECE)
        self._starts = deque(range(0, nbytes, self.size))
        self.threads = min(threads, len(self._starts))
        self.times: list[Times] = []

    def take(self) -> int:
        """The start of one; -1 if none is left."""
        try:
            return self._starts.popleft()
        except IndexError:
            return -1

    def share(self, engine: Engine, move: Callable[[_Pieces], None]) -> None:
        engine.together(self.threads, functools.partial(self._join, move))

    def _join(self, move: Callable[[_Pieces], None]) -> None:
        try:
            if self._starts:
                move(self)
        finally:
            self._starts.clear()


class _Staged(Operation):
    """A large transfer. A single thread can't copy as fast as the bus."""

    where, is_simple = ON_HOST, False

    def __init__(self, label: str, staging: Staging, region: Region, data: Any, up: bool) -> None:
        self.label, self.nbytes = label, region.nbytes
        self.staging, self.region, self.data, self.up = staging, region, data, up

    def work(self) -> Times | None:
        engine = self.staging.engine
        pieces = _Pieces(self.nbytes, engine.workers.limit)
        pieces.share(engine, self._move)
        if not pieces.times:
            return None
        return {"start": min(t["start"] for t in pieces.times), "end": max(t["end"] for t in pieces.times)}

    def _move(self, pieces: _Pieces) -> None:
        with self.staging.channel() as channel:
            chunks, events = self.staging.chunks_of(channel), []
            flying: deque[tuple[Any, Any]] = deque()
            turn, start = 0, pieces.take()
            while start >= 0 or flying:
                if start < 0 or len(flying) == 2:
                    events.append(channel.land())
                    piece, chunk = flying.popleft()
                    if not self.up:
                        piece[:] = chunk
                    continue
                piece = self.data[start : start + pieces.size]
                chunk = chunks[turn % 2][: piece.size]
                if self.up:
                    chunk[:] = piece
                channel.send(self.region, start, chunk, self.up)
                flying.append((piece, chunk))
                turn, start = turn + 1, pieces.take()
            if channel.profiling and events:
                with contextlib.suppress(Error):
                    pieces.times += [channel.engine.session.profile(events[i]) for i in (0, -1)]


class Bridge(Operation):
    """A copy between two contexts. Each thread reads one piece while it writes the one before."""

    label, where, is_simple = "a copy between devices", ON_HOST, False

    def __init__(self, to: Staging, target: Region, origin: Staging, source: Region) -> None:
        self.nbytes, self.reads, self.writes = source.nbytes, [source.span], [target.span]
        self.runs_on, self.guest = to.engine, origin.engine
        self.to, self.target, self.origin, self.source = to, target, origin, source

    def work(self) -> Times | None:
        engine, start = self.to.engine, time.perf_counter_ns()
        in_place = self.nbytes > ONE_CHUNK and not self.to.is_discrete and not self.origin.is_discrete
        if self._is_within_reach():
            self._directly()
        elif in_place and _may_map(self.source):
            self._through_map(self.origin, self.source, self.to, self.target, True)
        elif in_place and _may_map(self.target):
            self._through_map(self.to, self.target, self.origin, self.source, False)
        else:
            _Pieces(self.nbytes, min(engine.workers.limit, _BRIDGE_THREADS)).share(engine, self._move)
        return {"start": start, "end": time.perf_counter_ns()}

    def _is_within_reach(self) -> bool:
        return self.to.engine.session.reaches(self.origin.engine.session)

    def _directly(self) -> None:
        engine, target, source = self.to.engine, self.target, self.source
        to, origin = target.storage.block.handle, source.storage.block.handle
        with self.to.channel() as channel:
            arguments = channel.queue, to, target.start, origin, source.start, self.nbytes, ()
            channel.complete(engine.locked(engine.session.copy, *arguments))

    def _through_map(self, home: Staging, mapped: Region, away: Staging, other: Region, up: bool) -> None:
        """Where both devices work in the host's memory, one reads or writes the other's: a single copy."""
        with home.channel() as mapper, away.channel() as mover:
            for start in range(0, self.nbytes, _WINDOW):
                array = mapper.mapped(mapped, start, min(self.nbytes - start, _WINDOW), "r" if up else "w")
                try:
                    mover.send(other, start, array, up)
                    mover.land()
                finally:
                    mover.drain()
                    mapper.unmap(mapped, array)

    def _move(self, pieces: _Pieces) -> None:
        with self.origin.channel() as reader, self.to.channel() as writer:
            chunks = self.origin.chunks_of(reader) if self.origin.is_discrete else self.to.chunks_of(writer)
            turn = 0
            while (start := pieces.take()) >= 0:
                chunk = chunks[turn % 2][: min(pieces.size, self.nbytes - start)]
                reader.send(self.source, start, chunk, False)
                reader.land()
                if turn:
                    writer.land()
                writer.send(self.target, start, chunk, True)
                turn += 1
            if turn:
                writer.land()


def _may_map(region: Region) -> bool:
    """While part of an allocation is mapped, what other commands do with the rest is undefined."""
    storage = region.storage
    is_whole = region.nbytes == storage.nbytes and storage.wrapper is None and not storage.memory.is_exposed
    return is_whole and storage.engine.session.maps is not None
