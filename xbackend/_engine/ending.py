"""Ends commands: those that fail, those of the host, and those that the driver has finished.

It runs under the lock. Any function here can be cut short and called again.
"""

from __future__ import annotations

import time
from collections import deque

from .._base.errors import DriverError, Error
from . import ordering
from .causes import Cause
from .command import ENDED, GHOST, HELD, NO_COMMANDS, SENT, Command, Lane
from .driver import Driver
from .failures import Staleness
from .operation import Operation, Times
from .worklist import WORK


def poll(driver: Driver) -> None:
    """Retire every command that the driver has ended."""
    for lane in list(driver.busy):
        if lane.pending:
            driver.flush(lane)
        if lane.in_order:
            retire_oldest(lane)
        elif lane.pending:
            for command in list(lane.pending):
                settle(command, False)
            lane.pending = deque([command for command in lane.pending if command.state == SENT])
    driver.forget_idle_lanes(time.monotonic())


def retire_oldest(lane: Lane) -> None:
    """Retire a lane's commands up to the first that has not ended."""
    pending = lane.pending
    while pending:
        first = pending[0]
        if first.state == SENT:
            code = first.driver.status_of(first, False)
            if code > 0:
                return
            if first.order:
                settle(first, code == 0)
                if first.state == SENT:
                    return
                continue
            _retire(first, lane, code)
        pending.popleft()


def settle(command: Command, complete: bool) -> None:
    """Retire a sent command and those before it, as far as the driver has ended them.

    `complete` says that the driver has just reported it so.
    """
    stack = [command]
    while stack:
        first = stack[-1]
        lane = first.lane
        if first.state != SENT or lane is None:
            stack.pop()
            continue
        if lane.in_order:
            first = lane.pending[0]
        if first.state == SENT:
            code = first.driver.status_of(first, complete and first is command)
            if code > 0:
                return
            # The failures of its wait list must be known before it counts as complete.
            earlier = first.order
            while earlier and earlier[-1].state == ENDED:
                earlier.pop()
            if earlier:
                stack.append(earlier[-1])
                continue
            _retire(first, lane, code)
        if lane.in_order:
            lane.pending.popleft()


def _retire(command: Command, lane: Lane, code: int) -> None:
    error = ordering.cause(command) or command.doom
    if error is None:
        if code < 0:
            error = DriverError(f"the driver aborted {command.describe()} with status {code}", code)
        else:
            if lane.profiling:
                command.times = _profile(command)
            if command.deliver is not None:
                command.deliver()
    end(command, error)


def _profile(command: Command) -> Times | None:
    profile = command.driver.session.profile
    try:
        times = profile(command.native)
        if command.earlier_natives:
            return {**profile(command.earlier_natives[0]), "end": times["end"]}
    except Error:
        return None
    return times


def times_of(parts: list[Command], lane: Lane) -> Times | None:
    """From the first to the last of those that ran in a lane. If none did, one on another clock will do."""
    timed = [part for part in parts if part.times is not None]
    in_lane = [part for part in timed if part.lane is lane and not part.started]
    times = [part.times for part in in_lane or timed[:1] if part.times is not None]
    return {"start": times[0]["start"], "end": times[-1]["end"]} if times else None


def fail(command: Command, error: BaseException) -> None:
    """Make a ghost of a command that has not started."""
    if command.asked:
        command.order, command.asked = command.order[: -command.asked], 0
    command.patient, command.passed = True, 0
    _announce(command, GHOST, error)


def end(command: Command, error: BaseException | None) -> None:
    driver = command.driver
    if driver.wanted:
        driver.wanted.discard(command)
    if command.state == GHOST:
        error = command.error
    _announce(command, ENDED, error)


def unlist(command: Command) -> None:
    """Call it just before the command stops being held."""
    command.driver.unsent.pop(command, None)
    if command.guest is not None:
        command.guest.unsent.pop(command, None)
    command.listed = False


def _announce(command: Command, state: int, error: BaseException | None) -> None:
    """Waiters read `state` with no lock, so everything that they may expect is done before it is set."""
    litter = WORK.litter
    command.error = error
    if error is not None and command.operation is not None:
        note_failure(command.operation)
    if error is not None and command.arrays is not None:
        command.stale = [Staleness(span) for span in command.arrays]
    if error is not None or command.replaced is not None:
        litter += (command.sources, command.replaced)
    if command.patches is not None:
        for patch in command.patches:
            patch.update(command)
    if command.record is not None:
        command.record.end(command)
    if command.operation is not None or command.arrays is not None or command.deliver is not None:
        litter += (command.operation, command.arrays, command.deliver)
    if command.keep is not None:
        litter.append(command.keep)
    keep: object = None
    if error is not None:
        keep = _arrays_of(command) if state == GHOST else Cause(error)
    if command.dependents is not None or command.hooks is not None or state == GHOST:
        WORK.jobs.append(command)
    if command.listed:
        unlist(command)
    # No call from here to the change of state, so no signal.
    command.native = command.earlier_natives = command.operation = None
    command.keep = keep
    command.arrays = command.deliver = command.probes = command.replaced = command.notice = None
    command.sources = NO_COMMANDS
    command.state = state
    if state == ENDED:
        command.order = NO_COMMANDS
        command.stream = command.queued_on = command.blocker = command.prelude = None
        command.verdict = command.doom = command.guest = command.owner = None
        if command.patches is not None:
            for patch in command.patches:
                patch.seal()


def note_failure(operation: Operation) -> None:
    for span in [*operation.reads, *operation.writes]:
        span.memory.note_failure()


def _arrays_of(ghost: Command) -> object:
    """It is known by their addresses, so a new array at one of those would have to wait for it."""
    operation = ghost.operation
    spans = [] if operation is None else [*operation.reads, *operation.writes]
    arrays = [span.array for span in spans if span.memory.ranges.is_host]
    return (arrays, ghost.keep) if arrays else None


def tell(command: Command) -> None:
    """Pass on the news of a command that has been sent, or is done."""
    error = command.error
    if command.dependents is not None:
        for other in command.dependents:
            if error is not None and other.state == HELD and command in other.sources:
                other.verdict = error
            elif other.blocker is not command:
                continue
            WORK.jobs.append(other)
            if other.blocker is command:
                other.blocker = None
        command.dependents = None
    hooks = command.hooks
    if hooks is not None:
        if command.state == SENT:
            command.driver.want(command)
            return
        WORK.litter.append(hooks)
        for hook in list(hooks):
            hook()
        command.hooks = None
