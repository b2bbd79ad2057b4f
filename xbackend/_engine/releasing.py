"""Jobs that give up what the user has held: the block of a map, some memory, or a whole context."""

from __future__ import annotations

from .._base.errors import ClosedError
from . import ending, scheduler, stuck
from .command import HELD, OPEN, SENT, Command
from .driver import Driver
from .operation import NOWHERE, Operation
from .ranges import Span
from .worklist import WORK


def leave(block: Command, last: Operation) -> None:
    """End a block by running `last` in its place."""
    if block.state == OPEN and block.verdict is None:
        WORK.litter.append(block.operation)
        WORK.jobs.append(block)
        block.operation, block.keep = last, (last.keep, block.keep)
        block.origin, block.owner, block.notice, block.by_hand = "", None, None, False
        block.beneath = None
        scheduler.hold(block, last)
    stuck.blocks.discard(block)


def abandon(block: Command, undo: Command, error: BaseException | None) -> None:
    """End a block and write nothing back. Its bytes fail with `error` or, with none, stay as they were."""
    stuck.blocks.discard(block)
    if block.state != OPEN or block.prelude is None:
        return
    opening = block.prelude[0]
    scheduler.start_unrecorded(undo, [opening], [opening])
    block.sources, block.probes = [opening] if error is None else [], block.beneath
    block.order = [undo, *block.sources]
    join = Operation(block.label, NOWHERE)
    if block.operation is not None:
        block.operation.resembled_by(join)
    WORK.litter.append(block.operation)
    WORK.jobs.append(block)
    block.operation, block.verdict, block.origin, block.owner = join, error, "", None
    block.notice, block.beneath, block.by_hand = None, None, False
    scheduler.hold(block, join)


def free(span: Span, keeper: Command) -> None:
    """Refuse later commands on some memory. If the pool can't wait for the earlier ones, `keeper` does."""
    memory = span.memory
    memory.gone = memory.freed = True
    pending = memory.ranges.pending(span.start, span.stop)
    if memory.ranges.kept or any(command.state != SENT for command in pending):
        scheduler.start_unrecorded(keeper, pending, [])
    WORK.litter += (memory.lease, keeper)
    memory.lease = None


def keep(span: Span, keeper: Command) -> None:
    """Have `keeper` wait for the commands on some memory."""
    scheduler.start_unrecorded(keeper, span.memory.ranges.pending(span.start, span.stop), [])


def refuse_new_work(driver: Driver) -> None:
    """The first half of closing. It fails all that only a user could have ended."""
    driver.refusing, driver.has_shortcut = True, False
    for command in list(driver.foreign_lane.pending):
        if command.opaque and command.state == SENT:
            ending.end(command, _closed(command))
    for command in list(driver.unsent):
        if command.state == OPEN and not command.concluded:
            WORK.jobs.append(command)
            stuck.blocks.discard(command)
            command.verdict = _closed(command)
    for command in stuck.held_by_outsiders(driver):
        if command.state == HELD and command.verdict is None:
            for doomed in [*_parts_beside(command), command]:
                if doomed.state == HELD:
                    WORK.jobs.append(doomed)
                    doomed.verdict = _closed(doomed)


def _parts_beside(command: Command) -> list[Command]:
    """Those of the whole that it is, or is in. Left held in other contexts, they would hold its queue."""
    if command.operation is not None and command.operation.runs_on is not None:
        while command.prelude is None and command.dependents:  # only the next part, or the whole, follows one
            command = command.dependents[0]
    return command.prelude or []


def _closed(command: Command) -> ClosedError:
    return ClosedError(f"the context was closed before {command.describe()} ended")
