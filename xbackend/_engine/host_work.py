"""Does the host's share of a command, outside the lock: a copy between arrays, or a native function."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Sequence
from typing import Final

from .._base.threads import pause_after
from . import deadlocks, sending, waiting
from .operation import Operation
from .scheduler import locked, run, submit
from .state import BLOCKS, TODO, as_worker, is_reentered
from .timeline import OPEN, WAITING, Command, Device, QueueOrder, new_command

_TURN: Final = 2.0
"""The seconds after which a native function no longer holds up others, since it may be waiting for them."""

_running: Final[dict[Command, tuple[int, float, bool]]] = {}
"""The native functions that are running: the thread, the start, and whether the thread is a worker."""


def submit_native(
    device: Device, operation: Operation, queue: QueueOrder, wait_for: Sequence[Command], task: object
) -> Command:
    """Submit a `NATIVE` operation. If nothing holds it, its function runs in this thread, and at once."""
    if is_reentered():
        return submit(device, operation, queue, wait_for)
    command = new_command(device, operation.label)
    owner = threading.get_ident(), task
    try:
        _take_in_hand(command, owner)
        submit(device, operation, queue, wait_for, command)
        if locked(device, _keep_if_due, command):
            _work(command, False)
    except BaseException as error:
        TODO.append(functools.partial(_give_up, command, owner, error))
        device.watcher.post(None)
        raise
    return command


def _take_in_hand(command: Command, owner: tuple[int, object]) -> None:
    """From now on it is a block, so a handler or a finalizer on this thread is refused a wait for it."""
    command.owner, command.origin = owner, "whose function has not returned"
    BLOCKS.add(command)


def _keep_if_due(command: Command) -> bool:
    if command.state != OPEN:
        _conclude(command, None)
    return command.state == OPEN


def _give_up(command: Command, owner: object, error: BaseException) -> None:
    if command.state != OPEN or command.owner is owner:  # or else a worker has taken it over
        _conclude(command, error)


def claim_and_work(command: Command) -> None:
    if locked(command.device, _claim, command):
        _work(command, True)


def _claim(command: Command) -> bool:
    if command.state != OPEN or command.owner is not None:
        return False
    command.owner = threading.get_ident(), None
    if command.target is not None:
        _take_in_hand(command, command.owner)
    return True


def _take_turn(command: Command, is_worker: bool, kept: list[object]) -> bool:
    """Start a native function, unless another is running and the user has not chosen that they overlap.

    Native libraries are seldom thread-safe. dpnp deadlocks if two threads make its first call together.
    """
    me, now = threading.get_ident(), time.monotonic()
    others = _running.values()
    if all(thread != me for thread, _, _ in others):
        for thread, began, on_worker in others:
            awaited = deadlocks.WAITERS.get(thread)
            needs_the_host = awaited is not None and waiting.frontier(awaited).state == OPEN
            if (is_worker or on_worker) and now - began < _TURN and not needs_the_host:
                return False
    command.keep = command.keep, kept
    _running[command] = me, now, is_worker
    return True


def _work(command: Command, is_worker: bool) -> None:
    operation, error = command.action, None
    caught = BaseException if is_worker else Exception
    assert operation is not None
    if command.record is not None:
        command.record.start(None)
    try:
        if command.target is None:
            command.times = as_worker(operation.work)
        else:
            began, kept = time.monotonic(), list[object]()
            while not locked(command.device, _take_turn, command, is_worker, kept):
                time.sleep(pause_after(time.monotonic() - began))
            kept.append(operation.enqueue(command.target.native))
    except caught as raised:
        error = raised if command.target is not None else raised.with_traceback(None)
    del operation
    run(command.device, _conclude, command, error)


def _conclude(command: Command, error: BaseException | None) -> None:
    BLOCKS.discard(command)
    _running.pop(command, None)
    operation, stream, command.origin = command.action, command.target, ""
    if command.state != OPEN or operation is None:
        command.owner = None
        return
    TODO.append(command)
    if stream is None:
        command.cause, command.is_concluded = error, True
        return
    stream.is_lent = False
    if error is not None:  # the function may have enqueued some of its work
        sending.replace(command, [sending.fence(stream)], error)
        return
    command.keep = command.keep, operation
    command.action, command.owner, command.state = operation.closing, None, WAITING
