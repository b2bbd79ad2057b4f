"""Suspends a task of asyncio or trio until a command is done. Neither is imported unless it is running."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator
from time import monotonic
from typing import Any

from .._base.errors import StateError
from . import deadlocks, tasks, waiting
from .state import BLOCKS
from .timeline import Command
from .waiting import FOREVER
from .yielding import yield_core

_LOOP_SPIN = 500e-6

_next_turn = 0.0

Steps = Generator[Any, Any, None]


class _Asyncio:
    def __init__(self) -> None:
        import asyncio

        self._loop = asyncio.get_running_loop()
        self._future: asyncio.Future[None] | None = None

    def turn(self) -> Steps:
        yield

    def wake(self) -> None:
        """It may be called from any thread."""
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._resume)

    def sleep(self, seconds: float) -> Steps:
        self._future = self._loop.create_future()
        timer = None if seconds == FOREVER else self._loop.call_later(seconds, self._resume)
        try:
            yield from self._future
        finally:
            if timer is not None:
                timer.cancel()

    def _resume(self) -> None:
        if self._future is not None and not self._future.done():
            self._future.set_result(None)


class _Trio:
    def __init__(self) -> None:
        self._trio = trio = sys.modules["trio"]
        self._token, self._event = trio.lowlevel.current_trio_token(), trio.Event()

    def turn(self) -> Steps:
        yield from self._trio.lowlevel.checkpoint().__await__()

    def wake(self) -> None:
        with contextlib.suppress(self._trio.RunFinishedError):
            self._token.run_sync_soon(self._event.set)

    def sleep(self, seconds: float) -> Steps:
        with self._trio.move_on_after(seconds):
            yield from self._event.wait().__await__()


def suspend(command: Command, limit: float = FOREVER) -> Steps:
    """The body of `await`. Even if nothing is ever pending, other tasks get a turn every so often."""
    global _next_turn
    now, task = monotonic(), tasks.trio_task()
    # In trio every await is a point of cancellation.
    if task is None and waiting.advance(command) and now < _next_turn:
        return
    try:
        loop = _Asyncio() if task is None else _Trio()
    except RuntimeError:
        raise StateError("an event can be awaited under asyncio or trio, and neither is running") from None
    # A trip round the loop is quicker than being woken by another thread.
    spin_until = _next_turn = now + _LOOP_SPIN
    yield from loop.turn()
    while not waiting.advance(command):
        if monotonic() > spin_until or not waiting.depends_on_device(command) or not yield_core():
            yield from _sleep(loop, command, now + limit)
            if not waiting.advance(command):
                raise waiting.timed_out(command, limit)
            return
        yield from loop.turn()


def _sleep(loop: _Asyncio | _Trio, command: Command, deadline: float) -> Steps:
    task, hook = tasks.current_task(), loop.wake
    try:
        waiting.when_done(command, hook)
        deadlocks.WAITERS[task] = command
        while not command.is_done:
            if BLOCKS and deadlocks.is_suspected(task):
                deadlocks.refuse([command], task)
            if (left := deadline - monotonic()) <= 0:
                return
            yield from loop.sleep(min(left, deadlocks.pause()) if BLOCKS else left)
    finally:
        deadlocks.WAITERS.pop(task, None)
        waiting.unhook(command, hook)
