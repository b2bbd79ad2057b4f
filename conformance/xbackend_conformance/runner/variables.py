"""Finds the environment variables that a rerun needs, and no others: reports are made to be passed on."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
from collections.abc import Mapping, Sequence

from xbackend.plugin import Backend

from .._patterns import matches

_ALWAYS = ("LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH", "XBACKEND_*")
_NOT_THE_DRIVERS = ("XBACKEND_TEST_*", "XBACKEND_CACHE_*", "XBACKEND_TRACE")
_SECRET = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|LICENSE|COOKIE|KEY")
_OF_THE_SYSTEM = re.compile("(XDG|LC|SSH|GIT|PYTHON).*|.*(HOME|_PROXY)")
_PATHS = re.compile(".*(PATH|DIR|VENDORS|FILENAMES)")


def driver_variables(
    backend: Backend, driver: str, named: Sequence[str], replaced: Mapping[str, object]
) -> dict[str, str]:
    """Return the variables that the plugin or the user names, or whose name is in the driver's library."""
    patterns, chosen = [*_ALWAYS, *backend.driver_variables()], {}
    read = _named_in(driver, [name for name in os.environ if "_" in name[1:]])
    for name, value in sorted(os.environ.items()):
        configures = name in read or any(matches(pattern, name) for pattern in patterns)
        private = _SECRET.search(name.upper()) or any(matches(other, name) for other in _NOT_THE_DRIVERS)
        wanted = (configures and not private) or any(matches(pattern, name) for pattern in named)
        if wanted and name not in replaced and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            chosen[name] = os.pathsep.join(_absolute(name, part) for part in value.split(os.pathsep))
    return chosen


def import_path() -> dict[str, str]:
    """Return all of PYTHONPATH: the suite, the plugin or anything that they import may be found there."""
    folders = [os.path.abspath(part) for part in os.environ.get("PYTHONPATH", "").split(os.pathsep) if part]
    return {"PYTHONPATH": os.pathsep.join(dict.fromkeys(folders))} if folders else {}


def _named_in(library: str, names: list[str]) -> set[str]:
    with (
        contextlib.suppress(OSError, ValueError),
        open(library, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        own = (name for name in names if not _OF_THE_SYSTEM.fullmatch(name.upper()))
        return {name for name in own if data.find(b"\0%s\0" % os.fsencode(name)) >= 0}
    return set()


def _absolute(name: str, part: str) -> str:
    """Make a part of a variable absolute if it is a path, since a new shell may start elsewhere."""
    is_path = (os.sep in part or _PATHS.fullmatch(name)) and os.path.exists(part)
    return os.path.abspath(part) if is_path else part
