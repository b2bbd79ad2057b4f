"""Turns copies and fills into operations."""

from __future__ import annotations

import ctypes
import functools
import time
import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._api.buffer import Buffer
from .._api.event import Event, event_for
from .._base.errors import ArgumentError
from .._base.values import as_dtype, describe, scalar_bytes
from .._engine.command import GHOST, NO_LANE, Access, Command, Direct, Done, Operation, Step, Stream
from .._engine.engine import Engine
from .._memory.pool import Lease, Pool
from ..plugin import Bytes, Capability, Handle
from .staging import Staging

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BYTE = np.dtype(np.uint8)
_BRIEF = 256 << 10
_UNSTAGED = 16 << 10  # drivers copy this much into the command itself


class Transfers:
    def __init__(self, engine: Engine, pinned: Pool) -> None:
        self._engine, self._session = engine, engine.session
        self._write, self._read, self._copy = engine.session.write, engine.session.read, engine.session.copy
        unified = Capability.UNIFIED_MEMORY in engine.capabilities
        self._staging = None if unified else Staging(engine, pinned)

    @staticmethod
    def host_array(value: object) -> NDArray[Any]:
        """An array in native byte order, from anything that numpy accepts."""
        if isinstance(value, Buffer):
            raise ArgumentError("expected a host array, not a Buffer; queue.copy copies between buffers")
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ArgumentError(f"can't make an array of {describe(value)}: {error}") from None
        as_dtype(array.dtype)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    @staticmethod
    def check_match(target: Buffer | NDArray[Any], source: Buffer | NDArray[Any]) -> None:
        if target.nbytes != source.nbytes or target.dtype != source.dtype:
            raise ArgumentError(
                f"can't copy {source.size} elements of {source.dtype} to {target.size} of {target.dtype}: "
                "the dtype and the size must be equal"
            )

    def close(self) -> None:
        if self._staging is not None:
            self._staging.close()

    def nothing(self, label: str) -> Operation:
        return Operation(label, [self._session.marker])

    def direct(
        self, stream: Stream, buffer: Buffer, array: NDArray[Any], up: bool, queued: bool
    ) -> Event | None:
        """Send a checked transfer straight to the stream's lane, if it has nothing else to wait for.

        One that is not `queued` only borrows the lane, so it must not find other work there.
        """
        engine, segment = self._engine, buffer._segment
        if segment.owner is not engine or (self._staging is not None and not _is_pinned(array)):
            return None
        data = _bytes(array)
        start = _address(data)
        with engine.lock:
            lane = stream.direct
            if lane is NO_LANE or not (segment.lane is lane or segment.claim(lane, engine)):
                return None
            pending = lane.pending
            if not queued and (
                lane.shared or data.size > _BRIEF or (pending and pending[-1] is not segment.writer)
            ):
                return None
            host = engine.host.exactly(start, start + data.size)
            if host is None or not (host.lane is lane or host.claim(lane, engine)):
                return None
            try:
                call = self._write if up else self._read
                native = call(lane.native, buffer._storage.block.handle, buffer._offset, data, ())
            except Exception:
                return None  # the general path tries again, and records the failure
            read, written = (host, segment) if up else (segment, host)
            read.reader = written.writer = command = engine.sent_directly(
                Command(), lane, native, (_UPLOAD if up else _DOWNLOAD, data, buffer, read.writer)
            )
            if queued:
                stream.fence = command
        return event_for(engine, command)

    def upload(self, buffer: Buffer, array: NDArray[Any], *, tracked: bool = True) -> Operation:
        """`tracked=False` is for a map, which records the buffer's access itself, and owns the array."""
        return self._transfer(buffer, array, True, tracked)

    def download(self, array: NDArray[Any], buffer: Buffer, *, tracked: bool = True) -> Operation:
        return self._transfer(buffer, array, False, tracked)

    def _transfer(self, buffer: Buffer, array: NDArray[Any], up: bool, tracked: bool) -> Operation:
        nbytes = buffer._nbytes
        label = f"an upload of {nbytes} bytes" if up else f"a download of {nbytes} bytes"
        accesses = buffer._accesses("w" if up else "r") if tracked else []
        if not nbytes:
            return self.nothing(label)
        data = _bytes(array)
        if tracked:
            accesses.insert(0 if up else 1, self._host_access(data, "r" if up else "w"))
        memory, offset = buffer._storage.block.handle, buffer._offset
        operation = Operation(label, (), accesses, (buffer, array))
        operation.brief = nbytes <= _BRIEF
        if tracked and not up:
            operation.finish = functools.partial(_note_failed_download, data)
        if self._staging is not None and not _is_pinned(array):
            # Ordinary memory is slow on a discrete device, and its driver may block until it has copied it.
            operation.uses_host_early, operation.plain = True, False
            if nbytes > _UNSTAGED:
                self._staging.plan(operation, memory, offset, data, up)
                return operation
        operation.steps = [self._step(memory, offset, data, up)]
        return operation

    def _step(self, memory: Handle, offset: int, data: Bytes, up: bool) -> Step:
        return _Call((self._write if up else self._read, memory, offset, data))

    def copy_step(self, target: Buffer, source: Buffer) -> Step:
        to, origin = target._storage.block.handle, source._storage.block.handle
        return _Call((self._copy, to, target._offset, origin, source._offset, source._nbytes))

    def device_copy(self, target: Buffer, source: Buffer) -> Operation:
        label = f"a copy of {source._nbytes} bytes"
        accesses = source._accesses("r") + target._accesses("w")
        if not accesses:
            return self.nothing(label)
        route = [source, target]
        if (
            target._storage.ranges is source._storage.ranges
            and abs(target._offset - source._offset) < source._nbytes
        ):
            route.insert(1, source._context.empty(source._nbytes, np.uint8))  # drivers refuse an overlap
        steps = [self.copy_step(route[i + 1], route[i]) for i in range(len(route) - 1)]
        return Operation(label, steps, accesses, route)

    def host_copy(self, target: NDArray[Any], source: NDArray[Any]) -> Operation:
        """`target` is contiguous."""
        label = f"a host copy of {source.nbytes} bytes"
        if not source.nbytes:
            return self.nothing(label)
        data = _bytes(target)

        def copy(done: Done) -> None:
            start = time.perf_counter_ns()
            np.copyto(target.reshape(source.shape), source)
            done(None, {"start": start, "end": time.perf_counter_ns()})

        operation = Operation(label, (), [self._host_access(source, "r"), self._host_access(data, "w")])
        operation.work = lambda done: self._engine.workers.submit(functools.partial(copy, done))
        operation.finish = functools.partial(_note_failed_download, data)
        operation.plain = False
        return operation

    def is_awaited(self, array: NDArray[Any]) -> bool:
        """Whether a command has yet to write the array, or has failed to."""
        if not array.nbytes:
            return False
        with self._engine.lock:
            ranges, start, stop, mode = self._host_access(array, "r")
            return any(c.state < GHOST or ranges.poisons(c) for c in ranges.conflicts(start, stop, mode))

    def snapshot(self, array: NDArray[Any]) -> NDArray[Any]:
        """A contiguous copy, taken now or, if commands are writing the array, after them."""
        if not self.is_awaited(array):
            return array.copy(order="C")
        copy = np.empty(array.shape, array.dtype)
        self._engine.enqueue(self.host_copy(copy, array))
        return copy

    def fill(self, buffer: Buffer, value: object) -> Operation:
        try:
            return self.fill_bytes(buffer, scalar_bytes(value, buffer._dtype))
        except ValueError as error:
            raise ArgumentError(
                f"can't fill a buffer of {buffer._dtype} with {describe(value)}: {error}"
            ) from None

    def fill_bytes(self, buffer: Buffer, element: bytes) -> Operation:
        nbytes, offset, memory = buffer._nbytes, buffer._offset, buffer._storage.block.handle
        label, accesses = f"a fill of {nbytes} bytes", buffer._accesses("w")
        if not accesses:
            return self.nothing(label)
        for size in (16, 8, 4, 2, 1):  # wide patterns are the fastest
            pattern = (element * 16)[:size]
            if offset % size == 0 == nbytes % size and pattern * len(element) == element * size:
                break
        else:
            return Operation(label, self._doubling_steps(buffer, element), accesses, buffer)

        def fill(queue: Handle, wait_for: Sequence[Handle]) -> Handle:
            return self._session.fill(queue, memory, offset, nbytes, pattern, wait_for)

        operation = Operation(label, [fill], accesses, buffer)
        operation.brief = nbytes <= _BRIEF
        return operation

    def _doubling_steps(self, buffer: Buffer, element: bytes) -> list[Step]:
        """For an element that drivers can't repeat: upload a few, then keep doubling them."""
        raw = Buffer(buffer._context, buffer._storage, buffer._offset, (buffer._nbytes,), np.dtype(np.uint8))
        seed = np.frombuffer(element * min(buffer.size, max(1, _UNSTAGED // len(element))), np.uint8)
        steps, filled = [self._step(raw._storage.block.handle, raw._offset, seed, True)], seed.size
        while filled < raw._nbytes:
            target = raw[filled : 2 * filled]
            steps.append(self.copy_step(target, raw[: target._nbytes]))
            filled *= 2
        return steps

    def _host_access(self, array: NDArray[Any], mode: str) -> Access:
        if array.flags.c_contiguous:
            start = _address(array)
            return self._engine.host, start, start + array.nbytes, mode
        return self._engine.host, *np.lib.array_utils.byte_bounds(array), mode


class _Call(tuple[Any, ...]):
    """A step, as a method and its arguments. It is one object for the garbage collector to visit."""

    __slots__ = ()

    def __call__(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return self[0](queue, *self[1:], wait_for)


def _bytes(array: NDArray[Any]) -> Bytes:
    return array.ravel().view(_BYTE)


def _address(array: Any) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # a third of the time of the line below
    except (TypeError, ValueError):  # read-only, or a dtype such as datetime64
        return int(array.ctypes.data)


def _root(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _is_pinned(array: NDArray[Any]) -> bool:
    return isinstance(getattr(_root(array).base, "lease", None), Lease)


def _note_failed_download(data: Bytes, command: Command) -> None:
    if command.error is not None:
        command.left_stale = _staleness(data, command)


def _staleness(data: Bytes, command: Command) -> Callable[[], bool]:
    """An array is stale until the user hears of the failure, changes the bytes, or drops it."""
    root, failed = weakref.ref(_root(data)), weakref.ref(command)
    described, checksum = data.__array_interface__, zlib.crc32(data.data)

    class Borrowed:
        __array_interface__ = described

    def is_stale() -> bool:
        alive, command = root(), failed()
        if alive is None or command is None or command.reported:
            return False
        return zlib.crc32(np.asarray(Borrowed()).data) == checksum

    return is_stale


def _note_aborted_download(command: Command, data: Bytes, *rest: object) -> None:
    command.left_stale = _staleness(data, command)


_UPLOAD, _DOWNLOAD = Direct("an upload"), Direct("a download", _note_aborted_download)
