"""Remembers which commands use each range of memory, and so finds what a new command must follow.

A command is entered as the reader or writer of a range only after it has been told to follow those that it
replaces. So wherever Ctrl-C lands, nothing is forgotten.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Final

from .._base.errors import ClosedError
from .intervals import END, Intervals
from .operation import Span
from .readers import FEW, Readers, Reference, not_implied, pending, will_follow
from .state import next_number
from .timeline import NO_COMMAND, SENT, SEVERAL, Command, QueueOrder, join


class Memory:
    """The history of one allocation.

    While all of its pending commands follow one another, the usual path only notes each new one: a whole
    buffer in `writer` or `reader`, and a part in `log`. The functions here bring the other fields up to date
    when they need them.
    """

    readers: Sequence[Command] = ()
    """Further readers of the whole, whose end that of `reader` doesn't imply."""
    failures: Any = None
    """The `Failures` of its bytes, if it has any."""
    version = 0
    """With `writer`, it changes whenever a write is enqueued."""
    is_exposed = False
    """Native code can reach these bytes."""
    is_freed = False
    final = SEVERAL
    """What `last` was when it was freed."""
    handle: Any = None
    """What the plugin calls it, once it has crossed."""

    def __init__(self, size: int, token: Any = None) -> None:
        self.size = size
        self.last = NO_COMMAND
        """The command whose end implies that of all the others.

        It is `SEVERAL` if there is none, and also if the memory has failures, is exposed or is freed.
        """
        self.writer = self.reader = NO_COMMAND
        self.parts: _Parts | None = None
        """The accesses to parts of it."""
        self.log: list[tuple[int, int, bool, Command]] | None = None
        """Those that are not yet in `parts`, oldest first: the start, the stop, and whether it is a write."""
        self.token = token
        """It keeps the block out of the pool. Pending commands hold their spans, and so this."""

    @classmethod
    def of_wrappers(cls, handle: Any) -> Memory:
        """Return the history of a binding's allocation. Every span of it will have a `Wrapper`."""
        memory = cls(END + 1)
        memory.handle = handle
        return memory


class Wrapper:
    """One owner's claim on memory that isn't a pool's. Several may name the same bytes."""

    freed = 0
    """The number at which it was freed. Earlier commands still see the failures in its bytes."""
    aliases: object = None
    """If it names its bytes by their address: what keeps the causes of the failures in them."""

    def __init__(self, native: object, start: int, stop: int) -> None:
        self.native, self.start, self.stop = native, start, stop


class _Parts:
    def __init__(self) -> None:
        self.writers: Intervals[Reference] = Intervals()
        self.readers = Readers()
        self.summaries: dict[tuple[int, int], list[Reference]] = {}
        """For a few ranges that hold many writers: commands whose end implies that of them all."""
        self.newest = NO_COMMAND


HOST: Final = Memory(END + 1)
"""The process's address space: host arrays, and memory that a plugin names by its address."""


def add_to_log(span: Span, command: Command, is_write: bool) -> bool:
    """On the usual path: note an access to a part. Return False if the command must leave that path."""
    memory, start, stop, _, owner, _ = span
    if type(owner) is Wrapper and (owner.freed or not command.is_exposed):
        return False
    log = memory.log
    if log is None or memory.last.stream is None:
        memory.log = [(start, stop, is_write, command)]
    else:
        log.append((start, stop, is_write, command))
        if not len(log) % 64 and log[len(log) // 2][3].stream is None:
            del log[: len(log) // 2]
    memory.last = command
    if is_write:
        memory.version += 1
    return True


def add_reader(span: Span, command: Command, queue: QueueOrder | None) -> None:
    memory: Memory = span[0]
    _, start, stop, pattern, owner, is_whole = span
    last, stream = memory.last, command.stream
    if type(owner) is Wrapper and _log_wrapped(span, command, False):
        return
    # The usual step from one stream to another, with no wait that the command wouldn't have anyway.
    if is_whole and last.state == SENT and (last is memory.writer or will_follow(command, last)):
        command.after.append(last)
        memory.last = memory.reader = command
        return
    is_usual = (last is not SEVERAL and type(owner) is not Wrapper) or _check(memory, owner, command)
    if memory.log is None and memory.parts is None:
        earlier, are_last = [memory.writer] if memory.writer.stream is not None else [], True
    else:
        earlier, are_last = _writers(span, command)
    for other in earlier:
        if other.stream is stream:
            continue
        command.after.append(other)
        # Failures are found when a command's turn comes. This only lets it fail sooner, where that is sure.
        if other.state != SENT and are_last and pattern is None and not other.has_gaps:
            is_forgivable = other.error is not None and not isinstance(owner, Wrapper | None)
            if not is_forgivable and not command.operation.members:
                command.sources = [*command.sources, other]
    if not is_usual and memory.failures and not earlier and not command.operation.members:
        command.error = memory.failures.find(span, next_number()) if command.error is None else command.error
    memory.last = SEVERAL
    if is_whole:
        memory.readers = others = not_implied((*memory.readers, memory.reader), command, queue)
        memory.reader = command
        is_only = not others and memory.parts is None
    else:
        parts = _parts(memory)
        is_only = parts.newest is NO_COMMAND and not memory.readers and _is_idle(memory.writer, memory.reader)
        parts.newest = command
        parts.readers.add(start, stop, command, queue)
    if is_usual and (is_only or last.stream is None or last.stream is stream or last in earlier):
        memory.last = command


def add_writer(span: Span, command: Command, queue: QueueOrder | None, may_read: bool) -> None:
    """With `may_read`, it has not been entered as a reader of these bytes, though it may be one."""
    memory: Memory = span[0]
    _, start, stop, _, owner, is_whole = span
    if is_whole and (last := memory.last).state == SENT:  # the usual step from one stream to another
        if not command.after or command.after[-1] is not last:
            command.after.append(last)
        memory.last = memory.writer = command
        return
    if type(owner) is Wrapper and _log_wrapped(span, command, True):
        return
    if may_read and span in command.operation.reads:
        add_reader(span, command, queue)
    last, stream = memory.last, command.stream
    is_usual = (last is not SEVERAL and type(owner) is not Wrapper) or _check(memory, owner, command)
    earlier = [last] if is_whole and last is not SEVERAL else users(span)
    for other in earlier:
        if other.stream is not stream and other.stream is not None:
            command.after.append(other)
    memory.last = SEVERAL
    memory.version += 1
    if is_whole:
        memory.writer, memory.reader = command, NO_COMMAND
        memory.readers, memory.parts, memory.log = (), None, None
        is_only = True
    else:
        parts = _parts(memory)
        is_only = parts.newest is NO_COMMAND and not memory.readers and _is_idle(memory.writer, memory.reader)
        _add_part_writer(parts, start, stop, command)
    if is_usual and (is_only or last.stream is None or last.stream is stream or last in earlier):
        memory.last = command


def needs_last(span: Span, is_write: bool) -> bool:
    """Whether an access is sure to wait for the command that has used its memory last."""
    memory, start, stop, _, _, is_whole = span
    if memory.last is memory.writer or (is_write and is_whole):
        return True
    if not memory.log:
        return False
    first, end, was_write, command = memory.log[-1]
    return command is memory.last and (is_write or was_write) and first < stop and start < end


def users(span: Span) -> list[Command]:
    """Return the pending commands that a write of these bytes would follow."""
    memory: Memory = span[0]
    if memory.last.stream is None:
        return []
    found = [other for other in (memory.writer, memory.reader, *memory.readers) if other.stream is not None]
    if (parts := _read_log(memory)) is not None:
        found += pending(parts.writers.values(span[1], span[2]) + parts.readers.find(span[1], span[2]))
    return found


def writers(span: Span) -> list[Command]:
    """Return the pending commands that a read of these bytes would follow."""
    memory: Memory = span[0]
    if memory.last.stream is None:
        return []
    parts = _read_log(memory)
    found = [] if memory.writer.stream is None else [memory.writer]
    return found if parts is None else found + pending(parts.writers.values(span[1], span[2]))


def successor(old: Memory, last: Command, size: int, token: object) -> Memory | None:
    """Return a history whose first write follows the commands of another, if those are sure to end.

    Native work counts as sure only for memory that has crossed, whose next use must follow it anyway.
    Nothing may still be given the old history. This needs the lock only if `last` is `SEVERAL`.
    """
    memory = Memory(size, token)
    earlier = [last] if last is not SEVERAL else _newest(users((old, 0, old.size, None, None, True)))
    for other in earlier:
        stream = other.stream
        if stream is not None and (other.state < SENT or (stream.is_shared and not old.is_exposed)):
            return None
    if len(earlier) > 1:
        memory.last, memory.readers = SEVERAL, earlier
    elif earlier:
        memory.last = memory.reader = earlier[0]
    return memory


def forget(command: Command) -> None:
    """Take a failed command out of its ranges as it ends.

    They would keep its error, whose traceback holds all that was in its frames, and drop it under the lock.
    """
    operation = command.operation
    for memory, *_ in (*operation.reads, *operation.writes):
        memory.version += 1
        if memory.last is command:
            memory.last = NO_COMMAND
        if memory.writer is command:
            memory.writer = NO_COMMAND
        if memory.reader is command:
            memory.reader = NO_COMMAND
        memory.readers = [other for other in memory.readers if other is not command]
        if (parts := _read_log(memory)) is not None and parts.newest is command:
            parts.newest = SEVERAL


def prune(memory: Memory) -> None:
    """Forget the ended commands of some memory."""
    if (parts := _read_log(memory)) is not None:
        parts.writers.prune(_is_pending)
        parts.readers.prune()
        parts.summaries.clear()
        if not parts.writers and not parts.readers:
            memory.parts = None
    if memory.last.stream is None:
        memory.last = NO_COMMAND


def _check(memory: Memory, owner: Any, command: Command) -> bool:
    """Raise if the bytes are freed. Return whether later commands on them may take the usual path."""
    if memory.is_freed if owner is None else type(owner) is Wrapper and owner.freed:
        raise ClosedError("a buffer of this command has been freed")
    if memory.is_exposed or type(owner) is Wrapper:
        command.is_exposed = True
    if memory.failures:
        command.is_plain = False
    return not (memory.is_exposed or memory.is_freed or memory.failures)


def _log_wrapped(span: Span, command: Command, is_write: bool) -> bool:
    """Wrapped memory takes a command off the usual path, but may still be logged as it would be there."""
    command.is_exposed, other = True, span[0].last.stream
    return (other is None or other is command.stream) and add_to_log(span, command, is_write)


def _is_idle(*commands: Command) -> bool:
    return all(command.stream is None for command in commands)


def _is_pending(reference: Reference) -> bool:
    return (command := reference()) is not None and command.stream is not None


def _read_log(memory: Memory) -> _Parts | None:
    """Bring `parts` up to date, and return them. It is safe to repeat, and to interrupt with itself."""
    if (log := memory.log) is not None:
        for start, stop, is_write, command in log:
            if command.stream is not None:
                parts = memory.parts = memory.parts or _Parts()
                if is_write:
                    _add_part_writer(parts, start, stop, command)
                else:  # it follows all that came before
                    parts.readers.add_last(start, stop, command)
                    parts.newest = command
        memory.log = None
    return memory.parts


def _parts(memory: Memory) -> _Parts:
    """Return the accesses to parts, and make them anew if that is cheap and the old ones have ended."""
    parts = _read_log(memory)
    if parts and parts.newest.stream is None and len(parts.writers) + len(parts.readers) <= 4 * FEW:
        prune(memory)
    if memory.parts is None:
        memory.parts = _Parts()
    return memory.parts


def _add_part_writer(parts: _Parts, start: int, stop: int, command: Command) -> None:
    for (first, end), summary in list(parts.summaries.items()) if parts.summaries else ():
        if len(summary) > 8 * FEW:
            del parts.summaries[first, end]
        elif first < stop and start < end:
            summary.append(weakref.ref(command))
    parts.newest = command
    parts.writers.set(start, stop, weakref.ref(command))
    parts.readers.clear(start, stop)
    if parts.writers.has_doubled:
        parts.writers.prune(_is_pending)


def _writers(span: Span, command: Command) -> tuple[list[Command], bool]:
    """Return pending commands that cover a range's writers, and whether each wrote some of it last."""
    memory, start, stop, _, _, is_whole = span
    if (parts := _read_log(memory)) is None:
        return writers(span), True
    if parts.summaries and (known := parts.summaries.get(parts.writers.widen(start, stop))) is not None:
        summary = pending(known)
    else:
        summary = pending(values := parts.writers.values(start, stop))
        if memory.writer.stream is not None:
            summary.append(memory.writer)
        is_short = len(values) <= FEW
        if is_whole and not summary and (not is_short or len(parts.readers) <= FEW):
            prune(memory)  # a buffer that was written in parts goes back to the usual path
        if is_short:
            return summary, memory.writer.state >= SENT or _are_last(memory.writer, values, command)
    summary = _newest([memory.writer, *summary])
    if len(summary) > FEW:
        summary = [join(command.device, summary)]
    key = parts.writers.widen(start, stop)  # ranges that meet the same writers share a summary
    if len(parts.summaries) >= FEW and key not in parts.summaries:
        del parts.summaries[next(iter(parts.summaries))]
    parts.summaries[key] = list(map(weakref.ref, summary))
    return summary, False


def _are_last(whole: Command, parts: Sequence[Reference | None], command: Command) -> bool:
    """Whether the parts leave some of a range to the writer of the whole, and all came after it.

    A command that uses one memory twice is noted as its writer the quick way, which leaves older parts there.
    """
    if whole is command or None not in parts:
        return False
    others = [part() for part in parts if part is not None]
    return all(other is command or (other is not None and other.number >= whole.number) for other in others)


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
