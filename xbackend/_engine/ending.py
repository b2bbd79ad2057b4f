"""Ends commands: those that the driver has finished, those of the host, and those that fail.

It runs under the lock. Any function here can be cut short and called again.
"""

from __future__ import annotations

import operator
from typing import Final

from .._base.errors import DriverError, Error
from ..plugin import RUNNING
from . import failures, history, streams
from .operation import NOTHING, Times
from .state import BUSY_STREAMS, HELD, STATE, TODO
from .timeline import ENDED, NO_COMMAND, SENT, WAITING, Command, Device, Stream

_REFUSALS: Final = 3


def poll_all(device: Device) -> None:
    """Retire every command that the driver has ended."""
    for stream in list(device.busy):
        if stream.sent:
            streams.flush(stream)
            poll(stream)
    streams.forget_idle(device)


def poll(stream: Stream) -> None:
    """Find the last command of a stream that has ended, by bisection, and retire up to it."""
    sent = stream.sent
    low, high, index, code = 0, len(sent), len(sent) - 1, RUNNING
    while low < high:
        if (found := _status(sent[index])) > 0:
            high = index
        else:
            low, code = index + 1, found
        index = (low + high) // 2 if low else 0
    if low:
        retire(sent[low - 1], code == 0)


def poll_oldest(stream: Stream) -> None:
    """Retire most of what has ended in a stream, with the fewest questions. It keeps up with a loop."""
    sent = stream.sent
    if stream.device.polls_each:
        retire(sent[-1], False)
    elif (code := _status(middle := sent[len(sent) // 2])) <= 0:
        retire(middle, code == 0)


def retire(last: Command, is_complete: bool) -> None:
    """Retire the commands that have ended, up to this one: those before it in its stream and in wait lists.

    `is_complete` says that the driver has reported its success.
    """
    goals: list[Command] = []
    goal, garbage = last, STATE.garbage
    while (stream := goal.stream) is not None or goals:
        if stream is None:
            goal = goals.pop()
            continue
        sent, device, is_timed = stream.sent, stream.device, stream.is_profiling
        polls = device.polls_each or not is_complete or stream.native is None
        while True:
            command, code = sent[0], 0
            if polls and (command is not last or not is_complete):
                try:
                    code = device.status(command.native)
                except Error as error:
                    code = _refusal(command, error)
                if code > 0:
                    return
            if after := command.after:
                while after and after[-1].state != SENT:
                    garbage.append(after.pop())
                if after:  # their failures must be known before this one counts as complete
                    goals.append(goal)
                    goal = after[-1]
                    break
            if code or is_timed or not command.is_plain:
                _retire_first(stream, code)
            else:
                garbage.append(command.operation)
                command.operation, command.sources, command.state = NOTHING, (), ENDED
                command.stream = command.native = None
                sent.popleft()
            if command is goal:
                if not goals:
                    return
                break


def give_up(stream: Stream, error: BaseException) -> None:
    """End a wrapped user event that its owner has not set."""
    _end(stream.sent[0], error)


def fail(command: Command, error: BaseException) -> None:
    """Have a command fail instead of running, if it is still held."""
    if command.state == WAITING and command.error is None:
        TODO.append(command)
        command.error = error


def announce(command: Command) -> None:
    """Tell those who wait that a held command has failed. It still waits for its place, and then ends."""
    if command.action is None:
        return
    assert command.error is not None
    for part in command.parts:
        fail(part, command.error)
    del command.after[command.ordered :]
    command.needs_ends, command.passed = True, 0
    tell(command)
    drop_action(command)


def drop_action(command: Command) -> None:
    """Let the pool hand a command's memory on, to commands that will follow this one."""
    operation = command.operation
    STATE.garbage.append(operation.regions)
    if command.action is not operation:
        command.keep = command.keep, command.action
    command.action = operation.regions = None


def end(command: Command, error: BaseException | None) -> None:
    """End a command that the driver never had."""
    failures.enter(command, error)
    _end(command, error)


def tell(command: Command) -> None:
    """Pass on the news that a command has been sent, or is done."""
    error = command.error
    if command.followers is not None:
        for other in command.followers:
            if error is not None and other.error is None and command in other.sources:
                fail(other, error)
            if other.blocker is command:
                TODO.append(other)
                other.blocker = None
        command.followers = None
    hooks = command.hooks
    if hooks is not None and command.is_done:
        STATE.garbage.append(hooks)
        for hook in list(hooks):
            hook()
        command.hooks = None
    elif hooks is not None and command.state == SENT:
        want(command)


def want(command: Command) -> None:
    """Have the watcher look out for a sent command's end."""
    command.device.wanted.add(command)
    command.device.watcher.hurry()


def times_of(parts: list[Command], stream: Stream) -> Times | None:
    """From the first to the last of those that ran in a stream. If none did, one on another clock will do."""
    timed = [part for part in parts if part.times is not None]
    in_stream = [part for part in timed if part.target is stream]
    times = [part.times for part in in_stream or timed[:1] if part.times is not None]
    return {"start": times[0]["start"], "end": times[-1]["end"]} if times else None


def _status(command: Command) -> int:
    try:
        return command.device.status(command.native)
    except Error as error:
        return _refusal(command, error)


def _refusal(command: Command, error: Error) -> int:
    """The device may be lost. But one refusal proves nothing, and the command may still use its memory."""
    command.refusals += 1
    return RUNNING if command.refusals < _REFUSALS else -abs(getattr(error, "code", None) or 1)


def _retire_first(stream: Stream, code: int) -> None:
    command = stream.sent[0]
    if command.cause is None:
        if code == 0 and stream.device.polls_each and command.earlier:
            code = _worst_step(stream, command)
        if code < 0:
            _abort(command, _aborted(command, code))
    if command.cause is None:
        if stream.is_profiling:
            command.times = _profile(command)
        if command.deliver is not None and isinstance(found := command.deliver(), Exception):
            _abort(command, found)
    _end(command, command.cause)


def _worst_step(stream: Stream, command: Command) -> int:
    try:
        return min(0, *map(stream.device.status, command.earlier))
    except Error:
        return 0  # the last step's status was given


def _abort(command: Command, error: BaseException) -> None:
    """Look at all later commands at once, or a run of failures would cost the square of their number."""
    affected = [other for stream in BUSY_STREAMS for other in stream.sent if other.number >= command.number]
    affected.sort(key=operator.attrgetter("number"))
    aborted = {command: error}
    for other in affected[1:]:
        other.is_plain = False
        code = _status(other) if other.device is command.device else RUNNING
        if code < 0:
            aborted[other] = _aborted(other, code)
        elif code == 0 and other.deliver is not None and isinstance(found := other.deliver(), Exception):
            aborted[other] = found
    try:
        failures.spread(affected, aborted)
    except BaseException:
        command.cause = None  # so the next attempt starts again
        raise


def _aborted(command: Command, code: int) -> DriverError:
    text, meaning = f"the driver aborted {command.describe()}", command.device.session.explain(code)
    return DriverError(f"{text}: {meaning}" if meaning else f"{text} with status {code}", code)


def _profile(command: Command) -> Times | None:
    profile = command.device.session.profile
    try:
        times = profile(command.native)
        return {**profile(command.earlier[0]), "end": times["end"]} if command.earlier else times
    except Error:
        return None


def _end(command: Command, error: BaseException | None) -> None:
    """Waiters read `stream` and `error` with no lock, so all that they may expect is done before."""
    queue, stream = command.queue, command.stream
    assert stream is not None
    if error is not None:
        history.forget(command)
        if queue is not None and queue.last is command:
            queue.last = NO_COMMAND
    if command.record is not None:
        command.record.end(command.times, error)
    if command.device.wanted:
        command.device.wanted.discard(command)
    STATE.garbage += command, command.operation, command.after, command.sources, command.keep, command.action
    STATE.garbage += command.parts, command.deliver
    if command.followers is not None or command.hooks is not None:
        TODO.append(command)
    was_sent, is_general = command.state == SENT, error is not None or command.ordered >= 0
    # No call from here to the end, so no signal.
    if command in HELD:
        del HELD[command]
    command.deliver = command.keep = None
    command.earlier = ()
    if is_general:
        command.action = command.cause = command.queue = None
        command.blocker = command.held_by = command.owner = command.notice = None
        command.parts = ()
    command.operation, command.after, command.sources, command.native = NOTHING, [], (), None
    command.error, command.state, command.stream = error, ENDED, None
    if was_sent:
        stream.sent.popleft()
