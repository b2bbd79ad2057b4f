"""An OpenCL context on one device."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from xbackend import ArgumentError, ClosedError
from xbackend.plugin import (
    Bytes,
    Capability,
    DeviceInfo,
    Foreign,
    Handle,
    Kernel,
    Session,
    Translator,
    keep_signal_handlers,
)
from xbackend_khronos import drivers, signals
from xbackend_khronos.host_help import IntelHostHelp

from . import _capi, _programs
from ._capi import translate, translated
from ._devices import describe
from ._images import OpenCLImages
from ._interop import OpenCLInterop
from ._kernel import OpenCLKernel
from ._native_events import OpenCLNativeEvents
from ._transfers import MAP_FLAGS, OpenCLMaps, OpenCLRects

_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
_BYTE = np.dtype(np.uint8)
_COPIED = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
_PAGE = 4096


# The public functions spend microseconds choosing these. `_loading` checks them when the plugin is loaded.
_binding: Any = cl._cl
_write, _read = _binding._enqueue_write_buffer, _binding._enqueue_read_buffer
_copy, _fill = _binding._enqueue_copy_buffer, _binding._enqueue_fill_buffer
_marker, _barrier = _binding._enqueue_marker_with_wait_list, _binding._enqueue_barrier_with_wait_list


class _Pinned:
    """A buffer in host memory, mapped for as long as it lives."""

    def __init__(self, context: cl.Context, queue: cl.CommandQueue, nbytes: int) -> None:
        self.buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        self.array: Any = cl.enqueue_map_buffer(queue, self.buffer, MAP_FLAGS["rw"], 0, (nbytes,), _BYTE)[0]


class _Queue(cl.CommandQueue):
    """A queue that can be referred to weakly."""


def _is_in_order(queue: cl.CommandQueue) -> bool:
    return not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


class OpenCLSession(Session):
    host_help: IntelHostHelp | None

    @translated
    def __init__(self, info: DeviceInfo, context: cl.Context | None = None) -> None:
        self.device: cl.Device = info.handle
        with keep_signal_handlers():
            self._context: cl.Context | None = cl.Context([self.device]) if context is None else context
        signals.opened(info.nickname, info.kind)
        self._kind = info.kind
        self.maps, self.interop = OpenCLMaps(), OpenCLInterop(self)
        self.native_events = OpenCLNativeEvents(self)
        if Capability.IMAGES in info.capabilities:
            self.images = OpenCLImages(self, info.nickname)
        if Capability.BINARIES in info.capabilities:
            self.binaries = _programs.OpenCLBinaries(self)
        if info.nickname != "rusticl":  # some of its releases move the wrong bytes
            self.rects = OpenCLRects()
        if drivers.works_on_waiting_threads(info.nickname, info.kind):
            self.host_help = IntelHostHelp(self, _is_in_order)

    @property
    def context(self) -> cl.Context:
        if self._context is None:
            raise ClosedError("the context is closed")
        return self._context

    @functools.cached_property
    def _pinning_queue(self) -> cl.CommandQueue:
        return cl.CommandQueue(self.context, self.device)

    @translated
    def allocate(self, nbytes: int) -> Handle:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)

    def allocate_from(self, source: Bytes) -> Handle:
        try:
            return cl.Buffer(self.context, _COPIED, 0, source)
        except cl.Error as error:
            raise translate(error) from None

    @translated
    def allocate_pinned(self, nbytes: int) -> tuple[Handle, Bytes]:
        pinned = _Pinned(self.context, self._pinning_queue, nbytes)
        return pinned, pinned.array

    @translated
    def allocate_shared(self, nbytes: int) -> tuple[Handle, Bytes]:
        # Drivers use the host's bytes in place only if they are aligned.
        padded = np.empty(nbytes + _PAGE, np.uint8)
        array = padded[-padded.ctypes.data % _PAGE :][:nbytes]
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=array), array

    @translated
    def view(self, memory: Handle, offset: int, nbytes: int) -> Handle:
        return memory.get_sub_region(offset, nbytes)

    @translated
    def free(self, memory: Handle) -> None:
        if isinstance(memory, _Pinned):
            mapping = memory.array.base
            cl.wait_for_events([mapping.release()])
            keep = cl.Buffer.from_int_ptr(memory.buffer.int_ptr)  # the mapping holds a reference too
            memory.buffer.release()
            del memory.array, mapping
            memory = keep
        _capi.release(memory)

    @translated
    def create_queue(self, *, out_of_order: bool = False, profiling: bool = False) -> Handle:
        flags: Any = cl.command_queue_properties
        properties = flags.OUT_OF_ORDER_EXEC_MODE_ENABLE * out_of_order | flags.PROFILING_ENABLE * profiling
        if not out_of_order or self.host_help is None:
            return cl.CommandQueue(self.context, self.device, properties)
        queue = _Queue(self.context, self.device, properties)
        self.host_help.release_late(queue, cl.CommandQueue.from_int_ptr(queue.int_ptr))
        return queue

    # The everyday commands translate errors themselves, which spares a call.

    def write(
        self, queue: Handle, memory: Handle, offset: int, source: Bytes, wait_for: Sequence[Handle]
    ) -> Handle:
        try:
            return _write(queue, memory, source, offset, wait_for or None, False)
        except cl.Error as error:
            raise translate(error) from None

    def read(
        self, queue: Handle, memory: Handle, offset: int, target: Bytes, wait_for: Sequence[Handle]
    ) -> Handle:
        try:
            return _read(queue, memory, target, offset, wait_for or None, False)
        except cl.Error as error:
            raise translate(error) from None

    def copy(
        self,
        queue: Handle,
        target: Handle,
        target_offset: int,
        source: Handle,
        source_offset: int,
        nbytes: int,
        wait_for: Sequence[Handle],
    ) -> Handle:
        try:
            return _copy(queue, source, target, nbytes, source_offset, target_offset, wait_for or None)
        except cl.Error as error:
            raise translate(error) from None

    def fill(
        self,
        queue: Handle,
        memory: Handle,
        offset: int,
        nbytes: int,
        pattern: bytes,
        wait_for: Sequence[Handle],
    ) -> Handle:
        try:
            return _fill(queue, memory, pattern, offset, nbytes, wait_for or None)
        except cl.Error as error:
            raise translate(error) from None

    def marker(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        try:
            return _marker(queue, wait_for or None)
        except cl.Error as error:
            raise translate(error) from None

    def barrier(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        try:
            return _barrier(queue, wait_for or None)
        except cl.Error as error:
            raise translate(error) from None

    def flush(self, queue: Handle) -> None:
        try:
            queue.flush()
        except cl.Error as error:
            raise translate(error) from None

    @translated
    def finish(self, queue: Handle) -> None:
        queue.finish()

    def wait(self, events: Sequence[Handle]) -> None:
        try:
            cl.wait_for_events(events)
        except cl.Error as error:
            raise translate(error) from None

    def status(self, event: Handle) -> int:
        try:
            return event.get_info(_STATUS)  # type: ignore[no-any-return]
        except cl.Error as error:
            raise translate(error) from None

    @translated
    def profile(self, event: Handle) -> Mapping[str, int]:
        return {
            name: event.get_profiling_info(getattr(cl.profiling_info, name.upper()))
            for name in ("queued", "submit", "start", "end")
        }

    @translated
    def build(self, source: str, options: Sequence[str]) -> Handle:
        return _programs.from_source(self.context, self.device, source, options)

    @translated
    def build_spirv(self, module: bytes, options: Sequence[str]) -> Handle:
        return _programs.from_spirv(self.context, self.device, module, options)

    def translator(self, extensions: Collection[str]) -> Translator:
        from xbackend_khronos import translators

        return translators.find(self._kind, extensions)

    @translated
    def build_log(self, program: Handle) -> str:
        return _programs.build_log(program, self.device)

    @translated
    def kernel(self, program: Handle, name: str) -> Kernel:
        return OpenCLKernel(program, name, self.device)

    def close(self) -> None:
        """Release the context now, since on a GPU it takes hundreds of megabytes."""
        if self.host_help is not None:
            self.host_help.close()
        self._context = None
        vars(self).pop("_pinning_queue", None)


@translated
def adopt_context(native: object) -> tuple[DeviceInfo, Session, Foreign | None] | None:
    if isinstance(native, cl.CommandQueue):
        session = OpenCLSession(info := describe(native.device), native.context)
        return info, session, OpenCLInterop(session).adopt(native)
    if not isinstance(native, cl.Context):
        return None
    if len(native.devices) != 1:
        raise ArgumentError("this pyopencl context has several devices; wrap a queue of the one to use")
    info = describe(native.devices[0])
    return info, OpenCLSession(info, native), None
