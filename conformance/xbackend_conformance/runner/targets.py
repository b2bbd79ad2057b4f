"""Finds the devices to test. Workers list them, so that this process loads no driver."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from xbackend import DeviceNotFound, Error
from xbackend.plugin import backend_names, load_backend
from xbackend.testing import parse_selector

from .process import Worker, WorkerLost
from .variables import driver_variables

START_SECONDS = 60.0
"""What a worker is given, at least, to import a binding and list its devices."""


class Target(NamedTuple):
    device: dict[str, Any]
    """The fields of an `xbackend.Device`."""
    driver: str
    """The library of `--driver`, or nothing."""
    environment: Mapping[str, str | None]
    """What makes a worker load that library alone."""
    variables: dict[str, str]
    """Those of this process that choose or configure the driver."""


def find_targets(
    selectors: Sequence[str],
    drivers: Sequence[str],
    variables: Sequence[str],
    timeout: float,
    note: Callable[[str], None],
) -> list[Target]:
    """Every match of each selector, on each driver. With no selector, a backend without devices is noted."""
    if not selectors and (chosen := os.environ.get("XBACKEND", "").strip()):
        selectors = [chosen]
    targets: list[Target] = []
    for driver in [_library(driver) for driver in drivers] or [""]:
        found, misses = [], []
        for selector in selectors or backend_names():
            try:
                found += _match(selector, driver, variables, timeout)
            except DeviceNotFound as error:
                if selectors:
                    raise
                misses.append(str(error))
        if not found:
            raise DeviceNotFound("\n".join(misses) or "no backend is installed")
        for miss in misses:
            note(f"skipped: {miss}")
        for target in found:
            if target not in targets:
                targets.append(target)
    return targets


def _library(driver: str) -> str:
    """A path is made absolute. A bare name is left for the dynamic linker to find."""
    if os.path.isfile(driver):
        return os.path.abspath(driver)
    if os.path.isdir(driver):
        raise DeviceNotFound(f"--driver takes a library, and {driver} is a folder")
    if os.sep in driver or not driver.strip():
        raise DeviceNotFound(f"the driver library {driver!r} does not exist")
    return driver


def _match(selector: str, driver: str, named: Sequence[str], timeout: float) -> list[Target]:
    """The devices of the first fallback that has some. Each backend has its own way to choose a driver."""
    misses = []
    for choice in parse_selector(selector):
        try:
            name = next((n for n in backend_names() if n.lower() == choice.backend.lower()), choice.backend)
            backend = load_backend(name)
            environment = backend.driver_environment(driver) if driver else {}
            variables = driver_variables(backend, driver, named, environment)
            return [
                Target(device, driver, environment, variables)
                for device in _list(str(choice), environment, timeout)
            ]
        except Error as error:
            misses.append(f"with the driver {driver}: {error}" if driver else str(error))
    raise DeviceNotFound("\n".join(misses))


def _list(selector: str, environment: Mapping[str, str | None], timeout: float) -> list[dict[str, Any]]:
    with contextlib.closing(Worker(environment)) as worker:
        worker.send({"list": selector})
        try:
            reply = worker.answer(max(timeout, START_SECONDS))
        except WorkerLost as lost:
            message = f"while listing the devices of {selector!r}, {lost}\n{worker.output()}"
            raise DeviceNotFound(message.strip()) from None
    if "error" in reply:
        raise DeviceNotFound(reply["error"])
    return list(reply["devices"])
