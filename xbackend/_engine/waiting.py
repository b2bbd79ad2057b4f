"""Blocks a thread, or suspends a task, until a command is done.

No wait enters the driver's own, which has no timeout and ignores Ctrl-C. A wait spins for as long as a
thread hand-off would take, then naps while it is short, then sleeps until the watcher wakes it.
"""

from __future__ import annotations

import contextlib
import numbers
import os
import threading
import time
from collections.abc import Callable, Generator
from time import monotonic
from typing import Any

from .._errors import ArgumentError
from . import stuck
from .command import GHOST, HELD, HOST, SENT, Command
from .engine import Engine
from .watcher import pause_after

_SPIN = 120e-6
_NAPS = 10e-3
_LOOP_SPIN = 500e-6
_SIGNAL_CHECK = 0.04  # a signal that lands on another thread doesn't wake the main one
_FOREVER = float("inf")

_yield_core: Callable[[], object] = getattr(os, "sched_yield", lambda: time.sleep(0))


def seconds(timeout: object) -> float:
    if timeout is None:
        return _FOREVER
    if type(timeout) not in (int, float) and not isinstance(timeout, numbers.Real):
        raise ArgumentError(f"timeout must be a number of seconds or None, not {type(timeout).__name__}")
    value = float(timeout)  # type: ignore[arg-type]
    if value != value:
        raise ArgumentError("timeout must be a number of seconds or None, not nan")
    return value


def check(engine: Engine, command: Command, flush: bool = True) -> bool:
    """Whether the command is done, after a look at the driver. It never blocks."""
    lock = engine.lock
    if command.state < GHOST and lock.acquire(False):
        try:
            lane = command.lane
            if command.state == SENT and lane is not None:
                if flush:
                    engine.flush(lane)
                engine.settle(command)
            elif engine.wanted:
                engine.poll()
        finally:
            lock.release()
    return command.state >= GHOST


def wait(engine: Engine, command: Command, timeout: float | None, began: float = 0.0) -> None:
    """Return when the command is done, whether or not it failed. `timeout` counts from `began`."""
    limit = _FOREVER if timeout is None else seconds(timeout)
    now = start = monotonic()
    lane = command.lane
    if lane is not None and command.state == SENT and not engine.forked:
        if len(lane.pending) > 1:
            check(engine, command)  # the first in a lane is flushed when it is sent
        status, native = engine.native_status, command.native
        while native is not None and status(native) > 0 and monotonic() - start < _SPIN:
            _yield_core()
        del native
    if check(engine, command):
        return
    if engine.open_maps:
        stuck.refuse_deadlock(engine, [command], None)
    deadline = (began or start) + limit
    lent = False
    while (
        now < deadline and now - start < _NAPS and (command.state == SENT or _held_by_device(engine, command))
    ):
        if now - start < _SPIN:
            _yield_core()
        else:
            lent = lent or _lend(engine, command)
            time.sleep(pause_after(now - start))
        if check(engine, command):
            return
        now = monotonic()
    if not _sleep(engine, command, deadline):
        raise TimeoutError(f"timed out after {limit:g} s {stuck.explain(command)}")


def wait_until_sent(engine: Engine, command: Command, timeout: float | None, began: float = 0.0) -> None:
    """Return when the command is in the driver, or done."""
    began, limit = began or monotonic(), seconds(timeout)
    if engine.open_maps:
        stuck.refuse_deadlock(engine, [command], None)
    while command.state in (HELD, HOST):
        elapsed = monotonic() - began
        if elapsed >= limit:
            raise TimeoutError(f"timed out after {limit:g} s {stuck.explain(command)}")
        time.sleep(pause_after(elapsed))


def suspend(engine: Engine, command: Command) -> Generator[Any, None, None]:
    """The body of `await`. It always gives other tasks a turn."""
    import asyncio

    loop = asyncio.get_running_loop()
    if engine.open_maps and command.state == HELD:
        stuck.refuse_deadlock(engine, [command], asyncio.current_task())
    # A trip round the loop is quicker than being woken by another thread.
    check(engine, command)
    deadline = monotonic() + _LOOP_SPIN
    yield
    while not check(engine, command, False):
        if monotonic() > deadline or not (command.state == SENT or _held_by_device(engine, command)):
            break
        _yield_core()
        yield
    else:
        return
    future = loop.create_future()

    def resume() -> None:
        if not future.done():
            future.set_result(None)

    def hook() -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(resume)

    with engine.lock:
        engine.when_done(command, hook)
    try:
        yield from future
    finally:
        _unhook(command, hook)


def _held_by_device(engine: Engine, command: Command) -> bool:
    return command.state == HELD and bool(engine.wanted)


def _lend(engine: Engine, command: Command) -> bool:
    lane = command.lane
    if lane is None or not engine.lock.acquire(False):
        return False
    try:
        engine.lend(lane)
    finally:
        engine.lock.release()
    return True


def _sleep(engine: Engine, command: Command, deadline: float) -> bool:
    alarm = threading.Lock()
    alarm.acquire()
    hook, hooked = alarm.release, False
    longest = _SIGNAL_CHECK if threading.current_thread() is threading.main_thread() else 3600.0
    try:
        while command.state < GHOST and (left := deadline - monotonic()) > 0:
            if hooked:
                alarm.acquire(timeout=min(left, longest))
            elif engine.lock.acquire(timeout=min(left, _SIGNAL_CHECK)):
                try:
                    engine.when_done(command, hook)
                    hooked = True
                finally:
                    engine.lock.release()
    finally:
        _unhook(command, hook)
    return command.state >= GHOST


def _unhook(command: Command, hook: Callable[[], object]) -> None:
    if hooks := command.hooks:
        hooks.pop(hook, None)
