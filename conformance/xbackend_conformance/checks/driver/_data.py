"""A buffer with a numpy model of its contents, on which each kind of command leaves its own trace."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeAlias

import numpy as np

from xbackend.plugin import Bytes, Capability

from ..._verdicts import Claim, all_of, expect_equal, same
from ._queue import After, Buffer, Event, Kernel, Queue, word

if TYPE_CHECKING:
    from ._rig import Rig

WRITERS = ("kernel", "write", "copy", "fill")
ACCESSES = (*WRITERS, "read")
WORK = (*ACCESSES, "map", "unmap")
COMMANDS = (*WORK, "marker", "barrier")

NBYTES = 256
WORDS = NBYTES // 4
_MIDDLE = slice(NBYTES // 4, NBYTES * 3 // 4)


def set_advance(kernel: Kernel, x: Buffer, x_start: int, y: Buffer, y_start: int, key: int) -> Kernel:
    """Set the arguments of `advance` in kernels.cl."""
    kernel.set_memory(0, x.handle)
    kernel.set_memory(2, y.handle)
    for index, value in {1: x_start, 3: y_start, 4: key}.items():
        kernel.set_value(index, word(value))
    return kernel


def advance(x: Bytes, y: Bytes, key: int) -> None:
    """Do to `x` on the host what `advance` in kernels.cl does on the device."""
    words = x.view(np.uint32)
    words[:] = words * np.uint32(31) + y.view(np.uint32) * np.uint32(2) + np.uint32(key)


class Command(ABC):
    """A kind of command that only some backend has. Creating it does its set-up, before any gate closes.

    It keeps `data.model` true if it writes to `data.buffer`, and names with `data.expect` what else it does.
    """

    name: ClassVar[str]
    told: str
    """What `NativeEvents.event_origin` should give as its command."""

    def __init__(self, rig: Rig, data: Data) -> None:
        self.rig, self.data = rig, data

    @abstractmethod
    def enqueue(self, queue: Queue, after: After) -> Event: ...


Kind: TypeAlias = str | type[Command]
"""One of `COMMANDS`, or a plugin's."""


class _Effect(NamedTuple):
    what: str
    look: Callable[[], Bytes]
    before: Bytes | None
    after: Bytes


class Data:
    """A buffer and its model. The model takes commands in the order of the calls.

    So a check must make the driver keep that order, with queues or wait lists.
    """

    def __init__(self, rig: Rig, *kinds: Kind) -> None:
        """Name in `kinds` any map, unmap or plugin's command, to set it up before a gate closes."""
        if {"map", "unmap"} & set(kinds):
            rig.require(Capability.MAP)
        self._rig = rig
        self._initial, self._other = rig.random(NBYTES), rig.random(NBYTES)
        self.model = self._initial.copy()
        self.buffer, self._other_buffer = rig.buffer(self._initial), rig.buffer(self._other)
        self._effects: list[_Effect] = []
        self._maps: list[tuple[Bytes, Bytes]] = []
        self._key = 1
        if "unmap" in kinds:
            self._other_mapped, event = rig.queue(for_setup=True).map(self._other_buffer, 0, NBYTES, "w")
            rig.wait(event)
        self.commands = {kind: kind(rig, self) for kind in kinds if not isinstance(kind, str)}

    @functools.cached_property
    def kernel_object(self) -> Kernel:
        return self._rig.kernel("advance")

    def kernel(self, queue: Queue, after: After = ()) -> Event:
        self._key += 2
        advance(self.model, self.model, self._key)
        set_advance(self.kernel_object, self.buffer, 0, self.buffer, 0, self._key)
        return queue.launch(self.kernel_object, (WORDS,), after=after)

    def run(self, kind: Kind, queue: Queue, after: After = ()) -> Event:
        """Enqueue one of `COMMANDS`. After a map, nothing may write."""
        if not isinstance(kind, str):
            return self.commands[kind].enqueue(queue, after)
        rig, start, size = self._rig, _MIDDLE.start, _MIDDLE.stop - _MIDDLE.start
        match kind:
            case "kernel":
                return self.kernel(queue, after)
            case "write":
                source = rig.pinned(size)
                self.model[_MIDDLE] = source[:] = rig.random(size)
                return queue.write(self.buffer, start, source, after)
            case "copy":
                self.model[_MIDDLE] = self._other[:size]
                return queue.copy(self.buffer, start, self._other_buffer, 0, size, after)
            case "fill":
                pattern = rig.random(4)
                self.model[_MIDDLE] = np.resize(pattern, size)
                return queue.fill(self.buffer, start, size, pattern.tobytes(), after)
            case "read":
                target = rig.pinned(NBYTES)
                target[:] = ~self.model
                self.expect("the host memory after the read", lambda: target, ~self.model, self.model)
                return queue.read(self.buffer, 0, target, after)
            case "map":
                array, event = queue.map(self.buffer, 0, NBYTES, "r", after)
                self._maps.append((array, self.model.copy()))
                return event
            case "unmap":
                self._other[:] = self._other_mapped[:] = rig.random(NBYTES)
                return queue.unmap(self._other_buffer, self._other_mapped, after)
            case _:
                return {"marker": queue.marker, "barrier": queue.barrier}[kind](after)

    def expect(self, what: str, look: Callable[[], Bytes], before: Bytes | None, after: Bytes) -> None:
        """Note that a command changes what `look` returns from `before` to `after`.

        If `before` is None, `look` is not called until the command has ended.
        """
        self._effects.append(_Effect(what, look, None if before is None else before.copy(), after.copy()))

    def verify(self) -> None:
        """Fail unless every command has run, once and in order."""
        rig = self._rig
        for effect in self._effects:
            expect_equal(effect.look(), effect.after, effect.what)
        for seen, wanted in self._maps:
            expect_equal(seen, wanted, "the mapped memory")
            rig.wait(rig.queue(for_setup=True).unmap(self.buffer, seen))
        self._maps.clear()
        expect_equal(rig.contents(self.buffer), self.model, "the buffer")
        expect_equal(rig.contents(self._other_buffer), self._other, "the second buffer")

    def untouched(self) -> Claim:
        """Return whether the buffer, and the host memory of each read, are still as they began."""
        pending = all_of(same(e.look(), e.before) for e in self._effects if e.before is not None)
        return pending & same(self._rig.contents(self.buffer), self._initial) if pending.holds else pending
