"""Starts and ends a timeline of commands and builds."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from .._base.errors import ArgumentError, StateError
from .._engine import Engine, Tracer, lifetime

_active: dict[str, Tracer] = {}
"""The one tracer, if there is one. `setdefault` puts it there with no lock."""
_environment_read = False


def _tracer(path: str | os.PathLike[str]) -> Tracer:
    try:
        absolute = os.path.abspath(path)
        open(absolute, "a").close()
    except (OSError, TypeError) as error:
        raise ArgumentError(f"can't write a trace to {path!r}: {error}") from None
    return Tracer(absolute)


@contextlib.contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write a timeline of the block, for every context, as JSON that Perfetto opens.

    Leaving the block waits for the commands that are in the driver.
    """
    tracer = None if _active else _tracer(path)
    if tracer is None or _active.setdefault("", tracer) is not tracer:
        raise StateError(f"a trace is already being written to {_active[''].path}")
    try:
        for engine in lifetime.engines():
            engine.set_tracer(tracer)
        yield
    finally:
        del _active[""]
        for engine in lifetime.engines():
            engine.set_tracer(None)
        try:
            for engine in lifetime.engines():
                engine.drain()
        finally:
            tracer.write()


def attach(engine: Engine) -> None:
    """Trace a new engine, if a trace is active or `XBACKEND_TRACE` asks for one."""
    global _environment_read
    if not _environment_read and not _active and (path := os.environ.get("XBACKEND_TRACE")):
        tracer = _tracer(path.replace("{pid}", str(os.getpid())))
        if _active.setdefault("", tracer) is tracer:
            lifetime.at_exit.append(tracer.write)
    _environment_read = True
    engine.set_tracer(_active.get(""))
