"""Knows exactly which bytes lack the data of a failed command.

A memory has a table only while it has such bytes. A command looks its reads up when its turn comes, and
enters its writes when it is sent or ends. Commands that conflict take their turns in order, so the table is
then just what the command would find if everything ran one at a time.
"""

from __future__ import annotations

import functools
import weakref
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Final, TypeAlias, TypeVar

import numpy as np

from .._base.tokens import notice
from .byte_sets import Edges, clipped, edges_of, inside, outside, union
from .history import HOST, Memory, Wrapper, users
from .intervals import END, Intervals
from .operation import Span
from .state import HELD, STATE, TODO, next_number
from .timeline import SEVERAL, Command

_MOST_CAUSES: Final = 8
"""Where the views of more failures than this interleave, the first takes the bytes of the rest."""

T = TypeVar("T")


class _Aliases:
    """The wrappers of the very same addresses. They keep this, and it keeps the causes of failures there."""

    def __init__(self, start: int, stop: int) -> None:
        self.range = start, stop
        self.wrappers: list[weakref.ref[Wrapper]] = []
        self.errors: dict[object, BaseException | None] = {}

    def were_freed_before(self, reader: int) -> bool:
        wrappers = (each() for each in reversed(self.wrappers))
        return all(wrapper is None or 0 < wrapper.freed < reader for wrapper in wrappers)


_wrapped: Final[Intervals[list[weakref.ref[_Aliases]]]] = Intervals()
"""Who has wrapped each part of the process's address space."""


class _Failure:
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def error(self) -> BaseException | None:
        return self._error

    def has_lapsed(self, reader: int) -> bool:
        """Whether it no longer counts for the command with that number, or for any later one."""
        return False


class _WrapperFailure(_Failure):
    """It lapses when no buffer names the bytes, since their address may then go to another array.

    Those buffers keep its error. The process's table must not, since the traceback may refer to them.
    """

    def __init__(self, error: BaseException, span: Span, command: Command) -> None:
        self._start, self._stop = span[1], span[2]
        self._notice = notice(span[4], command.device.watcher.post, _forgetting(span))
        for aliases in _aliases_in(self._start, self._stop):
            self.give(error, aliases)

    def give(self, error: BaseException | None, aliases: _Aliases) -> None:
        aliases.errors[weakref.ref(self, aliases.errors.pop)] = error

    def error(self) -> BaseException | None:
        keepers = self._keepers()
        return keepers[0].errors[weakref.ref(self)] if keepers else None

    def has_lapsed(self, reader: int) -> bool:
        return all(aliases.were_freed_before(reader) for aliases in self._keepers())

    def _keepers(self) -> list[_Aliases]:
        key = weakref.ref(self)
        return [aliases for aliases in _aliases_in(self._start, self._stop) if key in aliases.errors]


class _ArrayFailure(_Failure):
    """The host can refill an array without telling us. So it lapses once raised, or if the array changes."""

    def __init__(self, error: BaseException, span: Span, command: Command) -> None:
        super().__init__(error)
        root = array = span[4]
        while isinstance(root.base, np.ndarray):
            root = root.base
        post, forget = command.device.watcher.post, _forgetting(span)
        self._command, self._root = command, notice(root, post, forget)
        command.when_reported = *command.when_reported, forget
        if command.reported:
            post(forget)
        raw = f"|V{array.itemsize}"  # numpy 2.1 crashes on such a type with no "descr"
        self._layout = {**array.__array_interface__, "typestr": raw, "descr": [("", raw)]}
        self._checksum = self._measure(root)

    def has_lapsed(self, reader: int) -> bool:
        root = self._root()
        return root is None or 0 < self._command.reported < reader or self._measure(root) != self._checksum

    def _measure(self, root: object) -> int:
        borrowed = np.asarray(SimpleNamespace(__array_interface__=self._layout, root=root))
        return zlib.crc32(np.ascontiguousarray(borrowed).reshape(-1).view(np.uint8).data)


_Entry: TypeAlias = tuple[tuple[_Failure, Edges], ...]
"""The failures in a range, each with its bytes. None in place of those means the whole range."""


class Failures(Intervals[_Entry]):
    def find(self, span: Span, reader: int) -> BaseException | None:
        """Return the cause of a failure in these bytes, as the command with that number sees them."""
        own = None
        for start, stop, entry in self.items(span[1], span[2]):
            for failure, edges in entry or ():
                edges = _within(edges, start, stop)
                if span[3] is not None and edges.size:
                    own = edges_of(span, True) if own is None else own
                    edges = inside(edges, clipped(own, start, stop))
                if edges.size and (error := failure.error()) is not None and not failure.has_lapsed(reader):
                    return error
        return None

    def errors(self, span: Span) -> list[BaseException]:
        errors = [failure.error() for entry in self.values(span[1], span[2]) for failure, _ in entry or ()]
        return [error for error in errors if error is not None]

    def write(self, span: Span, new: _Failure | None, only: Sequence[BaseException] | None = None) -> None:
        """Put a failure, or none, in place of those in a span. With `only`, other causes stay."""
        _, start, stop, pattern, _, _ = span
        STATE.garbage.append(old := self.values(start, stop))
        if pattern is None and only is None:
            self.set(start, stop, None if new is None else ((new, None),))
        elif new is not None or any(old):
            own, cleared = edges_of(span, new is not None), {id(error) for error in only or ()}
            left = []
            for failure, edges in _grouped(self._listed(start, stop)):
                is_cleared = only is None or id(failure.error()) in cleared
                left.append((failure, outside(edges, own) if is_cleared else edges))
            self.set(start, stop, _grouped(left if new is None else [*left, (new, own)]) or None)

    def add(self, other: Failures) -> None:
        """Take over the failures of another table."""
        for start, stop, entry in other.items():
            if entry:
                self.set(
                    start, stop, _grouped(other._listed(start, stop) + self._listed(start, stop)) or None
                )

    def part(self, start: int, stop: int) -> Failures:
        copy = Failures()
        for first, end, entry in self.items(start, stop):
            copy.set(first, end, entry)
        return copy

    def forget_lapsed(self, start: int = 0, stop: int = END) -> None:
        is_used = HELD and users((HOST, start, stop, None, None, False))
        oldest = next(iter(HELD)).number if is_used else next_number()
        for first, end, entry in self.items(start, stop):
            if entry:
                STATE.garbage.append(entry)
                self.set(first, end, tuple(each for each in entry if not each[0].has_lapsed(oldest)) or None)

    def _listed(self, start: int, stop: int) -> list[tuple[_Failure, Edges]]:
        return [
            (failure, _within(edges, first, end))
            for first, end, entry in self.items(start, stop)
            for failure, edges in entry or ()
        ]


def cause(command: Command) -> BaseException | None:
    """Return the failure of something that a command reads or waits for, as far as that is known."""
    for source in command.sources:
        if source.error is not None or source.cause is not None:
            return source.cause if source.error is None else source.error
    for span in command.operation.reads:
        if span[0].failures:
            tables = {each[0]: each[0].failures for each in command.operation.reads if each[0].failures}
            return _read(command, tables)
    return None


def enter(command: Command, error: BaseException | None) -> None:
    """Enter a command's writes, which have succeeded unless there is an error."""
    for span in command.operation.writes:
        if error is not None or span[0].failures:
            break
    else:
        return
    for span in _writes(command):
        memory: Memory = span[0]
        if error is not None:
            table = _table(memory)
            if memory is HOST and table.has_doubled:
                table.forget_lapsed()
                table.prune(bool)
            table.write(span, _failure(error, span, command))
        elif memory.failures:
            memory.failures.write(span, None, command.operation.accepts)


def spread(commands: Iterable[Command], aborted: Mapping[Command, BaseException]) -> None:
    """Give a `cause` to the sent commands that the driver has aborted, and to those that depend on them.

    They were all entered as successes. So the new failures go into tables of their own, which those commands
    read and overwrite in order, and what is left at the end joins the real tables.
    """
    tables: dict[Memory, Failures] = {}
    for command in commands:
        for source in command.sources:
            if command.cause is None:
                command.cause = source.cause if source.error is None else source.error
        if command.cause is None:
            command.cause = _read(command, tables)
        if command.cause is None:
            command.cause = aborted.get(command)
        for span in _writes(command):
            if command.cause is not None:
                tables.setdefault(span[0], Failures()).write(span, _failure(command.cause, span, command))
            elif span[0] in tables:
                tables[span[0]].write(span, None)
    for memory, table in tables.items():
        _table(memory).add(table)


def add_wrapper(wrapper: Wrapper) -> None:
    """Note a new buffer at some addresses. It inherits the failures of live ones, and not of dead ones."""
    start, stop = wrapper.start, wrapper.stop
    _forget_lapsed(start, stop)
    for aliases in _aliases_in(start, start + 1):
        if aliases.range == (start, stop) and not aliases.were_freed_before(next_number()):
            wrapper.aliases, aliases.wrappers = aliases, _with(aliases.wrappers, wrapper)
            return
    wrapper.aliases = aliases = _Aliases(start, stop)
    aliases.wrappers.append(weakref.ref(wrapper))
    for entry in HOST.failures.values(start, stop) if HOST.failures else ():
        for failure, _ in entry or ():
            if type(failure) is _WrapperFailure and not failure.has_lapsed(next_number()):
                failure.give(failure.error(), aliases)
    if _wrapped.has_doubled:
        _wrapped.prune(lambda references: any(each() for each in references))
    for first, end, references in _wrapped.items(start, stop):
        _wrapped.set(first, end, _with(references or [], aliases))


def _forgetting(span: Span) -> Callable[[], object]:
    """Return a job for the watcher. A lapsed failure would keep its traceback, and slow all transfers."""
    return functools.partial(TODO.append, functools.partial(_forget_lapsed, span[1], span[2]))


def _forget_lapsed(start: int, stop: int) -> None:
    if HOST.failures:
        HOST.failures.forget_lapsed(start, stop)


def _aliases_in(start: int, stop: int) -> list[_Aliases]:
    found = [each() for references in _wrapped.values(start, stop) for each in references or ()]
    return [aliases for aliases in found if aliases is not None]


def _with(references: list[weakref.ref[T]], item: T) -> list[weakref.ref[T]]:
    """Return a longer list. The dead are left out when its length is a power of two."""
    if len(references).bit_count() == 1:
        references = [each for each in references if each() is not None]
    return [*references, weakref.ref(item)]


def _table(memory: Memory) -> Failures:
    if memory.failures is None:
        memory.failures = Failures()
    memory.last = SEVERAL
    table: Failures = memory.failures
    return table


def _failure(error: BaseException, span: Span, command: Command) -> _Failure:
    if isinstance(span[4], np.ndarray):
        return _ArrayFailure(error, span, command)
    return _WrapperFailure(error, span, command) if span[0] is HOST else _Failure(error)


def _writes(command: Command) -> Sequence[Span]:
    if command.operation.members and command.operation.writes:
        return [span for _, writes in command.operation.members for span in writes]
    return command.operation.writes


def _read(command: Command, tables: dict[Memory, Failures]) -> BaseException | None:
    """A command made of several doesn't read what an earlier one of them has overwritten."""
    if command.operation.members:
        originals, tables = tables, {}
        for memory, start, stop, *_ in command.operation.reads:
            if memory in originals:
                tables.setdefault(memory, Failures()).add(originals[memory].part(start, stop))
    for reads, writes in command.operation.members or [(command.operation.reads, ())]:
        for span in reads:
            if span[0] in tables and (error := tables[span[0]].find(span, command.number)) is not None:
                return error
        for span in writes:
            if span[0] in tables:
                tables[span[0]].write(span, None)
    return None


def _within(edges: Edges, start: int, stop: int) -> Edges:
    return np.array([start, stop]) if edges is None else clipped(edges, start, stop)


def _grouped(entries: list[tuple[_Failure, Edges]]) -> _Entry:
    """Keep one for each cause, or a failed loop over columns would cost the square of their number."""
    groups: dict[int, tuple[_Failure, list[Edges]]] = {}
    for failure, edges in entries:
        if edges.size:
            key = id(failure.error() if type(failure) is _Failure else failure)
            if len(groups) >= _MOST_CAUSES and key not in groups and type(failure) is _Failure:
                key = next(iter(groups))
            groups.setdefault(key, (failure, []))[1].append(edges)
    return tuple((failure, union(sets)) for failure, sets in groups.values())
