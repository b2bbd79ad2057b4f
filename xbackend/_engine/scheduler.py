"""Works through the list of jobs, and takes each command as far as it can go.

Nothing here waits for the device or runs a user's code, and no change of state recurses.
"""

from __future__ import annotations

import functools
from typing import Any, Final

from .._base import compiled, fork
from . import ending, ordering, sending, shortcut, working
from .command import ENDED, GHOST, HELD, LINKED, NEW, NO_COMMANDS, OPEN, SENDING, SENT, WORKING, Command
from .driver import Driver
from .operation import NOWHERE, ON_DEVICE, ON_HOST, Operation
from .worklist import WORK

_LONG: Final = 200
_IS_COMPILED: Final = compiled.is_used()


class Look:
    """A job that asks the driver about one command, or about all. It is not worth repeating."""

    def __init__(self, driver: Driver, command: Command | None = None, complete: bool = False) -> None:
        self.driver = driver
        self.command = command
        self.complete = complete


def run(driver: Driver, job: Any) -> None:
    """Do a job, after any that are left. If the caller has interrupted one, it is done after the caller."""
    work = WORK
    if work.forked:
        raise fork.error()
    if _IS_COMPILED:  # no signal can land between two of its statements, and `with` costs three times as much
        work.acquire()
        try:
            litter = _work_through(driver, job)
        finally:
            work.release()
    else:
        with work.lock:
            litter = _work_through(driver, job)
    if litter is not None:
        litter.clear()


def _work_through(driver: Driver, job: Any) -> list[object] | None:
    """Return the litter."""
    work = WORK
    jobs = work.jobs
    if work.inside:
        jobs.append(job)
        return None
    try:
        work.inside, work.newest = True, job
        jobs.append(job)
        count = 0
        while jobs:
            job = jobs[work.first]
            if isinstance(job, Command):
                if job.state != NEW or not _take_shortcut(job):
                    _advance(job)
                work.drop_first()
            elif isinstance(job, Look):
                work.drop_first()
                _look(job)
            else:
                work.litter.append(job)
                job()
                work.drop_first()
            count += 1
            work.long = count > _LONG
    except BaseException:
        driver.watcher.hurry()
        raise
    finally:
        work.inside = work.long = False
        work.newest = None
    litter = work.litter
    if not litter:
        return None
    work.litter = []
    return litter


def _look(look: Look) -> None:
    if look.command is None:
        ending.poll(look.driver)
    else:
        ending.settle(look.command, look.complete)


def _take_shortcut(command: Command) -> bool:
    operation = command.operation
    lane = None if operation is None else shortcut.link(command, operation)
    if operation is None or lane is None:
        return False
    ordering.record(command, operation, command)
    command.keep = operation.keep
    sending.enqueue(command, operation, lane, NO_COMMANDS)
    return True


def _advance(command: Command) -> None:
    if command.state <= LINKED:
        _admit(command)
    elif command.state == SENDING:
        sending.doubt(command)
    state = command.state
    if state in (HELD, GHOST):
        _consider(command)
    elif state in (OPEN, WORKING):
        if command.concluded:
            ending.end(command, command.doom)
        elif state == OPEN and command.verdict is not None:
            ending.fail(command, command.verdict)
        elif state == WORKING and not command.started:
            command.driver.workers.submit(functools.partial(_work, command))
    if command.state >= SENT and (command.dependents is not None or command.hooks is not None):
        ending.tell(command)


def _admit(command: Command) -> None:
    operation, driver = command.operation, command.driver
    assert operation is not None
    if command.state == NEW:
        refusal = ordering.refusal(command, operation)
        if refusal is not None:
            command.arrays, command.refused = None, True
            ending.end(command, refusal)
            return
        stream = command.queued_on
        if stream is not None:
            try:
                command.lane = driver.lane_of(stream) if driver.times_wanted else stream.lane
            except Exception:  # then the trace does without device times
                command.lane = stream.lane
        ordering.link(command, operation)
    other = operation.stands_for
    if other is not None and command.replaced is None and all(each is other for each in command.order):
        ordering.record(command, operation, other)
        if other.state < SENT or other.error is not None:  # it has no spans of its own to tell
            ending.note_failure(operation)
        ending.end(command, None)
        return
    ordering.record(command, operation, command)
    if driver.tracer is not None and command.record is None:
        command.record = driver.tracer.command(command)
    command.keep = operation.keep
    if command.kept:
        command.keep = operation
        # Commands that we never saw may be using these bytes on a queue that we share.
        exposed = any(span.memory.ranges.exposed for span in [*operation.reads, *operation.writes])
        for lane in list(driver.shared_lanes) if exposed else []:
            if lane is not command.lane or not lane.in_order or operation.where != ON_DEVICE:
                command.order = [sending.native_marker(driver, lane), *command.order]
    if command.prelude is not None:
        _start_prelude(command, command.prelude)
    if command.by_hand:
        _list(command)
        command.state = OPEN
    else:
        hold(command, operation)


def _start_prelude(command: Command, prelude: list[Command]) -> None:
    """The first takes over the command's dependencies, and the command follows the last."""
    order, sources, probes = command.order, command.sources, command.probes
    if prelude[0].state == NEW:
        prelude[0].asked = command.asked
    for part in prelude:
        if part.state == NEW:
            assert part.operation is not None
            part.lane = command.lane if part.driver is command.driver and not command.by_hand else None
            part.probes, part.verdict = probes, ordering.refusal(part, part.operation)
            start_unrecorded(part, order, sources)
        order, sources, probes = [part], [part], None
    command.order, command.sources, command.probes = order, sources, None
    command.asked = 0


def hold(command: Command, operation: Operation) -> None:
    """Make a command that knows its dependencies ready to be considered."""
    if operation.where != ON_DEVICE or operation.patient:
        command.patient = True
    for source in command.sources:
        if source.error is not None:
            command.verdict = command.verdict or source.error
        elif source.state != ENDED and (source.state != SENT or source.opaque):
            _register(command, source)  # it fails as soon as any of them does
    command.state = HELD


def _register(command: Command, other: Command) -> None:
    if other.dependents is None:
        other.dependents = [command]
    else:
        other.dependents.append(command)


def _list(command: Command) -> None:
    command.listed = True
    command.driver.unsent[command] = None
    if command.guest is not None:
        command.guest.unsent[command] = None


def _consider(command: Command) -> None:
    """Start a held command or end a ghost, unless something still holds it."""
    if command.verdict is not None and command.state == HELD and not command.doubted:
        ending.fail(command, command.verdict)
    while not _is_blocked(command):
        operation = command.operation
        if operation is None:
            ending.end(command, None)
            return
        error = None if command.doubted else ordering.cause(command)
        if error is not None or operation.where == NOWHERE:
            if command.patient:
                if command.prelude is not None and command.lane is not None and command.lane.profiling:
                    command.times = ending.times_of(command.prelude, command.lane)
                ending.end(command, error)
            elif error is not None:
                ending.fail(command, error)
            return
        if command.patches is not None:
            for patch in command.patches:
                patch.update(command)
        if operation.where == ON_HOST:
            _list(command)
            if command.record is not None:
                command.record.start(None)
            WORK.jobs.append(command)
            command.state = WORKING
            return
        if sending.send(command, operation):
            return
        command.patient, command.passed = True, 0


def _is_blocked(command: Command) -> bool:
    order = command.order
    while command.passed < len(order):
        other = order[command.passed]
        state = other.state
        if state != ENDED and (
            state != SENT or command.patient or other.opaque or other.driver is not command.driver
        ):
            if not command.listed and command.state == HELD:
                _list(command)
            if command.blocker is not other:
                _register(command, other)
                command.blocker = other
            if state == SENT and (command.hooks or not _is_attended(command)):
                other.driver.want(other)
            return True
        command.passed += 1
    return False


def _is_attended(command: Command) -> bool:
    return command.operation is not None and command.operation.attended


def _work(command: Command) -> None:
    """On a worker thread."""
    operation = command.operation
    if command.started or operation is None:
        return
    command.started = True
    try:
        command.times = working.as_worker(operation.work)
    except BaseException as error:
        command.doom = error.with_traceback(None)
    del operation
    command.concluded = True
    run(command.driver, command)


def start_unrecorded(command: Command, order: list[Command], sources: list[Command]) -> None:
    """In a job: start a new command that follows only these, and that no range or queue knows of."""
    operation = command.operation
    if command.state == NEW and operation is not None:
        command.order, command.sources = order, sources
        command.keep, command.patient = operation.keep, operation.uses_host_early
        WORK.jobs.append(command)
        hold(command, operation)
