"""Translates to and from the objects of dpctl programs."""

from __future__ import annotations

import math
import types
from typing import Any

import dpctl
import dpctl.memory
import numpy as np

from xbackend import ArgumentError
from xbackend.plugin import Foreign, Handle

from . import _capi
from ._handles import Memory, Queue

PROTOCOL = "__sycl_usm_array_interface__"

_USM = dpctl.memory.MemoryUSMDevice, dpctl.memory.MemoryUSMShared, dpctl.memory.MemoryUSMHost


def adopt(home: Queue, native: Any) -> Foreign | None:
    if isinstance(native, dpctl.SyclQueue):
        _check_context(home, native.sycl_context, "queue")
        if native.sycl_device != home.native.sycl_device:
            raise ArgumentError("this dpctl queue is for another device")
        return Foreign(
            "queue",
            Queue(native, home.adapter),
            out_of_order=not native.is_in_order,
            profiling=native.has_enable_profiling,
        )
    if isinstance(native, dpctl.SyclEvent):
        return Foreign("event", _capi.copy_event(native.addressof_ref()))
    if hasattr(native, PROTOCOL):
        return _memory(home, native)
    return None


def export(home: Queue, kind: str, handle: Handle, offset: int, nbytes: int) -> object:
    if kind == "context":
        return home.native.sycl_context
    if kind == "queue":
        return handle.native
    if kind == "event":
        return _capi.python_object("SyclEvent", handle)
    described = {PROTOCOL: interface(home, handle + offset, (nbytes,), "|u1"), "owner": handle}
    return dpctl.memory.as_usm_memory(types.SimpleNamespace(**described))


def interface(home: Queue, address: int, shape: tuple[int, ...], typestr: str) -> dict[str, object]:
    return {
        "data": (address, False),  # true would mean read-only
        "shape": shape,
        "strides": None,
        "offset": 0,
        "typestr": typestr,
        "syclobj": home.native,
        "version": 1,
    }


def _memory(home: Queue, native: object) -> Foreign:
    described = getattr(native, PROTOCOL)
    shape, dtype = tuple(described["shape"]), np.dtype(described["typestr"])
    strides = described.get("strides") or ()
    if any(shape[i] > 1 and stride != math.prod(shape[i + 1 :]) for i, stride in enumerate(strides)):
        raise ArgumentError("only C-contiguous USM arrays can be wrapped")
    queue = dpctl.memory.as_usm_memory(native).sycl_queue
    _check_context(home, queue.sycl_context, "allocation")
    address = described["data"][0] + described.get("offset", 0) * dtype.itemsize
    # USM is one address space. With that as the allocation, the core sees which wrapped ranges overlap.
    return Foreign(
        "memory",
        Memory.at(0, None),
        address,
        math.prod(shape) * dtype.itemsize,
        shape,
        dtype,
        pending=[_work_in(Queue(queue, home.adapter))],
        read_only=_is_read_only(native),
    )


def _work_in(queue: Queue) -> Handle:
    """An event for the commands that are in a queue now."""
    if not (event := _capi.barrier(queue.ref, None, 0)):
        raise _capi.refused("submit a barrier")
    queue.flush()
    return event


def _is_read_only(native: Any) -> bool:
    if isinstance(native, _USM):  # these always set the flag, and mean "writable" by it
        return hasattr(native.reference_obj, PROTOCOL) and _is_read_only(native.reference_obj)
    return bool(getattr(native, PROTOCOL)["data"][1])


def _check_context(home: Queue, context: object, what: str) -> None:
    if context != home.native.sycl_context:
        raise ArgumentError(f"this dpctl {what} belongs to another context; start from xb.wrap(its queue)")
