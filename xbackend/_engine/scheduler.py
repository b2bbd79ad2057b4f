"""Takes the lock, orders each new command, and takes it as far as it can go.

Nothing here waits for the device or runs a user's code under the lock, and no change of state recurses.
"""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

from .._base import fork
from .._base.errors import ClosedError, Error
from . import ending, failures, history, sending, sharing, streams
from .operation import (
    BARRIER,
    BY_HAND,
    COMMAND,
    NATIVE,
    NOTHING,
    NOWHERE,
    ON_DEVICE,
    ON_HOST,
    Join,
    Operation,
)
from .state import HELD, LOCK, STATE, TODO, next_number
from .timeline import (
    ANY_CHAIN,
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
    Stream,
    held_command,
)

T = TypeVar("T")

_LONG: Final = 200  # items of `TODO`
_NAP: Final = 50e-6  # seconds

_acquire: Final = LOCK.acquire
_release: Final = LOCK.release
_send: Final = sending.send
_guess: Final = streams.guess
_add_to_log: Final = history.add_to_log


def submit(
    device: Device,
    operation: Operation,
    queue: QueueOrder | None = None,
    wait_for: Sequence[Command] = (),
    command: Command | None = None,
) -> Command:
    """Order an operation after its conflicts and its queue, and run it when it may.

    Every kind of command comes in here. On the usual path, all that it follows has ended or is in one stream,
    which costs one comparison for each buffer, and it is sent to that stream with no wait list.

    The lock is taken as in `locked`, which a launch can't spare the time to call.
    """
    if command is None:
        command = Command()
    command.device = device
    command.operation = operation
    command.label = operation.label
    command.nbytes = operation.nbytes
    command.sources = wait_for
    command.after = []
    command.error = command.native = None
    command.state = NEW
    try:
        if not _acquire(False):
            _await_lock()
        if STATE.is_busy:
            return _defer(command, queue)
        try:
            STATE.is_busy = True
            if TODO:
                _work_through()
            if not (operation.is_simple and device.is_plain):
                stream, is_usual = _prepare(command, queue), False
            elif queue is None:
                stream = _guess(device, operation)
                is_usual = stream is not UNDECIDED
            else:
                stream = queue.stream
                other = queue.last.stream
                is_usual = stream is not ANY_CHAIN and (other is None or other is stream)
            command.stream = stream
            command.is_plain = True
            command.state = ORDERING
            only_reads = operation.only_reads
            for span in operation.reads if only_reads is None else only_reads:
                memory = span[0]
                other = memory.last.stream
                if other is stream or other is None:
                    if span[5]:
                        memory.last = memory.reader = command
                        continue
                    if _add_to_log(span, command, False):
                        continue
                history.add_reader(span, command, queue)
                is_usual = False
            for span in operation.writes:
                memory = span[0]
                other = memory.last.stream
                if other is stream or other is None:
                    if span[5]:
                        memory.last = memory.writer = command
                        continue
                    if _add_to_log(span, command, True):
                        continue
                history.add_writer(span, command, queue, only_reads is not None)
                is_usual = False
            if wait_for:
                for source in wait_for:
                    other = source.stream
                    if other is stream:
                        if not source.is_plain and source.cause is not None:
                            is_usual = False
                    elif other is not None or source.error is not None:
                        is_usual = False
            if is_usual:
                _send(command, operation, stream, ())
                operation.regions = None  # the caller still has them, so nothing is dropped here
                if len(stream.sent) >= stream.poll_at:
                    sending.keep_up(stream)
            elif not _send_at_once(command, stream, queue, wait_for):
                _hold(command, queue, wait_for)
            if TODO:
                _work_through()
        except BaseException:
            if ORDERING <= command.state <= SENDING:
                command.queue, command.is_unseen = queue, True
                TODO.appendleft(command)
            device.watcher.post(None)
            raise
        finally:
            STATE.is_busy = False
        if STATE.garbage:
            garbage, STATE.garbage = STATE.garbage, []  # noqa: F841 (it is dropped on return)
    finally:
        try:  # noqa: SIM105 (a call could be interrupted)
            _release()
        except RuntimeError:  # Ctrl-C came while it was waiting for the lock
            pass
    if not is_usual and command.keeps_caller and command.owner is None:
        device.await_place(command)
    return command


def locked(device: Device, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function under the lock, and then do what it has added to `TODO`.

    If the caller has interrupted the engine, the function finds it in mid-step. So it may only look at
    commands, or call the plugin. Anything else goes through `run`.
    """
    try:
        if not _acquire(False):
            _await_lock()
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
            STATE.is_busy = False
        if STATE.garbage:
            garbage, STATE.garbage = STATE.garbage, []  # noqa: F841
    finally:
        try:  # noqa: SIM105
            _release()
        except RuntimeError:
            pass
    return result


def run(device: Device, job: Callable[..., object], *arguments: Any) -> None:
    """Do a job that changes commands: now or, if the caller has interrupted the engine, right afterwards."""
    locked(device, TODO.append, functools.partial(job, *arguments))


def _await_lock() -> None:
    """Let the holder go on for a moment before blocking.

    A blocked thread is given the lock before it has the GIL, so the one that ran must block at its next
    command. If it did so at once, the threads would go on to switch at every command.
    """
    time.sleep(_NAP)
    _acquire()


def _defer(command: Command, queue: QueueOrder | None) -> Command:
    """Leave a command to the call that its own has interrupted."""
    _check_open(command)
    command.stream, command.number, command.is_plain = ON_THE_HOST, 0, False
    command.action, command.queue = command.operation, queue
    TODO.append(command)
    return command


def _work_through() -> None:
    count = 0
    try:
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
    finally:
        STATE.is_slow = False


def _check_open(command: Command) -> None:
    if STATE.forked:
        raise fork.error()
    if command.device.closed and command.device.closing_thread != threading.get_ident():
        raise ClosedError("the context is closed")
    for part in command.operation.parts:
        for device in (part.runs_on, part.guest):
            if device is not None and device.closed and device.closing_thread != threading.get_ident():
                raise ClosedError("the context of one of its buffers is closed")


def _prepare(command: Command, queue: QueueOrder | None) -> Stream:
    """Return the stream that a command will probably go to, and do what its operation asks for first."""
    device, operation = command.device, command.operation
    if not device.is_plain or operation.parts:
        _check_open(command)
    if not operation.is_simple:
        _follow_more(command)
        if operation.where != ON_DEVICE or command.needs_ends:
            return UNDECIDED
    if not device.is_plain:
        return UNDECIDED
    return streams.guess(device, operation) if queue is None else queue.stream


def _follow_more(command: Command) -> None:
    operation = command.operation
    if operation.follows_readers:
        command.after += [other for span in operation.reads for other in history.users(span)]
    if operation.uses_host_early:
        for spans, pending in (operation.reads, history.writers), (operation.writes, history.users):
            for span in spans:
                if span[4] is not None and pending(span):
                    command.needs_ends = True


def _send_at_once(
    command: Command, stream: Stream, queue: QueueOrder | None, wait_for: Sequence[Command]
) -> bool:
    """Send a command without holding it, if all that it follows is in its driver."""
    if stream is UNDECIDED or not command.is_plain:
        return False
    operation, earlier = command.operation, command.after
    if queue is None:
        if earlier or wait_for:  # the stream was chosen for a command that waits for no other
            return False
    elif wait_for or queue.last.stream is not None:
        earlier = [*earlier, *wait_for, queue.last]
    for other in earlier:
        source = other.stream
        if source and source is not stream and (source.device is not command.device or source.is_shared):
            return False
        if other.error is not None or (not other.is_plain and other.cause is not None):
            return False
    if len(earlier) > 1 or stream is ANY_CHAIN:
        earlier = sending.last_of_each_stream(earlier)
    if stream is ANY_CHAIN:
        assert queue is not None
        if operation.place != COMMAND or queue.home.is_shared:
            return False
        if (chain := streams.in_queue(queue, earlier)) is None:
            return False
        stream = chain
        queue.add_other(command)
    if not operation.is_simple and operation.needs_ends and (earlier or stream.sent):
        return False
    if command.is_exposed and command.device.shared and not sharing.is_native_work(operation, queue):
        if (fences := sharing.take_turns_at_once(command, stream, queue)) is None:
            return False
        earlier = earlier + fences
    sending.send_after(command, operation, stream, earlier)
    STATE.garbage.append(operation.regions)
    operation.regions = None
    if len(stream.sent) >= stream.poll_at:
        sending.keep_up(stream)
    return True


def _hold(command: Command, queue: QueueOrder | None, wait_for: Sequence[Command]) -> None:
    """The general path, on which the command waits on the host, if only for a moment."""
    operation, after, stream = command.operation, command.after, command.stream
    command.is_plain, command.number = False, next_number()
    if queue is not None:
        queue.collect(operation.place, after)
        if operation.place <= BARRIER:
            command.queue = queue
            queue.add(command, operation.place)
    elif stream is not None and stream.sent:  # its ranges have counted on that order
        after.append(stream.sent[-1])
    for span in operation.writes:
        if span[3] is not None:
            command.has_gaps = True
    if sharing.is_native_work(operation, queue):
        sharing.keep_place_in_function(command, wait_for)
    elif command.device.shared:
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
        if not operation.is_simple and (operation.needs_ends or operation.where in (ON_HOST, NOWHERE)):
            command.needs_ends = True
        if command.sources:
            _follow_sources(command)
    # No call from here to the last, so no signal.
    command.action, command.stream = operation, ON_THE_HOST
    command.state = OPEN if operation.where == BY_HAND else WAITING
    TODO.extend((*parts, command))


def _parts(command: Command, operation: Operation) -> list[Command]:
    """The first takes over the command's reads and what it follows, and each other follows the one before."""
    queue, parts = command.queue, list[Command]()
    for each in operation.parts:
        part = held_command(each.runs_on or command.device, each, parts[-1:] or command.after.copy())
        part.sources = parts[-1:] or command.sources
        part.operation = NOTHING  # the whole has the accesses, and it alone knows which failures count
        if queue is not None and part.device is command.device:
            part.queue, part.is_timed = queue if queue.in_order else None, queue.home.is_profiling
        if not parts:
            part.operation = reading = Join(each.label, operation.reads)
            reading.members, part.ordered = operation.members, command.ordered
            part.error, part.needs_ends = command.error, part.needs_ends or command.needs_ends
        if part.sources:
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
    if command.state == NEW and command.action is not None:
        try:
            _order_deferred(command)
        except Error as error:
            command.cause = error.with_traceback(None)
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


def _order_deferred(command: Command) -> None:
    operation, queue, wait_for = command.operation, command.queue, command.sources
    command.stream, command.queue, command.state = UNDECIDED, None, ORDERING
    _follow_more(command)
    for span in operation.reads:
        history.add_reader(span, command, queue)
    for span in operation.writes:
        history.add_writer(span, command, queue, False)
    _hold(command, queue, wait_for)


def _is_due(command: Command) -> bool:
    """Whether nothing holds a command any more. Otherwise it is advanced again when its blocker changes."""
    if command.error is not None:
        ending.announce(command)
        if command.hooks is not None:  # they came since. Its followers are not woken again until it ends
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
            action = command.action
            if other.state == SENT and (command.hooks or action is None or not action.is_awaited):
                ending.want(other)
            return False
        command.passed += 1
    return True


def _take_turn(command: Command) -> None:
    operation = command.action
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
            if (opening := command.after[-1].native) is not None:
                command.earlier = [opening]
        if command.owner is None:  # otherwise the thread that enqueued it does the work
            command.device.start_work(command)
        command.state = OPEN
