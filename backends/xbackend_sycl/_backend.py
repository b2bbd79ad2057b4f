"""The entry point. Modules that import dpctl are imported when first needed."""

from __future__ import annotations

import importlib
import importlib.util
import os
import platform
import sys
from collections.abc import Mapping, Sequence

from xbackend import BackendUnavailable
from xbackend.plugin import Backend, DeviceInfo, Finding, Foreign, Session, icd


def _install() -> str:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the extra installs it on x86-64 Linux only; use XBACKEND=opencl here"
    return "pip install '.[sycl,cpu]'  # in xbackend's checkout"


class SyclBackend(Backend):
    interface_version = 1

    def devices(self) -> Sequence[DeviceInfo]:
        icd.expose_embedded_drivers()
        try:
            importlib.import_module("dpctl")
        except ImportError as error:
            raise BackendUnavailable(f"the sycl backend needs dpctl ({error}): {_install()}") from error
        from ._devices import list_devices

        return list_devices()

    def open(self, device: DeviceInfo) -> Session:
        from ._session import SyclSession

        return SyclSession(device.handle)

    def diagnose(self) -> Sequence[Finding]:
        binding = importlib.util.find_spec("dpctl")
        if binding is None or binding.origin is None:
            return [Finding("dpctl is not installed", True, _install())]
        findings = [Finding(f"dpctl is in {os.path.dirname(binding.origin)}"), *icd.diagnose()]
        if chosen := os.environ.get("ONEAPI_DEVICE_SELECTOR"):
            text = (
                f"ONEAPI_DEVICE_SELECTOR={chosen} limits the devices, and hides all of them unless "
                f"{sys.prefix}/lib is in LD_LIBRARY_PATH"
            )
            findings.append(Finding(text, remedy="unset ONEAPI_DEVICE_SELECTOR"))
        return findings

    def driver_environment(self, library: str) -> Mapping[str, str | None]:
        # dpctl's loader wants a folder in OCL_ICD_VENDORS, so a file there hides the system's drivers.
        return {
            "OCL_ICD_VENDORS": library,
            "OCL_ICD_FILENAMES": library,
            "ONEAPI_DEVICE_SELECTOR": None,
            "XBACKEND_SYCL_ADAPTER": "opencl",
        }

    def adopt(self, native: object) -> tuple[DeviceInfo, Session, Foreign | None] | None:
        if sys.modules.get("dpctl") is None:
            return None
        from ._session import adopt_context

        return adopt_context(native)
