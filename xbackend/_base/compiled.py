"""Finds the compiled form of the core's everyday modules. `hatch_build.py` makes it from the same source.

It is used only while that source is unchanged, so an edit in a checkout is never ignored.
"""

from __future__ import annotations

import functools
import os
import zlib
from importlib.machinery import EXTENSION_SUFFIXES

STAMP = "stamp.txt"

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_COMPILED = os.path.join(_PACKAGE, "_compiled")
_MODULES = {
    "_engine": "command driver ending engine failures operation ordering ranges releasing scheduler sending "
    "shortcut waiting worklist",
    "_memory": "allocator block region views",
    "_ops": "copies dispatch fills host image_launcher image_transfers launch launcher maps reducing scalars "
    "sequences sizing snapshots staging strided transfers",
}


def sources() -> list[str]:
    return [f"{folder}/{name}.py" for folder, names in _MODULES.items() for name in names.split()]


def stamp() -> str:
    """Changes with the sources, and with the interpreter."""
    checksum = 0
    for source in sources():
        with open(os.path.join(_PACKAGE, source), "rb") as file:
            checksum = zlib.crc32(file.read(), checksum)
    return f"{EXTENSION_SUFFIXES[0]} {checksum}"


@functools.cache
def is_current() -> bool:
    try:
        with open(os.path.join(_COMPILED, STAMP)) as file:
            return file.read() == stamp()
    except OSError:
        return False


def is_used() -> bool:
    return not os.environ.get("XBACKEND_PURE") and is_current()


def search_path(package: str) -> list[str]:
    """What a folder of the core puts first in its `__path__`."""
    return [os.path.join(_COMPILED, package.rpartition(".")[2])] if is_used() else []
