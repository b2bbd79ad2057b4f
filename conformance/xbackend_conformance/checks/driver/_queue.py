"""Thin wrappers of a plugin's queues and events, which keep alive what a command needs."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xbackend import plugin
from xbackend.plugin import COMPLETE, QUEUED, RUNNING, SUBMITTED, Bytes, Handle, LocalMemory, Size

from ... import record

if TYPE_CHECKING:
    from ._rig import Rig

GROUP = 8
"""The local size of most launches. Some drivers compile a kernel again for each new one."""

_STATUS_NAMES = {COMPLETE: "complete", RUNNING: "running", SUBMITTED: "submitted", QUEUED: "queued"}


def spell(status: int) -> str:
    name = _STATUS_NAMES.get(int(status))
    return f"{status} ({name})" if name else str(status)


def word(value: int) -> bytes:
    return struct.pack("=I", value)


@functools.cache
def _kind(name: str) -> str:
    """Give OpenCL's name for a command, such as "WriteBuffer", the form that the plugin interface has."""
    kind = re.sub("^NDRange|(?<!To)Buffer$|MemObject$|WithWaitList$", "", name)
    return re.sub("(?<=[a-z])(?=[A-Z])|(?<=SVM)", "_", kind).lower()


class Buffer(NamedTuple):
    handle: Handle
    nbytes: int


class Kernel:
    """A plugin's kernel, and the arguments of its next launch. Each stays until it is set again."""

    def __init__(self, handle: plugin.Kernel) -> None:
        self.handle = handle
        self._arguments: dict[int, object] = {}

    def set_memory(self, index: int, memory: Handle | None) -> None:
        self._arguments[index] = memory

    def set_value(self, index: int, data: bytes) -> None:
        self._arguments[index] = data

    def set_local(self, index: int, nbytes: int) -> None:
        self._arguments[index] = LocalMemory(nbytes)

    @property
    def arguments(self) -> list[Any]:
        return [self._arguments[index] for index in range(len(self._arguments))]


class Event:
    def __init__(self, rig: Rig, handle: Handle, name: str, queue: Queue | None = None) -> None:
        self._session, self.handle, self.name, self.queue = rig.session, handle, name, queue
        rig.keep(self)
        if queue is not None:
            queue.note(name)

    @property
    def status(self) -> int:
        return self._session.status(self.handle)

    def ended(self) -> bool:
        return self.status <= COMPLETE

    def release(self) -> None:
        record.released(self.handle)
        self.handle = None


After = Sequence[Event]


class Queue:
    def __init__(self, rig: Rig, handle: Handle, *, for_setup: bool = False) -> None:
        self._rig, self._session, self.handle = rig, rig.session, handle
        self.for_setup = for_setup
        """Whether its commands only prepare or verify what the check tests."""

    def note(self, command: str) -> None:
        """Tell the rig of a command in this queue. Making its `Event` does that."""
        if not self.for_setup:
            self._rig.enqueued(_kind(command))

    def flush(self) -> None:
        self._session.flush(self.handle)

    def finish(self) -> None:
        self._session.finish(self.handle)

    def release(self) -> None:
        record.released(self.handle)
        self.handle = None

    def write(self, buffer: Buffer, offset: int, source: Bytes, after: After = ()) -> Event:
        self._rig.keep(source)
        handle = self._session.write(self.handle, buffer.handle, offset, source, self.wait_list(after))
        return self._event(handle, "write")

    def read(self, buffer: Buffer, offset: int, target: Bytes, after: After = ()) -> Event:
        self._rig.keep(target)
        handle = self._session.read(self.handle, buffer.handle, offset, target, self.wait_list(after))
        return self._event(handle, "read")

    def copy(
        self, target: Buffer, to: int, source: Buffer, start: int, nbytes: int, after: After = ()
    ) -> Event:
        events = self.wait_list(after)
        handle = self._session.copy(self.handle, target.handle, to, source.handle, start, nbytes, events)
        return self._event(handle, "copy")

    def fill(self, buffer: Buffer, offset: int, nbytes: int, pattern: bytes, after: After = ()) -> Event:
        handle = self._session.fill(
            self.handle, buffer.handle, offset, nbytes, pattern, self.wait_list(after)
        )
        return self._event(handle, "fill")

    def map(
        self, buffer: Buffer, offset: int, nbytes: int, mode: str, after: After = ()
    ) -> tuple[Bytes, Event]:
        array, handle = self._rig.maps.map(
            self.handle, buffer.handle, offset, nbytes, mode, self.wait_list(after)
        )
        return self._rig.mapped(array, writable="w" in mode), self._event(handle, "map")

    def unmap(self, buffer: Buffer, array: Bytes, after: After = ()) -> Event:
        self._rig.unmapping(array)
        return self._event(
            self._rig.maps.unmap(self.handle, buffer.handle, array, self.wait_list(after)), "unmap"
        )

    def marker(self, after: After = ()) -> Event:
        return self._event(self._session.marker(self.handle, self.wait_list(after)), "marker")

    def barrier(self, after: After = ()) -> Event:
        return self._event(self._session.barrier(self.handle, self.wait_list(after)), "barrier")

    def launch(
        self, kernel: Kernel, size: Size, local_size: Size | None = (GROUP,), after: After = ()
    ) -> Event:
        events = self.wait_list(after)
        handle = kernel.handle.launch(self.handle, kernel.arguments, size, local_size, None, events)
        return self._event(handle, "kernel")

    def wait_list(self, after: After) -> list[Handle]:
        """Return the events' handles. OpenCL wants their queues flushed before another waits for them."""
        self._rig.flush(*{event.queue for event in after if event.queue not in (None, self)})
        return [event.handle for event in after]

    def _event(self, handle: Handle, name: str) -> Event:
        return Event(self._rig, handle, name, self)
