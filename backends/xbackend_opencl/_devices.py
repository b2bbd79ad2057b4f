"""Describes devices, with what is known about their drivers."""

from __future__ import annotations

import contextlib
import re

import pyopencl as cl

from xbackend.plugin import Capability, DeviceInfo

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
        platforms = cl.get_platforms()
    except cl.Error:  # how loaders say that there are none
        return []
    found = []
    for platform in dict.fromkeys(platforms):  # a driver that is named twice is listed twice
        with contextlib.suppress(cl.Error):  # a broken driver must not hide the others
            found += [describe(device) for device in platform.get_devices()]
    return found


def describe(device: cl.Device) -> DeviceInfo:
    platform = device.platform
    # Oclgrind claims to be every kind at once.
    if device.type & cl.device_type.CPU:
        kind = "cpu"
    else:
        kind = "gpu" if device.type & cl.device_type.GPU else "accelerator"
    nickname = "pocl" if "pocl" in platform.version.lower() else re.split(r"\W", platform.name.lower())[0]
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
        compute_units=device.max_compute_units,
        extensions=tuple(device.extensions.split()),
        problem="" if device.available else "the driver reports it as not available",
    )


def _capabilities(device: cl.Device, kind: str, nickname: str) -> frozenset[Capability]:
    def optional(query: str) -> object:
        try:
            return getattr(device, query)
        except (cl.Error, AttributeError):
            return None

    extensions = device.extensions.split()
    unified = kind == "cpu" or optional("host_unified_memory")
    present = {
        Capability.OPENCL_C: device.compiler_available,
        Capability.SPIRV: "SPIR-V" in str(optional("il_version")),
        # PoCL compiles every kernel when asked for a binary. It and NVIDIA keep caches of their own.
        Capability.BINARIES: nickname not in ("pocl", "oclgrind"),
        Capability.OUT_OF_ORDER: (
            device.queue_properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        ),
        Capability.SHARED_MEMORY: unified,
        Capability.UNIFIED_MEMORY: unified,
        Capability.ALLOCATE_FROM: kind == "cpu",
        Capability.EXACT_ALLOCATIONS: nickname == "oclgrind",
        Capability.RECT_COPIES: nickname != "rusticl",  # some releases move the wrong bytes
        Capability.THREADS: nickname != "oclgrind",
        Capability.WAIT_HELPS: nickname == "intel" and kind == "cpu",
        Capability.IMAGES: device.image_support,
        Capability.FP64: "cl_khr_fp64" in extensions,
        Capability.FP16: "cl_khr_fp16" in extensions,
    }
    return frozenset(_ALWAYS | {capability for capability, has in present.items() if has})
