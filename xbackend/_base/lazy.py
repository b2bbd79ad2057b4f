"""Things that are made at first use, in ways that Ctrl-C, a signal handler or a finalizer can't upset."""

from __future__ import annotations

import _thread
import contextlib
import gc
import importlib
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")

SIGNAL_CHECK = 0.04  # seconds; a signal that lands on another thread doesn't wake the main one

_imported: set[tuple[str, ...]] = set()


class cached(Generic[T]):
    """A `functools.cached_property` with no lock. In Python 3.11 that has one for all instances."""

    def __init__(self, method: Callable[[Any], T]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value: T = vars(instance).setdefault(self._method.__name__, self._method(instance))
        return value


def preload(*modules: str) -> None:
    """Import modules where no handler or finalizer can run, and so find them half made.

    Errors are left for the `import` statement that follows to raise.
    """
    if modules in _imported:
        return
    ended: SimpleQueue[None] = SimpleQueue()
    try:
        _thread.start_new_thread(_import, (modules, ended))
    except RuntimeError:  # the interpreter is exiting
        return
    while modules not in _imported:
        with contextlib.suppress(Empty):
            ended.get(timeout=SIGNAL_CHECK)


def _import(modules: tuple[str, ...], ended: SimpleQueue[None]) -> None:
    collecting = gc.isenabled()
    gc.disable()
    try:
        with contextlib.suppress(Exception):
            for module in modules:
                importlib.import_module(module)
    finally:
        _imported.add(modules)
        if collecting:
            gc.enable()
        ended.put(None)
