"""Drivers don't survive `fork`: their threads and locks stay in the parent."""

from __future__ import annotations

import os

from .errors import ClosedError

_driver_pid: int | None = None


def error() -> ClosedError:
    return ClosedError(
        "xbackend can't be used after fork(), because the parent had already loaded a driver. Start child "
        "processes with spawn, as in multiprocessing.get_context('spawn'), and open a context in each"
    )


def check() -> None:
    """Call before touching a driver."""
    global _driver_pid
    if _driver_pid is None:
        _driver_pid = os.getpid()
    elif _driver_pid != os.getpid():
        raise error()
