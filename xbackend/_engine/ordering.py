"""Finds what a new command must follow, then records it for those that come later.

`link` changes nothing that matters, and `record` can be repeated. So either can be cut short and run again.
"""

from __future__ import annotations

from .._base.errors import ClosedError
from .command import ENDED, LINKED, NO_COMMANDS, Command
from .failures import Pardon, Patch, Probe, doubtful
from .operation import BARRIER, Operation
from .ranges import Span


def refusal(command: Command, operation: Operation) -> ClosedError | None:
    guest = command.guest
    if command.driver.refusing or (guest is not None and guest.refusing):
        return ClosedError("the context is closed")
    if _any_gone(operation.reads) or _any_gone(operation.writes):
        return ClosedError("a buffer of this command has been freed")
    if command.prelude is not None:  # its parts may need other contexts
        for part in command.prelude:
            if part.driver.refusing or (part.guest is not None and part.guest.refusing):
                return ClosedError("the context of one of its buffers is closed")
    return None


def _any_gone(spans: list[Span]) -> bool:
    return any(span.memory.gone for span in spans)


def link(command: Command, operation: Operation) -> None:
    """A new command's `sources` are its `wait_for`."""
    order: list[Command] = []
    sources: list[Command] = []
    command.probes = command.replaced = command.arrays = None
    if command.queued_on is not None:
        command.queued_on.collect(operation.place, order)
    for other in command.sources:
        if other.state != ENDED or other.error is not None:
            sources.append(other)
    asked = len(sources)
    for span in operation.reads:
        _link_read(command, operation, span, order, sources)
    for span in operation.writes:
        _link_write(command, operation, span, order)
    for index in range(asked):
        order.append(sources[index])
    command.asked = asked
    command.order, command.sources = order or NO_COMMANDS, sources or NO_COMMANDS
    command.state = LINKED


def _link_read(
    command: Command, operation: Operation, span: Span, order: list[Command], sources: list[Command]
) -> None:
    ranges = span.memory.ranges
    command.kept |= ranges.kept
    segments, has_gaps = ranges.covering(span), False
    for segment in segments:
        if operation.follows_readers:
            segment.add_pending(order)
        writer = segment.writer
        if writer is None:
            continue
        if writer.state != ENDED:
            command.patient |= ranges.is_host and operation.uses_host_early
            if not order or order[-1] is not writer:
                order.append(writer)
        if segment.patch is not None or span.pattern is not None:
            has_gaps = True
        elif writer.state != ENDED if writer.error is None else segment.spoiled_by(writer, ranges.is_host):
            sources.append(writer)
    if has_gaps and (unsure := doubtful(segments)):
        command.probes = command.probes or []
        command.probes.append(Probe(span, unsure))


def _link_write(command: Command, operation: Operation, span: Span, order: list[Command]) -> None:
    ranges, before = span.memory.ranges, len(order)
    command.kept |= ranges.kept
    for segment in ranges.covering(span):
        segment.add_pending(order)
        writer = segment.writer
        if writer is None:
            continue
        if (command.by_hand and writer.state != ENDED) or segment.is_spoiled(ranges.is_host):
            replaced = command.replaced = command.replaced or []
            replaced.append(writer)
            if segment.patch is not None:
                replaced += [by for by, _ in segment.patch.scars]
    if command.by_hand and (unsure := doubtful(ranges.covering(span))):
        command.beneath = [Probe(span, unsure)]
    if ranges.is_host:
        command.patient |= operation.uses_host_early and len(order) > before
        command.arrays = command.arrays or []
        command.arrays.append(span)


def record(command: Command, operation: Operation, writer: Command) -> None:
    stream = command.queued_on
    if stream is not None and operation.place <= BARRIER:
        command.stream = stream
        stream.add(command, operation.place)
    for span in operation.reads:
        span.memory.ranges.add_reader(span, command)
    for span in operation.writes:
        ranges = span.memory.ranges
        patch: Patch | None = None
        if span.pattern is not None or operation.pardons:
            beneath = doubtful(ranges.covering(span))
            patch = Pardon(span, beneath) if operation.pardons else Patch(span, beneath)
            patch.update(command)
            command.patches = command.patches or []
            command.patches.append(patch)
        ranges.set_writer(span, writer, patch)


def cause(command: Command) -> BaseException | None:
    """The failure of something that it reads or waits for, as far as that is known."""
    for source in command.sources:
        if source.error is not None:
            return source.error
    if command.probes is not None:
        for probe in command.probes:
            if (error := probe.cause()) is not None:
                return error
    return None
