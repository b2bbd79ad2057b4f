"""Makes the calls of `opencl` through ctypes, with no binding in between."""

from __future__ import annotations

import ctypes
import functools
import operator
from ctypes import byref, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np

from xbackend import OutOfMemory
from xbackend.plugin import Bytes, Capability, DeviceInfo, DriverError

from ..opencl._calls import check_code, function
from ..opencl._constants import CL
from ..opencl._marshal import marshal
from ..opencl._prototypes import PROTOTYPES, ImageDesc, Local
from ..record.steps import Call, Term
from .api import PIXELS, Offer, common_features
from .opencl import ORDERS, channel_type, image_type
from .program import IMAGES

_OUT_OF_MEMORY = (int(CL.MEM_OBJECT_ALLOCATION_FAILURE), int(CL.OUT_OF_HOST_MEMORY))
_USM_CAPABILITIES = {"usm_host": 0x4190, "usm_device": 0x4191, "usm_shared": 0x4192}
_OVERWRITTEN = 0xA5
_MAX_FORMATS = 1024


class OpenCLDriver:
    def __init__(self, device: DeviceInfo) -> None:
        self._info, self._platform = device, device.handle.platform.int_ptr
        self._constants: dict[str, int] = {"device": device.handle.int_ptr}

    def offer(self) -> Offer:
        info = self._info
        version = tuple(map(int, info.handle.version.split()[1].split(".")[:2]))
        svm = self._ask(CL.DEVICE_SVM_CAPABILITIES)
        has_usm = "cl_intel_unified_shared_memory" in info.extensions
        pixels = self._pixels() if Capability.IMAGES in info.capabilities else {}
        optional = {
            "map unmap invalidate overlapping_maps": True,
            "write_rect read_rect copy_rect host_pitch blocking no_event": True,
            "copy_host_ptr use_host_ptr alloc_host_ptr read_only": True,
            "migrate callback retain host_read host_write": True,
            "clone_kernel": version >= (2, 1),
            "svm svm_coarse enqueue_free": svm & CL.DEVICE_SVM_COARSE_GRAIN_BUFFER,
            "svm_fine": svm & CL.DEVICE_SVM_FINE_GRAIN_BUFFER,
            **{f"usm {kind}": has_usm and self._ask(query) & 1 for kind, query in _USM_CAPABILITIES.items()},
        }
        features = {name for names, present in optional.items() if present for name in names.split()}
        features |= common_features(info, pixels)
        return Offer(True, frozenset(features), info.view_alignment, info.max_alloc, 128, pixels, version)

    def _ask(self, query: int) -> int:
        """Return a number that describes the device, or 0 if it doesn't know the query."""
        answer, device = c_uint64(), c_void_p(self._constants["device"])
        function("clGetDeviceInfo", self._platform)(device, int(query), c_size_t(8), byref(answer), None)
        return answer.value

    def _pixels(self) -> dict[str, list[tuple[int, int]]]:
        context = self.call(
            Call(0, "clCreateContext", []), [None, [self._constants["device"]], None], None, []
        )
        found = {}
        for kind in IMAGES:
            table, count = (c_uint32 * 2 * _MAX_FORMATS)(), c_uint32()
            query = c_void_p(context), c_uint64(CL.MEM_READ_WRITE), self.constant(image_type(kind))
            function("clGetSupportedImageFormats", self._platform)(*query, _MAX_FORMATS, table, byref(count))
            formats = set(map(tuple, table[: count.value]))
            codes = {p: (self.constant(ORDERS[p[0]]), self.constant(channel_type(p[1]))) for p in PIXELS}
            found[kind] = [pixel for pixel in PIXELS if codes[pixel] in formats]
        function("clReleaseContext", self._platform)(c_void_p(context))
        return found

    def constant(self, name: str) -> int:
        if name not in self._constants:
            parts = (int(getattr(CL, part.removeprefix("CL_"))) for part in name.split(" | "))
            self._constants[name] = functools.reduce(operator.or_, parts)
        return self._constants[name]

    def call(self, step: Call, arguments: list[Any], result: Term, keep: list[object]) -> Any:
        kinds, gives = PROTOTYPES[step.name]
        if step.name == "clCreateImage":
            arguments[3] = ImageDesc(*arguments[3])
        elif step.name == "clSetKernelArg" and type(arguments[2]) is list:
            arguments[2] = Local(*arguments[2])
        parts: list[Any] = marshal(kinds, arguments[: len(kinds)])
        for index, part in enumerate(parts):
            if type(part) is bytes:
                parts[index] = ctypes.create_string_buffer(part)
        code, event, row, plane = c_int32(), c_void_p(), c_size_t(), c_size_t()
        tail: list[object] = []
        if gives == "mapped_image":
            parts[-2:-2] = byref(row), byref(plane)
        if gives in ("enqueued", "mapped", "mapped_image"):
            tail.append(None if len(arguments) > len(kinds) else byref(event))
        if gives == "info":
            tail += [c_size_t(4), byref(answer := c_int32()), None]
        if returns_pointer := gives not in ("", "enqueued", "info", "nothing"):
            tail += [byref(code)] * (gives != "svm")
        returned = function(step.name, self._platform)(*parts, *tail)
        if step.transient:
            for part in parts:
                if isinstance(part, ctypes.Array):
                    ctypes.memset(part, _OVERWRITTEN, ctypes.sizeof(part))
        keep.append(parts)
        error = code.value if returns_pointer else returned * (gives != "nothing")
        if error in _OUT_OF_MEMORY or (gives == "svm" and not returned):
            raise OutOfMemory(f"{step.name} found no memory")
        check_code(step.name, error)
        if returns_pointer and not returned:
            raise DriverError(f"{step.name} returned NULL")
        match gives:
            case "enqueued":
                return event.value
            case "info":
                return answer.value
            case "svm" | "usm":
                return _bytes_at(returned, result.nbytes)
            case "mapped":
                return _bytes_at(returned, result[0].nbytes), event.value
            case "mapped_image":
                return _MappedImage(returned, (result[3], plane.value), (result[2], row.value)), event.value
        return returned


class _MappedImage:
    """Turns an offset among packed rows into an address, by the pitches that the driver gave."""

    def __init__(self, address: int, *pitches: tuple[int, int]) -> None:
        self._address, self._pitches = address, pitches

    def __getitem__(self, part: slice) -> Bytes:
        address, offset = self._address, part.start
        for packed, actual in self._pitches:
            count, offset = divmod(offset, packed) if packed else (0, offset)
            address += count * actual
        return _bytes_at(address + offset, part.stop - part.start)


def _bytes_at(address: int, nbytes: int) -> Bytes:
    return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(address)), np.uint8)
