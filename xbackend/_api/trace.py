"""Starts and ends a timeline of commands and builds."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Callable

from .._base.blocks import Block, watched
from .._base.errors import ArgumentError, StateError
from .._engine import Tracer, lifetime, write_trace

_has_read_environment = False


class _Trace(Block, contextlib.ContextDecorator):
    _tracer: Tracer

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path

    def __enter__(self) -> None:
        # If Ctrl-C keeps `__exit__` from running, the death of the statement ends the trace.
        self._tracer = _start(self._path, weakref.ref(self._statement() or self))

    @watched
    def __exit__(self, *exception: object) -> None:
        tracer = self._tracer
        tracer.is_open = _never
        lifetime.tracer()
        try:
            for engine in lifetime.engines():
                engine.drain()
        finally:
            write_trace(tracer.path, tracer.records)


def trace(path: str | os.PathLike[str]) -> _Trace:
    """Write a timeline of a `with` block, for every context, as JSON that Perfetto opens.

    Leaving the block waits for the commands that are in the driver.
    """
    return _Trace(path)


def start_from_environment() -> None:
    """Start the trace that `XBACKEND_TRACE` asks for, when the first context is opened."""
    global _has_read_environment
    if not _has_read_environment and lifetime.tracer() is None and (path := os.environ.get("XBACKEND_TRACE")):
        tracer = _start(path.replace("{pid}", str(os.getpid())), object)
        lifetime.at_exit.append(functools.partial(write_trace, tracer.path, tracer.records))
    _has_read_environment = True


def _start(path: str | os.PathLike[str], is_open: Callable[[], object]) -> Tracer:
    if (active := lifetime.tracer()) is None:
        try:
            absolute = os.path.abspath(path)
            os.close(os.open(absolute, os.O_WRONLY | os.O_CREAT, 0o666))
        except (OSError, TypeError) as error:
            raise ArgumentError(f"can't write a trace to {path!r}: {error}") from None
        tracer = Tracer(absolute, is_open)
        if (active := lifetime.start_tracer(tracer)) is tracer:
            return tracer
    raise StateError(f"a trace is already being written to {active.path}")


def _never() -> None:
    return None
