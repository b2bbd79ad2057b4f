"""`xbackend devices` and `xbackend doctor`.

Drivers are loaded only in child processes, so one that crashes or hangs takes nothing else with it.
"""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .._api import context as _context
from .._base.errors import BackendUnavailable, DeviceNotFound, Error
from .._base.text import one_line, printable
from .._devices import listing as _devices
from .._devices import selector as _selector
from .._devices.listing import Device
from ..plugin import Capability, Finding, backend_names, load_backend

T = TypeVar("T")

_TIME_LIMIT = 90
_CHILD = "import os; out = os.dup(1); os.dup2(2, 1); from xbackend._tools.doctor import _serve; _serve(out)"


def devices(selector: str | None, as_json: bool) -> int:
    selector = selector or os.environ.get("XBACKEND", "").strip() or None
    if selector is not None:
        _selector.parse(selector)
        found = _in_child(_list, selector)
    else:
        found = []
        for name in backend_names():
            try:
                found += _in_child(_list, name)
            except Error as error:
                print(f"xbackend: {printable(str(error))}", file=sys.stderr)
        if not found:
            raise DeviceNotFound("no usable device was found; `xbackend doctor` can say why")
    if as_json:
        print(json.dumps([d._asdict() | {"capabilities": sorted(d.capabilities)} for d in found], indent=2))
        return 0
    rows = [("SELECTOR", "KIND", "NAME", "PLATFORM", "DRIVER", "MEMORY")]
    rows += [
        (d.selector, d.kind, d.name, d.platform, d.driver_version, f"{d.memory / 2**30:.1f} GiB")
        for d in found
    ]
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    return 0


def doctor() -> int:
    """Exit 0 if a device works, and `XBACKEND`, if set, matches one."""
    working = 0
    for name in backend_names():
        print(printable(name))
        _show(searched := _attempt(_diagnose, name))
        try:
            usable, unusable = _in_child(_list_all, name)
        except Error as error:
            if not any(finding.remedy and finding.remedy in str(error) for finding in searched):
                _show([Finding(str(error), True)])
            continue
        _show(unusable)
        if not usable:
            _show([Finding("no usable device", True, "pip install '.[cpu]'  # in xbackend's checkout")])
        for device in usable:
            findings = _attempt(_try_device, device.selector)
            working += not findings[0].problem
            _show(findings)
    if chosen := os.environ.get("XBACKEND", "").strip():
        print("XBACKEND")
        try:
            _show([Finding(f"{chosen} matches " + ", ".join(d.selector for d in _in_child(_list, chosen)))])
        except Error as error:
            _show([Finding(str(error), True, "unset XBACKEND")])
            return 1
    print(f"{working} device(s) work")
    return 0 if working else 1


def _show(findings: list[Finding]) -> None:
    for text, problem, remedy in findings:
        print(f"  {'PROBLEM' if problem else '       '} {printable(text)}".replace("\n", "\n" + " " * 10))
        if remedy:
            print(f"          {'fix' if problem else 'to undo'}: {printable(remedy)}")
    sys.stdout.flush()


def _attempt(function: Callable[[str], list[Finding]], argument: str) -> list[Finding]:
    try:
        return _in_child(function, argument)
    except Error as error:
        return [Finding(f"{argument}: {error}", True)]


def _in_child(function: Callable[[str], T], argument: str) -> T:
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD],
            input=pickle.dumps((function, argument)),
            capture_output=True,
            timeout=_TIME_LIMIT,
        )
    except subprocess.TimeoutExpired:
        raise BackendUnavailable(f"{argument} did not answer in {_TIME_LIMIT} s") from None
    if not done.stdout:
        how = f"signal {-done.returncode}" if done.returncode < 0 else f"exit code {done.returncode}"
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise BackendUnavailable(f"{argument} crashed with {how}" + (f": {last_words}" if last_words else ""))
    result: T | Error = pickle.loads(done.stdout)
    if isinstance(result, Error):
        raise result
    return result


# The rest runs in the child.


def _serve(output: int) -> None:
    function, argument = pickle.load(sys.stdin.buffer)
    try:
        result = function(argument)
    except (BackendUnavailable, DeviceNotFound) as error:
        result = error
    except Exception as error:
        result = BackendUnavailable(f"{type(error).__name__}: {error}")
    with open(output, "wb") as file:
        pickle.dump(result, file)
    os._exit(0)


def _list(selector: str) -> list[Device]:
    return _devices.devices(selector)


def _diagnose(name: str) -> list[Finding]:
    try:
        return list(load_backend(name).diagnose())
    except BackendUnavailable:
        return []  # listing its devices says why


def _list_all(name: str) -> tuple[list[Device], list[Finding]]:
    infos = _devices.listed(name)
    unusable = [
        Finding(f"{i.name} ({i.platform}) is unusable: {i.problem}", True) for i in infos if i.problem
    ]
    return [_devices.describe(name, info) for info in infos if not info.problem], unusable


def _try_device(selector: str) -> list[Finding]:
    context = _context.open(selector)
    buffer, expected = context.to_device(np.arange(4, dtype="i4")), [0, 1, 2, 3]
    if Capability.OPENCL_C in context.device.capabilities:
        context.elementwise("int *x", "x[i] = 3 * x[i] + 1;")(buffer)
        expected = [1, 4, 7, 10]
    if (got := buffer.get(timeout=60).tolist()) != expected:
        return [
            Finding(f"{selector} computes {got}, not {expected}", True, f"xbackend conformance {selector}")
        ]
    return [Finding(f"{selector} works: {context.device.name} ({context.device.platform})")]
