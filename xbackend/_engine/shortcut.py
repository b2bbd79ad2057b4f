"""Links a command of any kind in one pass, if all that it must follow is already in its in-order lane.

It is then sent with no wait list, and nothing to consider. It leaves the command as `ordering.link` would
have, so if it is cut short, the general path goes on from there.
"""

from __future__ import annotations

from .command import ENDED, LINKED, NO_COMMANDS, SENT, Command, Lane
from .operation import Operation
from .ranges import Span


def link(command: Command, operation: Operation) -> Lane | None:
    """Return the lane; None, with nothing changed, if the command needs the general path."""
    driver, stream = command.driver, command.queued_on
    if stream is None:  # it may borrow the default queue's lane, if it would wait for all that is there
        lane = driver.home
        if lane is None or not operation.brief or lane.shared or lane.profiling:
            return None
    else:
        lane, fence = stream.lane, stream.fence
        if stream.out_of_order or not (fence is None or fence.state == ENDED or _is_in(fence, lane)):
            return None
    if not driver.has_shortcut or not lane.in_order or not operation.is_simple():
        return None
    sources: list[Command] = []
    for other in command.sources:
        if not _follows(other, lane, sources):
            return None
    for span in operation.reads:
        if not _is_plain(span):
            return None
        for segment in span.memory.ranges.covering(span):
            if segment.patch is not None or not _follows(segment.writer, lane, sources):
                return None
    arrays: list[Span] | None = None
    for span in operation.writes:
        if not _is_plain(span):
            return None
        for segment in span.memory.ranges.covering(span):
            if segment.patch is not None or not _follows(segment.writer, lane, None):
                return None
            for reader in segment.readers or NO_COMMANDS:
                if reader.state != ENDED and not _is_in(reader, lane):
                    return None
        if span.array is not None:
            arrays = [span] if arrays is None else [*arrays, span]
    last = lane.last
    if last is None or last.state == ENDED:
        order = NO_COMMANDS
    elif stream is None and last not in sources:
        return None
    else:
        order = [last]
    command.order, command.sources, command.arrays = order, sources or NO_COMMANDS, arrays
    command.lane, command.state = lane if stream is not None else None, LINKED
    return lane


def _is_plain(span: Span) -> bool:
    memory = span.memory
    return span.pattern is None and not memory.gone and not memory.ranges.kept


def _is_in(command: Command, lane: Lane) -> bool:
    return command.state == SENT and command.lane is lane and not command.opaque


def _follows(other: Command | None, lane: Lane, sources: list[Command] | None) -> bool:
    """Whether a command that comes next in the lane follows the other, which has not failed."""
    if other is None:
        return True
    if other.state == ENDED:
        return other.error is None
    if sources is not None:
        sources.append(other)
    return _is_in(other, lane)
