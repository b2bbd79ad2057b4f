"""DLPack both ways, by the array API standard's rules for `copy`, `dl_device` and `stream`."""

from __future__ import annotations

import contextlib
import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.errors import ArgumentError
from .._base.tensors import CPU, VERSION, DlDevice, Tensor, canonical, pack, unpack
from .._base.values import describe
from .buffer import Buffer, unwrapped
from .event import finish

if TYPE_CHECKING:
    from .context import Context

_NO_WAIT = -1
"""The stream of a consumer that needs no ordering. It gets ready data all the same."""


def device_of(context: Context) -> DlDevice:
    """Where no consumer could use the device's own memory, buffers go out as the host's."""
    return _ask(context, "dlpack_device") or CPU


# Going out


def export(buffer: Buffer, stream: Any, max_version: Any, dl_device: Any, copy: Any) -> object:
    _check_copy(copy)
    versioned = max_version is not None and _pair(max_version, "max_version") >= VERSION
    home = device_of(buffer.context)
    device = home if dl_device is None else _pair(dl_device, "dl_device")
    stream = None if stream == _NO_WAIT else stream
    if device not in (home, CPU):
        raise BufferError(f"{buffer!r} can't go to the DLPack device {device}, only to {home} or the host")
    if device == CPU and stream is not None:
        raise ArgumentError(f"the host has no streams, so stream must be None, not {describe(stream)}")
    if buffer.dtype.names is not None:
        raise BufferError(f"DLPack has no structured dtypes; take a view() of {buffer!r} as bytes")

    # An unversioned capsule can't say that it is read-only.
    must_copy = copy or (buffer._checked().storage.read_only and not versioned)
    tensor = None if must_copy else _in_place(buffer, device, stream)
    if tensor is None and copy is False:
        raise BufferError(f"{buffer!r} can go to the DLPack device {device} only as a copy, and copy=False")
    if tensor is None and device != CPU:
        tensor = _in_place(buffer.copy(), device, stream, copied=True)
    return pack(tensor or Tensor.of(buffer.get(), copied=True), versioned=versioned)


def _in_place(buffer: Buffer, device: DlDevice, stream: object, copied: bool = False) -> Tensor | None:
    context, region = buffer.context, buffer._checked()
    if not region.nbytes and device == CPU:
        return Tensor.of(buffer.get(), copied=copied)
    if not region.nbytes:  # dpnp takes no null address, so one element's memory stands in
        tensor = _in_place(context.empty(1, buffer.dtype), device, stream, copied)
        return tensor and tensor._replace(shape=buffer.shape, strides=buffer.strides)
    storage, boundary = region.storage, context._boundary
    owner = storage.block.handle, storage.lease
    if (address := _ask(context, "dlpack_address", storage.block.handle, region.start, device)) is None:
        return None
    boundary.hand_over(buffer, None, None if stream is None else boundary.consumers_queue(stream))
    if device != CPU and stream is None:
        boundary.default_stream()
    return Tensor(
        device, address, buffer.shape, buffer.strides, buffer.dtype, storage.read_only, copied, owner
    )


# Coming in


def from_dlpack(context: Context, producer: Any, copy: Any) -> Buffer:
    _check_copy(copy)
    producer = unwrapped(producer)
    if isinstance(producer, Buffer) and producer.context is context:
        return producer.copy() if copy else Buffer(producer._checked())
    if not (hasattr(producer, "__dlpack__") and hasattr(producer, "__dlpack_device__")):
        raise ArgumentError(f"{describe(producer)} has no __dlpack__ and __dlpack_device__; use to_device")
    device = canonical(_pair(producer.__dlpack_device__(), "what __dlpack_device__ returns"))
    options = {"copy": False} if copy is False else {}

    tensor = None
    if device == CPU:
        tensor = _request(producer, **options)
    elif device == device_of(context):
        with contextlib.suppress(*() if copy is False else (Exception,)):  # it may still give a host copy
            tensor = _request(producer, context._boundary.default_stream(), **options)
    # Host memory that has to be copied, or has been, is better off as a buffer of the device's own.
    may_share = tensor is not None and not (device == CPU and (copy or tensor.copied))
    if tensor and may_share and (buffer := _share(context, tensor)) is not None:
        return _settled_copy(buffer) if copy else buffer

    if copy is False:
        raise BufferError(
            f"{context.device.selector} can't use this {describe(producer)} where it is, and copy=False. "
            "It must be C-contiguous, aligned, and in memory that the device can address"
        )
    if tensor is None or tensor.device != CPU:
        tensor = _request(producer, dl_device=CPU)
    return context.to_device(tensor.array() if tensor.device == CPU else _download(context, tensor))


def _request(producer: Any, stream: object = None, **options: object) -> Tensor:
    """A producer raises `TypeError` for a stream that it doesn't take, or keywords that are newer than it."""
    on_stream, versioned = {} if stream is None else {"stream": stream}, {"max_version": VERSION, **options}
    for keywords in (versioned | on_stream, versioned, on_stream) if on_stream else (versioned,):
        try:
            capsule = producer.__dlpack__(**keywords)
        except TypeError:
            continue
        return unpack(capsule)
    return unpack(producer.__dlpack__())


def _share(context: Context, tensor: Tensor) -> Buffer | None:
    if not (nbytes := math.prod(tensor.shape) * tensor.dtype.itemsize):
        return context.empty(tensor.shape, tensor.dtype)
    layout = tensor.array().flags
    if not (layout.c_contiguous and layout.aligned):
        return None
    if (foreign := _ask(context, "dlpack_memory", tensor.device, tensor.address, nbytes)) is None:
        return None
    foreign = foreign._replace(read_only=tensor.read_only)
    return context._boundary.adopt_memory(tensor.owner, foreign, tensor.shape, tensor.dtype)


def _download(context: Context, tensor: Tensor) -> np.ndarray[Any, Any]:
    """For a producer that gives no copy on the host: read all that lies between its first and last byte."""
    low, high = np.lib.array_utils.byte_bounds(tensor.array())
    extent = tensor._replace(address=low, shape=(high - low,), strides=(1,), dtype=np.dtype(np.uint8))
    if (shared := _share(context, extent)) is None:
        raise BufferError(f"{context.device.selector} can't read the DLPack device {tensor.device}")
    return np.ndarray(tensor.shape, tensor.dtype, shared.get(), tensor.address - low, tensor.strides)


def _settled_copy(shared: Buffer) -> Buffer:
    """The producer may change its data as soon as we return. So it is copied now, also in a recording."""
    context, region = shared.context, shared._region
    copy = context._transfers.temporary(region)
    finish(context._dispatcher.initialise(context._transfers.device_copy(copy, region)))
    context._note_contents(copy)
    return Buffer(copy)


def _ask(context: Context, method: str, *arguments: object) -> Any:
    engine = context._engine
    engine.check()
    dlpack = engine.session.dlpack
    return None if dlpack is None else engine.call(getattr(dlpack, method), *arguments)


def _pair(value: Any, name: str) -> tuple[int, int]:
    try:
        first, second = map(operator.index, value)
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} must be a pair of integers, not {describe(value)}") from None
    return first, second


def _check_copy(copy: object) -> None:
    if copy is not None and not isinstance(copy, bool):
        raise ArgumentError(f"copy must be True, False or None, not {describe(copy)}")
