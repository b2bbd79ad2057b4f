"""Contexts: an open device, and the factory of everything on it."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

import numpy as np

from .._base import fork
from .._base.errors import (
    ArgumentError,
    BackendUnavailable,
    DeviceNotFound,
    Error,
    OutOfMemory,
    Unsupported,
)
from .._base.lazy import preload
from .._base.live import Live
from .._base.signature import KernelCode
from .._base.tokens import new_token
from .._base.values import Integers, Timeout, as_layout, describe, seconds
from .._devices import listing
from .._devices.listing import Device
from .._engine import Command, Engine, Operation, QueueOrder
from .._memory.image import as_format
from .._memory.region import Region
from .._ops import snapshots
from .._ops.dispatch import Dispatcher
from .._ops.recording import RECORDINGS, own_recordings
from .._ops.transfers import Transfers, elsewhere
from ..plugin import Capability, DeviceInfo, Foreign, Session, backend_names, load_backend
from .boundary import Boundary
from .buffer import Buffer
from .event import Event, UserEvent, commands_of, finish, new_user_event
from .image import Image, empty_image, to_image, wrap_image
from .pool import Pool
from .queue import Queue
from .resources import Resources

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from .._base.build_stats import BuildStats
    from .compiler import Compiler
    from .kernel import Kernel
    from .program import Program
    from .reduction import Reduction
    from .scan import Scan

_SNAPSHOT_LIMIT = 1 << 20
_PAGE = 4096


def open(selector: str | Device | None = None, *, profiling: bool = False) -> Context:
    """Open the best working device that matches `selector`, else `XBACKEND`, else any. GPUs come first.

    With `profiling`, the events of the default queue have a `profile`.
    """
    if isinstance(selector, Device):
        return _open_device(selector, profiling)
    refusals: list[str] = []
    try:
        for matches in listing.candidates(selector):
            for device in listing.best_first(matches):
                try:
                    return _open_device(device, profiling)
                except ArgumentError:  # not the device's fault
                    raise
                except Exception as error:
                    refusals.append(f"{device.selector} can't be opened: {error}")
    except Error:
        if not refusals:
            raise
    raise DeviceNotFound("\n  ".join(["no matching device works:", *refusals]))


def _open_device(device: Device, profiling: bool) -> Context:
    backend, info = listing.resolve(device)
    return Context(device.backend, info, backend.open(info), profiling=profiling)


def wrap(native: object) -> Context:
    """A context that shares a binding's context or queue. A queue becomes its default queue."""
    for name in backend_names():
        try:
            backend = load_backend(name)
        except BackendUnavailable:
            continue
        if (adopted := backend.adopt(native)) is not None:
            return Context(name, *adopted)
    raise ArgumentError(
        f"no backend knows {describe(native)} as a context or queue; Context.wrap takes the rest"
    )


class Context(Live):
    """An open device. `xbackend.open` makes one; dropping it closes it."""

    def __init__(
        self,
        backend: str,
        info: DeviceInfo,
        session: Session,
        queue: Foreign | None = None,
        *,
        profiling: bool = False,
    ) -> None:
        fork.check()
        self._device = listing.describe(backend, info)
        self._engine = engine = Engine(session, info, self._device.selector)
        self._token = new_token()
        self._resources = resources = Resources(engine, self._token)
        self._pool = Pool(resources.allocator)
        self._dispatcher = Dispatcher(engine)
        self._transfers = Transfers(self, engine, resources.allocator, resources.staging, self._own_kernel)
        self._boundary = Boundary(self)
        self._lazy_compiler: Compiler | None = None
        self._cache: dict[Any, Any] = {}
        self._queue_numbers = itertools.count()
        if queue is None:
            self._queue = self.create_queue(profiling=profiling)
        else:
            self._queue = self._boundary.adopt_queue(queue)
        resources.watch(self)

    @property
    def device(self) -> Device:
        return self._device

    @property
    def queue(self) -> Queue:
        """The default queue, which is in order."""
        return self._queue

    @property
    def pool(self) -> Pool:
        return self._pool

    @property
    def cache(self) -> dict[Any, Any]:
        """Where a library keeps, under its own key, the kernels that it has made for this context."""
        return self._cache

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

    def close(self, timeout: Timeout = None) -> None:
        """Fail unset user events with `ClosedError`, wait for submitted work and callbacks, free memory."""
        self._resources.close(seconds(timeout))

    def create_queue(self, *, out_of_order: bool = False, profiling: bool = False) -> Queue:
        """A queue of its own order. Out of order, only conflicts, `wait_for` and barriers order commands."""
        engine = self._engine
        engine.check()
        if profiling and Capability.PROFILING not in engine.capabilities:
            raise Unsupported(f"{self._device.selector} has no profiling")
        return Queue(self, engine.new_queue(self._queue_name(), bool(out_of_order), bool(profiling)))

    def user_event(self) -> UserEvent:
        return new_user_event(self, self._engine)

    # Memory

    def empty(self, shape: Integers, dtype: DTypeLike, *, host_visible: bool = False) -> Buffer:
        """A buffer with undefined contents. Mapping a `host_visible` one copies nothing, where possible."""
        dimensions, element = as_layout(shape, dtype)
        return Buffer(self._transfers.allocate(dimensions, element, host_visible, True))

    def zeros(
        self,
        shape: Integers,
        dtype: DTypeLike,
        *,
        host_visible: bool = False,
        wait_for: Iterable[Event] | None = (),
    ) -> Buffer:
        """A buffer of zeros. Made inside a recording, it is zero again at that point of each replay."""
        commands, dispatcher = commands_of(wait_for), self._dispatcher
        buffer = self.empty(shape, dtype, host_visible=host_visible)
        dispatcher.initialise(self._transfers.fill_bytes(buffer._region, b"\0"), commands)
        if RECORDINGS and (recording := dispatcher.recording(None)) is not None:
            recording.capture([self._transfers.fill_bytes(buffer._region, b"\0")], commands)
        return buffer

    def to_device(
        self, array: ArrayLike, *, host_visible: bool = False, wait_for: Iterable[Event] | None = ()
    ) -> Buffer:
        """A buffer with a copy of an array, in any layout. The array may change once this returns."""
        source, commands = snapshots.as_array(self._dispatcher, array), commands_of(wait_for)
        region = self._transfers.allocate(source.shape, source.dtype, host_visible, False)
        if commands or not self._transfers.preset(self._dispatcher, region, source):
            self._upload(region, source, commands)
        if RECORDINGS:
            self._note_contents(region)
        return Buffer(region)

    def _upload(self, region: Region, source: NDArray[Any], commands: Sequence[Command]) -> None:
        transfers, dispatcher = self._transfers, self._dispatcher
        # Waiting for the upload spares a copy, which is worth it for a large array that nothing holds back.
        direct = source.nbytes > _SNAPSHOT_LIMIT and source.flags.c_contiguous and not commands
        if direct and self._engine.may_wait() and not snapshots.is_awaited(dispatcher, source):
            finish(dispatcher.initialise(transfers.upload(region, source)))
        else:
            copy, is_private = snapshots.snapshot(dispatcher, source)
            dispatcher.initialise(transfers.upload(region, copy, is_private), commands)

    def _note_contents(self, region: Region) -> None:
        """If a recording changes memory that its block has made with contents, each replay restores them."""
        for recording in own_recordings():
            recording.resets[region.storage.memory] = functools.partial(
                self._restoring, region, recording.engine
            )

    def _restoring(self, region: Region, engine: Engine) -> Operation:
        transfers, saved = self._transfers, self._transfers.temporary(region)
        self._engine.submit(transfers.device_copy(saved, region))
        operation = transfers.device_copy(region, saved)
        return operation if engine is self._engine else elsewhere(transfers, operation)

    def empty_image(
        self, shape: Integers, dtype: DTypeLike, channels: SupportsIndex = 1, normalized: bool = False
    ) -> Image:
        """An image with undefined contents. `shape` leaves the channels out. See docs/images.md."""
        return empty_image(self, shape, as_format(dtype, channels, normalized))

    def to_image(
        self,
        array: ArrayLike | Buffer,
        channels: SupportsIndex = 1,
        normalized: bool = False,
        *,
        wait_for: Iterable[Event] | None = (),
    ) -> Image:
        """An image with a copy of an array or a buffer. With 2 or 4 channels, they are its last axis."""
        return to_image(self, array, channels, normalized, wait_for)

    def from_dlpack(self, x: object, copy: bool | None = None) -> Buffer:
        """A buffer for any DLPack producer. With `copy=None` it shares the memory, if the device can."""
        from . import dlpack

        return dlpack.from_dlpack(self, x, copy)

    def empty_pinned(self, shape: Integers, dtype: DTypeLike) -> NDArray[Any]:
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
        storage = self._resources.pinned.allocate("pinned", nbytes)
        return np.ndarray(dimensions, element, storage.block.on_host(storage.lease))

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

    def elementwise(
        self,
        params: str,
        body: str,
        *,
        preamble: str = "",
        name: str = "elementwise",
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        options: Iterable[str] = (),
    ) -> Kernel:
        """A kernel that runs `body` for each index `i`. See docs/elementwise.md."""
        settings = defines, include_dirs, options
        return self._compiler.primitives().elementwise(params, body, preamble, name, settings)

    def reduction(
        self,
        params: str,
        map: str,
        reduce: str,
        neutral: str | ArrayLike,
        dtype: DTypeLike,
        preamble: str = "",
        *,
        name: str = "reduction",
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        options: Iterable[str] = (),
    ) -> Reduction:
        """Folds `map`, an expression in `i`, with `reduce`, one in `a` and `b`. See docs/reductions.md."""
        primitives, settings = self._compiler.primitives(), (defines, include_dirs, options)
        return primitives.reduction(params, map, reduce, neutral, dtype, preamble, name, settings)

    def scan(
        self,
        params: str,
        map: str,
        reduce: str,
        neutral: str | ArrayLike,
        dtype: DTypeLike,
        store: str,
        segment: str | None = None,
        preamble: str = "",
        *,
        name: str = "scan",
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        options: Iterable[str] = (),
    ) -> Scan:
        """Folds `map` in order, and runs `store` for each `i` with `item` and `before`. See docs/scans.md."""
        primitives, settings = self._compiler.primitives(), (defines, include_dirs, options)
        return primitives.scan(params, map, reduce, neutral, dtype, store, segment, preamble, name, settings)

    @property
    def _compiler(self) -> Compiler:
        if self._lazy_compiler is None:
            self._engine.check()
            self._engine.check_may_wait()
            preload("xbackend._api.compiler")
            from .compiler import Compiler

            made = Compiler(self)
            if self._lazy_compiler is None:
                self._lazy_compiler = made
        return self._lazy_compiler

    def _own_kernel(self, source: str, name: str) -> KernelCode:
        return self.program(source)._module.code(name)

    # Interop

    def wrap(self, native: object, *, shape: Integers | None = None, dtype: DTypeLike | None = None) -> Any:
        """A `Queue`, `Event`, `Buffer` or `Image` for one of the binding's objects, with no copy."""
        image = wrap_image(self, native, shape, dtype)
        return self._boundary.adopt(native, shape, dtype) if image is None else image

    def native(self) -> Any:
        """The binding's context."""
        return self._engine.call(self._engine.interop.export, "context", None)

    def _queue_name(self) -> str:
        return f"queue {next(self._queue_numbers)}"

    def _order_of(self, queue: object) -> QueueOrder:
        if not isinstance(queue, Queue):
            raise ArgumentError(f"queue must be a Queue, not {describe(queue)}")
        if queue._context is not self:
            raise ArgumentError("the queue belongs to another context")
        return queue._order
