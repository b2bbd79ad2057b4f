"""Recognises drivers, and says what they need of both plugins."""

from __future__ import annotations

import re

from xbackend.plugin import Fault

MACRO_PREFIXES = ("POCL_", "LLVM_", "CLANG_", "IMG_", "INTEL_", "NV_", "AMD_", "MAX_WORK_DIM", "INTTYPE")
"""What the drivers' compilers and their headers leave defined."""


def nickname(platform: str, platform_version: str) -> str:
    """Return the word that names a driver in selectors, such as "intel" or "pocl"."""
    return "pocl" if "pocl" in platform_version.lower() else re.split(r"\W", platform.lower())[0]


def gains_from_binaries(nickname: str) -> bool:
    """Whether loading a binary beats building.

    PoCL compiles every kernel when it is asked for a binary, and has a cache of its own.
    """
    return nickname not in ("pocl", "oclgrind")


def works_on_waiting_threads(nickname: str, kind: str) -> bool:
    """Whether the driver needs `IntelHostHelp`."""
    return (nickname, kind) == ("intel", "cpu")


def max_global_size(nickname: str, kind: str) -> int:
    """Beyond 2**31 work-items, Intel's CPU compiler skips some of them in kernels that compare their id."""
    return 1 << 31 if (nickname, kind) == ("intel", "cpu") else (1 << 63) - 1


def max_loop_iterations(device_name: str) -> int:
    """Mesa's llvmpipe guards against endless loops with one counter for all of a work-item's loops."""
    return 65535 if device_name.startswith("llvmpipe") else (1 << 63) - 1


def faults(nickname: str, kind: str) -> frozenset[Fault]:
    """Intel's CPU compiler (2026.2) takes a negated float for one that all work-items of a group share."""
    if (nickname, kind) == ("intel", "cpu"):
        return frozenset({Fault.NEGATION_AT_BARRIER})
    return frozenset({Fault.IMAGE_TYPEDEF, Fault.BORDER_ALPHA} if nickname == "pocl" else ())


def kernel_names(name: str) -> tuple[str, str]:
    """Return the names that a kernel may have in a built program.

    PoCL renames the built-in functions with macros, and with them a kernel that has such a name.
    """
    return name, f"_cl_{name}"
