"""The errors of the library and of its plugins. All of them pickle."""

from __future__ import annotations


class Error(Exception):
    """The base of every xbackend error."""


class BackendUnavailable(Error):
    """The backend is unknown, or its plugin or binding can't be loaded."""


class DeviceNotFound(Error):
    """No working device matches the selector."""


class Unsupported(Error):
    """The device or backend lacks a feature."""


class BuildError(Error):
    """A kernel's source can't be read or compiled. `log` has the compiler's whole output."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class UnknownKernel(Error, KeyError):
    """The program has no kernel of that name."""

    __str__ = Error.__str__  # KeyError's would quote the message


class ArgumentError(Error, TypeError, ValueError):
    """An argument has the wrong type or value. Nothing was enqueued."""


class EventFailed(Error):
    """A command or user event failed. `__cause__` is the first cause."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self.args, {**self.__dict__, "__cause__": self.__cause__}


class OutOfMemory(Error, MemoryError):
    """The device can't hold the allocation."""


class ClosedError(Error):
    """The context is closed, the buffer is freed, or the process has forked."""


class StateError(Error, RuntimeError):
    """The call can't work now: a user event is already set, or a wait could never end."""


class DriverError(Error):
    """The driver refused a call or aborted a command. `code` is its error number, if it gave one."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code
