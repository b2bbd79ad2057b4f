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

from .._base.errors import ArgumentError, DriverError
from . import stuck
from .command import GHOST, HELD, HOST, SENT, Command
from .engine import Engine
from .watcher import pause_after

_SPIN = 120e-6
_NAPS = 30e-3
_LOOP_SPIN = 500e-6
_SIGNAL_CHECK = 0.04  # a signal that lands on another thread doesn't wake the main one
_FOREVER = float("inf")

_next_turn = 0.0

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
    """Whether the command is done, after a look at the driver."""
    # Releasing a long chain of held commands keeps the lock for long, and a look must not block.
    if command.state < GHOST and not engine.changed:
        with engine.lock:
            lane = command.lane
            if command.state == SENT and lane is not None:
                if flush:
                    engine.flush(lane)
                engine.settle(command)
            elif engine.wanted:
                engine.poll()
    return command.state >= GHOST


def wait(engine: Engine, command: Command, timeout: float | None, began: float = 0.0) -> None:
    """Return when the command is done, whether or not it failed. `timeout` counts from `began`."""
    limit = _FOREVER if timeout is None else seconds(timeout)
    now = start = monotonic()
    if _spin(engine, command, start + _SPIN) or check(engine, command):
        return
    if engine.open_maps:
        stuck.refuse_deadlock(engine, [command], None)
    deadline = (began or start) + limit
    while now < deadline and now - start < _NAPS and _depends_on_device(engine, command):
        if now - start < _SPIN:
            _yield_core()
        else:
            if command.lane is not None:
                engine.lend(command.lane)
            time.sleep(pause_after(now - start))
        if check(engine, command):
            return
        now = monotonic()
    if not _sleep(engine, command, deadline):
        raise TimeoutError(f"timed out after {limit:g} s {stuck.explain(command)}")


def _spin(engine: Engine, command: Command, until: float, flush: bool = True) -> bool:
    lane, native, status = command.lane, command.native, engine.status
    if lane is None or native is None or engine.forked:
        return False
    try:
        if flush and len(lane.pending) > 1 and lane.native is not None:  # the first was flushed when sent
            engine.session.flush(lane.native)
        while (code := status(native)) > 0:
            if monotonic() > until:
                return False
            _yield_core()
    except DriverError:
        return False
    del native
    if not engine.changed:
        with engine.lock:
            if command.state == SENT:
                engine.settle(command, code == 0)
    return command.state >= GHOST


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
    """The body of `await`. Even if nothing is ever pending, other tasks get a turn every so often."""
    global _next_turn
    now = monotonic()
    if (command.state >= GHOST or _spin(engine, command, now)) and now < _next_turn:
        return
    import asyncio

    loop = asyncio.get_running_loop()
    if engine.open_maps and command.state == HELD:
        stuck.refuse_deadlock(engine, [command], asyncio.current_task())
    # A trip round the loop is quicker than being woken by another thread.
    deadline = _next_turn = now + _LOOP_SPIN
    yield
    while not (_spin(engine, command, 0, False) if command.state == SENT else check(engine, command)):
        if monotonic() > deadline or not _depends_on_device(engine, command):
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


def _depends_on_device(engine: Engine, command: Command) -> bool:
    return command.state == SENT or (command.state == HELD and bool(engine.wanted))


def _sleep(engine: Engine, command: Command, deadline: float) -> bool:
    alarm = threading.Lock()
    alarm.acquire()
    hook, hooked = alarm.release, False
    longest = _SIGNAL_CHECK if threading.current_thread() is threading.main_thread() else 3600.0
    try:
        while command.state < GHOST and (left := deadline - monotonic()) > 0:
            if hooked:
                alarm.acquire(timeout=min(left, longest))
            elif engine.changed and not engine.forked:
                engine.watcher.hurry()  # it finishes what Ctrl-C may have cut short
                time.sleep(min(left, 0.005))
            else:
                with engine.lock:
                    engine.when_done(command, hook)
                hooked = True
    finally:
        _unhook(command, hook)
    return command.state >= GHOST


def _unhook(command: Command, hook: Callable[[], object]) -> None:
    if hooks := command.hooks:
        hooks.pop(hook, None)
