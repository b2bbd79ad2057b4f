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
# The folders that are compiled, and the modules in each that are not: they gain nothing by it.
_LEFT_OUT = {
    "_engine": "awaiting causes lending lifetime serial stuck trace_format tracing watcher working",
    "_memory": "foreign image image_layout",
    "_ops": "arguments broadcasts sampler view_copies",
}


def sources() -> list[str]:
    return [
        f"{folder}/{name}"
        for folder, left_out in _LEFT_OUT.items()
        for name in sorted(os.listdir(os.path.join(_PACKAGE, folder)))
        if name.endswith(".py") and name[0].isalpha() and name[:-3] not in left_out.split()
    ]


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
