"""Blocks a thread until a command is done.

A driver's own wait has no timeout, and ignores Ctrl-C. So a wait spins for as long as a thread hand-off
would take, then naps while it is short, and then sleeps until the watcher wakes it.
"""

from __future__ import annotations

import contextlib
import functools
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
from . import deadlocks, ending, scheduler, stalls, streams
from .state import BLOCKS, BUSY_STREAMS, STATE, TODO, is_reentered
from .timeline import OPEN, SENT, WAITING, Command, Device, Stream
from .yielding import yield_core

FOREVER: Final = float("inf")

_SPIN: Final = 120e-6
_LONG_SPIN: Final = 1.5e-3  # a nap oversleeps by up to 0.1 ms
_HAND_OFF: Final = 50e-6  # about what it costs to give the GIL away and get it back
_NAPS: Final = 30e-3
_CHECK: Final = 0.04  # a signal that lands on another thread doesn't wake the main one
_HOPS: Final = 16
_BOUNDED: Final = 64 << 20
"""A copy or a fill of up to this size takes milliseconds at most, which is certain of no kernel."""
_AMPLE: Final = 0.1
"""A timeout that no such command can overrun."""
_MAIN: Final = threading.main_thread().ident


def frontier(command: Command) -> Command:
    """Return the command at the far end of what holds this one, if that is near."""
    for _ in range(_HOPS):
        blocker = command.blocker
        if blocker is None or command.state == SENT:
            break
        command = blocker
    return command


def advance(command: Command, began: float = 0.0, limit: float = 0.0) -> bool:
    """Whether the command is done, after a look at the driver. A wait that `began` looks for a while."""
    while command.stream is not None and command.error is None:
        if STATE.forked:
            raise fork.error()
        front = command if command.state == SENT else frontier(command)
        device, stream, native = front.device, front.stream, front.native
        if STATE.is_slow or (STATE.is_busy and is_reentered()):
            return False
        if front.state != SENT or stream is None or native is None:
            if TODO or (front.state == WAITING and device.wanted):
                look(device)
            return command.is_done
        if not stream.is_flushed:
            streams.flush(stream)
        try:
            code = _spin(front, stream, native, began, limit)
        except Error:
            code = -1  # it is asked again under the lock
        if code > 0:
            return command.is_done
        del native
        scheduler.locked(device, ending.retire, front, code == 0)
        if front.stream is not None:
            return command.is_done
    return True


def _spin(command: Command, stream: Stream, native: Handle, began: float, limit: float) -> int:
    """Return the last status seen. A CPU device wants this core, so it is given up soon, and meanwhile."""
    device = command.device
    status, is_discrete, patience = device.status, device.is_discrete, _SPIN
    if is_discrete:
        patience = _LONG_SPIN
    elif 0 <= command.nbytes <= _BOUNDED:
        host_help = device.session.host_help
        if host_help is None:
            patience = _LONG_SPIN
        elif limit >= _AMPLE and _is_alone(command, stream):
            host_help.wait(native)
    while (code := status(native)) > 0:
        elapsed = monotonic() - began
        if elapsed > patience or (elapsed > _SPIN and elapsed > limit):
            break
        if (elapsed > _HAND_OFF or not is_discrete) and not yield_core():
            break
    return code


def _is_alone(command: Command, stream: Stream) -> bool:
    """Whether this thread can do a copy's work in the driver, with no risk of being handed a kernel's.

    Only the main thread may: one that is still in the driver at exit aborts the process.
    """
    if len(stream.sent) > 1 or stream.is_shared or stream.is_chained or command.after:
        return False
    if threading.get_ident() != _MAIN:
        return False
    return sum([len(each.sent) for each in list(BUSY_STREAMS)]) == 1 and not is_reentered()


def wait(command: Command, limit: float = FOREVER, began: float = 0.0) -> None:
    """Return when the command is done, whether or not it failed. The limit counts from `began`."""
    start = monotonic()
    if advance(command, start, limit):
        return
    refuse_if_reentered()
    me = threading.get_ident()
    outer = deadlocks.WAITERS.get(me)
    try:
        if BLOCKS:
            deadlocks.WAITERS[me] = command
            if deadlocks.is_inside_block():  # other threads look only once they have slept
                deadlocks.refuse([command], me)
        deadline = (began or start) + limit
        if not _nap(command, start, min(deadline, start + _NAPS)) and not _sleep(command, deadline):
            raise timed_out(command, limit)
    finally:
        if outer is not None:
            deadlocks.WAITERS[me] = outer
        elif me in deadlocks.WAITERS:
            del deadlocks.WAITERS[me]


def wait_until_sent(command: Command, limit: float, began: float) -> None:
    """Return when the command is in the driver, or done."""
    check_at = 0.0
    while not advance(command) and command.state != SENT:
        refuse_if_reentered()
        elapsed, front = monotonic() - began, frontier(command)
        if BLOCKS and elapsed >= check_at:
            _refuse_deadlock(command, limit)
            check_at = 1.125 * elapsed + _CHECK
        if elapsed >= limit:
            raise timed_out(command, limit)
        if front.state == OPEN and stalls.own_blocks():  # a native function gives up its worker and turn
            with contextlib.suppress(TimeoutError):
                wait(front, min(limit - elapsed, _CHECK))
        else:
            time.sleep(pause_after(elapsed))


def timed_out(command: Command, limit: float) -> TimeoutError:
    return TimeoutError(f"timed out after {limit:g} s {stalls.explain(command)}")


def refuse_if_reentered() -> None:
    if is_reentered():
        raise StateError(
            "this call would wait, but its caller, a signal handler or a finalizer, has interrupted "
            "xbackend in the middle of its work. Enqueue here, and wait elsewhere"
        )


def depends_on_device(command: Command) -> bool:
    front = frontier(command)
    return front.state == SENT or (front.state == WAITING and bool(front.device.wanted))


def assist(stream: Stream | None) -> None:
    """Tell the plugin that someone is waiting for a stream. A shared one might keep its thread for ever."""
    if stream is not None and stream.sent and not stream.is_shared and stream.native is not None:
        host_help = stream.device.session.host_help
        if host_help is not None:
            host_help.assist(stream.native)


def look(device: Device) -> None:
    """Retire what the driver has ended."""
    scheduler.run(device, ending.poll_all, device)


def when_done(command: Command, hook: Callable[[], object]) -> None:
    scheduler.run(command.device, _hook, command, hook)


def unhook(command: Command, hook: Callable[[], object]) -> None:
    hooks = command.hooks
    if hooks is not None:
        hooks.pop(hook, None)


def _hook(command: Command, hook: Callable[[], object]) -> None:
    command.is_plain = False
    if command.hooks is None:
        command.hooks = {}
    command.hooks[hook] = None
    TODO.append(command)
    if (front := frontier(command)).state == SENT:
        ending.want(front)


def _refuse_deadlock(command: Command, limit: float) -> None:
    """A wait with a timeout ends by itself, so it is refused only in the thread of the block."""
    if limit == FOREVER or stalls.own_blocks():
        deadlocks.refuse([command], threading.get_ident())


def _nap(command: Command, start: float, until: float) -> bool:
    while (now := monotonic()) < until and depends_on_device(command):
        assist(frontier(command).stream)
        time.sleep(pause_after(now - start))
        if advance(command):
            return True
    return command.is_done


def _sleep(command: Command, deadline: float) -> bool:
    alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
    hook = functools.partial(alarm.put, None)
    is_hooked, is_watcher = False, command.device.watcher.is_current
    me, check_at = threading.get_ident(), 0.0
    try:
        while not command.is_done and (left := deadline - (now := monotonic())) > 0:
            if not is_hooked and not STATE.is_slow:
                when_done(command, hook)
                is_hooked = True
            if BLOCKS and now >= check_at:
                deadlocks.WAITERS[me], check_at = command, now + deadlocks.pause()
                if deadlocks.is_suspected(me):
                    _refuse_deadlock(command, deadline)
            duties.before_sleeping()
            front = frontier(command)
            front.device.workers.stand_aside()
            with contextlib.suppress(queue.Empty):
                alarm.get(timeout=min(left, _CHECK if is_hooked and not is_watcher else 2e-3))
            # The watcher may be in a user's finalizer, or be this thread.
            if not advance(command) and is_watcher:
                look(command.device)
            if front.state == OPEN:
                front.device.workers.run_orphans()
    finally:
        unhook(command, hook)
    return command.is_done
