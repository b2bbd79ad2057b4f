"""Remembers which commands use each range of memory, and so finds what a new command must follow.

A command is entered as the reader or writer of a range only after it has been told to follow those that it
replaces. So wherever Ctrl-C lands, nothing is forgotten.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Final

from .._base.errors import ClosedError
from .intervals import END, Intervals
from .operation import Span
from .timeline import NO_COMMAND, SENT, Command, QueueOrder, join

_FEW: Final = 8
"""More commands than this are replaced by one that ends after them, so no access has many to follow."""


class Memory:
    """The history of one allocation.

    A whole buffer needs only `writer` and `reader`. The other fields keep their defaults until it is used in
    another way.
    """

    readers: Sequence[Command] = ()
    """Further readers of the whole, whose end that of `reader` doesn't imply."""
    parts: _Parts | None = None
    """The accesses to parts of it since `writer`."""
    failures: Any = None
    """The `Failures` of its bytes, if it has any."""
    version = 0
    """With `writer`, it changes whenever a write is enqueued."""
    is_exposed = False
    """Native code can reach these bytes."""
    is_freed = False
    handle: Any = None
    """What the plugin calls it, once it is exposed."""

    def __init__(self, size: int, token: Any = None) -> None:
        self.size = size
        self.plain_size = size
        """It is -1 while any of the fields above has something to say, which ends the usual path."""
        self.writer = self.reader = NO_COMMAND
        self.token = token
        """It keeps the block out of the pool. Pending commands hold their spans, and so this."""

    def update(self) -> None:
        unusual = self.readers or self.parts or self.failures or self.is_exposed or self.is_freed
        self.plain_size = -1 if unusual else self.size


class Wrapper:
    """One owner's claim on memory that isn't a pool's. Several may name the same bytes."""

    freed = False

    def __init__(self, native: object, start: int, stop: int) -> None:
        self.native, self.start, self.stop = native, start, stop


class _Parts:
    def __init__(self) -> None:
        self.writers: Intervals[Command] = Intervals()
        self.readers: Intervals[tuple[Command, ...]] = Intervals()
        self.summaries: dict[tuple[int, int], list[Command]] = {}
        """For a few ranges that hold many writers: commands whose end implies that of them all."""


HOST: Final = Memory(END + 1)
"""The process's address space: host arrays, and memory that a plugin names by its address."""


def add_reader(span: Span, command: Command, queue: QueueOrder | None) -> None:
    memory: Memory = span[0]
    _, start, stop, pattern, owner = span
    if memory.plain_size < 0 or owner is not None:
        _check(memory, owner, command)
    writers, are_last = _writers(memory, start, stop, command)
    for other in writers:
        if other.stream is command.stream:
            continue
        command.after.append(other)
        # Failures are found when a command's turn comes. This only lets it fail sooner, where that is sure.
        if other.state != SENT and are_last and pattern is None and not other.has_gaps:
            is_forgivable = other.error is not None and not isinstance(owner, Wrapper | None)
            if not is_forgivable and not command.members:
                command.sources = [*command.sources, other]
    if memory.failures and not writers and not command.members and command.error is None:
        command.error = memory.failures.find(span, command.number)
    if stop - start == memory.size:
        memory.readers = _with_reader((*memory.readers, memory.reader), command, queue)[:-1]
        memory.reader = command
    else:
        readers = _parts(memory).readers
        last: tuple[Command, ...] = ()
        for first, end, old in readers.items(start, stop):
            new = _with_reader(old, command, queue) if old else (command,)
            readers.set(first, end, last := last if new == last else new)
    memory.update()


def add_writer(span: Span, command: Command) -> None:
    memory: Memory = span[0]
    _, start, stop, pattern, owner = span
    if memory.plain_size < 0 or owner is not None:
        _check(memory, owner, command)
    if pattern is not None:
        command.has_gaps = True
    for other in users(span):
        if other.stream is not command.stream:
            command.after.append(other)
    memory.version += 1
    if stop - start == memory.size:
        memory.writer, memory.reader, memory.readers, memory.parts = command, NO_COMMAND, (), None
    else:
        parts = _parts(memory)
        for (first, end), summary in list(parts.summaries.items()) if parts.summaries else ():
            if len(summary) > 8 * _FEW:
                del parts.summaries[first, end]
            elif first < stop and start < end:
                summary.append(command)
        parts.writers.set(start, stop, command)
        if parts.readers:
            parts.readers.set(start, stop, None)
    memory.update()


def users(span: Span) -> list[Command]:
    """Return the pending commands that a write of these bytes would follow."""
    memory: Memory = span[0]
    found: list[Any] = [memory.writer, memory.reader, *memory.readers]
    if (parts := memory.parts) is not None:
        found += parts.writers.values(span[1], span[2])
        for readers in parts.readers.values(span[1], span[2]):
            found += readers or ()
    return [other for other in found if other is not None and other.stream is not None]


def writers(span: Span) -> list[Command]:
    """Return the pending commands that a read of these bytes would follow."""
    memory: Memory = span[0]
    found = [None] if memory.parts is None else memory.parts.writers.values(span[1], span[2])
    return [each for each in [other or memory.writer for other in found] if each.stream is not None]


def successor(old: Memory, size: int, token: object) -> Memory | None:
    """Return a history whose first write follows the commands of another, if those are sure to end."""
    earlier = _newest(users((old, 0, old.size, None, None)))
    if any(other.state != SENT or other.stream is None or other.stream.is_shared for other in earlier):
        return None
    memory = Memory(size, token)
    memory.reader, *memory.readers = earlier or [NO_COMMAND]
    memory.update()
    return memory


def forget(command: Command) -> None:
    """Take a failed command out of its ranges as it ends.

    They would keep its error, whose traceback holds all that was in its frames, and drop it under the lock.
    """
    for memory, start, stop, _, _ in (*command.reads, *command.writes):
        memory.version += 1
        if memory.writer is command:
            memory.writer = NO_COMMAND
        if memory.reader is command:
            memory.reader = NO_COMMAND
        memory.readers = [other for other in memory.readers if other is not command]
        if (parts := memory.parts) is None:
            continue
        for summary in parts.summaries.values():
            summary[:] = [other for other in summary if other is not command]
        if stop - start < memory.size:
            for first, end, writer in parts.writers.items(start, stop):
                if writer is command:
                    parts.writers.set(first, end, None)
            for first, end, readers in parts.readers.items(start, stop):
                if readers and command in readers:
                    parts.readers.set(first, end, tuple(r for r in readers if r is not command) or None)


def prune(memory: Memory) -> None:
    """Forget the ended commands on parts of some memory."""
    if (parts := memory.parts) is not None:
        parts.writers.prune(lambda writer: writer.stream is not None)
        parts.readers.prune(lambda readers: any(reader.stream is not None for reader in readers))
        parts.summaries.clear()
        if not parts.writers and not parts.readers:
            memory.parts = None


def _check(memory: Memory, owner: Any, command: Command) -> None:
    if memory.is_freed if owner is None else isinstance(owner, Wrapper) and owner.freed:
        raise ClosedError("a buffer of this command has been freed")
    if memory.is_exposed or isinstance(owner, Wrapper):
        command.is_exposed, command.is_plain = True, False
    if memory.failures:
        command.is_plain = False


def _parts(memory: Memory) -> _Parts:
    parts = memory.parts
    if parts is not None and (parts.writers.has_doubled or parts.readers.has_doubled):
        prune(memory)
    if memory.parts is None:
        memory.plain_size, memory.parts = -1, _Parts()
    return memory.parts


def _writers(memory: Memory, start: int, stop: int, command: Command) -> tuple[list[Command], bool]:
    """Return pending commands that cover a range's writers, and whether each wrote some of it last."""
    parts = memory.parts
    if parts is None:
        return [memory.writer] if memory.writer.stream is not None else [], True
    summary = parts.summaries.get((start, stop))
    if summary is None:
        summary = writers((memory, start, stop, None, None))
        is_short = len(parts.writers.values(start, stop)) <= _FEW
        if not summary and stop - start == memory.size and (not is_short or len(parts.readers) <= _FEW):
            prune(memory)  # a buffer that was written in parts goes back to the usual path
        if is_short:
            return summary, True
    summary = _newest(summary)
    if len(summary) > _FEW:
        summary = [join(command.device, summary)]
    if len(parts.summaries) >= _FEW and (start, stop) not in parts.summaries:
        del parts.summaries[next(iter(parts.summaries))]
    parts.summaries[start, stop] = summary
    return summary, False


def _newest(commands: Iterable[Command]) -> list[Command]:
    """Of those that are pending, return the last of each stream and of each in-order queue."""
    newest: dict[object, Command] = {}
    for other in commands:
        if other.stream is not None:
            queue = other.queue
            key = other.stream if other.state == SENT else queue if queue and queue.in_order else other
            if newest.setdefault(key, other).number < other.number:
                newest[key] = other
    return list(newest.values())


def _with_reader(old: Iterable[Command], command: Command, queue: QueueOrder | None) -> tuple[Command, ...]:
    """Return a range's readers with a new one last, and without those whose end it implies."""
    kept = [
        other
        for other in old
        if other.stream is not None
        and other.stream is not command.stream
        and not (queue is not None and queue.in_order and queue.home is other.stream)
        and not (queue is not None and queue.in_order and queue is other.queue)
    ]
    return (*kept, command) if len(kept) < _FEW else (join(command.device, kept), command)
