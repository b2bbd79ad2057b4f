"""Runs a Python program on a check's device, in a process of its own that ends with the worker."""

from __future__ import annotations

import subprocess
import sys
import textwrap

from xbackend import Device
from xbackend.plugin import run_program


def before_kernels() -> None:
    """This is replaced on a device whose compiler doesn't work."""


def run_script(device: Device, source: str) -> subprocess.CompletedProcess[str]:
    """Run the program to its end. Its `xb.open()` gives `device`."""
    if ".program(" in source or ".elementwise(" in source:
        before_kernels()
    command = [sys.executable, "-P", "-u", "-c", textwrap.dedent(source)]
    return run_program(command, timeout=None, environment={"XBACKEND": device.selector})
