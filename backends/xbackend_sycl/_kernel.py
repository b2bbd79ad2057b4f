"""Sets arguments and launches."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

from xbackend.plugin import Handle, Kernel, LocalMemory, Size

from . import _capi
from ._adapter import Entry

# DPCTLKernelArgType. Only a value's size matters to the driver, so unsigned types carry all scalars.
_UNSIGNED = {1: 1, 2: 3, 4: 5, 8: 7}
_POINTER, _LOCAL_ACCESSOR, _RAW = 10, 11, 13
_COUNTS = [c_size_t(n) for n in range(4)]


class _LocalAccessor(ctypes.Structure):
    _fields_ = (("dimensions", c_size_t), ("type", c_int), ("shape", c_size_t * 3))


class SyclKernel(Kernel):
    def __init__(self, entry: Entry, program: object) -> None:
        self._ref, self.max_local_size, self.preferred_local_multiple = entry
        self._program = program
        count = _capi.argument_count(self._ref)
        self._count = c_size_t(count)
        self._values = (c_void_p * count)()
        self._types = (c_int * count)(*[_POINTER] * count)
        self._storage: list[Any] = [None] * count
        self._global_size: Size = ()
        self._local_size: Size = ()
        self._global: Any = (c_size_t * 3)()
        self._local: Any = (c_size_t * 3)()
        self._unknown: list[Any] = [object()] * count
        self._last = self._unknown
        """The arguments that `_values` points to."""

    def _set_value(self, index: int, data: bytes) -> None:
        if len(data) in _UNSIGNED:
            value = (ctypes.c_char * len(data)).from_buffer_copy(data)
            self._set(index, _UNSIGNED[len(data)], ctypes.addressof(value), memoryview(value).cast("B"))
        else:
            if not (raw := _capi.raw_argument(data, len(data))):
                raise _capi.refused(f"make an argument of {len(data)} bytes")
            self._set(index, _RAW, raw.value, raw)

    def _set_local(self, index: int, nbytes: int) -> None:
        accessor = _LocalAccessor(1, _UNSIGNED[1], (nbytes, 1, 1))
        self._set(index, _LOCAL_ACCESSOR, ctypes.addressof(accessor), accessor)

    def _set(self, index: int, kind: int, address: int, owner: object) -> None:
        # One statement with no call in it, so that Ctrl-C can't part an address from its owner.
        self._types[index], self._values[index], self._storage[index] = kind, address, owner

    def launch(
        self,
        queue: Handle,
        arguments: list[Any],
        global_size: Size,
        local_size: Size | None,
        global_offset: Size | None,
        wait_for: Sequence[Handle],
    ) -> Handle:
        last = self._last
        if arguments is not last:
            self._last = self._unknown  # in case the loop is interrupted
            index = 0
            for value in arguments:
                if value is not last[index]:
                    if type(value) is bytes:
                        cell = self._storage[index]
                        if type(cell) is memoryview and len(cell) == len(value):
                            cell[:] = value
                        else:
                            self._set_value(index, value)
                    elif type(value) is LocalMemory:
                        self._set_local(index, value.nbytes)
                    else:
                        self._values[index] = value
                index += 1  # noqa: SIM113 (`enumerate` is slower)
            self._last = arguments
        # SYCL's last dimension is OpenCL's first.
        rank = len(global_size)
        if global_size != self._global_size:
            self._global[:rank], self._global_size = global_size[::-1], global_size
        if wait_for:
            events, count = (c_void_p * len(wait_for))(*wait_for), c_size_t(len(wait_for))
        else:
            events, count = None, _COUNTS[0]
        if local_size is None:
            event = queue.adapter.submit_range(
                self._ref, queue.ref, self._values, self._types, self._count,
                self._global, _COUNTS[rank], events, count,
            )  # fmt: skip
        else:
            if local_size != self._local_size:
                self._local[:rank], self._local_size = local_size[::-1], local_size
            event = queue.adapter.submit_nd_range(
                self._ref, queue.ref, self._values, self._types, self._count,
                self._global, self._local, _COUNTS[rank], events, count,
            )  # fmt: skip
        if not event:
            raise _capi.refused("launch the kernel")
        return event
