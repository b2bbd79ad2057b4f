"""Says which of the binding, the driver and a GPU is missing."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import platform

from xbackend.plugin import Finding, keep_signal_handlers

LIBRARY = "libcuda.so.1"

_INSTALL = "pip install '.[cuda]'  # in xbackend's checkout"
_DRIVER = "it needs an NVIDIA GPU, with driver release 580 or later"
_OLDEST = 13000
_NO_DEVICE = 100


def absent() -> Finding | None:
    """Return which of the binding and the driver is not installed. It doesn't start CUDA."""
    if platform.system() != "Linux":
        return Finding("the cuda backend works only on Linux", remedy="use OpenCL for an NVIDIA GPU")
    if not _has_binding():
        return Finding("the cuda backend needs cuda-bindings, which is not installed", remedy=_INSTALL)
    try:
        ctypes.CDLL(LIBRARY)
    except OSError as error:
        return Finding(f"the cuda backend finds no NVIDIA driver ({error})", remedy=_DRIVER)
    return None


def initialise() -> Finding | None:
    """Start CUDA, or return why that can't be done. Something that is merely absent is no `problem`."""
    if (lack := absent()) is not None:  # first, since the binding is slow to import
        return lack
    try:
        from ._capi import cu, describe
    except ImportError as error:
        return Finding(f"cuda-bindings can't be imported ({error})", True, _INSTALL)
    with keep_signal_handlers():
        (result,) = cu.cuInit(0)
    if result == _NO_DEVICE:
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            text = f"NVIDIA's driver finds no GPU with CUDA_VISIBLE_DEVICES={visible!r}"
            return Finding(text, remedy="unset CUDA_VISIBLE_DEVICES")
        return Finding("NVIDIA's driver finds no GPU", remedy="check that `nvidia-smi` lists one")
    if result:
        return Finding(f"CUDA can't start: {describe(result)}", True, "check that `nvidia-smi` works")
    if (version := cu.cuDriverGetVersion()[1]) < _OLDEST:
        return Finding(f"NVIDIA's driver has CUDA {spell(version)}, and 13.0 is needed", True, _DRIVER)
    return None


def _has_binding() -> bool:
    try:
        return importlib.util.find_spec("cuda.bindings") is not None
    except ModuleNotFoundError:  # of `cuda`
        return False


def spell(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
