"""Says which drivers a loader will try, what is wrong with each, and how to fix it."""

from __future__ import annotations

import importlib
import os
import platform
import re
import shlex
import sys
from pathlib import Path

from xbackend.plugin import ChildCrashed, ChildHung, Finding, run_function

from . import _probe, _search
from ._search import EMBEDDED, Driver

_TIME_LIMIT = 30
# Where drivers are not named in files: the library that finds them, and what to install if it finds none.
_SYSTEM_LOADERS = {
    "win32": (
        "OpenCL.dll",
        "install your GPU vendor's graphics driver, or Intel's CPU Runtime for OpenCL Applications",
    ),
    "darwin": (
        "/System/Library/Frameworks/OpenCL.framework/OpenCL",
        "Apple's driver is part of macOS; where it has no device, as in a virtual machine, use PoCL: "
        "conda install -c conda-forge pocl pyopencl",
    ),
}
_INSTALL_INTEL = "pip install '.[cpu]'  # in xbackend's checkout"
_INSTALL_POCL = (
    "install your GPU vendor's OpenCL driver, or PoCL: apt install pocl-opencl-icd, dnf install pocl"
)


class _Broken(Exception):
    """A driver can't be loaded or asked. The text follows "it"."""


def diagnose(*, binding: str | None = None, install: str = "") -> list[Finding]:
    """Say where drivers are searched, and try each in a process of its own.

    `binding` is the module that will load them, and `install` the advice for when it is not installed.
    """
    _search.expose_embedded_drivers()
    findings = [_binding(binding, install)] if binding else []
    return findings + (_system_loader(binding) if sys.platform in _SYSTEM_LOADERS else _drivers(binding))


def _binding(name: str, install: str) -> Finding:
    try:
        module = importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            return Finding(f"{name} is not installed ({error})", remedy=install)
        return Finding(f"{name} is installed, but importing it fails: {error}", True, _remedy_for(str(error)))
    return Finding(f"{name} is in {os.path.dirname(module.__file__ or '')}")


def _system_loader(binding: str | None) -> list[Finding]:
    loader, advice = _SYSTEM_LOADERS[sys.platform]
    try:
        count = _count_devices(loader, binding, is_loader=True)
    except _Broken as broken:
        return [Finding(f"drivers are found by {loader}: it {broken}", True, advice)]
    return [Finding(f"drivers are found by {loader}: {count} device(s)", not count, "" if count else advice)]


def _drivers(binding: str | None) -> list[Finding]:
    if single := _search.single_driver():
        findings = [Finding(f"OCL_ICD_VENDORS={single} hides other drivers", remedy="unset OCL_ICD_VENDORS")]
    else:
        findings = [Finding(f"searched {_search.vendors()}, OCL_ICD_FILENAMES and {sys.prefix}/lib")]
        if os.environ.get("OCL_ICD_VENDORS") and (hidden := _hidden_system_drivers()):
            findings.append(
                Finding(f"OCL_ICD_VENDORS hides {', '.join(hidden)}", remedy="unset OCL_ICD_VENDORS")
            )
    tried = [_try(driver, binding) for driver in _search.listed()]
    findings += [finding for finding, _ in tried]
    advice = _cpu_driver_to_install()
    if advice and not any(count for _, count in tried):
        findings.append(Finding("no driver has a device", True, advice))
    elif advice == _INSTALL_INTEL:
        findings.append(Finding("Intel's CPU runtime is not installed", remedy=advice))
    return findings


def _hidden_system_drivers() -> list[str]:
    visible = {driver.library for driver in _search.listed()}
    return [d.origin for d in _search.in_folder(_search.SYSTEM_FOLDER) if d.library not in visible]


def _cpu_driver_to_install() -> str:
    """Return how to install a CPU driver, or "" if one is there, even if it is hidden or broken."""
    on_pypi = (sys.platform, platform.machine()) == ("linux", "x86_64")
    library, advice = ("libintelocl", _INSTALL_INTEL) if on_pypi else ("libpocl", _INSTALL_POCL)
    drivers = [*_search.listed(), *_search.in_folder(_search.SYSTEM_FOLDER)]
    present = [*_search.embedded(), *(driver.library for driver in drivers)]
    return "" if any(os.path.basename(path).startswith(library) for path in present) else advice


def _try(driver: Driver, binding: str | None) -> tuple[Finding, int]:
    library, origin = driver
    subject = f"{origin} names {library or 'no library'}"
    try:
        if not library:
            raise _Broken("is empty or unreadable")
        count = _count_devices(library, binding)
    except _Broken as broken:
        gone = not library or f"({library}: cannot open shared object file: No such file" in str(broken)
        if gone and _is_system(origin):  # containers and clusters name drivers that only some hosts have
            return Finding(f"{subject}, which this machine does not have"), 0
        remedies = ["" if gone else _remedy_for(str(broken), library), _way_to_drop(origin)]
        return Finding(f"{subject}: it {broken}", True, "\nor: ".join(filter(None, remedies))), 0
    if count:
        return Finding(f"{subject}: {count} device(s)"), count
    if origin == EMBEDDED:
        return Finding(f"{subject}: it loads, but finds no device", True), 0
    return Finding(f"{subject}: no device, so its hardware is absent or can't be accessed"), 0


def _count_devices(library: str, binding: str | None, *, is_loader: bool = False) -> int:
    try:
        return run_function(_probe.count_devices, library, is_loader, binding, timeout=_TIME_LIMIT)
    except ChildHung:
        raise _Broken("hangs while listing its devices") from None
    except ChildCrashed as crash:
        if (code := crash.returncode or 0) < 0:
            raise _Broken(f"crashes with signal {-code} while listing its devices") from None
        reason = crash.output.rpartition("\n")[2] or f"it ends the process with exit code {code}"
        raise _Broken(f"can't be loaded ({reason})") from None
    except (OSError, AttributeError) as error:
        raise _Broken(f"can't be loaded ({error})") from None


def _remedy_for(error: str, library: str = "") -> str:
    """Return the remedy for an error of the dynamic linker or of an import, or "" if none is known."""
    if too_old := re.search(r"([^\s(]*/([^/\s]+)): version `(\w[\w.]*)' not found", error):
        loaded, name, version = too_old.groups()
        for own in (folder / name for folder in (*Path(library).parents[:2], Path(sys.prefix, "lib"))):
            if own.is_absolute() and own.is_file() and own.resolve() != Path(loaded).resolve():
                return f"export LD_PRELOAD={shlex.quote(str(own))}  # an older {name} is loaded first"
        return f"it needs a newer {name}, one with {version}"
    if absent := re.search(r"([^\s(]+): cannot open shared object file", error):
        return f"it needs {absent[1]}: put a folder that has it in LD_LIBRARY_PATH"
    return ""


def _is_system(origin: str) -> bool:
    return Path(origin).is_relative_to("/etc")


def _way_to_drop(origin: str) -> str:
    if origin == EMBEDDED:
        return ""
    if _is_system(origin):
        return "leave it out: set OCL_ICD_VENDORS to a folder with copies of the other .icd files"
    if origin.endswith(".icd"):
        return f"mv {shlex.quote(origin)} {shlex.quote(origin + '.off')}"
    return f"unset {origin}"
