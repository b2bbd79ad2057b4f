"""Knows the objects and the host memory of a check, and turns values into terms.

It keeps none of them alive, since a check may test what their release does.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xbackend.plugin import Bytes

from . import _actors
from ._actors import current, numbers
from ._contents import capture
from .steps import SET_UP, Block, Contents, Entry, Host, Opaque, Ref, Release, Step, Store, Term

_MAX_ROWS = 1024


@dataclass(eq=False)
class Origin:
    """How an object was made. A later check that uses the object gets these steps in its own record."""

    steps: list[Step] = field(default_factory=list)
    needs: list[Origin] = field(default_factory=list)
    record_number: int = field(default_factory=lambda: _record_number)

    def recall(self) -> None:
        if self.record_number != _record_number:
            self.record_number = _record_number
            for origin in self.needs:
                origin.recall()
            for step in self.steps:
                _actors.journal.append(Entry(SET_UP, step))


@dataclass
class _Object:
    ref: Ref
    kind: type
    origin: Origin


@dataclass
class _Memory:
    number: int
    address: int
    nbytes: int
    origin: Origin
    alive: weakref.ref[Any]
    driver_writes: bool
    """Whether the driver may have written to it. Until then the host's writes to it are recorded."""
    stored: Contents = None
    in_rows: bool = False
    """Whether the driver chose its pitches. Rows that are adjacent here may not be on another driver."""


_record_number = 0
_objects: dict[int, _Object] = {}
_memories: dict[int, _Memory] = {}


def new_record() -> None:
    global _record_number
    _record_number += 1
    for key, memory in list(_memories.items()):
        if memory.alive() is None:
            del _memories[key]


def term(value: Any, user: Origin | None = None) -> Term:
    """Describe an argument of the call that `user` stands for, or an operand."""
    if hasattr(value, "term"):
        return value.term
    if (known := _known(value)) is not None:
        return _used(known.origin, user, known.ref)
    if value is None or isinstance(value, bool | float | str | bytes):
        return value
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, np.ndarray):
        memory = _memory(value) or _declare(_root(value))
        return _used(memory.origin, user, _host(memory, value))
    if hasattr(value, "handle"):
        return term(value.handle, user)
    if isinstance(value, list | tuple):
        return [term(item, user) for item in value]
    return Opaque(type(value).__name__)


def result(value: Any, origin: Origin) -> Term:
    """Describe what a call returned, and remember the objects and memory in it."""
    if value is None or isinstance(value, int | float | str):
        return term(value)
    if isinstance(value, bytes):
        return Opaque("bytes")
    if type(value) is tuple:
        return [result(item, origin) for item in value]
    if isinstance(value, np.ndarray):
        if (memory := _memory(value)) is None or memory.origin is not origin:
            memory = _remember(value, origin, driver_writes=True)
            memory.in_rows = value.ndim > 1
        return _host(memory, value)
    _objects[id(value)] = known = _Object(Ref(next(numbers)), type(value), origin)
    return known.ref


def alias(new: object, old: object) -> None:
    """Record that two Python objects stand for one object of the driver's."""
    if (known := _known(old)) is not None:
        _objects[id(new)] = _Object(known.ref, type(new), known.origin)


def released(thing: object) -> None:
    """Record that the check has dropped its last reference to an object."""
    if (known := _known(thing)) is not None and known.origin.record_number == _record_number:
        current.actor.act(Release(known.ref))


def sub_block(array: Bytes) -> Bytes:
    """Return a part of memory that the driver allocated, recorded as a block that the host fills."""
    own = np.frombuffer(array.data, np.uint8)
    _declare(own, array)
    return own


def note_argument(value: Any, driver_writes: bool) -> None:
    """Record what the host has put into the arrays among a call's arguments."""
    if isinstance(value, np.ndarray) and (memory := _memory(value)) and not memory.driver_writes:
        contents = capture(_root(value).reshape(-1, order="A").view(np.uint8))
        if contents != memory.stored:
            current.actor.write(Store(Host(memory.number, 0, memory.nbytes), contents))
        memory.stored, memory.driver_writes = contents, driver_writes


def written(array: np.ndarray[Any, Any]) -> None:
    """Record that the host has written to this memory, if the driver has been given it."""
    if memory := _memory(array):
        memory.stored = None
        for host, data in rows(array, array):
            current.actor.act(Store(host, capture(data)))


def is_known_memory(value: object) -> bool:
    return isinstance(value, np.ndarray) and _memory(value) is not None


def rows(array: np.ndarray[Any, Any], values: np.ndarray[Any, Any]) -> list[tuple[Host, Bytes]]:
    """Return each contiguous part of a recorded array, with the bytes of the same part of `values`."""
    if (memory := _memory(array)) is None:
        return []
    memory.origin.recall()

    def split(part: Any, data: Any) -> Iterator[tuple[Host, Bytes]]:
        if part.flags.c_contiguous and not (memory.in_rows and part.ndim > 1):
            yield _host(memory, part), np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        else:
            for index in range(len(part)):
                yield from split(part[index, ...], data[index, ...])

    found = [row for row, _ in zip(split(array, values), range(_MAX_ROWS + 1), strict=False)]
    return found if len(found) <= _MAX_ROWS else []


def _used(origin: Origin, user: Origin | None, described: Term) -> Term:
    origin.recall()
    if user is not None:
        user.needs.append(origin)
    return described


def _known(value: object) -> _Object | None:
    known = _objects.get(id(value))
    return known if known is not None and known.kind is type(value) else None


def _root(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _address(array: np.ndarray[Any, Any]) -> int:
    return int(array.ctypes.data)


def _memory(array: np.ndarray[Any, Any]) -> _Memory | None:
    memory = _memories.get(id(root := _root(array)))
    return memory if memory is not None and memory.alive() is root else None


def _remember(array: np.ndarray[Any, Any], origin: Origin, driver_writes: bool) -> _Memory:
    root = _root(array)
    memory = _Memory(next(numbers), _address(array), array.nbytes, origin, weakref.ref(root), driver_writes)
    _memories[id(root)] = memory
    return memory


def _declare(array: np.ndarray[Any, Any], within: Bytes | None = None) -> _Memory:
    memory = _remember(array, origin := Origin(), driver_writes=False)
    origin.steps.append(Block(memory.number, memory.nbytes, term(within, origin)))
    current.actor.write(origin.steps[0])
    return memory


def _host(memory: _Memory, array: np.ndarray[Any, Any]) -> Host:
    return Host(memory.number, _address(array) - memory.address, array.nbytes)
