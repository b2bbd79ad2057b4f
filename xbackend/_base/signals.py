"""Keeps the process's signal handlers from drivers and compilers.

A library that embeds LLVM takes over SIGINT, SIGTERM, SIGUSR1 and a dozen more when it is first used.
Python's `signal` module neither notices that nor can undo it off the main thread, so this calls `sigaction`.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

_SIGNALS = range(0) if sys.platform == "win32" else range(1, 32)
_ACTION_BYTES = 256  # more than a `struct sigaction` takes on any system


class SignalAction(NamedTuple):
    """A signal's number and its `struct sigaction`."""

    number: int
    struct: bytes

    @property
    def handler(self) -> int:
        return memoryview(self.struct).cast("P")[0]

    @property
    def library(self) -> str:
        """The file that has the handler's code. It is empty for `SIG_DFL` and `SIG_IGN`."""
        return _library_at(self.handler)

    def install(self) -> None:
        """Make this the signal's action, also for any `keep_signal_handlers` block that is running."""
        _kept[self.number] = self
        _libc().sigaction(self.number, self.struct, None)


_blocks: set[object] = set()
"""A token for each `keep_signal_handlers` block that is running, on any thread."""
_kept: dict[int, SignalAction] = {}
"""What those blocks will put back. They share it, since a later one may find a driver's handler in place."""


@contextlib.contextmanager
def keep_signal_handlers() -> Iterator[list[SignalAction]]:
    """Undo what native libraries do to signal handlers during the block, on whichever thread it runs.

    A handler that Python sets meanwhile stays. After the block, the yielded list has the actions that were
    taken out.
    """
    removed: list[SignalAction] = []
    token = object()
    try:
        _blocks.add(token)
        is_alone = len(_blocks) == 1
        for action in _actions():
            kept = _kept.setdefault(action.number, action)
            if is_alone or (action.handler != kept.handler and _is_pythons(action)):
                _kept[action.number] = action
        yield removed
    finally:
        try:
            for action in _actions():
                kept = _kept.get(action.number, action)
                if action.handler == kept.handler:
                    continue
                if _is_pythons(action):
                    _kept[action.number] = action
                else:
                    kept.install()
                    removed.append(action)
        finally:
            _blocks.discard(token)


def _actions() -> list[SignalAction]:
    struct = ctypes.create_string_buffer(_ACTION_BYTES)
    return [SignalAction(n, struct.raw) for n in _SIGNALS if not _libc().sigaction(n, None, struct)]


def _is_pythons(action: SignalAction) -> bool:
    python = ctypes.cast(ctypes.pythonapi.PyOS_setsig, ctypes.c_void_p).value or 0
    return action.library in ("", _library_at(python))


def _library_at(address: int) -> str:
    found = (ctypes.c_char_p * 4)()  # a `Dl_info`, which starts with the file's name
    is_known = ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), found)
    return os.fsdecode(found[0] or b"") if is_known else ""


@functools.cache
def _libc() -> Any:
    return ctypes.PyDLL(None)  # it keeps the GIL, which another thread could hold for long after each call
