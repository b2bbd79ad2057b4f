"""The entry point. Modules that import cuda.bindings are imported when first needed."""

from __future__ import annotations

from collections.abc import Sequence

from xbackend import BackendUnavailable
from xbackend.plugin import Backend, DeviceInfo, Finding, Foreign, Session, run_function

from ._loading import absent, initialise


class CudaBackend(Backend):
    interface_version = 2
    is_default = False  # NVIDIA's GPUs have OpenCL too

    def devices(self) -> Sequence[DeviceInfo]:
        if (lack := initialise()) is not None:
            raise BackendUnavailable(f"{lack.text}: {lack.remedy}")
        from ._devices import list_devices

        return list_devices()

    def open(self, device: DeviceInfo) -> Session:
        from ._session import CudaSession

        return CudaSession(device.handle)

    def diagnose(self) -> Sequence[Finding]:
        lack = absent() or run_function(initialise, timeout=60)
        return [] if lack is None else [lack]

    def conformance_checks(self) -> Sequence[str]:
        return ["xbackend_conformance.checks.cuda"]

    def driver_variables(self) -> Sequence[str]:
        return ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_*", "CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING"]

    def adopt(self, native: object) -> tuple[DeviceInfo, Session, Foreign | None] | None:
        is_of_binding = any(kind.__module__.startswith("cuda.bindings") for kind in type(native).__mro__)
        if not is_of_binding and not hasattr(native, "__cuda_stream__"):
            return None
        devices = self.devices()
        from ._interop import device_of

        if (ordinal := device_of(native)) is None:
            return None
        session = self.open(devices[ordinal])
        assert session.interop is not None
        return devices[ordinal], session, session.interop.adopt(native)
