"""Gives commands to the driver, and makes good a call to the plugin that went wrong. The lock is held."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from .._base.errors import Error, OutOfMemory, StateError
from ..plugin import Handle, Session
from . import ending, failures, streams
from .operation import COMMAND, NOTHING, Operation
from .state import HELD, STATE, TODO, next_number
from .timeline import ON_THE_HOST, SENDING, SENT, WAITING, Command, Stream, held_command

POLL_EVERY: Final = 32  # commands of a stream
_BRIEF: Final = 256 << 10


class _Fence(Operation):
    """Ends after all that is in a native queue, whether or not the engine knows of it."""

    label = "the work in a native queue"

    def __init__(self, session: Session) -> None:
        self._session = session

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        if wait_for:
            self._session.marker(queue, wait_for)
        return self._session.marker(queue, ())


def fence(stream: Stream) -> Command:
    command = held_command(stream.device, _Fence(stream.device.session), [])
    command.target = stream
    TODO.append(command)
    return command


def send(command: Command, operation: Operation, stream: Stream, wait_for: Sequence[Handle]) -> None:
    if not stream.is_watched:
        streams.watch(stream)
    command.stream = stream
    command.state = SENDING
    try:
        if operation.steps is not None:
            _send_steps(command, operation.steps, stream, wait_for)
        else:
            try:
                command.native = operation.send(stream.native, wait_for)
            except OutOfMemory:
                command.native = _send_again(operation, stream, wait_for)
    except Exception as error:
        command.operation = operation
        _refused(command, stream, error.with_traceback(None))
        return
    command.number = next_number()
    sent = stream.sent
    was_idle = not sent
    stream.is_flushed = False
    stream.count += 1
    command.state = SENT
    sent.append(command)
    if was_idle:
        streams.flush(stream)


def send_held(command: Command, operation: Operation) -> None:
    """Send a command of the general path. All that it follows is in the driver, or has ended."""
    newest: dict[Stream | None, Command] = {}
    for other in command.after:
        if other.state == SENT and newest.setdefault(other.stream, other).number < other.number:
            newest[other.stream] = other
    try:
        is_brief = operation.is_brief or 0 <= operation.nbytes <= _BRIEF
        stream = streams.choose(command, is_brief, list(newest.values()))
    except Exception as error:  # the driver has no queue to give
        command.error = error.with_traceback(None)
        return
    if stream is None:
        command.needs_ends, command.passed = True, 0
        return
    wait_for = [stream.sent[-1].native] if stream.is_chained and stream.sent else []
    waits = []
    for source, other in newest.items():
        if source is not stream and source is not None:
            if not source.is_flushed:
                streams.flush(source)
            waits.append(other)
            wait_for.append(other.native)
    command.target, command.deliver = stream, operation.deliver
    send(command, operation, stream, wait_for)
    if command.state == SENT:
        STATE.garbage.append(command.after)
        command.after = waits


def finish(command: Command) -> None:
    """Do what is left once a command of the general path has been sent, or any command has ended."""
    stream = command.stream
    if command.operation is not None and stream is not None:
        failures.enter(command, None)
        if command.record is not None:
            command.record.start(stream.name)
        if not stream.is_flushed and (command.queue is None or command in HELD):
            streams.flush(stream)
        HELD.pop(command, None)
        # Dropping the operation lets the pool hand its memory on, to commands that will follow this one.
        STATE.garbage.append(command.operation)
        command.operation = command.blocker = None
    if command.followers is not None or command.hooks is not None:
        ending.tell(command)
    if stream is not None and stream.count >= POLL_EVERY:
        keep_up(stream)


def keep_up(stream: Stream) -> None:
    """Flush and retire in the thread that is enqueueing, which is cheaper than a switch to the watcher."""
    stream.count, stream.device.watcher.is_relieved = 0, True
    streams.flush(stream)
    if stream.sent:
        ending.poll_half(stream)


def recover(command: Command) -> None:
    """Settle a command that Ctrl-C or a refusal has stopped while it was being ordered or sent.

    One that nobody has heard of has run whole or not at all, and either will do. So a marker takes its place,
    which ends after it and changes no failure. Any other has failed.
    """
    stream, operation, error = command.stream, command.operation, command.cause
    assert stream is not None and operation is not None
    is_in_doubt, after = command.state == SENDING, list[Command]()
    if not is_in_doubt and command.queue is not None:  # its ranges may have forgotten the queue's commands
        command.queue.collect(COMMAND, after)
        after = [other for other in after if other is not command]
    if command.is_unseen or not is_in_doubt:
        command.queue = None
    if command.is_unseen and error is None and not (is_in_doubt and operation.steps):
        marker = _Fence(command.device.session)
        replace(command, after, None, marker, stream if is_in_doubt else None)
        return
    if error is None:
        error = StateError(f"{command.describe()} was interrupted while the driver was taking it")
    replace(command, [fence(stream)] if is_in_doubt else after, error)


def replace(
    command: Command,
    after: list[Command],
    error: BaseException | None,
    operation: Operation = NOTHING,
    target: Stream | None = None,
) -> None:
    """Have a command do nothing more, and end after these too. With no error it counts as no write."""
    after = command.after + after
    count = len(after)
    keep = command.keep, command.operation, command.native, command.earlier, command.sources, command.parts
    spans = command.reads, command.writes  # they keep its memory from the pool
    TODO.append(command)
    if error is None:
        command.reads = command.writes = command.members = ()
    command.after, command.ordered, command.passed = after, count, 0
    command.keep, command.operation, command.cause, command.error = (keep, spans), operation, error, None
    command.target, command.needs_ends = target, operation is NOTHING
    command.native = command.deliver = command.owner = None
    command.sources = command.parts = command.earlier = ()
    command.is_plain, command.stream, command.state = False, ON_THE_HOST, WAITING


def _refused(command: Command, stream: Stream, error: Exception) -> None:
    """An error of ours from a single call means that the driver has nothing. Any other leaves it in doubt."""
    if command.native is None and (isinstance(error, Error) or isinstance(command.operation, _Fence)):
        replace(command, [stream.sent[-1]] if stream.sent else [], error)
        command.error = error
    else:
        replace(command, [fence(stream)], error)


def _send_again(operation: Operation, stream: Stream, wait_for: Sequence[Handle]) -> Handle:
    """Some drivers allocate a buffer at its first use."""
    stream.device.reclaim()
    return operation.send(stream.native, wait_for)


def _send_steps(
    command: Command, steps: Sequence[Operation], stream: Stream, wait_for: Sequence[Handle]
) -> None:
    queue, polls_each, is_needed = stream.native, stream.device.polls_each, False
    earlier = list(command.earlier)
    command.earlier, command.is_plain = earlier, False
    for step in steps:
        # Live events slow a driver down. Unless each is polled, only the first and the last say anything.
        if command.native is not None and (is_needed or not earlier):
            earlier.append(command.native)
        try:
            command.native = step.send(queue, wait_for)
        except OutOfMemory:
            command.native = _send_again(step, stream, wait_for)
        wait_for = [command.native] if stream.is_chained else ()
        is_needed = polls_each or step.keeps_event
    stream.count += len(steps)
