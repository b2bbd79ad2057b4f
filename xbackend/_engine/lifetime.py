"""Closes engines whose context is dropped, closes all at exit, and disables all after a fork."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys
from collections.abc import Callable

from .._base import threads
from .._base.tokens import Notice, notice
from .engine import Engine
from .state import LOCK, STATE, TODO
from .tracing import Tracer

_open: dict[Engine, Notice] = {}
at_exit: list[Callable[[], None]] = []
"""These are called after every engine has closed."""


def register(engine: Engine, token: object, close: Callable[..., None]) -> None:
    """`close` is called when the token dies, so it must not refer to it. At exit it gets `patience=None`."""
    _open[engine] = notice(token, engine.post, close)
    engine.is_plain = STATE.tracer is None


def unregister(engine: Engine) -> None:
    _open.pop(engine, None)


def engines() -> list[Engine]:
    return list(_open)


def tracer() -> Tracer | None:
    """Return the open tracer. One whose block has been left, in whatever way, is dropped here."""
    found: Tracer | None = STATE.tracer
    if found is not None and found.is_open() is not None:
        return found
    if STATE.tracer is found:
        STATE.tracer = None
    for engine in engines():
        engine.is_plain = not engine.closed and STATE.tracer is None
    return None


def start_tracer(new: Tracer) -> Tracer:
    """Return the open tracer, which is the new one unless another thread has just started one."""
    if STATE.tracer is None:
        STATE.tracer = new
    for engine in engines():
        engine.is_plain = False
    found: Tracer = STATE.tracer
    return found


@atexit.register
def _close_all() -> None:
    try:
        # All first, since one context's callbacks may be waiting for another's user events.
        for engine in engines():
            engine.refuse_new_work()
        for each in list(_open.values()):
            each.subject(patience=None)
        threads.await_callbacks()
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
    LOCK._at_fork_reinit()  # its holder may be gone
    STATE.is_busy = False
    threads.forget_callbacks()
    if not _open:
        return
    STATE.forked = True
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(TODO)))
    TODO.clear()
    for engine in engines():
        # Never destroyed: a handle's destructor may wait for driver threads that the child doesn't have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((engine, _open.pop(engine).subject)))
        engine.closed, engine.is_plain = True, False
    # So may a driver's own exit handler. Once Python has finished, leave with its status before they run.
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
