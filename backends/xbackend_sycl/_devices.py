"""Describes devices, with what is known about their drivers."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

import dpctl

from xbackend.plugin import Capability, DeviceInfo

from ._interop import PROTOCOL


def list_devices() -> list[DeviceInfo]:
    found = []
    for device in dpctl.get_devices(backend=os.environ.get("XBACKEND_SYCL_ADAPTER") or "all"):
        with contextlib.suppress(RuntimeError, ValueError):  # a broken driver must not hide the others
            found.append(describe(device))
    return found


def _spirv_only() -> bool:
    """`XBACKEND_SYCL_SOURCE=spirv` makes any device take what one of Level Zero takes."""
    return os.environ.get("XBACKEND_SYCL_SOURCE") == "spirv"


def describe(device: Any) -> DeviceInfo:
    platform = device.sycl_platform
    kind = "cpu" if device.is_cpu else "gpu" if device.is_gpu else "accelerator"
    nickname = "pocl" if "pocl" in platform.version.lower() else re.split(r"\W", platform.name.lower())[0]
    present = {
        Capability.OPENCL_C: device.backend == dpctl.backend_type.opencl and not _spirv_only(),
        Capability.SPIRV: device.backend in (dpctl.backend_type.opencl, dpctl.backend_type.level_zero),
        Capability.OUT_OF_ORDER: True,
        Capability.PROFILING: device.has_aspect_queue_profiling,
        Capability.SHARED_MEMORY: device.has_aspect_usm_shared_allocations,
        Capability.UNIFIED_MEMORY: kind == "cpu",
        Capability.THREADS: True,
        Capability.WAIT_HELPS: nickname == "intel" and kind == "cpu",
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
        array_protocols=(PROTOCOL,),
        max_global_size=(1 << 31) - 1,  # dpctl is compiled on the promise that ids fit an int
        compute_units=device.max_compute_units,
        problem="" if has_usm else "its driver has no unified shared memory (USM); use it through OpenCL",
    )
