"""Runs a Python program on a check's device, in a process of its own that ends with the worker."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import textwrap
from collections.abc import Iterator

from xbackend import Device


def before_kernels() -> None:
    """Replaced on a device whose compiler doesn't work."""


@contextlib.contextmanager
def start_script(device: Device, source: str) -> Iterator[subprocess.Popen[str]]:
    """Start the program with text pipes, and kill it after the block. Its `xb.open()` gives `device`."""
    if ".program(" in source or ".elementwise(" in source:
        before_kernels()
    with subprocess.Popen(
        [sys.executable, "-P", "-u", "-c", textwrap.dedent(source)],
        env={**os.environ, "XBACKEND": device.selector},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run_script(device: Device, source: str) -> subprocess.CompletedProcess[str]:
    """Run the program to its end."""
    with start_script(device, source) as process:
        output, errors = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)
