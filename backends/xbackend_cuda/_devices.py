"""Describes devices. It creates no context."""

from __future__ import annotations

from xbackend.plugin import Capability, DeviceInfo

from . import _programs
from ._capi import attribute, check, cu
from ._loading import spell

_CAPABILITIES = frozenset(
    {
        Capability.BINARIES,
        Capability.CALLBACKS,
        Capability.FAILED_STATUS,
        Capability.FAILURE_IS_FINAL,
        Capability.FP64,
        Capability.GLOBAL_OFFSET,
        Capability.OPENCL_C,
        Capability.PROFILING,
        Capability.THREADS,
        Capability.USER_EVENTS,
    }
)


def list_devices() -> list[DeviceInfo]:
    return [_describe(ordinal) for ordinal in range(check(cu.cuDeviceGetCount()))]


def _describe(ordinal: int) -> DeviceInfo:
    device, version = check(cu.cuDeviceGet(ordinal)), spell(check(cu.cuDriverGetVersion()))
    memory = check(cu.cuDeviceTotalMem(device))
    return DeviceInfo(
        handle=ordinal,
        name=check(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(),
        platform="CUDA",
        platform_version=f"CUDA {version}",
        driver_version=version,
        kind="gpu",
        memory=memory,
        max_alloc=memory,
        local_memory=attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK"),
        max_local_size=attribute(device, "MAX_THREADS_PER_BLOCK"),
        max_local_shape=tuple(attribute(device, f"MAX_BLOCK_DIM_{axis}") for axis in "XYZ"),
        capabilities=_CAPABILITIES,
        problem=_programs.missing(),
        array_protocols=("__cuda_array_interface__",),
        compute_units=attribute(device, "MULTIPROCESSOR_COUNT"),
        extensions=_programs.extensions(device),
        faults=_programs.FAULTS,
        macro_prefixes=_programs.MACRO_PREFIXES,
        max_offset_end=(1 << 64) - 1,
    )
