"""Gives commands to the driver, and makes good a call to the plugin that went wrong. The lock is held."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Final

from .._base.errors import Error, OutOfMemory, StateError
from ..plugin import Handle, Session
from . import ending, failures, streams
from .operation import COMMAND, NOTHING, Join, Operation
from .state import HELD, STATE, TODO, next_number
from .timeline import ON_THE_HOST, SENDING, SENT, WAITING, Command, Stream, held_command

_POLL_EVERY: Final = 32  # commands of a stream


class Fence(Operation):
    """Ends after all that is in a native queue, whether or not the engine knows of it.

    It touches no memory, and its place in the queue matters. So after Ctrl-C it is sent again.
    """

    label = "the work in a native queue"

    def __init__(self, session: Session) -> None:
        self._session = session

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        if wait_for:
            self._session.marker(queue, wait_for)
        return self._session.marker(queue, ())


def fence(stream: Stream) -> Command:
    command = held_command(stream.device, Fence(stream.device.session), [])
    command.target = stream
    TODO.append(command)
    return command


class _Steps(Operation):
    """Sends the steps of an operation, and gives the command those of their events that it needs."""

    def __init__(self, command: Command, steps: Sequence[Operation], stream: Stream) -> None:
        self._command, self._steps, self._stream = command, steps, stream

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        command, stream = self._command, self._stream
        is_chained, keeps_all = stream.is_chained, stream.device.polls_each
        earlier = command.earlier = list(command.earlier)
        command.is_plain, native = False, None
        for step in self._steps:
            try:
                native = step.send(queue, wait_for)
            except OutOfMemory:
                native = _send_again(step, stream, wait_for)
            # Live events slow a driver down. Unless each is polled, only the first and the last say anything.
            if keeps_all or not earlier or step.keeps_event:
                earlier.append(native)
            wait_for = (native,) if is_chained else ()
        stream.poll_at -= len(self._steps)
        return native


def send(command: Command, operation: Operation, stream: Stream, wait_for: Sequence[Handle]) -> None:
    """Make one call to the plugin, and put the command in the stream."""
    command.state = SENDING
    try:
        try:
            command.native = operation.send(stream.native, wait_for)
        except OutOfMemory:
            if type(operation) is _Steps:
                raise
            command.native = _send_again(operation, stream, wait_for)
    except Exception as error:
        _refused(command, operation, stream, error.with_traceback(None))
        return
    command.number = next_number()
    sent = stream.sent
    if sent:
        command.state, stream.is_flushed = SENT, False
        sent.append(command)
        return
    if not stream.is_watched:
        streams.watch(stream)
    command.state, stream.is_flushed, stream.poll_at = SENT, False, _POLL_EVERY
    sent.append(command)
    streams.flush(stream)


def send_after(command: Command, action: Operation, stream: Stream, earlier: Iterable[Command]) -> None:
    """Send a command that follows these sent ones, of which each is the last of its stream."""
    wait_for = [stream.sent[-1].native] if stream.is_chained and stream.sent else []
    waits = []
    for other in earlier:
        source = other.stream
        if source is not stream and source is not None:
            if not source.is_flushed:
                streams.flush(source)
            waits.append(other)
            wait_for.append(other.native)
    if not action.is_simple:
        if action.deliver is not None:
            command.deliver, command.is_plain = action.deliver, False
        if action.steps is not None:
            action = _Steps(command, action.steps, stream)
    command.stream = stream
    send(command, action, stream, wait_for)
    if command.state == SENT:
        STATE.garbage.append(command.after)
        command.after = waits


def last_of_each_stream(commands: list[Command]) -> list[Command]:
    """Return those that are sent, and that no later one of their stream stands for."""
    newest: dict[Stream | None, Command] = {}
    for other in commands:
        if other.state == SENT and newest.setdefault(other.stream, other).number < other.number:
            newest[other.stream] = other
    return list(newest.values())


def send_held(command: Command, action: Operation) -> None:
    """Send a command of the general path. All that it follows is in the driver, or has ended."""
    earlier = last_of_each_stream(command.after) if command.after else []
    try:
        stream = streams.choose(command, action, earlier)
    except Exception as error:  # the driver has no queue to give
        command.error = error.with_traceback(None)
        return
    if stream is None:
        command.needs_ends, command.passed = True, 0
    else:
        command.target = stream
        send_after(command, action, stream, earlier)


def finish(command: Command) -> None:
    """Do what is left once a command of the general path has been sent, or any command has ended."""
    stream = command.stream
    if command.action is not None and stream is not None:
        failures.enter(command, None)
        if command.record is not None:
            command.record.start(stream.name)
        if not stream.is_flushed and (command.queue is None or command in HELD):
            streams.flush(stream)
        HELD.pop(command, None)
        command.blocker = None
        ending.drop_action(command)
    if command.followers is not None or command.hooks is not None:
        ending.tell(command)
    if stream is not None and len(stream.sent) >= stream.poll_at:
        keep_up(stream)


def keep_up(stream: Stream) -> None:
    """Flush and retire in the thread that is enqueueing, which is cheaper than a switch to the watcher."""
    stream.device.watcher.is_relieved = True
    streams.flush(stream)
    if stream.sent:
        ending.poll_oldest(stream)
    stream.poll_at = len(stream.sent) + _POLL_EVERY


def recover(command: Command) -> None:
    """Settle a command that Ctrl-C or a refusal has stopped while it was being ordered or sent.

    One that nobody has heard of has run whole or not at all, and either will do. So a marker takes its place,
    which ends after it and changes no failure. Any other has failed.
    """
    stream, operation, error = command.stream, command.operation, command.cause
    assert stream is not None
    if isinstance(command.action, Fence):
        command.stream, command.state = ON_THE_HOST, WAITING
        return
    is_in_doubt, after = command.state == SENDING, list[Command]()
    if not is_in_doubt:  # its ranges may have forgotten the commands that it was sure to follow
        after += [stream.sent[-1]] if stream.sent else []
        if command.queue is not None:
            command.queue.collect(COMMAND, after)
        after = [other for other in after if other is not command]
    if command.is_unseen or not is_in_doubt:
        command.queue = None
    if command.is_unseen and error is None and not (is_in_doubt and operation.steps):
        marker = Fence(command.device.session)
        replace(command, after, None, marker, stream if is_in_doubt else None)
        return
    if error is None:
        error = StateError(f"{command.describe()} was interrupted while the driver was taking it")
    replace(command, [fence(stream)] if is_in_doubt else after, error)


def replace(
    command: Command,
    after: list[Command],
    error: BaseException | None,
    action: Operation = NOTHING,
    target: Stream | None = None,
) -> None:
    """Have a command do nothing more, and end after these too. With no error it counts as no write."""
    command.number = getattr(command, "number", 0) or next_number()  # the usual path numbers it once sent
    after = command.after + after
    count, old = len(after), command.operation
    keep = command.keep, command.action, old, command.native, command.earlier, command.sources, command.parts
    accesses = Join(command.label) if error is None else old
    TODO.append(command)
    command.after, command.ordered, command.passed = after, count, 0
    command.operation, command.action, command.keep = accesses, action, keep
    command.cause, command.error = error, None
    command.target, command.needs_ends = target, action is NOTHING
    command.native = command.deliver = command.owner = None
    command.sources = command.parts = command.earlier = ()
    command.is_plain, command.stream, command.state = False, ON_THE_HOST, WAITING


def _refused(command: Command, action: Operation, stream: Stream, error: Exception) -> None:
    """An error of ours from a single call means that the driver has nothing. Any other leaves it in doubt."""
    if not command.earlier and (isinstance(error, Error) or type(action) is Fence):
        replace(command, [stream.sent[-1]] if stream.sent else [], error)
        command.error = error
    else:
        replace(command, [fence(stream)], error)


def _send_again(operation: Operation, stream: Stream, wait_for: Sequence[Handle]) -> Handle:
    """Some drivers allocate a buffer at its first use."""
    stream.device.reclaim()
    return operation.send(stream.native, wait_for)
