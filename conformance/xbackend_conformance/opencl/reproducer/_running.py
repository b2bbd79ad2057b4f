"""Compiles and runs a reproducer, to see whether it shows its fault."""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from subprocess import CompletedProcess

from xbackend.plugin import ChildHung, run_program

_SECONDS = 60
_HANG_SECONDS = 3
_EXITS = {"fail": (1,), "hang": (3,)}


def failing_attempt(
    source: str,
    outcome: str,
    platform: str,
    version: str,
    environment: Mapping[str, str | None],
    seconds: float,
) -> int | None:
    """Do what `Reproducer.run` describes."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.c").write_text(source, encoding="utf-8")
        limits = f"-DTIME_LIMIT={_HANG_SECONDS}", f"-DREPEAT_SECONDS={seconds}"
        try:
            command = ["cc", *limits, "program.c", "-o", "program", "-lOpenCL", "-lpthread"]
            if run_program(command, timeout=_SECONDS, cwd=folder).returncode:
                return None
            for variables in [environment] if environment else [{}, *_embedded_drivers()]:
                done = run_program(
                    [f"{folder}/program", platform], timeout=_SECONDS + seconds, environment=variables
                )
                if f"driver {version}" in done.stdout:
                    return _attempt(done, outcome)
        except ChildHung:
            return 0
        except OSError:
            return None
    return None


def _embedded_drivers() -> list[dict[str, str]]:
    """The system's loader, which a C program uses, doesn't know the drivers of this Python environment."""
    files = sorted(Path(sys.prefix).glob("etc/OpenCL/vendors/*.icd"))
    names = [Path(file.read_text(errors="replace").strip()).name for file in files]
    return [{"OCL_ICD_VENDORS": str(Path(sys.prefix, "lib", name))} for name in names]


def _attempt(done: CompletedProcess[str], outcome: str) -> int:
    is_crash = done.returncode < 0 or "got: an exit" in done.stdout
    if (outcome == "crash") != is_crash or not (is_crash or done.returncode in _EXITS[outcome]):
        return 0
    found = re.search(r"(?m)^in attempt (\d+)", done.stdout)
    return int(found[1]) if found else 1
