"""Suspends a task of asyncio or trio until a command is done. Neither is imported unless it is running."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator
from time import monotonic
from typing import Any

from .._base.errors import StateError
from . import stuck, waiting
from .command import GHOST, Command

_LOOP_SPIN = 500e-6
_DEADLOCK_CHECK = 0.05
_FOREVER = float("inf")

_next_turn = 0.0

Steps = Generator[Any, Any, None]


def current_task() -> Any:
    return _trio_task() or _asyncio_task()


def _trio_task() -> Any:
    trio = sys.modules.get("trio")
    try:
        return None if trio is None else trio.lowlevel.current_task()
    except (RuntimeError, AttributeError):
        return None


def _asyncio_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    try:
        return None if asyncio is None else asyncio.current_task()
    except (RuntimeError, AttributeError):
        return None


class _Asyncio:
    def __init__(self) -> None:
        import asyncio

        self._loop = asyncio.get_running_loop()
        self._future: asyncio.Future[None] | None = None

    def turn(self) -> Steps:
        yield

    def wake(self) -> None:
        """From any thread."""
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._resume)

    def sleep(self, seconds: float) -> Steps:
        self._future = self._loop.create_future()
        timer = None if seconds == _FOREVER else self._loop.call_later(seconds, self._resume)
        try:
            yield from self._future
        finally:
            if timer is not None:
                timer.cancel()

    def _resume(self) -> None:
        if self._future is not None and not self._future.done():
            self._future.set_result(None)

    @staticmethod
    def awaits(owner: Any, task: Any) -> bool:
        """Whether one task is certainly waiting for another: directly, in `gather`, or in a task group."""
        seen, todo = set(), [owner]
        while todo:
            future = todo.pop()
            if future is task:
                return True
            if future is not None and id(future) not in seen:
                seen.add(id(future))
                todo += [getattr(future, "_fut_waiter", None), *getattr(future, "_children", ())]
                todo += _joined_by(future)
        return False


def _joined_by(task: Any) -> list[Any]:
    """The tasks of the group, asyncio's or anyio's, at whose end a task is waiting."""
    coroutine, frame = task.get_coro() if hasattr(task, "get_coro") else None, None
    while getattr(coroutine, "cr_frame", None) is not None:
        frame, coroutine = getattr(coroutine, "cr_frame", None), getattr(coroutine, "cr_await", None)
    if frame is None or "aexit" not in frame.f_code.co_name:
        return []
    group = frame.f_locals.get("self")
    return list(getattr(group, "_tasks", ())) if getattr(group, "_on_completed_fut", None) is not None else []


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

    @staticmethod
    def awaits(owner: Any, task: Any) -> bool:
        """Whether one task is at the end of a nursery that the other runs in."""
        while task is not owner:
            nursery = task.parent_nursery
            if nursery is None or not getattr(nursery, "_parent_waiting_in_aexit", False):
                return False
            task = nursery.parent_task
        return True


def suspend(command: Command, limit: float = _FOREVER) -> Steps:
    """The body of `await`. Even if nothing is ever pending, other tasks get a turn every so often."""
    global _next_turn
    now, task = monotonic(), _trio_task()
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
        if monotonic() > spin_until or not waiting.depends_on_device(command):
            yield from _sleep(loop, command, now + limit)
            if not waiting.advance(command):
                raise waiting.timed_out(command, limit)
            return
        waiting.yield_core()
        yield from loop.turn()


def _sleep(loop: _Asyncio | _Trio, command: Command, deadline: float) -> Steps:
    task, hook = current_task(), loop.wake

    def is_mine(block: Command) -> bool:
        return block.owner is not None and block.owner[1] is not None and loop.awaits(block.owner[1], task)

    try:
        waiting.when_done(command, hook)
        while command.state < GHOST:
            # The task of a block may start to wait for this one at any time.
            if watch := bool(stuck.blocks):
                stuck.refuse_deadlock([command], is_mine)
            if (left := deadline - monotonic()) <= 0:
                return
            yield from loop.sleep(min(left, _DEADLOCK_CHECK) if watch else left)
    finally:
        waiting.unhook(command, hook)
