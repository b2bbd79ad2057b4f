"""Closes engines whose context is dropped, closes all at exit, and disables all after a fork."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys
import weakref
from collections.abc import Callable

from .engine import Engine

_open: dict[Engine, Callable[[], None]] = {}
at_exit: list[Callable[[], None]] = []
"""Called after every engine has drained."""


def register(owner: object, engine: Engine, close: Callable[[], None]) -> None:
    """`close` must not refer to `owner`."""
    _open[engine] = close
    weakref.finalize(owner, engine.watcher.post, close).atexit = False


def unregister(engine: Engine) -> bool:
    """True for the first caller."""
    return _open.pop(engine, None) is not None


def engines() -> list[Engine]:
    return list(_open)


@atexit.register
def _close_all() -> None:
    try:
        # All first, since one context's callbacks may be waiting for another's user events.
        for engine in engines():
            engine.refuse_new_work()
        for close in list(_open.values()):
            close()
    except KeyboardInterrupt:
        # Work is still in flight, and the drivers' own exit handlers would hang or crash on it.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(130)
    for function in at_exit:
        function()


def _after_fork() -> None:
    at_exit.clear()
    if not _open:
        return
    for engine in engines():
        # Never destroyed: a handle's destructor may wait for driver threads that the child doesn't have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((engine, _open.pop(engine))))
        engine.abandon_after_fork()
    # So may a driver's own exit handler. Once Python has finished, leave with its status before they run.
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
