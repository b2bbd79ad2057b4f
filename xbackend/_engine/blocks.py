"""Ends the commands that are in the user's hands: user events, and the blocks of maps. The lock is held."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.errors import ClosedError
from . import ending, history, sharing, stalls
from .operation import NOTHING, Join, Operation, Span
from .state import BLOCKS, STATE, TODO
from .timeline import OPEN, WAITING, Command, Device, QueueOrder, held_command


def resolve(command: Command, error: BaseException | None) -> bool:
    """End a user event. Return False if it has ended before. It is safe while the engine is in mid-step."""
    if command.is_concluded or command.is_done:
        return False
    command.cause, command.is_concluded = error, True
    TODO.append(command)
    return True


def leave(block: Command, closing: Operation, queue: QueueOrder, array: Span | None) -> None:
    """End a block by running `closing` in its place."""
    if block.state == OPEN:
        queue.add_other(block)
        after, sources = block.after, block.sources
        if array is not None and array[0] is history.HOST:
            # Those that wait for this block can't come before its end.
            waiting = set(stalls.held_by([block], users := history.users(array)))
            after = after + [other for other in users if other not in waiting]
            sources = [*sources, *[other for other in history.writers(array) if other not in waiting]]
        sharing.order_end_of_block(block, closing, after)
        _reopen(block, closing, after, sources)
    BLOCKS.discard(block)


def abandon(block: Command, undo: Operation, error: BaseException | None) -> None:
    """End a block and write nothing back. Its bytes fail with `error` or, with none, stay as they were."""
    if block.state == OPEN:
        opening = block.parts[0]
        if opening.state == WAITING:
            cancel(opening)
            undo = NOTHING
        undoing = held_command(block.device, undo, [opening])
        undoing.sources, undoing.needs_ends = [opening], True
        TODO.append(undoing)
        # It overwrites nothing, so it must not clear a failure.
        STATE.garbage.append(old := block.operation)
        block.operation = Join(old.label, [*old.reads, *old.writes], old.writes)
        block.error = error if block.error is None else block.error
        block.parts = ()
        _reopen(block, NOTHING, [undoing], [opening])
    BLOCKS.discard(block)


def cancel(command: Command) -> None:
    """Have a held command that writes nothing that matters end without running."""
    if command.state == WAITING and command.action is not None:
        for part in command.parts:
            cancel(part)
        STATE.garbage.append((old := command.operation, command.action))
        command.operation = Join(old.label, old.reads)
        command.action, command.needs_ends, command.passed = NOTHING, True, 0
        TODO.append(command)


def fail_all(device: Device) -> None:
    """For closing: fail what needs this context and could only go on by the user's hand."""
    for stream in list(device.busy):
        if stream.is_set_by_host and stream.sent:
            ending.give_up(stream, _closed(stream.sent[0]))
    unsent = stalls.unsent()
    by_hand = [command for command in unsent if stalls.needs_the_user(command)]
    own = [command for command in by_hand if command.device is device]
    others = [command for command in by_hand if command.device is not device]
    for command in own + [each for each in stalls.held_by(others, unsent) if stalls.needs(each, device)]:
        if not command.is_concluded:
            if command.state == OPEN:
                BLOCKS.discard(command)
                _reopen(command, NOTHING, command.after, ())
            ending.fail(command, _closed(command))


def _reopen(block: Command, operation: Operation, after: list[Command], sources: Sequence[Command]) -> None:
    count = len(after)
    block.after, block.ordered, block.sources = after, count, sources
    block.needs_ends = not operation.is_simple
    block.action, block.origin, block.owner, block.notice = operation, "", None, None
    block.state = WAITING
    TODO.append(block)


def _closed(command: Command) -> ClosedError:
    return ClosedError(f"the context was closed before {command.describe()} ended")
