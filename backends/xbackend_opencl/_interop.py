"""Translates to and from the objects of pyopencl programs."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from xbackend import ArgumentError, Unsupported
from xbackend.plugin import Foreign, Handle, Interop, Sharing

from ._capi import OpenDevice, translated


class OpenCLInterop(Interop):
    def __init__(self, session: OpenDevice) -> None:
        self._session = session

    @translated
    def adopt(self, native: object) -> Foreign | None:
        return _adopt(self._session.context, self._session.device, native)

    @translated
    def export(
        self, kind: str, handle: Handle, offset: int = 0, nbytes: int = 0, sharing: Sharing | None = None
    ) -> object:
        if kind == "memory":
            read_only = sharing is not None and sharing.read_only
            return _export_memory(self._session.device, handle, offset, nbytes, read_only)
        return self._session.context if kind == "context" else handle

    def why_no_gates(self) -> str:
        return ""

    @translated
    def gate(self) -> tuple[Handle, Callable[[], object]]:
        event = cl.UserEvent(self._session.context)
        return event, functools.partial(_complete, event)


@translated
def _complete(event: cl.UserEvent) -> None:
    event.set_status(cl.command_execution_status.COMPLETE)


def _adopt(context: cl.Context, device: cl.Device, native: Any) -> Foreign | None:
    if isinstance(native, cl.CommandQueue):
        _check_context(context, native.context, "queue")
        if native.device != device:
            raise ArgumentError("this pyopencl queue is for another device")
        flags = cl.command_queue_properties
        return Foreign(
            "queue",
            native,
            out_of_order=bool(native.properties & flags.OUT_OF_ORDER_EXEC_MODE_ENABLE),
            profiling=bool(native.properties & flags.PROFILING_ENABLE),
        )
    if isinstance(native, cl.Event):
        if (queue := native.command_queue) is not None:
            queue.flush()
        return Foreign("event", native, user_event=queue is None)
    if isinstance(native, cl.MemoryObjectHolder):
        return _memory(context, native, 0, native.size)
    arrays = sys.modules.get("pyopencl.array")
    if arrays is not None and isinstance(native, arrays.Array):
        return _array(context, native)
    return None


def _export_memory(device: cl.Device, memory: Any, offset: int, nbytes: int, read_only: bool) -> object:
    if offset == 0 and nbytes == memory.size and read_only == _is_read_only(memory):
        return memory
    if offset % (alignment := device.mem_base_addr_align // 8):
        raise Unsupported(f"an OpenCL sub-buffer must start at a multiple of {alignment} bytes")
    return memory.get_sub_region(offset, nbytes, cl.mem_flags.READ_ONLY if read_only else 0)


def _array(context: cl.Context, array: Any) -> Foreign:
    if not array.flags.c_contiguous:
        raise ArgumentError("only a C-contiguous pyopencl array can be wrapped")
    if not isinstance(array.base_data, cl.MemoryObjectHolder):
        raise Unsupported("only a pyopencl array that is stored in a buffer can be wrapped")
    foreign = _memory(context, array.base_data, array.offset, array.nbytes)
    pending = list(array.events)
    if array.queue is not None:  # `events` lists only writes; a marker covers the reads too
        pending = [cl.enqueue_marker(array.queue, [cl.enqueue_marker(array.queue), *pending])]
    for queue in {event.command_queue for event in (*array.events, *pending)} - {None}:
        queue.flush()
    return foreign._replace(shape=array.shape, dtype=array.dtype, pending=pending)


def _memory(context: cl.Context, memory: Any, offset: int, nbytes: int) -> Foreign:
    """The handle is the whole allocation's, since the core compares handles and sub-buffers don't nest."""
    _check_context(context, memory.context, "buffer")
    if memory.type != cl.mem_object_type.BUFFER:
        raise Unsupported("images can't be wrapped")
    read_only = _is_read_only(memory)
    if (parent := memory.associated_memobject) is not None:
        memory, offset = parent, offset + memory.offset
    return Foreign("memory", cl.Buffer.from_int_ptr(memory.int_ptr), offset, nbytes, read_only=read_only)


def _is_read_only(memory: Any) -> bool:
    """Whether kernels may not write it. A sub-buffer is bound by its parent's flags too."""
    parent = memory.associated_memobject
    return bool(memory.flags & cl.mem_flags.READ_ONLY) or (parent is not None and _is_read_only(parent))


def _check_context(ours: cl.Context, theirs: cl.Context, what: str) -> None:
    if ours != theirs:
        raise ArgumentError(f"this pyopencl {what} belongs to another context; start from xb.wrap(its queue)")
