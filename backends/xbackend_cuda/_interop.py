"""Translates to and from the objects of cuda.bindings, and the arrays and streams of other libraries."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xbackend import ArgumentError, Unsupported
from xbackend.plugin import DLPack, DriverError, Foreign, Handle, Interop, Sharing

from ._capi import Context, check, cu, primary_context
from ._direct import pointer
from ._memory import ADDRESS_SPACE
from ._streams import LEGACY_STREAM, PER_THREAD_STREAM, Event, EveryStream, NativeStream, Stream

PROTOCOL = "__cuda_array_interface__"

_DLPACK_CUDA = 2
_INVALID_VALUE = 1


class NativeMemory(cu.CUdeviceptr):  # type: ignore[misc]
    """A `CUdeviceptr` that keeps its memory alive. To array libraries it is an array of `nbytes` bytes."""

    nbytes: int
    owner: object
    __cuda_array_interface__: dict[str, object]


class NativeEvent(cu.CUevent):  # type: ignore[misc]
    """A `CUevent` that keeps its event from being used again."""

    owner: object


class CudaInterop(Interop):
    def __init__(self, context: Context) -> None:
        self._context = context

    # Coming in

    def adopt(self, native: Any) -> Foreign | None:
        if isinstance(native, EveryStream):
            return Foreign("queue", native)
        if (address := _stream_address(native)) is not None:
            stream = self._stream(address, native)
            return Foreign("queue", stream, profiling=stream.native.is_timed)
        if isinstance(native, cu.CUevent):
            # Its owner may record it again, so another event keeps what it stands for now.
            theirs = Event()
            theirs.native, theirs.handle = native, pointer(int(native))
            return Foreign("event", Stream.create(self._context).run([theirs]))
        if (described := getattr(native, PROTOCOL, None)) is not None:
            return self._array(described)
        if isinstance(native, cu.CUdeviceptr):
            self._check_device(address := int(native))
            first, nbytes = self._context.call(cu.cuMemGetAddressRange, address)
            return _memory(address, int(first) + nbytes - address)
        return None

    def _stream(self, address: int, owner: object) -> Stream:
        if address == PER_THREAD_STREAM:
            raise Unsupported("the per-thread default stream can't be wrapped, since other threads need it")
        native = NativeStream(address)
        native.owner, native.is_timed = owner, isinstance(owner, NativeStream) and owner.is_timed
        if self._context.call(cu.cuStreamGetCtx, native) != self._context.native:
            raise ArgumentError("this CUDA stream belongs to another device or context")
        return Stream(self._context, native)

    def _array(self, described: dict[str, Any]) -> Foreign:
        """The array's stream doesn't matter, since commands on it follow the work of every stream."""
        shape, dtype = tuple(described["shape"]), np.dtype(described["typestr"])
        if dtype.kind == "V" and any(field[0] for field in described.get("descr") or ()):
            dtype = np.lib.format.descr_to_dtype(described["descr"])
        (address, read_only), nbytes = described["data"], math.prod(shape) * dtype.itemsize
        if described.get("mask") is not None or not dtype.isnative:
            raise ArgumentError("a CUDA array that has a mask or another byte order can't be wrapped")
        for axis, stride in enumerate(described.get("strides") or ()):
            if nbytes and shape[axis] > 1 and stride != math.prod(shape[axis + 1 :]) * dtype.itemsize:
                raise ArgumentError("only C-contiguous CUDA arrays can be wrapped; from_dlpack copies others")
        if nbytes:
            self._check_device(address)
        return _memory(address or 0, nbytes)._replace(shape=shape, dtype=dtype, read_only=bool(read_only))

    def _check_device(self, address: int) -> None:
        if (ordinal := _device_at(self._context, address)) is None:
            raise ArgumentError(f"CUDA knows no memory at {address:#x}")
        if ordinal != self._context.ordinal:
            raise ArgumentError(f"this CUDA memory is on device {ordinal}; from_dlpack copies it")

    # Going out

    def export(
        self, kind: str, handle: Handle, offset: int = 0, nbytes: int = 0, sharing: Sharing | None = None
    ) -> object:
        if kind == "context":
            return self._context.native
        if kind == "queue":
            return handle.native
        if kind == "event":
            event = NativeEvent(int(handle.native))
            event.owner = handle
            return event
        memory = NativeMemory(handle.value + offset)
        memory.nbytes, memory.owner = nbytes, (handle, sharing)
        described = self.memory_attribute(PROTOCOL, handle, offset, (nbytes,), np.dtype(np.uint8), sharing)
        memory.__cuda_array_interface__ = described
        return memory

    def memory_attribute(
        self,
        name: str,
        memory: Handle,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        sharing: Sharing | None = None,
    ) -> dict[str, object]:
        """It names no stream to wait for, since every stream has been put behind the memory's commands."""
        return {
            "data": (memory.value + offset, sharing is not None and sharing.read_only),
            "shape": shape,
            "strides": None,
            "typestr": dtype.str,
            "descr": dtype.descr,
            "stream": None,
            "version": 3,
        }

    def why_no_gates(self) -> str:
        return "a CUDA stream that waits for the host could deadlock any call that waits for the device"


class CudaDLPack(DLPack):
    orders_all_queues = True

    def __init__(self, context: Context) -> None:
        self._context, self._every_stream = context, EveryStream(context)
        self._device = _DLPACK_CUDA, context.ordinal

    def dlpack_device(self) -> tuple[int, int]:
        return self._device

    def dlpack_stream(self) -> int:
        return LEGACY_STREAM

    def dlpack_queue(self, stream: object) -> object:
        if type(stream) is not int or stream < 0:
            raise ArgumentError(f"on CUDA, stream is a stream's address, 1, 2 or -1, and not {stream!r}")
        return self._every_stream

    def dlpack_address(self, memory: Handle, offset: int, device: tuple[int, int]) -> int | None:
        return int(memory.value + offset) if device == self._device else None

    def dlpack_memory(self, device: tuple[int, int], address: int, nbytes: int) -> Foreign | None:
        is_here = device == self._device and _device_at(self._context, address) == device[1]
        return _memory(address, nbytes) if is_here else None


def device_of(native: object) -> int | None:
    """Return the number of the device that a context or a stream is on, or None if it is neither."""
    if (address := _stream_address(native)) is not None:
        if address > PER_THREAD_STREAM:
            native = check(cu.cuStreamGetCtx(address))
        elif not int(native := check(cu.cuCtxGetCurrent())):  # a default stream is the current context's
            return 0
    if not isinstance(native, cu.CUcontext):
        return None
    check(cu.cuCtxPushCurrent(native))
    try:
        ordinal = int(check(cu.cuCtxGetDevice()))
    finally:
        cu.cuCtxPopCurrent()
    if native != primary_context(ordinal).native:
        raise ArgumentError("the cuda backend works only in a device's primary context")
    return ordinal


def _device_at(context: Context, address: int) -> int | None:
    which = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    try:
        return int(context.call(cu.cuPointerGetAttribute, which, address))
    except DriverError as error:
        if error.code != -_INVALID_VALUE:
            raise
        return None


def _stream_address(native: Any) -> int | None:
    if isinstance(native, cu.CUstream):
        return int(native)
    return int(native.__cuda_stream__()[1]) if hasattr(native, "__cuda_stream__") else None


def _memory(address: int, nbytes: int) -> Foreign:
    return Foreign("memory", ADDRESS_SPACE, address, nbytes, is_addressed=True)
