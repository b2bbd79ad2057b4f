"""The entry point. Modules that import pyopencl are imported when first needed."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from xbackend import BackendUnavailable
from xbackend.plugin import Backend, DeviceInfo, Finding, Foreign, Session
from xbackend_khronos import icd

from ._loading import check_private_calls


def _install(extras: str) -> str:
    return f"pip install '.[{extras}]'  # in xbackend's checkout"


class OpenCLBackend(Backend):
    interface_version = 2

    def devices(self) -> Sequence[DeviceInfo]:
        try:
            importlib.import_module("pyopencl")
        except ImportError as error:
            advice = f"`xbackend doctor` says more. If it is not installed: {_install('opencl,cpu')}"
            raise BackendUnavailable(f"the opencl backend needs pyopencl ({error}). {advice}") from error
        check_private_calls()
        from ._devices import list_devices

        with icd.first_query():
            return list_devices()

    def open(self, device: DeviceInfo) -> Session:
        from ._session import OpenCLSession

        return OpenCLSession(device)

    def diagnose(self) -> Sequence[Finding]:
        findings = icd.diagnose(binding="pyopencl", install=_install("opencl"))
        for folder in getattr(sys.modules.get("pyopencl"), "__path__", ()):
            for path in Path(folder).glob(".libs/*.icd"):  # from one of pyopencl's extras
                remedy = f"pip uninstall {path.stem}-binary-distribution"
                findings.append(Finding(f"pyopencl also loads {path}", remedy=remedy))
        return findings

    def driver_environment(self, library: str) -> Mapping[str, str | None]:
        return {"OCL_ICD_VENDORS": library, "OCL_ICD_FILENAMES": None}

    def driver_variables(self) -> Sequence[str]:
        return icd.VARIABLES

    def reproducer(self) -> object:
        from xbackend_conformance.opencl.reproducer import CReproducer

        return CReproducer()

    def conformance_checks(self) -> Sequence[str]:
        return ["xbackend_conformance.checks.opencl"]

    def adopt(self, native: object) -> tuple[DeviceInfo, Session, Foreign | None] | None:
        if not any(kind.__module__.startswith("pyopencl") for kind in type(native).__mro__):
            return None
        check_private_calls()
        from ._session import adopt_context

        return adopt_context(native)
