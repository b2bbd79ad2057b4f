"""Remembers which commands read and write each range of bytes.

Each change of shape is one assignment to one list, so no interruption finds it half made.
"""

from __future__ import annotations

import operator
from bisect import bisect_right
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from .command import ENDED, Command

if TYPE_CHECKING:
    from .failures import Patch

Pattern: TypeAlias = tuple[int, tuple[tuple[int, int], ...]]
"""Rows of some width in bytes, repeated by each (count, stride), widest stride first. No two overlap."""

ADDRESS_SPACE: Final = 1 << 61
_START: Final = operator.attrgetter("start")
_MANY: Final = 4


class Segment:
    """Bytes that share their history. If the last writer failed, they must not be read."""

    def __init__(self, start: int, stop: int) -> None:
        self.start = start
        self.stop = stop
        self.writer: Command | None = None
        self.patch: Patch | None = None
        """Set if the writer left gaps."""
        self.readers: list[Command] | None = None
        self.prune_at = 16

    def part(self, start: int, stop: int) -> Segment:
        part = Segment(start, stop)
        part.writer, part.patch = self.writer, self.patch
        if self.readers:
            part.readers = self.readers.copy()
        return part

    def add_reader(self, command: Command) -> None:
        readers = self.readers
        if not readers:
            self.readers = [command]
            return
        last, stream = readers[-1], command.stream
        if last.state == ENDED or (stream is not None and last.stream is stream and not stream.out_of_order):
            readers[-1] = command  # its end implies the other's
            return
        if len(readers) > self.prune_at:
            readers = self.readers = [reader for reader in readers if reader.state != ENDED]
            self.prune_at = 2 * len(readers) + 16
        readers.append(command)

    def add_pending(self, commands: list[Command]) -> None:
        """Add those that a write must follow."""
        writer = self.writer
        if writer is not None and writer.state != ENDED:
            commands.append(writer)
        if self.readers is not None:
            for reader in self.readers:
                if reader.state != ENDED:
                    commands.append(reader)

    def spoiled_by(self, writer: Command, is_host: bool) -> bool:
        """Whether a failure of that writer still makes these bytes unreadable."""
        if writer.error is None:
            return False
        # The host can refill an array without telling us, and its address may be another array's by now.
        return not is_host or (
            not writer.reported and any(each.holds(self.start, self.stop) for each in writer.stale or [])
        )

    def is_spoiled(self, is_host: bool) -> bool:
        if self.patch is not None:
            return any(self.spoiled_by(writer, is_host) for writer, _ in self.patch.scars)
        return self.writer is not None and self.spoiled_by(self.writer, is_host)

    def is_idle(self, is_host: bool) -> bool:
        """Whether there is nothing to remember."""
        if self.writer is not None and self.writer.state != ENDED:
            return False
        readers = self.readers
        while readers:
            if readers[-1].state != ENDED:
                return False
            readers.pop()
        return not self.is_spoiled(is_host)


class Ranges:
    """The segments of one allocation."""

    def __init__(self, size: int = ADDRESS_SPACE, earlier: list[Command] | None = None) -> None:
        """The first write follows the `earlier` commands, which used the memory for something else."""
        whole = Segment(0, size)
        whole.readers = earlier
        self._segments = [whole]
        self.is_host = False
        self.exposed = False
        """Code that calls the binding directly can reach these bytes."""
        self.kept = False
        """Its commands keep their memory themselves, as no pool watches over it. True if it is exposed."""
        self.written = False
        """False only if no segment has a writer to remember."""
        self._shape = 0
        """Changes whenever the segments do."""
        self._compact_at = 64

    @property
    def size(self) -> int:
        return self._segments[-1].stop

    def overlapping(self, start: int, stop: int) -> list[Segment]:
        segments = self._segments
        return segments[_index(segments, start) : _index(segments, stop - 1) + 1]

    def pending(self, start: int = 0, stop: int = ADDRESS_SPACE) -> list[Command]:
        """The commands on these bytes whose end implies that of all the others."""
        commands: list[Command] = []
        for segment in self.overlapping(start, stop):
            segment.add_pending(commands)
        return commands

    def covering(self, span: Span) -> list[Segment]:
        """The segments that make up exactly this span."""
        found = span.segments
        if found is None or span.shape_seen != self._shape:
            if len(self._segments) > self._compact_at:
                self.compact()
            first = self._split(span.start)
            found = span.segments = self._segments[first : self._split(span.stop)]
            span.shape_seen = self._shape
        return found

    def add_reader(self, span: Span, command: Command) -> None:
        segments = self.covering(span)
        if len(segments) > _MANY and all(segment.is_idle(self.is_host) for segment in segments):
            self._replace(span, Segment(span.start, span.stop))
            segments = self.covering(span)
        for segment in segments:
            segment.add_reader(command)

    def set_writer(self, span: Span, command: Command, patch: Patch | None) -> None:
        segments = self.covering(span)
        self.written = True
        if len(segments) > _MANY:
            whole = Segment(span.start, span.stop)
            whole.writer, whole.patch = command, patch
            self._replace(span, whole)
            return
        for segment in segments:
            segment.writer, segment.patch, segment.readers = command, patch, None

    def compact(self) -> None:
        """Join neighbours with nothing to remember."""
        segments: list[Segment] = []
        after_idle = False
        for segment in self._segments:
            idle = segment.is_idle(self.is_host)
            if idle and after_idle:
                segments[-1].stop = segment.stop
            else:
                segments.append(Segment(segment.start, segment.stop) if idle else segment)
            after_idle = idle
        self._shape += 1
        self._segments = segments
        self.written = any(segment.writer is not None for segment in segments)
        self._compact_at = 2 * len(segments) + 64

    def _replace(self, span: Span, whole: Segment) -> None:
        segments = self._segments
        first, last = _index(segments, span.start), _index(segments, span.stop - 1)
        self._shape += 1
        segments[first : last + 1] = [whole]

    def _split(self, offset: int) -> int:
        """Make a segment begin at `offset`, and return its index."""
        segments = self._segments
        index = _index(segments, offset)
        old = segments[index]
        if offset == old.start:
            return index
        if offset < old.stop:
            halves = [old.part(old.start, offset), old.part(offset, old.stop)]
            self._shape += 1
            segments[index : index + 1] = halves
        return index + 1


def _index(segments: list[Segment], offset: int) -> int:
    """Of the last segment that starts at or before `offset`."""
    index = len(segments) - 1
    if index > 8:
        return bisect_right(segments, offset, key=_START) - 1
    while segments[index].start > offset:
        index -= 1
    return index


class Memory:
    """One owner's claim on some ranges. Several wrappers of the same bytes each have their own."""

    freed = False
    """The user has given it up."""
    read_only = False
    gone = False
    """The engine has reached that call, after the commands that came before it."""

    def __init__(self, ranges: Ranges, lease: object) -> None:
        self.ranges = ranges
        self.lease = lease
        """Keeps the bytes from being used for anything else."""

    def note_failure(self) -> None:
        """Its ranges are about to hold a command with an error. Called under the lock, perhaps twice."""


class Span:
    """The bytes `start:stop` of some memory or, with a pattern, some of them."""

    pattern: Pattern | None = None
    array: Any = None
    """In host memory: the array."""
    segments: list[Segment] | None = None
    shape_seen = 0

    def __init__(self, memory: Memory, start: int, stop: int) -> None:
        self.memory = memory
        self.start = start
        self.stop = stop

    def overlaps(self, other: Span) -> bool:
        """Spans that interleave count too."""
        return (
            self.memory.ranges is other.memory.ranges and self.start < other.stop and other.start < self.stop
        )


HOST: Final = Memory(Ranges(), None)
"""The process's address space, which all contexts share."""
HOST.ranges.is_host = True
