"""Blocks a thread until a command is done.

A driver's own wait has no timeout, and ignores Ctrl-C. So a wait spins for as long as a thread hand-off
would take, then naps while it is short, then sleeps until the watcher wakes it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import threading
import time
from collections.abc import Callable
from time import monotonic
from typing import Final

from .._base import duties, fork
from .._base.errors import Error, StateError
from .._base.threads import pause_after
from ..plugin import Handle
from . import scheduler, stuck
from .command import GHOST, HELD, SENT, WORKING, Command, Lane
from .driver import Driver
from .scheduler import Look
from .worklist import WORK

_SPIN: Final = 120e-6
_LONG_SPIN: Final = 1.5e-3  # a nap oversleeps by up to 0.1 ms
_HAND_OFF: Final = 50e-6  # about what it costs to give the GIL away and get it back
_NAPS: Final = 30e-3
_CHECK: Final = 0.04  # a signal that lands on another thread doesn't wake the main one
_HOPS: Final = 16
_AMPLE: Final = 0.1
"""A timeout that no bounded command can overrun."""
_MAIN: Final[object] = threading.main_thread().ident

yield_core: Final[Callable[[], object]] = getattr(os, "sched_yield", functools.partial(time.sleep, 0))


def frontier(command: Command) -> Command:
    """The command at the far end of what holds this one, if that is near."""
    for _ in range(_HOPS):
        blocker = command.blocker
        if blocker is None or command.state == SENT:
            break
        command = blocker
    return command


def advance(command: Command, began: float = 0.0, limit: float = 0.0) -> bool:
    """Whether the command is done, after a look at the driver. A wait that `began` looks for a while."""
    while command.state < GHOST:
        if WORK.forked:
            raise fork.error()
        front = frontier(command)
        driver, lane, native = front.driver, front.lane, front.native
        if WORK.long:
            break
        if front.state != SENT or lane is None or native is None:
            if WORK.jobs or (front.state == HELD and driver.wanted):
                scheduler.run(driver, Look(driver))
            break
        if lane.unflushed:
            driver.flush(lane)
        try:
            if limit >= _AMPLE and front.bounded and driver.host_help is not None and _is_alone(front, lane):
                driver.host_help.wait(native)
            code = _spin(front, native, began, limit)
        except Error:
            code = -1  # it is asked again under the lock
        if code > 0:
            break
        del native
        scheduler.run(driver, Look(driver, front, code == 0))
        if front.state == SENT:
            break
    return command.state >= GHOST


def _spin(command: Command, native: Handle, began: float, limit: float) -> int:
    """The last status seen. On a CPU the device wants this core, so it is given up soon, and meanwhile."""
    driver = command.driver
    patience = _LONG_SPIN if driver.is_discrete or (command.bounded and driver.host_help is None) else _SPIN
    while (code := driver.status(native)) > 0:
        elapsed = monotonic() - began
        if elapsed > patience or (elapsed > _SPIN and elapsed > limit):
            break
        if elapsed > _HAND_OFF or not driver.is_discrete:
            yield_core()
    return code


def _is_alone(command: Command, lane: Lane) -> bool:
    """Whether this thread can do a copy's work in the driver, with no risk of being handed a kernel's.

    Only the main thread may: one that is still in the driver at exit aborts the process.
    """
    if lane.shared or not lane.in_order or command.order:
        return False
    if threading.get_ident() != _MAIN or WORK.is_reentered():
        return False
    return sum([len(each.pending) for each in list(WORK.busy)]) == 1


def wait(command: Command, limit: float, began: float = 0.0) -> None:
    """Return when the command is done, whether or not it failed. The limit counts from `began`."""
    start = monotonic()
    if advance(command, start, limit):
        return
    refuse_if_reentered()
    me = threading.get_ident()
    outer = stuck.waiters.get(me)
    try:
        if stuck.blocks:
            stuck.waiters[me] = command
            stuck.refuse_deadlock([command])
        deadline = (began or start) + limit
        if not _nap(command, start, min(deadline, start + _NAPS)) and not _sleep(command, deadline):
            raise timed_out(command, limit)
    finally:
        if outer is None:
            if me in stuck.waiters:
                del stuck.waiters[me]
        else:
            stuck.waiters[me] = outer


def timed_out(command: Command, limit: float) -> TimeoutError:
    return TimeoutError(f"timed out after {limit:g} s {stuck.explain(command)}")


def refuse_if_reentered() -> None:
    if WORK.is_reentered():
        raise StateError(
            "this call would wait, but its caller, a signal handler or a finalizer, has interrupted "
            "xbackend in the middle of its work. Enqueue here, and wait elsewhere"
        )


def depends_on_device(command: Command) -> bool:
    front = frontier(command)
    return front.state == SENT or (front.state == HELD and bool(front.driver.wanted))


def _nap(command: Command, start: float, until: float) -> bool:
    while (now := monotonic()) < until and depends_on_device(command):
        front = frontier(command)
        if front.lane is not None:
            front.driver.lend(front.lane)
        time.sleep(pause_after(now - start))
        if advance(command):
            return True
    return command.state >= GHOST


def _sleep(command: Command, deadline: float) -> bool:
    alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
    hook = functools.partial(alarm.put, None)
    hooked, watching = False, command.driver.watcher.is_current
    try:
        while command.state < GHOST and (left := deadline - monotonic()) > 0:
            if not hooked and not WORK.long:
                when_done(command, hook)
                hooked = True
            duties.before_sleeping()
            frontier(command).driver.workers.stand_aside()
            with contextlib.suppress(queue.Empty):
                alarm.get(timeout=min(left, _CHECK if hooked and not watching else 2e-3))
            # The watcher may be in a user's finalizer, or be this thread.
            if not advance(command) and watching:
                look(command.driver)
            if command.state == WORKING:
                command.driver.workers.run_orphans()
    finally:
        unhook(command, hook)
    return command.state >= GHOST


def wait_until_sent(command: Command, limit: float, began: float) -> None:
    """Return when the command is in the driver, or done."""
    while not advance(command) and command.state != SENT:
        refuse_if_reentered()
        stuck.refuse_deadlock([command])
        elapsed = monotonic() - began
        if elapsed >= limit:
            raise timed_out(command, limit)
        time.sleep(pause_after(elapsed))


def look(driver: Driver) -> None:
    scheduler.run(driver, Look(driver))


def when_done(command: Command, hook: Callable[[], object]) -> None:
    scheduler.run(command.driver, functools.partial(_hook, command, hook))


def _hook(command: Command, hook: Callable[[], object]) -> None:
    if command.hooks is None:
        command.hooks = {}
    command.hooks[hook] = None
    WORK.jobs.append(command)
    front = frontier(command)
    if front.state == SENT:
        front.driver.want(front)


def unhook(command: Command, hook: Callable[[], object]) -> None:
    hooks = command.hooks
    if hooks is not None:
        hooks.pop(hook, None)
