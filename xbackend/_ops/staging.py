"""Moves ordinary host memory to and from a discrete device through pinned chunks."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from .._base.errors import OutOfMemory
from .._engine.command import Command, Done, Operation, Times
from .._engine.engine import Engine
from .._memory.pool import Pool
from ..plugin import Bytes, Capability, Handle

_ONE_CHUNK = 2 << 20
_LARGEST_PIECE = 4 << 20  # each piece costs several turns of the GIL
_BUDGET = 64 << 20  # of chunks that pending commands may hold


class Staging:
    def __init__(self, engine: Engine, pinned: Pool) -> None:
        self._engine, self._pinned = engine, pinned
        self._chunks = Pool(engine, _BUDGET, _BUDGET // 2, patient=False)
        self._channels: deque[_Channel] = deque()

    def plan(self, operation: Operation, memory: Handle, offset: int, data: Bytes, up: bool) -> None:
        """Make `operation` carry out the transfer."""
        if data.size <= _ONE_CHUNK:
            try:
                chunk = _pinned_bytes(self._chunks, data.size)
            except OutOfMemory:
                pass
            else:
                self._through_one_chunk(operation, memory, offset, data, up, chunk)
                return
        operation.work = lambda done: _Transfer(self, memory, offset, data, up, done).start()

    def close(self) -> None:
        self._channels.clear()
        self._chunks._close()

    def _through_one_chunk(
        self, operation: Operation, memory: Handle, offset: int, data: Bytes, up: bool, chunk: Bytes
    ) -> None:
        session, then = self._engine.session, operation.finish

        def send(queue: Handle, wait_for: Sequence[Handle]) -> Handle:
            if not up:
                return session.read(queue, memory, offset, chunk, wait_for)
            chunk[:] = data
            return session.write(queue, memory, offset, chunk, wait_for)

        def deliver(command: Command) -> None:
            if command.error is None:
                data[:] = chunk
            if then is not None:
                then(command)

        operation.steps = [send]
        if not up:
            operation.finish, operation.uses_host_early = deliver, False


def _pinned_bytes(pool: Pool, nbytes: int) -> Bytes:
    return np.ndarray(nbytes, np.uint8, pool._lease("pinned", nbytes).memory())


class _Channel:
    """A queue and two chunks: one thread fills or empties one chunk while the device moves the other."""

    def __init__(self, engine: Engine, pinned: Pool) -> None:
        self.profiling = Capability.PROFILING in engine.capabilities
        self.queue = engine.session.create_queue(profiling=self.profiling)
        self.chunks = np.split(_pinned_bytes(pinned, 2 * _LARGEST_PIECE), 2)


class _Transfer:
    """One large transfer. A single thread can't copy as fast as the bus, so several take pieces in turn."""

    def __init__(
        self, staging: Staging, memory: Handle, offset: int, data: Bytes, up: bool, done: Done
    ) -> None:
        self._staging, self._session = staging, staging._engine.session
        self._memory, self._offset, self._data, self._up, self._done = memory, offset, data, up, done
        self._piece = min(max(data.size // (2 * staging._engine.workers.limit), _ONE_CHUNK), _LARGEST_PIECE)
        self._starts = deque(range(0, data.size, self._piece))
        self._lock = threading.Lock()
        self._running = min(staging._engine.workers.limit, len(self._starts))
        self._error: BaseException | None = None
        self._times: list[Times] = []

    def start(self) -> None:
        for _ in range(self._running):
            self._staging._engine.workers.submit(self._work)

    def _work(self) -> None:
        try:
            self._use_channel()
        except Exception as error:
            self._error = self._error or error.with_traceback(None)
            self._starts.clear()
        with self._lock:
            self._running -= 1
            if self._running:
                return
        del self._data
        starts, ends = ([times[key] for times in self._times] for key in ("start", "end"))
        self._done(self._error, {"start": min(starts), "end": max(ends)} if starts else None)

    def _use_channel(self) -> None:
        if not self._starts:
            return
        staging = self._staging
        try:
            channel = staging._channels.pop()
        except IndexError:
            channel = _Channel(staging._engine, staging._pinned)
        flying: deque[tuple[Handle, Bytes, Bytes]] = deque()
        try:
            self._move(channel, flying)
        except Exception:
            self._session.finish(channel.queue)
            raise
        staging._channels.append(channel)

    def _move(self, channel: _Channel, flying: deque[tuple[Handle, Bytes, Bytes]]) -> None:
        session, first, last = self._session, None, None
        send = functools.partial(session.write if self._up else session.read, channel.queue, self._memory)
        for turn, start in enumerate(self._pieces()):
            if len(flying) == 2:
                self._land(flying)
            piece = self._data[start : start + self._piece]
            chunk = channel.chunks[turn % 2][: piece.size]
            if self._up:
                chunk[:] = piece
            # As every other enqueue. A driver that allocates a buffer at first use may do so with no lock.
            with self._staging._engine.lock:
                last = send(self._offset + start, chunk, ())
            first = last if first is None else first
            flying.append((last, piece, chunk))
            session.flush(channel.queue)
        while flying:
            self._land(flying)
        if channel.profiling and first is not None:
            self._times += [session.profile(first), session.profile(last)]

    def _land(self, flying: deque[tuple[Handle, Bytes, Bytes]]) -> None:
        event, piece, chunk = flying[0]
        if self._session.status(event):  # asking keeps the GIL; waiting would have to win it back
            self._session.wait([event])
        flying.popleft()
        if not self._up:
            piece[:] = chunk

    def _pieces(self) -> Iterator[int]:
        while True:
            try:
                yield self._starts.popleft()
            except IndexError:
                return
