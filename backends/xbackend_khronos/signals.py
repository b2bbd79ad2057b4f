"""Keeps the user's signal handlers while drivers load, and gives PoCL the one handler that it needs."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterator

from xbackend.plugin import SignalAction, keep_signal_handlers

_pocl_handlers: list[SignalAction] = []


@contextlib.contextmanager
def loading_drivers() -> Iterator[None]:
    """A block in which devices are listed. That starts every driver, also those that will not be used."""
    with keep_signal_handlers() as removed:
        yield
    _pocl_handlers.extend(
        action
        for action in removed
        if action.number == signal.SIGFPE and "pocl" in os.path.basename(action.library)
    )


def opened(nickname: str, kind: str) -> None:
    """Put PoCL's SIGFPE handler back once its CPU device is in use, unless Python has one for that signal.

    In OpenCL C, an integer division by zero gives some value and no exception. Older releases of PoCL let the
    processor trap, and skip the instruction in this handler.
    """
    if (nickname, kind) == ("pocl", "cpu") and not callable(signal.getsignal(signal.SIGFPE)):
        for action in _pocl_handlers:
            action.install()
