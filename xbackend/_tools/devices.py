"""`xbackend devices`. Drivers are loaded only in child processes."""

from __future__ import annotations

import json
import os
import sys

from .._base.errors import DeviceNotFound, Error
from .._base.text import one_line, printable
from .._devices.isolation import in_child
from .._devices.listing import Device, devices
from ..plugin import backend_names


def command(selector: str | None, as_json: bool) -> int:
    selector = selector or os.environ.get("XBACKEND", "").strip()
    found = in_child(devices, selector) if selector else _of_every_backend()
    if as_json:
        print(json.dumps([d._asdict() | {"capabilities": sorted(d.capabilities)} for d in found], indent=2))
    else:
        _print_table(found)
    return 0


def _of_every_backend() -> list[Device]:
    found = []
    for name in backend_names():
        try:
            found += in_child(devices, name)
        except Error as error:
            print(f"xbackend: {printable(str(error))}", file=sys.stderr)
    if not found:
        raise DeviceNotFound("no usable device was found; `xbackend doctor` can say why")
    return found


def _print_table(found: list[Device]) -> None:
    rows = [("SELECTOR", "KIND", "NAME", "PLATFORM", "DRIVER", "MEMORY")]
    rows += [
        (d.selector, d.kind, d.name, d.platform, d.driver_version, f"{d.memory / 2**30:.1f} GiB")
        for d in found
    ]
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
