"""The entry point. Modules that import pyopencl are imported when first needed."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from xbackend import BackendUnavailable
from xbackend.plugin import Backend, DeviceInfo, Finding, Foreign, Session, icd

_INSTALL = "pip install '.[opencl,cpu]'  # in xbackend's checkout"


class OpenCLBackend(Backend):
    interface_version = 1

    def devices(self) -> Sequence[DeviceInfo]:
        icd.expose_embedded_drivers()
        try:
            importlib.import_module("pyopencl")
        except ImportError as error:
            raise BackendUnavailable(f"the opencl backend needs pyopencl ({error}): {_INSTALL}") from error
        from ._devices import list_devices

        return list_devices()

    def open(self, device: DeviceInfo) -> Session:
        from ._session import OpenCLSession

        return OpenCLSession(device.handle)

    def diagnose(self) -> Sequence[Finding]:
        binding = importlib.util.find_spec("pyopencl")
        if binding is None or binding.origin is None:
            return [Finding("pyopencl is not installed", True, _INSTALL)]
        folder = Path(binding.origin).parent
        bundled = [Finding(f"pyopencl also loads {path}") for path in folder.glob(".libs/*.icd")]
        return [Finding(f"pyopencl is in {folder}"), *icd.diagnose(), *bundled]

    def driver_environment(self, library: str) -> Mapping[str, str | None]:
        return {"OCL_ICD_VENDORS": library, "OCL_ICD_FILENAMES": None}

    def adopt(self, native: object) -> tuple[DeviceInfo, Session, Foreign | None] | None:
        if sys.modules.get("pyopencl") is None:
            return None
        from ._session import adopt_context

        return adopt_context(native)
