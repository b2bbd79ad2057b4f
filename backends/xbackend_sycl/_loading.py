"""Imports dpctl, and makes sure that it is a release whose C library we can call."""

from __future__ import annotations

import importlib
import platform
import re
import sys

from xbackend import BackendUnavailable

# A C function keeps its name when it gains a parameter, as one does in 0.23, and calling it would crash.
_OLDEST, _TOO_NEW = (0, 22, 1), (0, 23)


def install_advice(extras: str = "sycl,cpu") -> str:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the extra installs it on x86-64 Linux only; use XBACKEND=opencl here"
    return f"pip install '.[{extras}]'  # in xbackend's checkout"


def version_problem(version: str) -> str:
    """Return why this release of dpctl can't be used, or "" if it can."""
    numbers = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
    if numbers and _OLDEST <= tuple(map(int, numbers.groups())) < _TOO_NEW:
        return ""
    oldest, too_new = (".".join(map(str, bound)) for bound in (_OLDEST, _TOO_NEW))
    return f"the sycl backend calls the C library of dpctl>={oldest},<{too_new}, and this is dpctl {version}"


def load_dpctl() -> None:
    try:
        dpctl = importlib.import_module("dpctl")
    except ImportError as error:
        raise BackendUnavailable(f"the sycl backend needs dpctl ({error}): {install_advice()}") from error
    if problem := version_problem(dpctl.__version__):
        raise BackendUnavailable(f"{problem}: {install_advice('sycl')}")
