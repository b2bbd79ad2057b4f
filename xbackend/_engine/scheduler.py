"""Takes the lock, orders each new command, and takes it as far as it can go.

Nothing here waits for the device or runs a user's code under the lock, and no change of state recurses.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

from .._base import fork
from .._base.errors import ClosedError, Error
from . import ending, failures, history, sending, sharing
from .operation import BARRIER, BY_HAND, NATIVE, NOWHERE, ON_DEVICE, ON_HOST, Operation
from .state import BLOCKS, HELD, LOCK, STATE, TODO, as_worker, is_reentered, next_number
from .timeline import (
    NEW,
    ON_THE_HOST,
    OPEN,
    ORDERING,
    SENDING,
    SENT,
    UNDECIDED,
    WAITING,
    Command,
    Device,
    QueueOrder,
    held_command,
)

T = TypeVar("T")

_LONG: Final = 200  # items of `TODO`

_acquire: Final = LOCK.acquire
_release: Final = LOCK.release
_send: Final = sending.send
_POLL_EVERY: Final = sending.POLL_EVERY


def submit(
    device: Device,
    operation: Operation,
    queue: QueueOrder | None = None,
    wait_for: Sequence[Command] = (),
    command: Command | None = None,
) -> Command:
    """Order an operation after its conflicts and its queue, and run it when it may.

    Every kind of command comes in here. This is `locked` written out, since a launch can't spare the call.
    """
    if command is None:
        command = Command()
    command.device = device
    command.label = operation.label
    command.nbytes = operation.nbytes
    command.reads = operation.reads
    command.writes = operation.writes
    command.keep = operation.keep
    command.sources = wait_for
    command.after = []
    garbage = None
    try:
        _acquire()
        if STATE.is_busy:
            _defer(command, operation, queue)
            return command
        try:
            STATE.is_busy = True
            if TODO:
                _work_through()
            _order(command, operation, queue)
            if TODO:
                _work_through()
        except BaseException:
            if ORDERING <= command.state <= SENDING:
                command.operation, command.queue, command.is_unseen = operation, queue, True
                TODO.appendleft(command)
            device.watcher.post(None)
            raise
        finally:
            STATE.is_busy = STATE.is_slow = False
        if STATE.garbage:
            garbage, STATE.garbage = STATE.garbage, []
    finally:
        try:  # noqa: SIM105 (a call could be interrupted)
            _release()
        except RuntimeError:  # Ctrl-C came while it was waiting for the lock
            pass
    del garbage
    return command


def locked(device: Device, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function under the lock, and then do what it has added to `TODO`.

    If the caller has interrupted the engine, the function finds it in mid-step. So it may only look at
    commands, or call the plugin. Anything else goes through `run`.
    """
    garbage = None
    try:
        _acquire()
        if STATE.is_busy:
            return function(*arguments)
        if STATE.forked:
            raise fork.error()
        try:
            STATE.is_busy = True
            if TODO:
                _work_through()
            result = function(*arguments)
            if TODO:
                _work_through()
        except BaseException:
            device.watcher.post(None)
            raise
        finally:
            STATE.is_busy = STATE.is_slow = False
        if STATE.garbage:
            garbage, STATE.garbage = STATE.garbage, []
    finally:
        try:  # noqa: SIM105
            _release()
        except RuntimeError:
            pass
    del garbage
    return result


def run(device: Device, job: Callable[..., object], *arguments: Any) -> None:
    """Do a job that changes commands: now or, if the caller has interrupted the engine, right afterwards."""
    locked(device, TODO.append, functools.partial(job, *arguments))


def _defer(command: Command, operation: Operation, queue: QueueOrder | None) -> None:
    if command.device.closed:
        _check_open(command.device)
    command.operation, command.queue = operation, queue
    TODO.append(command)


def _work_through() -> None:
    count = 0
    while TODO:
        item = TODO[0]
        if type(item) is Command:
            _advance(item)
        else:
            STATE.garbage.append(item)
            item()
        TODO.popleft()
        count += 1
        STATE.is_slow = count > _LONG


def _check_open(device: Device) -> None:
    if STATE.forked:
        raise fork.error()
    if device.closed and device.closing_thread != threading.get_ident():
        raise ClosedError("the context is closed")


def _order(command: Command, operation: Operation, queue: QueueOrder | None) -> None:
    """Find what a command must follow, enter it in its ranges, and send it if nothing is in the way.

    On the usual path, all that it follows has ended or is in its queue's stream. That costs one comparison
    for each command, and it is sent with no wait list.
    """
    if queue is not None and operation.is_simple and command.device.is_plain:
        stream = queue.stream
        other = queue.last.stream
        command.is_plain = stream is not UNDECIDED and (other is None or other is stream)
    else:
        stream = UNDECIDED
        _prepare(command, operation)
    command.stream, command.state = stream, ORDERING
    for source in command.sources:
        if source.stream is not stream and (source.stream is not None or source.error is not None):
            command.is_plain = False
    wait_for = command.sources
    if operation.members:
        command.members, command.is_plain = operation.members, False
    for span in operation.reads:
        memory, start, stop, pattern, _ = span
        if stop - start == memory.plain_size:
            writer, reader = memory.writer.stream, memory.reader.stream
            if (writer is stream or writer is None) and (reader is stream or reader is None):
                memory.reader = command
                continue
        history.add_reader(span, command, queue)
    for span in operation.writes:
        memory, start, stop, pattern, _ = span
        if stop - start == memory.plain_size and pattern is None:
            writer, reader = memory.writer.stream, memory.reader.stream
            if (writer is stream or writer is None) and (reader is stream or reader is None):
                memory.writer = command
                continue
        history.add_writer(span, command)
    if command.is_plain and not command.after:
        _send(command, operation, stream, ())
        if stream.count >= _POLL_EVERY:
            sending.keep_up(stream)
    else:
        _hold(command, operation, queue, wait_for)


def _prepare(command: Command, operation: Operation) -> None:
    """Do what the operations that are not simple ask for, before their own accesses are entered."""
    if command.device.closed and command.operation is None:  # one that was deferred has been checked
        _check_open(command.device)
    for part in operation.parts:
        for device in (part.runs_on, part.guest):
            if device is not None and device.closed and device.closing_thread != threading.get_ident():
                raise ClosedError("the context of one of its buffers is closed")
    command.number = next_number()
    if operation.follows_readers:
        command.after += [other for span in operation.reads for other in history.users(span)]
    if operation.uses_host_early:
        earlier = [history.writers(span) for span in operation.reads if span[4] is not None]
        earlier += [history.users(span) for span in operation.writes if span[4] is not None]
        command.needs_ends = any(earlier)


def _hold(
    command: Command, operation: Operation, queue: QueueOrder | None, wait_for: Sequence[Command]
) -> None:
    """The general path, on which the command waits on the host, if only for a moment."""
    after = command.after
    command.is_plain, command.number = False, next_number()
    if queue is not None:
        queue.collect(operation.place, after)
        if operation.place <= BARRIER:
            command.queue = queue
            queue.add(command, operation.place)
    if command.device.shared:
        sharing.order_with_native_work(command, operation, wait_for)
    command.ordered = len(after)
    after += wait_for
    if STATE.tracer is not None:
        command.record = STATE.tracer.add(command, operation)
    parts: list[Command] = []
    if operation.parts:
        parts = _parts(command, operation)
        _follow(command, parts[-1])
        command.parts, command.after, command.sources, command.ordered = parts, parts[-1:], parts[-1:], 1
        command.needs_ends = operation.where == NOWHERE
    else:
        command.needs_ends |= operation.needs_ends or operation.where in (ON_HOST, NOWHERE)
        _follow_sources(command)
    # No call from here to the last, so no signal.
    command.operation, command.stream = operation, ON_THE_HOST
    command.state = OPEN if operation.where == BY_HAND else WAITING
    TODO.extend((*parts, command))


def _parts(command: Command, operation: Operation) -> list[Command]:
    """The first takes over the command's reads and what it follows, and each other follows the one before."""
    queue, parts = command.queue, list[Command]()
    for each in operation.parts:
        part = held_command(each.runs_on or command.device, each, parts[-1:] or command.after.copy())
        part.sources = parts[-1:] or command.sources
        if queue is not None and queue.in_order and part.device is command.device:
            part.queue = queue
        if not parts:
            part.ordered, part.reads, part.members = command.ordered, command.reads, command.members
            part.error, part.needs_ends = command.error, part.needs_ends or command.needs_ends
        _follow_sources(part)
        parts.append(part)
    return parts


def _follow_sources(command: Command) -> None:
    """Arrange for a command to fail as soon as any of its sources does."""
    for source in command.sources:
        if source.error is not None:
            command.error = source.error if command.error is None else command.error
        elif source.stream is not None and (source.state != SENT or source.stream.is_set_by_host):
            _follow(command, source)


def _follow(command: Command, other: Command) -> None:
    other.is_plain = False
    if other.followers is None:
        other.followers = [command]
    else:
        other.followers.append(command)


def _advance(command: Command) -> None:
    """Take a command as far as it can go. It may be called for any command, at any time."""
    if command.state == NEW and command.operation is not None:
        try:
            _order(command, command.operation, command.queue)
        except Error as error:
            command.cause, command.state = error.with_traceback(None), ORDERING
    if ORDERING <= command.state <= SENDING:
        sending.recover(command)
    if command.state == OPEN:
        if command.is_concluded:
            ending.end(command, command.cause)
        else:
            HELD[command] = None
    while command.state == WAITING and _is_due(command):
        _take_turn(command)
    if command.state >= SENT:
        sending.finish(command)


def _is_due(command: Command) -> bool:
    """Whether nothing holds a command any more. Otherwise it is advanced again when its blocker changes."""
    if command.error is not None:
        ending.announce(command)
        ending.tell(command)
    after, device = command.after, command.device
    while command.passed < len(after):
        other = after[command.passed]
        stream = other.stream
        if stream is not None and (
            other.state != SENT or command.needs_ends or stream.is_set_by_host or stream.device is not device
        ):
            HELD[command] = None
            if command.blocker is not other:
                _follow(command, other)
                command.blocker = other
            operation = command.operation
            if other.state == SENT and (command.hooks or operation is None or not operation.is_awaited):
                ending.want(other)
            return False
        command.passed += 1
    return True


def _take_turn(command: Command) -> None:
    operation = command.operation
    if operation is None:
        ending.end(command, command.error)
        return
    error = failures.cause(command) if command.cause is None else command.cause
    if operation.where == NOWHERE:
        if command.parts and command.queue is not None and command.queue.home.is_profiling:
            command.times = ending.times_of(list(command.parts), command.queue.home)
        ending.end(command, error)
    elif error is not None:
        command.error = error
    elif operation.where == ON_DEVICE:
        sending.send_held(command, operation)
    else:
        HELD[command] = None
        if operation.where == NATIVE:
            command.target = stream = command.after[-1].target
            assert stream is not None
            stream.is_lent = True
        if command.owner is None:  # otherwise the thread that enqueued it does the work
            command.device.workers.submit(functools.partial(_claim_and_work, command))
        command.state = OPEN


# The host's share of a command


def submit_native(
    device: Device, operation: Operation, queue: QueueOrder, wait_for: Sequence[Command], task: object
) -> Command:
    """Submit a `NATIVE` operation. If nothing holds it, its function runs in this thread, and at once."""
    if is_reentered():
        return submit(device, operation, queue, wait_for)
    command = Command()
    command.owner = threading.get_ident(), task
    try:
        submit(device, operation, queue, wait_for, command)
        if locked(device, _keep_if_due, command):
            _work(command, Exception)
    except BaseException as error:
        TODO.append(functools.partial(_conclude, command, error))
        device.watcher.post(None)
        raise
    return command


def _keep_if_due(command: Command) -> bool:
    if command.state != OPEN:
        command.owner = None
    return command.state == OPEN


def _claim_and_work(command: Command) -> None:
    if locked(command.device, _claim, command):
        _work(command, BaseException)


def _claim(command: Command) -> bool:
    if command.state != OPEN or command.owner is not None:
        return False
    command.owner = threading.get_ident(), None
    return True


def _work(command: Command, caught: type[BaseException]) -> None:
    operation, error = command.operation, None
    assert operation is not None
    if command.record is not None:
        command.record.start(None)
    try:
        if command.target is None:
            command.times = as_worker(operation.work)
        else:
            command.origin = "whose function has not returned"
            BLOCKS.add(command)
            operation.enqueue(command.target.native)
    except caught as raised:
        error = raised if command.target is not None else raised.with_traceback(None)
    del operation
    run(command.device, _conclude, command, error)


def _conclude(command: Command, error: BaseException | None) -> None:
    BLOCKS.discard(command)
    operation, stream = command.operation, command.target
    if command.state != OPEN or operation is None:
        command.owner = None
        return
    TODO.append(command)
    if stream is None:
        command.cause, command.is_concluded = error, True
        return
    stream.is_lent, command.origin = False, ""
    if error is not None:  # the function may have enqueued some of its work
        sending.replace(command, [sending.fence(stream)], error)
        return
    STATE.garbage.append(operation)
    if (opening := command.after[-1].native) is not None:
        command.earlier = [opening]
    command.operation, command.owner, command.state = operation.closing, None, WAITING
