"""Remembers which commands read and write each byte range, to order new commands after them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Final

from ..plugin import Handle
from .command import ENDED, NO_LANE, NOTHING, SENT, Command, Lane


class Segment:
    """Bytes that share their history. If the last writer failed, they must not be read."""

    __slots__ = ("exposed", "handle", "lane", "owner", "prune_at", "reader", "readers", "writer")

    def __init__(self, owner: object, writer: Command = NOTHING, exposed: bool = False) -> None:
        self.writer = writer
        self.exposed = exposed
        self.readers: Sequence[Command] = ()
        self.reader = NOTHING
        """The last reader among direct launches."""
        self.prune_at = 16
        self.lane: Lane | None = None
        """An in-order lane whose next command may read or write these bytes with no wait list."""
        self.handle: Handle = None
        """These bytes as a kernel argument."""
        self.owner = owner
        """Whose lanes may claim it. None once its bounds have changed."""

    def claim(self, lane: Lane, engine: object) -> bool:
        """Set `lane` if everything pending here is already in that lane."""
        if self.owner is not engine or lane is NO_LANE or self.writer.error is not None:
            return False
        if len(self.readers) > 8 or (self.exposed and not lane.shared):
            return False
        for command in (self.writer, self.reader, *self.readers):
            if command.state != ENDED and (command.state != SENT or command.lane is not lane):
                return False
        self.lane = lane
        return True

    def add_reader(self, command: Command) -> None:
        readers = self.readers
        if not isinstance(readers, list):
            readers = self.readers = []
        elif readers:
            last, stream = readers[-1], command.stream
            if last.state == ENDED or (
                stream is not None and last.stream is stream and not stream.out_of_order
            ):
                readers.pop()
            elif len(readers) > self.prune_at:
                readers[:] = [reader for reader in readers if reader.state != ENDED]
                self.prune_at = 2 * len(readers) + 16
        readers.append(command)

    def copy(self) -> Segment:
        twin = Segment(self.owner, self.writer, self.exposed)
        twin.reader, twin.readers = self.reader, list(self.readers) or ()
        return twin

    def retire(self) -> None:
        """Make the buffers that remember this segment look again."""
        self.lane = self.owner = None


NO_SEGMENT: Final = Segment(None)


class Ranges:
    """The segments of one allocation, from offset 0 to `size`."""

    __slots__ = (
        "__weakref__",
        "_compact_at",
        "_owner",
        "_segments",
        "_starts",
        "exposed",
        "freed",
        "is_host",
    )

    def __init__(self, size: int, owner: object, *, is_host: bool = False) -> None:
        self._starts = [0, size]
        self._segments = [Segment(owner)]
        self._owner = owner
        self._compact_at = 64
        self.is_host = is_host
        self.freed = False
        self.exposed = False
        """Code that calls the binding directly can reach these bytes."""

    def whole(self) -> Segment:
        """The only segment of a new allocation."""
        return self._segments[0]

    def exactly(self, start: int, stop: int) -> Segment | None:
        index = bisect_left(self._starts, start)
        return self._segments[index] if self._starts[index : index + 2] == [start, stop] else None

    def overlapping(self, start: int, stop: int) -> list[tuple[int, int, Segment]]:
        starts = self._starts
        return [
            (max(start, starts[i]), min(stop, starts[i + 1]), self._segments[i])
            for i in range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
        ]

    def conflicts(self, start: int, stop: int, mode: str) -> list[Command]:
        """The commands that an access would wait for. Nothing is recorded."""
        found = []
        for _, _, segment in self.overlapping(start, stop):
            found += [segment.writer] if mode == "r" else [segment.writer, segment.reader, *segment.readers]
        return found

    def access(
        self,
        command: Command,
        start: int,
        stop: int,
        mode: str,
        order: dict[Command, None],
        sources: dict[Command, None],
    ) -> None:
        """Record an access. Add what it must follow to `order`, and what it reads from to `sources`."""
        segments = self._segments
        if len(segments) > self._compact_at:
            self._compact()
        first = bisect_left(starts := self._starts, start)
        if starts[first] == start and starts[first + 1] == stop:
            last = first + 1
        else:
            first, last = self._split(start), self._split(stop)
        if last - first > 1 and mode == "r" and all(map(self._idle, segments[first:last])):
            last = self._merge(first, last)
        for segment in segments[first:last]:
            writer = segment.writer
            order[writer] = segment.lane = None
            if mode != "w" and (writer.error is None or self.poisons(writer)):
                sources[writer] = None
            if mode == "r":
                segment.add_reader(command)
                continue
            order[segment.reader] = None
            if segment.readers:
                order.update(dict.fromkeys(segment.readers))
                segment.readers = ()
            segment.writer, segment.reader = command, NOTHING
        if last - first > 1 and mode != "r":
            self._merge(first, last, command)

    def expose(self) -> None:
        self.exposed = True
        for segment in self._segments:
            segment.exposed, segment.lane = True, None

    def free(self) -> list[Command]:
        """Refuse new accesses, and return the commands that are pending."""
        self.freed, pending = True, []
        for segment in self._segments:
            segment.retire()
            for command in (segment.writer, segment.reader, *segment.readers):
                if command.state != ENDED:
                    pending.append(command)
        return pending

    def forget(self, start: int, stop: int) -> list[Command]:
        """Make the buffers over these bytes look again, and return the commands that are pending."""
        for index in range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)):
            old = self._segments[index]
            self._segments[index] = old.copy()
            old.retire()
        return [command for command in self.conflicts(start, stop, "w") if command.state != ENDED]

    def poisons(self, writer: Command) -> bool:
        """Whether what a writer should have written must not be read."""
        if writer.error is None:
            return False
        # The host can refill an array without telling us, and its address may be another array's by now.
        return not self.is_host or (writer.left_stale is not None and writer.left_stale())

    def _idle(self, segment: Segment) -> bool:
        writer = segment.writer
        if writer.state != ENDED or segment.reader.state != ENDED:
            return False
        if self.poisons(writer):
            return False
        return all(reader.state == ENDED for reader in reversed(segment.readers))

    def _split(self, offset: int) -> int:
        """Make a segment begin at `offset`, and return its index."""
        index = bisect_left(self._starts, offset)
        if self._starts[index] != offset:
            old = self._segments[index - 1]
            self._segments[index - 1 : index] = old.copy(), old.copy()
            self._starts.insert(index, offset)
            old.retire()
        return index

    def _merge(self, first: int, last: int, writer: Command = NOTHING) -> int:
        for segment in self._segments[first:last]:
            segment.retire()
        self._segments[first:last] = [Segment(self._owner, writer, self.exposed)]
        del self._starts[first + 1 : last]
        return first + 1

    def _compact(self) -> None:
        """Join neighbours with nothing to remember."""
        starts: list[int] = []
        segments: list[Segment] = []
        after_idle = False
        for start, segment in zip(self._starts, self._segments, strict=False):
            idle = self._idle(segment)
            if idle and after_idle:
                segment.retire()
                segments[-1].retire()
                segments[-1] = Segment(self._owner, NOTHING, self.exposed)
            else:
                starts.append(start)
                segments.append(segment)
            after_idle = idle
        self._starts[:-1], self._segments[:] = starts, segments
        self._compact_at = 2 * len(segments) + 64
