"""The class that a plugin's entry point names."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from .._base.errors import Unsupported
from ._records import DeviceInfo, Finding, Foreign
from ._session import Session


class Backend(ABC):
    """What an `xbackend.backends` entry point names. Creating one loads no driver."""

    interface_version: ClassVar[int]
    """The number that `INTERFACE_VERSION` had when the plugin was written."""
    is_default: ClassVar[bool] = True
    """If False, a program that names no backend gets these devices only if no other backend has one."""

    @abstractmethod
    def devices(self) -> Sequence[DeviceInfo]:
        """List the devices in a stable order. Raise `BackendUnavailable` if the binding is missing."""

    @abstractmethod
    def open(self, device: DeviceInfo) -> Session: ...

    def diagnose(self) -> Sequence[Finding]:
        """Say what was searched, and why devices may be missing. It must load no driver in this process."""
        return ()

    def driver_environment(self, library: str) -> Mapping[str, str | None]:
        """Variables (None unsets) under which a new process sees that driver's devices and no others."""
        raise Unsupported("this backend can't be pointed at a driver library")

    def adopt(self, native: object) -> tuple[DeviceInfo, Session, Foreign | None] | None:
        """Open a session on the binding's context or queue, and translate the queue. None if neither."""
        return None

    def conformance_checks(self) -> Sequence[str]:
        """The names of modules or packages that declare checks with `xbackend_conformance.authoring`.

        Their checks run on this backend's devices alone. Importing them must load no driver.
        """
        return ()

    def driver_variables(self) -> Sequence[str]:
        """The environment variables that choose or configure a driver. `*` is a wildcard.

        Those that are set go into reports, and into the commands that rerun a check.
        """
        return ()

    def reproducer(self) -> object:
        """An `xbackend_conformance.record.Reproducer`, which turns a record into a program; or None."""
        return None
