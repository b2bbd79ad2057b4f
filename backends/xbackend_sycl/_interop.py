"""Translates to and from the objects of dpctl programs, and the tensors of DLPack."""

from __future__ import annotations

import math
import sys
import types
from collections.abc import Callable
from typing import Any

import dpctl
import dpctl.memory
import numpy as np

from xbackend import ArgumentError, Unsupported
from xbackend.plugin import DLPack, Foreign, Handle, Interop, Session, Sharing

from . import _capi
from ._adapter import Adapter
from ._handles import Memory, Queue

PROTOCOL = "__sycl_usm_array_interface__"

_USM = dpctl.memory.MemoryUSMDevice, dpctl.memory.MemoryUSMShared, dpctl.memory.MemoryUSMHost
_DLPACK_CPU, _DLPACK_ONEAPI = 1, 14
_NOT_USM, _DEVICE_ONLY = 0, 1  # DPCTLSyclUSMType


def _with_true_flag(base: type) -> type:
    """dpctl's memory always sets the interface's read-only flag, and dpnp would take it at its word."""
    described = property(lambda memory: dict(getattr(memory.reference_obj, PROTOCOL)))
    return type(base.__name__, (base,), {PROTOCOL: described})


_EXPORTED = dict(enumerate(map(_with_true_flag, _USM), _DEVICE_ONLY))


class SyclInterop(Interop):
    memory_has_queue = True

    def __init__(self, session: Session, adapter: Adapter, home: Queue) -> None:
        """Exported memory carries the queue `home` unless it is given another."""
        self._session, self._adapter, self._home = session, adapter, home

    def why_no_gates(self) -> str:
        """A wait behind one of dpnp's host tasks would stop the submission that opens the gate."""
        if "dpnp" in sys.modules:
            return "the SYCL runtime could deadlock on dpnp's host tasks"
        return "" if self._adapter.has_gates else "this SYCL device has no event that the host can complete"

    def gate(self) -> tuple[Handle, Callable[[], object]]:
        return self._adapter.gate()

    # Coming in

    def adopt(self, native: Any) -> Foreign | None:
        self._adapter.expect_host_tasks()
        if isinstance(native, dpctl.SyclQueue):
            self._check_context(native.sycl_context, "queue")
            if native.sycl_device != self._adapter.device:
                raise ArgumentError("this dpctl queue is for another device")
            queue, profiling = Queue(native, self._adapter), native.has_enable_profiling
            return Foreign("queue", queue, out_of_order=not native.is_in_order, profiling=profiling)
        if isinstance(native, dpctl.SyclEvent):
            return Foreign("event", _capi.copy_event(native.addressof_ref()))
        return self._array(native) if hasattr(native, PROTOCOL) else None

    def _array(self, native: object) -> Foreign:
        described = getattr(native, PROTOCOL)
        shape, dtype = tuple(described["shape"]), np.dtype(described["typestr"])
        strides = described.get("strides") or ()
        if any(shape[i] > 1 and stride != math.prod(shape[i + 1 :]) for i, stride in enumerate(strides)):
            raise ArgumentError("only C-contiguous USM arrays can be wrapped; from_dlpack copies others")
        queue = dpctl.memory.as_usm_memory(native).sycl_queue
        self._check_context(queue.sycl_context, "allocation")
        address = described["data"][0] + described.get("offset", 0) * dtype.itemsize
        if self.kind_of(address) == _DEVICE_ONLY and _root(queue.sycl_device) != _root(self._adapter.device):
            raise ArgumentError("this dpctl allocation is on another device; from_dlpack copies it")
        nbytes = math.prod(shape) * dtype.itemsize
        foreign = self.ready_after(address, nbytes, queue)
        return foreign._replace(shape=shape, dtype=dtype, read_only=_is_read_only(native))

    def ready_after(self, address: int, nbytes: int, native_queue: Any) -> Foreign:
        """Describe memory that is ready once the commands now in that queue have ended."""
        pending = []
        if native_queue is not None:
            pending.append(self._session.barrier(queue := Queue(native_queue, self._adapter), ()))
            self._session.flush(queue)
        # USM is one address space. With that as the allocation, the core sees which wrapped ranges overlap.
        return Foreign("memory", Memory.at(0, None), address, nbytes, pending=pending, is_addressed=True)

    def _check_context(self, context: object, what: str) -> None:
        if context != self._adapter.context:
            raise ArgumentError(
                f"this dpctl {what} belongs to another context; start from xb.wrap(its queue)"
            )

    def kind_of(self, address: int) -> int:
        return int(_capi.pointer_kind(address, self._adapter.context.addressof_ref()))

    # Going out

    def export(
        self, kind: str, handle: Handle, offset: int = 0, nbytes: int = 0, sharing: Sharing | None = None
    ) -> object:
        if kind == "context":
            return self._adapter.context
        self._adapter.expect_host_tasks()
        if kind == "queue":
            return handle.native
        if kind == "event":
            return _capi.python_object("SyclEvent", handle)
        described = self.memory_attribute(PROTOCOL, handle, offset, (nbytes,), np.dtype("u1"), sharing)
        if described is None:
            raise Unsupported("dpctl has no object for ordinary host memory; take a copy() of this buffer")
        source = types.SimpleNamespace(**{PROTOCOL: described}, owner=(handle, sharing))
        return _EXPORTED[self.kind_of(handle + offset)](source)

    def memory_attribute(
        self,
        name: str,
        memory: Handle,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        sharing: Sharing | None = None,
    ) -> object:
        if name != PROTOCOL or self.kind_of(memory + offset) == _NOT_USM:
            return None
        self._adapter.expect_host_tasks()
        queue, read_only, _ = sharing or Sharing(None, False, None)
        return {
            "data": (memory + offset, read_only),
            "shape": shape,
            "strides": None,
            "offset": 0,
            "typestr": dtype.str,
            "syclobj": (queue or self._home).native,
            "version": 1,
        }


class SyclDLPack(DLPack):
    def __init__(self, interop: SyclInterop, adapter: Adapter) -> None:
        self._interop, self._adapter = interop, adapter

    def dlpack_device(self) -> tuple[int, int] | None:
        """Only the platform's default context has a DLPack device, since DLPack can't name a context."""
        device = self._adapter.device
        if self._adapter.context != device.sycl_platform.default_context:
            return None
        return _DLPACK_ONEAPI, device.get_device_id()

    def dlpack_stream(self) -> Any:
        return dpctl.get_device_cached_queue((self._adapter.context, self._adapter.device))

    def dlpack_address(self, memory: Handle, offset: int, device: tuple[int, int]) -> int | None:
        address: int = memory + offset
        return (
            None
            if self._interop.kind_of(address) == (_DEVICE_ONLY if device[0] == _DLPACK_CPU else _NOT_USM)
            else address
        )

    def dlpack_memory(self, device: tuple[int, int], address: int, nbytes: int) -> Foreign | None:
        self._adapter.expect_host_tasks()
        is_usm = self._interop.kind_of(address) != _NOT_USM
        if device[0] == _DLPACK_CPU and (is_usm or self._adapter.device.has_aspect_usm_system_allocations):
            return self._interop.ready_after(address, nbytes, None)
        if is_usm and device == self.dlpack_device():
            return self._interop.ready_after(address, nbytes, self.dlpack_stream())
        return None


def _root(device: Any) -> Any:
    return device if device.parent_device is None else _root(device.parent_device)


def _is_read_only(native: Any) -> bool:
    if isinstance(native, _USM):  # these always set the flag, and mean "writable" by it
        return hasattr(native.reference_obj, PROTOCOL) and _is_read_only(native.reference_obj)
    return bool(getattr(native, PROTOCOL)["data"][1])
