"""Helpers for plugins whose drivers are found by a Khronos ICD loader. The core does not use them."""

from __future__ import annotations

import os
import shlex
import site
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from ._interface import Finding

__all__ = ["diagnose", "expose_embedded_drivers"]

_SYSTEM_FOLDER = "/etc/OpenCL/vendors"
_EMBEDDED = "this Python environment"

# Loads a driver as a loader would, and prints how many devices each of its platforms has.
_PROBE = """
import ctypes as c, sys
try:
    lookup = c.CDLL(sys.argv[1]).clGetExtensionFunctionAddress
except (OSError, AttributeError) as error:
    sys.exit(str(error))
lookup.restype = c.c_void_p
platforms, count = (c.c_void_p * 16)(), c.c_uint()
c.CFUNCTYPE(c.c_int, c.c_uint, c.c_void_p, c.c_void_p)(lookup(b"clIcdGetPlatformIDsKHR"))(
    16, platforms, c.byref(count))
total = 0
for platform in platforms[:count.value]:
    table = c.cast(platform, c.POINTER(c.POINTER(c.c_void_p)))[0]
    get_devices = c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_uint64, c.c_uint, c.c_void_p, c.c_void_p)(table[2])
    found = c.c_uint()
    if get_devices(platform, 0xFFFFFFFF, 0, None, c.byref(found)) == 0:
        total += found.value
print(total)
"""


def expose_embedded_drivers() -> None:
    """Make drivers installed by pip visible. Call it before the first device query.

    They are appended to `OCL_ICD_FILENAMES`, which keeps every other driver visible. Nothing is added
    when the user has chosen a single driver with `OCL_ICD_VENDORS`.
    """
    if _single_driver():
        return
    listed = {os.path.realpath(library) for library, _ in _listed()}
    if missing := [library for library in _embedded() if os.path.realpath(library) not in listed]:
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*_filenames(), *missing])


def diagnose() -> list[Finding]:
    """Say where drivers are searched, and try each in a process of its own."""
    expose_embedded_drivers()
    if single := _single_driver():
        findings = [Finding(f"OCL_ICD_VENDORS={single} hides other drivers", remedy="unset OCL_ICD_VENDORS")]
    else:
        findings = [Finding(f"searched {_vendors()}, OCL_ICD_FILENAMES and {sys.prefix}/lib")]
    return findings + [_probe(library, origin) for library, origin in _listed()]


def _vendors() -> str:
    return os.environ.get("OCL_ICD_VENDORS") or _SYSTEM_FOLDER


def _single_driver() -> str | None:
    value = _vendors()
    names_a_file = os.path.isfile(value) or value.endswith(".icd") or ".so" in os.path.basename(value)
    return value if names_a_file and not os.path.isdir(value) else None


def _filenames() -> list[str]:
    return [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]


def _read_icd(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _listed() -> Iterator[tuple[str, str]]:
    """Each library that a loader will try, with the file or variable that names it."""
    embedded = _embedded()
    for library in _filenames():
        yield library, _EMBEDDED if library in embedded else "OCL_ICD_FILENAMES"
    single = _single_driver()
    if single is None:
        for path in sorted(Path(_vendors()).glob("*.icd")):
            yield _read_icd(path), str(path)
    elif single.endswith(".icd"):
        yield _read_icd(Path(_SYSTEM_FOLDER, single)), "OCL_ICD_VENDORS"
    else:
        yield single, "OCL_ICD_VENDORS"


def _embedded() -> list[str]:
    """Drivers in this Python environment. A wheel's .icd file has the right name but not the folder."""
    prefixes = [Path(sys.prefix), Path(site.getuserbase())] if site.ENABLE_USER_SITE else [Path(sys.prefix)]
    prefixes += [path.parents[2] for path in map(Path, sys.path) if path.match("lib*/python*/site-packages")]
    found: dict[str, str] = {}
    for prefix in prefixes:
        for path in sorted(prefix.glob("etc/OpenCL/vendors/*.icd")):
            library = prefix / "lib" / os.path.basename(_read_icd(path))
            if library.is_file():
                found.setdefault(library.name, str(library))
    return list(found.values())


def _probe(library: str, origin: str) -> Finding:
    if origin.endswith(".icd"):
        remove = f"mv {shlex.quote(origin)} {shlex.quote(origin + '.off')}"
    elif origin == _EMBEDDED:
        remove = "pip install --force-reinstall '.[cpu]'  # in xbackend's checkout"
    else:
        remove = f"unset {origin}"

    def problem(text: str, advice: str = "reinstall the driver") -> Finding:
        return Finding(f"{origin} names {library or 'no library'}: {text}", True, f"{advice}, or: {remove}")

    if not library:
        return problem("the file is empty or unreadable")
    try:
        command = [sys.executable, "-I", "-c", _PROBE, library]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20)
    except subprocess.TimeoutExpired:
        return problem("it hangs while listing its devices")
    if done.returncode < 0:
        return problem(f"it crashes with signal {-done.returncode} while listing its devices")
    if done.returncode:
        return problem(f"it can't be loaded ({done.stderr.strip().rpartition(chr(10))[2]})")
    count = done.stdout.strip().rpartition("\n")[2]
    if count == "0":
        return problem("its platform has no device", "check that its hardware is present and enabled")
    return Finding(f"{origin} names {library}: {count} device(s)")
