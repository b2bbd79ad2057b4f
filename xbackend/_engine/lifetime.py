"""Closes engines whose context is dropped, closes all at exit, and disables all after a fork."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys
from collections.abc import Callable

from .._base.tokens import Notice, notice
from .engine import Engine
from .worklist import WORK

_open: dict[Engine, Notice] = {}
at_exit: list[Callable[[], None]] = []
"""Called after every engine has drained."""


def register(engine: Engine, token: object, close: Callable[[], None]) -> None:
    """`close` is called when the token dies, so it must not refer to it."""
    _open[engine] = notice(token, engine.post, close)


def unregister(engine: Engine) -> None:
    _open.pop(engine, None)


def engines() -> list[Engine]:
    return list(_open)


@atexit.register
def _close_all() -> None:
    try:
        # All first, since one context's callbacks may be waiting for another's user events.
        for engine in engines():
            engine.refuse_new_work()
        for each in list(_open.values()):
            each.subject()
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
    WORK.renew_lock()  # its holder may be gone
    if not _open:
        return
    WORK.forked = True
    for engine in engines():
        # Never destroyed: a handle's destructor may wait for driver threads that the child doesn't have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((engine, _open.pop(engine).subject)))
        engine.closed = True
    # So may a driver's own exit handler. Once Python has finished, leave with its status before they run.
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
