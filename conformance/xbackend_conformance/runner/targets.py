"""Finds the devices to test. Workers list them, so that this process loads no driver."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from xbackend import DeviceNotFound, Error
from xbackend.plugin import ChildFailed, backend_names, load_backend, run_function
from xbackend.testing import parse_selector

from .limits import START_SECONDS
from .variables import driver_variables
from .worker import WORKER_ENVIRONMENT, list_devices


class Target(NamedTuple):
    device: dict[str, Any]
    """The fields of an `xbackend.Device`."""
    driver: str
    """The library of `--driver`, or nothing."""
    environment: Mapping[str, str | None]
    """The variables that make a worker load that library alone."""
    variables: dict[str, str]
    """The variables of this process that choose or configure the driver."""


def find_targets(
    selectors: Sequence[str],
    drivers: Sequence[str],
    variables: Sequence[str],
    timeout: float,
    note: Callable[[str], None],
) -> list[Target]:
    """Match each selector on each driver. With no selector, a backend without devices is noted."""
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
    """Make a path absolute. A bare name is left for the dynamic linker to find."""
    if os.path.isfile(driver):
        return os.path.abspath(driver)
    if os.path.isdir(driver):
        raise DeviceNotFound(f"--driver takes a library, and {driver} is a folder")
    if os.sep in driver or not driver.strip():
        raise DeviceNotFound(f"the driver library {driver!r} does not exist")
    return driver


def _match(selector: str, driver: str, named: Sequence[str], timeout: float) -> list[Target]:
    """Return the devices of the first fallback that has some."""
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
    environment = {**WORKER_ENVIRONMENT, **environment}
    try:
        return run_function(
            list_devices, selector, timeout=max(timeout, START_SECONDS), environment=environment
        )
    except ChildFailed as error:
        message = f"while listing the devices of {selector!r}, the worker {error}\n{error.output}"
        raise DeviceNotFound(message.strip()) from None
    except Error:
        raise
    except Exception as error:  # a mistake in a plugin
        raise DeviceNotFound(f"listing {selector!r} raised {type(error).__name__}: {error}") from None
