"""Gives a command to the driver, under the lock."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from .._base.errors import Error, OutOfMemory, StateError
from ..plugin import Handle, Session
from . import ending, ordering
from .command import ENDED, HELD, NO_COMMANDS, SENDING, SENT, Command, Lane, command_for
from .driver import Driver
from .operation import Call, Operation
from .worklist import WORK

_WIDEST_WAIT_LIST: Final = 64
_TEND_EVERY: Final = 32
_NO_EVENTS: Final[tuple[Handle, ...]] = ()


def send(command: Command, operation: Operation) -> bool:
    """All that it follows is in the driver, or has ended. False if it must wait for their end after all."""
    driver = command.driver
    lane = command.lane
    if lane is None:
        pending = [other for other in command.order if other.state == SENT]
        try:
            lane = driver.side_lane(operation.brief, pending)
        except Exception as error:
            ending.fail(command, error.with_traceback(None))
            return True
        if lane is None:
            return False
    waits = NO_COMMANDS
    for other in command.order:
        if other.state == SENT and (other.lane is not lane or not lane.in_order) and other not in waits:
            if len(waits) == _WIDEST_WAIT_LIST:
                return False
            waits = [*waits, other]
    for other in waits:
        if other.lane is not None and other.lane.unflushed:
            driver.flush(other.lane)
    enqueue(command, operation, lane, waits)
    return True


def enqueue(command: Command, operation: Operation, lane: Lane, waits: list[Command]) -> None:
    """`waits` are those of the commands before it that the lane's own order doesn't cover."""
    driver = command.driver
    if not lane.watched:
        driver.watch(lane)
    wait_for: Handle = [other.native for other in waits] if waits else _NO_EVENTS
    queued, was_idle = command.lane is not None, lane.last is None or lane.last.state == ENDED
    command.lane, command.state = lane, SENDING
    try:
        if operation.steps is None:
            command.native = _attempt(driver, operation, lane.native, wait_for)
        else:
            _send_steps(command, operation.steps, lane, wait_for)
    except Exception as error:
        if command.doubted or (isinstance(error, Error) and command.native is None):  # a plain refusal
            command.verdict = command.doom or error.with_traceback(None)
            command.doubted, command.state = False, HELD
        else:
            command.doom = error.with_traceback(None)
        WORK.jobs.append(command)
        return
    if command.record is not None:
        command.record.start(lane.name)
    if command.listed:
        ending.unlist(command)
    if command is not WORK.newest or not command.unseen:
        WORK.litter.append(operation)
    # Dropping the operation lets the pool hand its memory on, to commands that will follow this one.
    command.operation, command.order, command.deliver = None, waits, operation.deliver
    command.bounded, lane.unflushed = operation.bounded, True
    command.state, lane.last = SENT, command
    lane.pending.append(command)
    lane.backlog += 1
    if lane.backlog >= _TEND_EVERY:
        # Retiring here is cheaper than a switch to the watcher.
        lane.backlog, driver.watcher.relieved = 0, True
        driver.flush(lane)
        ending.retire_oldest(lane)
    elif was_idle or not (queued and command.unseen):
        driver.flush(lane)


def _attempt(driver: Driver, operation: Operation, queue: Handle, wait_for: Handle) -> Handle:
    try:
        return operation.send(queue, wait_for)
    except OutOfMemory:  # some drivers allocate at first use
        driver.reclaim()
    return operation.send(queue, wait_for)


def _send_steps(command: Command, steps: list[Operation], lane: Lane, wait_for: Handle) -> None:
    driver, queue = command.driver, lane.native
    earlier: list[Handle] = []
    command.earlier_natives = earlier
    needed = False
    for step in steps:
        # Live events slow a driver down. If none can fail, only the first and the last say anything.
        if command.native is not None and (needed or not earlier):
            earlier.append(command.native)
        command.native = _attempt(driver, step, queue, wait_for)
        wait_for = _NO_EVENTS if lane.in_order else [command.native]
        needed = driver.can_fail or step.keeps_event
    lane.backlog += len(steps)


def native_marker(driver: Driver, lane: Lane) -> Command:
    """A command that ends after all that is in a lane, whether or not the engine knows of it."""
    marker = command_for(driver, Call("the work on a shared queue", driver.session.marker))
    marker.state, marker.lane = HELD, lane
    WORK.jobs.append(marker)
    return marker


def doubt(command: Command) -> None:
    """The driver may have all of a command, some, or none. A marker goes in its place, and ends after that.

    One that nobody has heard of ran whole or not at all, and either will do. Any other has failed.
    """
    operation = command.operation
    assert operation is not None
    if command.doom is None and (operation.steps is not None or not command.unseen):
        command.doom = StateError(f"{command.describe()} was interrupted while the driver was taking it")
    command.sources = [
        *command.sources,
        *(command.replaced or NO_COMMANDS),
    ]  # it may have overwritten nothing
    command.opaque = command.doom is not None or ordering.cause(command) is not None
    command.keep = command.keep, operation, command.native, command.earlier_natives
    command.operation = Call(command.label, _mark, (command.driver.session,))
    command.native = command.earlier_natives = None
    command.doubted, command.state = True, HELD


def _mark(queue: Handle, session: Session, wait_for: Sequence[Handle]) -> Handle:
    if wait_for:
        session.barrier(queue, wait_for)
    return session.marker(queue, ())
