"""Describes devices, with what is known about their drivers."""

from __future__ import annotations

import contextlib
from typing import Any

import pyopencl as cl

from xbackend.plugin import Capability, DeviceInfo
from xbackend_khronos import drivers, signals

from ._capi import sub_group_sizes

_ALWAYS = {
    Capability.USER_EVENTS,
    Capability.CALLBACKS,
    Capability.FAILED_STATUS,
    Capability.GLOBAL_OFFSET,
    Capability.MAP,
    Capability.PROFILING,
}


def list_devices() -> list[DeviceInfo]:
    try:
        with signals.loading_drivers():
            platforms = cl.get_platforms()
    except cl.Error:  # how loaders say that there are none
        return []
    found = []
    for platform in dict.fromkeys(platforms):  # a driver that is named twice is listed twice
        # A broken driver must not hide the others.
        with contextlib.suppress(cl.Error), signals.loading_drivers():
            found += [describe(device) for device in platform.get_devices()]
    return found


def describe(device: cl.Device) -> DeviceInfo:
    platform = device.platform
    # Oclgrind claims to be every kind at once.
    if device.type & cl.device_type.CPU:
        kind = "cpu"
    else:
        kind = "gpu" if device.type & cl.device_type.GPU else "accelerator"
    nickname = drivers.nickname(platform.name, platform.version)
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
        max_local_shape=tuple(device.max_work_item_sizes),
        capabilities=_capabilities(device, kind, nickname),
        view_alignment=max(1, device.mem_base_addr_align // 8),
        nickname=nickname,
        faults=drivers.faults(nickname, kind),
        macro_prefixes=drivers.MACRO_PREFIXES,
        max_global_size=drivers.max_global_size(nickname, kind),
        max_loop_iterations=drivers.max_loop_iterations(device.name),
        compute_units=device.max_compute_units,
        extensions=tuple(device.extensions.split()),
        sub_group_sizes=_sub_group_sizes(device),
        problem="" if device.available else "the driver reports it as not available",
    )


def _capabilities(device: cl.Device, kind: str, nickname: str) -> frozenset[Capability]:
    extensions = device.extensions.split()
    unified = kind == "cpu" or _optional(device, "host_unified_memory")
    present = {
        Capability.OPENCL_C: device.compiler_available,
        Capability.SPIRV: "SPIR-V" in str(_optional(device, "il_version")),
        Capability.BINARIES: drivers.gains_from_binaries(nickname),
        Capability.OUT_OF_ORDER: (
            device.queue_properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        ),
        Capability.SHARED_MEMORY: unified,
        Capability.UNIFIED_MEMORY: unified,
        Capability.FAILURE_IS_FINAL: nickname == "nvidia",  # after a fault, it refuses every event's status
        Capability.ALLOCATE_FROM: kind == "cpu",
        Capability.EXACT_ALLOCATIONS: nickname == "oclgrind",
        Capability.THREADS: nickname != "oclgrind",
        Capability.IMAGES: device.image_support,
        Capability.FP64: "cl_khr_fp64" in extensions,
        Capability.FP16: "cl_khr_fp16" in extensions,
    }
    return frozenset(_ALWAYS | {capability for capability, has in present.items() if has})


def _optional(device: cl.Device, query: str) -> Any:
    """Return None for a query that the driver or pyopencl doesn't know."""
    try:
        return getattr(device, query)
    except (cl.Error, AttributeError):
        return None


def _sub_group_sizes(device: cl.Device) -> tuple[int, ...]:
    """Ask each vendor's query, since OpenCL has none. PoCL has no fixed sizes: they follow the local size.

    NVIDIA's warps are no sub-groups: its compiler lacks the functions, and the device reports none.
    """
    if "cl_intel_required_subgroup_size" in device.extensions and (sizes := sub_group_sizes(device)):
        return sizes
    has_sub_groups = _optional(device, "max_num_sub_groups") or "cl_khr_subgroups" in device.extensions
    size = _optional(device, "warp_size_nv") or _optional(device, "wavefront_width_amd")
    return (size,) if has_sub_groups and size else ()
