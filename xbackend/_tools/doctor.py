"""`xbackend doctor`. Drivers are loaded only in child processes.

A PROBLEM is something that is there and doesn't work. What is merely absent is a note.
"""

from __future__ import annotations

import os
import sys

import numpy as np

import xbackend as xb

from .._base.errors import BackendUnavailable, BuildError, Error, EventFailed
from .._base.text import printable
from .._build import translation as _translation
from .._devices import listing
from .._devices.isolation import in_child
from ..plugin import Capability, Finding, backend_names, load_backend

_INDENT = " " * 10


def command() -> int:
    """Exit 0 if a device works, and `XBACKEND`, if set, matches one."""
    report = _Report()
    working = sum(_examine(name, report) for name in backend_names())
    chosen = os.environ.get("XBACKEND", "").strip()
    matches = not chosen or _examine_choice(chosen, report)
    print(f"{working} device(s) work" if working else "PROBLEM no device works")
    return 0 if working and matches else 1


def try_device(selector: str) -> Finding:
    """Build and run a kernel on the device in a child process, and say how that went."""
    try:
        return in_child(_compute, selector)
    except Error as error:
        return Finding(f"{selector}: {error}", True)


class _Report:
    """Prints each finding once, though backends may share drivers."""

    def __init__(self) -> None:
        self._shown: list[Finding] = []

    def show(self, *findings: Finding) -> None:
        for finding in findings:
            if finding in self._shown:
                continue
            self._shown.append(finding)
            text, problem, remedy = finding
            lines = [text, f"{'fix' if problem else 'to change that'}: {remedy}"] if remedy else [text]
            body = printable("\n".join(lines)).replace("\n", "\n" + _INDENT)
            print(("  PROBLEM " if problem else _INDENT) + body)
        sys.stdout.flush()

    def explains(self, error: Error) -> bool:
        """Whether a finding has already given the error's cause, or its advice."""
        cause = str(error.__cause__ or "")
        return any((cause and cause in f.text) or (f.remedy and f.remedy in str(error)) for f in self._shown)


def _examine(backend: str, report: _Report) -> int:
    """Print the findings about a backend, and return how many of its devices work."""
    print(printable(backend))
    try:
        report.show(*in_child(_diagnose, backend, timeout=300))
    except Error as error:
        report.show(Finding(str(error), True))
    try:
        usable, notes = in_child(_list, backend)
    except Error as error:
        if not report.explains(error):
            report.show(Finding(str(error), True))
        return 0
    report.show(*notes)
    working = 0
    for selector in usable:
        report.show(finding := try_device(selector))
        working += not finding.problem
    return working


def _examine_choice(selector: str, report: _Report) -> bool:
    print("XBACKEND")
    try:
        found = in_child(listing.devices, selector)
    except Error as error:
        text = f"{selector} matches no device, for the reason above" if report.explains(error) else str(error)
        report.show(Finding(text, True, "change or unset XBACKEND"))
        return False
    report.show(Finding(f"{selector} matches " + ", ".join(device.selector for device in found)))
    return True


# The rest runs in a child.


def _diagnose(backend: str) -> list[Finding]:
    try:
        return list(load_backend(backend).diagnose())
    except BackendUnavailable:
        return []  # listing its devices says why


def _list(backend: str) -> tuple[list[str], list[Finding]]:
    infos = listing.listed(backend)
    usable = [listing.describe(backend, info).selector for info in infos if not info.problem]
    notes = [Finding(f"{i.name} ({i.platform}) is left out: {i.problem}") for i in infos if i.problem]
    return usable, notes if usable else [*notes, Finding(f"{backend} has no usable device")]


def _compute(selector: str) -> Finding:
    context = xb.open(selector)
    device = f"{context.device.name} ({context.device.platform})"
    if translation := _translation.diagnose(context._engine.session, context.device):
        if translation.problem:
            return translation
        device += f"; {translation.text}"
    buffer, expected = context.to_device(np.arange(4, dtype="i4")), [0, 1, 2, 3]
    try:
        if translation or Capability.OPENCL_C in context.device.capabilities:
            context.elementwise("int *x", "x[i] = 3 * x[i] + 1;")(buffer)
            expected = [1, 4, 7, 10]
        got = buffer.get(timeout=60).tolist()
    except Error as error:
        cause = error.__cause__ if isinstance(error, EventFailed) else error
        if not isinstance(cause, BuildError):
            raise
        text = f"{selector} can't build a kernel: {device}\n{cause.log.strip() or cause}"
        return Finding(text, True, "use another driver, or another release of this one")
    if got != expected:
        return Finding(f"{selector} computes {got}, not {expected}", True, f"xbackend conformance {selector}")
    return Finding(f"{selector} works: {device}")
