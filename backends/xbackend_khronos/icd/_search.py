"""Where loaders look for drivers, and how those of this Python environment get on their list."""

from __future__ import annotations

import contextlib
import os
import re
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

SYSTEM_FOLDER = "/etc/OpenCL/vendors"
EMBEDDED = "this Python environment"


class Driver(NamedTuple):
    library: str
    origin: str
    """The file or variable that names the library, or `EMBEDDED`."""


def expose_embedded_drivers() -> None:
    """Make drivers installed by pip visible. Call it before the first device query.

    They are appended to `OCL_ICD_FILENAMES`, which keeps every other driver visible. Nothing is added
    when the user has chosen a single driver with `OCL_ICD_VENDORS`.
    """
    if single_driver():
        return
    known = {os.path.realpath(driver.library) for driver in listed()}
    if missing := [library for library in embedded() if os.path.realpath(library) not in known]:
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*_filenames(), *missing])


@contextlib.contextmanager
def first_query() -> Iterator[None]:
    """Show the embedded drivers to any loader. Import the binding, then list its devices in this block.

    Distributions' loaders ignore `OCL_ICD_FILENAMES`. If there is one, `OCL_ICD_VENDORS` names a temporary
    folder of all the drivers during the block. A loader reads the variables once, so that is long enough.
    """
    expose_embedded_drivers()
    with contextlib.ExitStack() as stack:
        if _filenames() and not single_driver() and (own_folder := _folder_of_distribution_loader()):
            libraries = [*_filenames(), *(driver.library for driver in in_folder(vendors(own_folder)))]
            with contextlib.suppress(OSError):  # with nowhere to write, the system's drivers are still found
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="xbackend-icd-"))
                for number, library in enumerate({os.path.realpath(x): x for x in libraries if x}.values()):
                    Path(folder, f"{number:02}.icd").write_bytes(os.fsencode(library) + b"\n")
                stack.enter_context(_variables({"OCL_ICD_VENDORS": folder, "OCL_ICD_FILENAMES": None}))
        yield


def vendors(default: str = SYSTEM_FOLDER) -> str:
    return os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OPENCL_VENDOR_PATH") or default


def single_driver() -> str | None:
    value = os.environ.get("OCL_ICD_VENDORS", "")
    names_a_file = os.path.isfile(value) or value.endswith(".icd") or ".so" in os.path.basename(value)
    return value if names_a_file and not os.path.isdir(value) else None


def listed() -> list[Driver]:
    """Return each driver that a loader will try."""
    ours = embedded()
    drivers = [Driver(name, EMBEDDED if name in ours else "OCL_ICD_FILENAMES") for name in _filenames()]
    if (single := single_driver()) is None:
        return drivers + in_folder(vendors())
    if single.endswith(".icd"):
        single = _read_icd(Path(SYSTEM_FOLDER, single)) or _read_icd(Path(single))
    return [*drivers, Driver(single, "OCL_ICD_VENDORS")]


def in_folder(folder: str) -> list[Driver]:
    return [Driver(_read_icd(path), str(path)) for path in sorted(Path(folder).glob("*.icd"))]


def embedded() -> list[str]:
    """Return this Python environment's drivers. A wheel's .icd file has the right name but not the folder."""
    prefixes = [Path(sys.prefix), Path(site.getuserbase())] if site.ENABLE_USER_SITE else [Path(sys.prefix)]
    prefixes += [path.parents[2] for path in map(Path, sys.path) if path.match("lib*/python*/site-packages")]
    found: dict[str, str] = {}
    for prefix in prefixes:
        for driver in in_folder(str(prefix / "etc/OpenCL/vendors")):
            library = prefix / "lib" / os.path.basename(driver.library)
            if library.is_file():
                found.setdefault(library.name, str(library))
    return list(found.values())


def _filenames() -> list[str]:
    return [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _read_icd(path: Path) -> str:
    return os.fsdecode(_read(path)).partition("\0")[0].strip()


def _folder_of_distribution_loader() -> str | None:
    """Return the default folder of a loader that ignores `OCL_ICD_FILENAMES`, if one is or may be loaded.

    Loaders can't be asked, since the first call fixes their list. But both strings are in their file.
    """
    mapped = re.findall(rb" (/.*/libOpenCL[^/\n]*)$", _read(Path("/proc/self/maps")), re.MULTILINE)
    searched = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    paths = [*map(Path, map(os.fsdecode, mapped)), *(Path(each, "libOpenCL.so.1") for each in searched)]
    for code in filter(None, map(_read, dict.fromkeys(paths))):
        if b"OCL_ICD_FILENAMES" not in code:
            built_in = re.search(rb"\0(/[^\0]*OpenCL/vendors)/?\0", code)
            return os.fsdecode(built_in[1]) if built_in else SYSTEM_FOLDER
    return None


@contextlib.contextmanager
def _variables(values: Mapping[str, str | None]) -> Iterator[None]:
    def assign(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    assign(values)
    try:
        yield
    finally:
        assign(before)
