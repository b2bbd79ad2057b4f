"""Imports the modules that declare checks, the suite's own and the plugins'."""

from __future__ import annotations

import importlib
import pkgutil
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from xbackend import BackendUnavailable
from xbackend.plugin import backend_names, load_backend

from .._verdicts import fail

if TYPE_CHECKING:
    from .._check import Check

_broken: dict[str, str] = {}
"""Why a plugin's checks can't be imported. A second try would only find some of them declared already."""


def gather(own: list[str], backends: Iterable[str] | None, declared: Mapping[str, Check]) -> list[Check]:
    """Import the modules, which fills `declared`. Return the suite's checks and these plugins'."""
    for name in own:
        _import_all(name)
    brought = {name: _import_from(name) for name in (backend_names() if backends is None else backends)}
    checks = []
    for check in declared.values():
        bringers = frozenset(name for name, modules in brought.items() if _within(check.module, modules))
        if _within(check.module, own):
            checks.append(check)
        elif bringers:
            checks.append(check._replace(backends=bringers))
    return checks + [_report_broken(checks[0], name) for name in brought if name in _broken]


def _import_from(backend: str) -> list[str]:
    try:
        plugin = load_backend(backend)
    except BackendUnavailable:  # then it has no devices either, and listing them says why
        return []
    if backend not in _broken:
        try:
            names = getattr(plugin, "conformance_checks", list[str])()  # a plugin need not inherit
            modules = [names] if isinstance(names, str) else list(names)
            for name in modules:
                _import_all(name)
        except Exception as error:
            _broken[backend] = f"{type(error).__name__}: {error}"
        else:
            return modules
    return []


def _import_all(name: str) -> None:
    for module in pkgutil.iter_modules(getattr(importlib.import_module(name), "__path__", [])):
        _import_all(f"{name}.{module.name}")


def _within(module: str, packages: Iterable[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def _report_broken(model: Check, backend: str) -> Check:
    """Return a check that fails on this backend alone, and says why its checks can't be imported."""
    return type(model)(
        id=f"driver.plugin.checks_load[{re.sub(r'[^A-Za-z0-9.-]', '_', backend)}]",
        rule="The checks that a plugin brings can be imported.",
        clause="xbackend.plugin.Backend.conformance_checks",
        needs=frozenset(),
        taints=False,
        body=lambda rig: fail("the plugin's checks to be imported", _broken[backend]),
        arguments=(),
        backends=frozenset([backend]),
    )
