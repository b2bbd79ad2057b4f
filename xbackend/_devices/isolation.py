"""Asks about devices in a child process, so that a driver that crashes or hangs harms nothing else."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from .._base.child import ChildCrashed, ChildHung, run_function
from .._base.errors import BackendUnavailable, DeviceNotFound

T = TypeVar("T")


def in_child(function: Callable[[str], T], selector: str, timeout: float = 90) -> T:
    """Return `function(selector)`. Any failure is raised as `DeviceNotFound` or `BackendUnavailable`."""
    try:
        return run_function(function, selector, timeout=timeout)
    except (BackendUnavailable, DeviceNotFound):
        raise
    except ChildHung as error:
        raise BackendUnavailable(f"{selector} {error}") from None
    except ChildCrashed as error:
        last_line = error.output.rpartition("\n")[2]
        raise BackendUnavailable(f"{selector} crashed: it {error}{last_line and ': '}{last_line}") from None
    except Exception as error:
        raise BackendUnavailable(f"{type(error).__name__}: {error}") from None
