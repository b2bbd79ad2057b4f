"""The entry point. Modules that import dpctl are imported when first needed."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import sys
from collections.abc import Mapping, Sequence

from xbackend.plugin import Backend, DeviceInfo, Finding, Foreign, Session
from xbackend_khronos import icd, signals

from ._loading import install_advice, load_dpctl, version_problem


class SyclBackend(Backend):
    interface_version = 2

    def devices(self) -> Sequence[DeviceInfo]:
        icd.expose_embedded_drivers()
        with signals.loading_drivers():
            load_dpctl()
            from ._devices import list_devices

            with icd.first_query():
                return list_devices()

    def open(self, device: DeviceInfo) -> Session:
        from ._session import SyclSession

        return SyclSession(device)

    def diagnose(self) -> Sequence[Finding]:
        findings = icd.diagnose(binding="dpctl", install=install_advice("sycl"))
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            if problem := version_problem(importlib.metadata.version("dpctl")):
                findings.append(Finding(problem, True, install_advice("sycl")))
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

    def driver_variables(self) -> Sequence[str]:
        return (*icd.VARIABLES, "ONEAPI_*", "SYCL_*", "UR_*", "ZE_*", "DPCTL_*", "XBACKEND_SYCL_*")

    def conformance_checks(self) -> Sequence[str]:
        return ["xbackend_conformance.checks.sycl"]

    def adopt(self, native: object) -> tuple[DeviceInfo, Session, Foreign | None] | None:
        dpctl = sys.modules.get("dpctl")
        if dpctl is None or not isinstance(native, (dpctl.SyclQueue, dpctl.SyclContext)):
            return None
        load_dpctl()
        from ._session import adopt_context

        return adopt_context(native)
