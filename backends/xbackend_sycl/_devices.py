"""Describes devices, with what is known about their drivers, and picks the way to drive each."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any

import dpctl

from xbackend.plugin import Capability, DeviceInfo, DriverError
from xbackend_khronos import drivers

from . import _level_zero, _runtime
from ._adapter import Adapter
from ._handles import MOST_ITEMS
from ._interop import PROTOCOL

# SYCL requires of every device what these add to OpenCL C.
_UNIVERSAL_EXTENSIONS = (
    "cl_khr_byte_addressable_store",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
)


def list_devices() -> list[DeviceInfo]:
    found = []
    for device in dpctl.get_devices(backend=os.environ.get("XBACKEND_SYCL_ADAPTER") or "all"):
        with contextlib.suppress(RuntimeError, ValueError, DriverError):  # one must not hide the others
            found.append(describe(device))
    return found


def _is_opencl(device: Any) -> bool:
    return bool(device.backend == dpctl.backend_type.opencl)


def _spirv_only() -> bool:
    """`XBACKEND_SYCL_SOURCE=spirv` makes an OpenCL device go the way of Level Zero's."""
    return os.environ.get("XBACKEND_SYCL_SOURCE") == "spirv"


def adapter_for(context: Any, device: Any) -> Adapter:
    if _is_opencl(device):
        from ._opencl import OpenCLAdapter

        direct = OpenCLAdapter(context, device)
        # With several OpenCL devices, dpctl's programs lose their options.
        return (
            Adapter(context, device, direct.spirv_log)
            if _spirv_only() and context.device_count == 1
            else direct
        )
    if device.backend == dpctl.backend_type.level_zero:
        natives = (
            _runtime.native_context(context.addressof_ref()),
            _runtime.native_device(device.addressof_ref()),
        )
        return Adapter(context, device, functools.partial(_level_zero.spirv_log, *natives))
    return Adapter(context, device, lambda module, options: "")


def _extensions(device: Any) -> tuple[str, ...]:
    if _is_opencl(device):
        from ._opencl import extensions

        return extensions(device)
    aspects = {
        "cl_khr_fp16": device.has_aspect_fp16,
        "cl_khr_fp64": device.has_aspect_fp64,
        "cl_khr_int64_base_atomics": device.has_aspect_atomic64,
        "cl_khr_int64_extended_atomics": device.has_aspect_atomic64,
    }
    return (*_UNIVERSAL_EXTENSIONS, *(name for name, has in aspects.items() if has))


def describe(device: Any) -> DeviceInfo:
    platform = device.sycl_platform
    kind = "cpu" if device.is_cpu else "gpu" if device.is_gpu else "accelerator"
    nickname = drivers.nickname(platform.name, platform.version)
    compiles = _is_opencl(device) and not _spirv_only()
    present = {
        Capability.OPENCL_C: compiles,
        Capability.BINARIES: compiles and drivers.gains_from_binaries(nickname),
        Capability.FAILED_STATUS: True,
        Capability.USER_EVENTS: True,
        Capability.CALLBACKS: True,
        Capability.SPIRV: device.backend in (dpctl.backend_type.opencl, dpctl.backend_type.level_zero),
        Capability.OUT_OF_ORDER: True,
        Capability.PROFILING: device.has_aspect_queue_profiling,
        Capability.SHARED_MEMORY: device.has_aspect_usm_shared_allocations,
        Capability.UNIFIED_MEMORY: kind == "cpu",
        Capability.THREADS: True,
        Capability.FP64: device.has_aspect_fp64,
        Capability.FP16: device.has_aspect_fp16,
    }
    has_usm = device.has_aspect_usm_device_allocations and device.has_aspect_usm_host_allocations
    return DeviceInfo(
        handle=device,
        name=device.name.strip(),
        platform=platform.name.strip(),
        platform_version=platform.version.strip(),
        driver_version=device.driver_version.strip(),
        kind=kind,
        memory=device.global_mem_size,
        max_alloc=device.max_mem_alloc_size,
        local_memory=device.local_mem_size,
        max_local_size=device.max_work_group_size,
        max_local_shape=tuple(reversed(device.max_work_item_sizes3d)),
        capabilities=frozenset(capability for capability, has in present.items() if has),
        nickname=nickname,
        faults=drivers.faults(nickname, kind),
        macro_prefixes=drivers.MACRO_PREFIXES,
        array_protocols=(PROTOCOL,),
        max_global_size=MOST_ITEMS,
        max_loop_iterations=drivers.max_loop_iterations(device.name),
        compute_units=device.max_compute_units,
        extensions=_extensions(device),
        sub_group_sizes=tuple(sorted(device.sub_group_sizes)),
        problem="" if has_usm else "its driver has no unified shared memory (USM); use it through OpenCL",
    )
