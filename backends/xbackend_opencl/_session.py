"""An OpenCL context on one device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from xbackend import ArgumentError, ClosedError
from xbackend.plugin import Bytes, DeviceInfo, EventOrigin, Foreign, Handle, Kernel, Session, Size

from . import _capi, _interop, _programs
from ._capi import translate, translated
from ._devices import describe
from ._images import OpenCLImages
from ._kernel import OpenCLKernel

_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
_BYTE = np.dtype(np.uint8)
_MAP_FLAGS: dict[str, Any] = {
    "r": cl.map_flags.READ,
    "w": cl.map_flags.WRITE_INVALIDATE_REGION,
    "rw": cl.map_flags.READ | cl.map_flags.WRITE,
}
_COPIED = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
_PAGE = 4096


# The public functions spend microseconds choosing these. `_private` checks them when the plugin is loaded.
_binding: Any = cl._cl
_write, _read = _binding._enqueue_write_buffer, _binding._enqueue_read_buffer
_copy, _fill = _binding._enqueue_copy_buffer, _binding._enqueue_fill_buffer


class _Pinned:
    """A buffer in host memory, mapped for as long as it lives."""

    def __init__(self, context: cl.Context, queue: cl.CommandQueue, nbytes: int) -> None:
        self.buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        self.array: Any = cl.enqueue_map_buffer(queue, self.buffer, _MAP_FLAGS["rw"], 0, (nbytes,), _BYTE)[0]


def _origin(layout: tuple[int, int, int]) -> tuple[int, int, int]:
    """An offset as a column, a row and a slice. Some drivers refuse a column beyond the row's pitch."""
    slices, rest = divmod(layout[0], layout[2])
    return rest % layout[1], rest // layout[1], slices


class OpenCLSession(OpenCLImages, Session):
    @translated
    def __init__(self, device: cl.Device, context: cl.Context | None = None) -> None:
        self.device = device
        self._context: cl.Context | None = cl.Context([device]) if context is None else context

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
        return cl.CommandQueue(self.context, self.device, properties)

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

    @translated
    def launch_at(
        self,
        queue: Handle,
        kernel: Kernel,
        global_offset: Size,
        global_size: Size,
        local_size: Size | None,
        wait_for: Sequence[Handle],
    ) -> Handle:
        assert isinstance(kernel, OpenCLKernel)
        return cl.enqueue_nd_range_kernel(
            queue, kernel.native, global_size, local_size, global_offset, wait_for
        )

    @translated
    def copy_rect(
        self,
        queue: Handle,
        target: Handle,
        target_layout: tuple[int, int, int],
        source: Handle,
        source_layout: tuple[int, int, int],
        size: tuple[int, int, int],
        wait_for: Sequence[Handle],
    ) -> Handle:
        origins, pitches = (
            (_origin(source_layout), _origin(target_layout)),
            (source_layout[1:], target_layout[1:]),
        )
        return _binding._enqueue_copy_buffer_rect(queue, source, target, *origins, size, *pitches, wait_for)

    @translated
    def write_rect(
        self,
        queue: Handle,
        memory: Handle,
        layout: tuple[int, int, int],
        source: Bytes,
        size: tuple[int, int, int],
        wait_for: Sequence[Handle],
    ) -> Handle:
        return _binding._enqueue_write_buffer_rect(
            queue, memory, source, _origin(layout), (0, 0, 0), size, layout[1:], None, wait_for, False
        )

    @translated
    def read_rect(
        self,
        queue: Handle,
        memory: Handle,
        layout: tuple[int, int, int],
        target: Bytes,
        size: tuple[int, int, int],
        wait_for: Sequence[Handle],
    ) -> Handle:
        return _binding._enqueue_read_buffer_rect(
            queue, memory, target, _origin(layout), (0, 0, 0), size, layout[1:], None, wait_for, False
        )

    @translated
    def marker(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return cl.enqueue_marker(queue, wait_for)

    @translated
    def barrier(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return cl.enqueue_barrier(queue, wait_for)

    @translated
    def map(
        self, queue: Handle, memory: Handle, offset: int, nbytes: int, mode: str, wait_for: Sequence[Handle]
    ) -> tuple[Bytes, Handle]:
        mapped: Any = cl.enqueue_map_buffer(
            queue, memory, _MAP_FLAGS[mode], offset, (nbytes,), _BYTE, "C", None, wait_for, False
        )
        return mapped[0], mapped[1]

    @translated
    def unmap(self, queue: Handle, memory: Handle, array: Bytes, wait_for: Sequence[Handle]) -> Handle:
        mapping: Any = array.base
        return mapping.release(queue, wait_for)

    def flush(self, queue: Handle) -> None:
        try:
            queue.flush()
        except cl.Error as error:
            raise translate(error) from None

    @translated
    def finish(self, queue: Handle) -> None:
        queue.finish()

    @translated
    def wait(self, events: Sequence[Handle]) -> None:
        cl.wait_for_events(events)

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

    @translated
    def build_log(self, program: Handle) -> str:
        return _programs.build_log(program, self.device)

    @translated
    def binary(self, program: Handle) -> bytes:
        return _programs.binary(program, self.device)

    @translated
    def build_binary(self, binary: bytes, options: Sequence[str]) -> Handle:
        return _programs.from_binary(self.context, self.device, binary, options)

    @translated
    def kernel(self, program: Handle, name: str) -> Kernel:
        return OpenCLKernel(program, name, self.device)

    def _stop_holding_the_gil(self) -> None:
        """Slower, but a driver that blocks on a user event or a callback then stops no other thread."""
        vars(self).update(status=_capi.status, flush=_capi.flush)

    @translated
    def user_event(self) -> Handle:
        self._stop_holding_the_gil()
        return cl.UserEvent(self.context)

    def set_user_event(self, event: Handle, status: int) -> None:
        _capi.set_user_event(event, status)

    def set_callback(self, event: Handle, status: int, callback: Callable[[Handle, int], None]) -> None:
        self._stop_holding_the_gil()
        _capi.set_callback(event, status, callback)

    @translated
    def event_origin(self, event: Handle) -> EventOrigin:
        return _capi.event_origin(event)

    @translated
    def adopt(self, native: object) -> Foreign | None:
        return _interop.adopt(self.context, self.device, native)

    @translated
    def export(self, kind: str, handle: Handle, offset: int = 0, nbytes: int = 0) -> object:
        if kind == "memory":
            return _interop.export_memory(self.device, handle, offset, nbytes)
        return self.context if kind == "context" else handle

    def close(self) -> None:
        """A GPU's context takes hundreds of megabytes, so it must not wait for the garbage collector."""
        self._context = None
        vars(self).pop("_pinning_queue", None)


@translated
def adopt_context(native: object) -> tuple[DeviceInfo, Session, Foreign | None] | None:
    if isinstance(native, cl.CommandQueue):
        session = OpenCLSession(native.device, native.context)
        return describe(native.device), session, session.adopt(native)
    if not isinstance(native, cl.Context):
        return None
    if len(native.devices) != 1:
        raise ArgumentError("this pyopencl context has several devices; wrap a queue of the one to use")
    return describe(native.devices[0]), OpenCLSession(native.devices[0], native), None
