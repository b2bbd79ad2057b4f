"""Contexts: an open device, and the factory of everything on it."""

from __future__ import annotations

import itertools
import math
import os
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._base import fork
from .._base.errors import ArgumentError, DeviceNotFound, Error, OutOfMemory, Unsupported
from .._base.live import Live
from .._base.values import as_layout, describe
from .._devices import listing as _devices
from .._devices.listing import Device
from .._engine import lifetime, waiting
from .._engine.engine import Engine
from .._engine.ranges import Ranges
from .._memory.pool import Block, Lease, Pool
from .._memory.storage import Storage
from .._ops.transfers import Transfers
from ..plugin import Capability, DeviceInfo, Foreign, Session
from . import trace as _trace
from .buffer import Buffer
from .event import Event, UserEvent, commands_of, event_for, new_user_event
from .queue import Queue

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from .._base.build_stats import BuildStats
    from .compiler import Compiler
    from .kernel import Kernel
    from .program import Program

_SNAPSHOT_LIMIT = 1 << 20
_PAGE = 4096
_NO_MEMORY = Lease(Block(None, ("device", 0)), None)


def open(selector: str | Device | None = None) -> Context:
    """Open the best working device that matches `selector`, else `XBACKEND`, else any. GPUs come first."""
    if isinstance(selector, Device):
        return _open_device(selector)
    refusals: list[str] = []
    try:
        for matches in _devices.candidates(selector):
            for device in _devices.best_first(matches):
                try:
                    return _open_device(device)
                except ArgumentError:  # not the device's fault
                    raise
                except Exception as error:
                    refusals.append(f"{device.selector} can't be opened: {error}")
    except Error:
        if not refusals:
            raise
    raise DeviceNotFound("\n  ".join(["no matching device works:", *refusals]))


def _open_device(device: Device) -> Context:
    backend, info = _devices.resolve(device)
    return Context(device.backend, info, backend.open(info))


class _Resources:
    """What closing a context releases. It holds no strong reference to the context."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.pool = Pool(engine, engine.info.memory, engine.info.memory // 4)
        self.pinned = Pool(engine, sys.maxsize, 1 << 30, patient=False)
        self.transfers = Transfers(engine, self.pinned)
        self.compiler: weakref.ref[Compiler] | None = None
        engine.reclaim = self.pool._reclaim

    def close(self, timeout: float | None = None) -> None:
        engine = self.engine
        engine.refuse_new_work()
        if self.compiler is not None and (compiler := self.compiler()) is not None:
            compiler.close()
        engine.drain(timeout)
        engine.stop_threads()
        if lifetime.unregister(engine):
            self.transfers.close()
            self.pool._close()
            self.pinned._close()
            engine.session.close()


class Context(Live):
    """An open device. `xbackend.open` makes one; dropping it closes it."""

    def __init__(
        self, backend: str, info: DeviceInfo, session: Session, queue: Foreign | None = None
    ) -> None:
        fork.check()
        self._device = _devices.describe(backend, info)
        self._engine = engine = Engine(session, info, self._device.selector)
        self._resources = resources = _Resources(engine)
        self._transfers = resources.transfers
        self._lazy_compiler: Compiler | None = None
        self._queue_numbers = itertools.count()
        self._shared: Any = None
        """The interop module's record of what crossed the boundary."""
        lifetime.register(self, engine, resources.close)
        _trace.attach(engine)
        from . import interop as _interop

        self._queue = self.create_queue() if queue is None else _interop.adopt_queue(self, queue)
        for name in info.array_protocols:
            _interop.offer_array_protocol(name)

    @property
    def device(self) -> Device:
        return self._device

    @property
    def queue(self) -> Queue:
        """The default queue, which is in order."""
        return self._queue

    @property
    def pool(self) -> Pool:
        return self._resources.pool

    @property
    def build_stats(self) -> BuildStats:
        """How many kernels were compiled, and how many came from the disk cache."""
        return self._compiler.stats

    def __repr__(self) -> str:
        return f"<Context on {self._device.selector}{', closed' if self._engine.closed else ''}>"

    def __enter__(self) -> Self:
        self._engine.check()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self, timeout: float | None = None) -> None:
        """Fail unset user events with `ClosedError`, wait for submitted work and callbacks, free memory."""
        waiting.seconds(timeout)
        if not self._engine.forked:
            self._resources.close(timeout)

    def create_queue(self, *, out_of_order: bool = False, profiling: bool = False) -> Queue:
        """A queue of its own order. Out of order, only conflicts, `wait_for` and barriers order commands."""
        engine = self._engine
        with engine.lock:
            engine.check()
            if profiling and Capability.PROFILING not in engine.capabilities:
                raise Unsupported(f"{self._device.selector} has no profiling")
            name = f"queue {next(self._queue_numbers)}"
            lane = engine.new_lane(name, out_of_order=bool(out_of_order), profiling=bool(profiling))
            return Queue(self, engine.new_stream(lane, out_of_order=bool(out_of_order)))

    def user_event(self) -> UserEvent:
        return new_user_event(self, self._engine)

    # Memory

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike, *, host_visible: bool = False) -> Buffer:
        """A buffer with undefined contents. Mapping a `host_visible` one copies nothing, where possible."""
        engine = self._engine
        engine.check()
        dimensions, element = as_layout(shape, dtype)
        nbytes = math.prod(dimensions) * element.itemsize
        kind = "shared" if host_visible and Capability.SHARED_MEMORY in engine.capabilities else "device"
        lease = self._resources.pool._lease(kind, nbytes) if nbytes else _NO_MEMORY
        ranges = Ranges(nbytes, engine)
        buffer = Buffer(self, Storage(lease, ranges, 0, nbytes), 0, dimensions, element)
        if nbytes:
            buffer._segment = segment = ranges.whole()
            segment.handle, segment.lane = lease.block.handle, self._queue._stream.lane
        return buffer

    def zeros(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        *,
        host_visible: bool = False,
        wait_for: Iterable[Event] = (),
    ) -> Buffer:
        commands = commands_of(self._engine, wait_for)
        buffer = self.empty(shape, dtype, host_visible=host_visible)
        self._engine.enqueue(self._transfers.fill_bytes(buffer, b"\0"), commands)
        return buffer

    def to_device(
        self, array: ArrayLike, *, host_visible: bool = False, wait_for: Iterable[Event] = ()
    ) -> Buffer:
        """A buffer with a copy of an array, in any layout. The array may change once this returns."""
        engine, transfers = self._engine, self._transfers
        source, commands = transfers.host_array(array), commands_of(engine, wait_for)
        buffer = self.empty(source.shape, source.dtype, host_visible=host_visible)
        # Waiting for the upload spares a copy, which is worth it for a large array that nothing holds back.
        direct = source.nbytes > _SNAPSHOT_LIMIT and source.flags.c_contiguous and not commands
        if direct and not transfers.is_awaited(source):
            event_for(engine, engine.enqueue(transfers.upload(buffer, source))).wait()
        else:
            engine.enqueue(transfers.upload(buffer, transfers.snapshot(source)), commands)
        return buffer

    def empty_pinned(self, shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """A numpy array that the device reads and writes at full speed. It outlives the context."""
        self._engine.check()
        dimensions, element = as_layout(shape, dtype)
        nbytes = math.prod(dimensions) * element.itemsize
        if nbytes > self._device.max_alloc:
            raise OutOfMemory(f"{nbytes} bytes is over the device's limit of {self._device.max_alloc}")
        if not nbytes or Capability.UNIFIED_MEMORY in self._engine.capabilities:
            if nbytes < 16 * _PAGE:
                return np.empty(dimensions, element)
            # Transfers are a memcpy here, which some processors run 4 times slower when the target's offset
            # in its page is just past the source's. Buffers start near a page's start, so start midway.
            padded = np.empty(nbytes + _PAGE, np.uint8)
            return np.ndarray(dimensions, element, padded, (_PAGE // 2 - padded.ctypes.data) % _PAGE)
        return np.ndarray(dimensions, element, self._resources.pinned._lease("pinned", nbytes).memory())

    # Programs

    def program(
        self,
        source: str | os.PathLike[str],
        *,
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        options: Iterable[str] = (),
    ) -> Program:
        """OpenCL C: a `str` is the text, a `Path` is a file. Each kernel is compiled when first used."""
        return self._compiler.program(source, defines, include_dirs, options)

    def program_from_spirv(self, data: bytes) -> Program:
        return self._compiler.program_from_spirv(data)

    def elementwise(self, params: str, body: str, *, preamble: str = "") -> Kernel:
        """A kernel that runs `body` for each index `i`, by default of the first buffer that it writes."""
        return self._compiler.elementwise(params, body, preamble)

    @property
    def _compiler(self) -> Compiler:
        if self._lazy_compiler is None:
            from .compiler import Compiler

            with self._engine.lock:
                self._engine.check()
                if self._lazy_compiler is None:
                    self._lazy_compiler = Compiler(self)
                    self._resources.compiler = weakref.ref(self._lazy_compiler)
        return self._lazy_compiler

    # Interop

    def wrap(
        self, native: object, *, shape: int | Sequence[int] | None = None, dtype: DTypeLike | None = None
    ) -> Any:
        """A `Queue`, `Event` or `Buffer` for one of the binding's objects, with no copy."""
        from .interop import adopt

        return adopt(self, native, shape, dtype)

    def native(self) -> Any:
        """The binding's context."""
        self._engine.check()
        return self._engine.session.export("context", None)

    def _queue_for(self, queue: object) -> Queue:
        self._engine.check()
        if queue is None:
            return self._queue
        if not isinstance(queue, Queue):
            raise ArgumentError(f"queue must be a Queue, not {describe(queue)}")
        if queue._context is not self:
            raise ArgumentError("the queue belongs to another context")
        return queue
