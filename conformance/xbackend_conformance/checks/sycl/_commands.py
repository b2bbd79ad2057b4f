"""SYCL's own kinds of command, and its clauses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from xbackend.plugin import Capability
from xbackend_conformance.authoring import ACCESSES, After, Command, Data, Event, Queue, Rig, command

HOST_TASKS = "SYCL 2020: Host tasks, Overview"
IN_ORDER = "SYCL 2020: property::queue::in_order"
MEMORY_OPERATIONS = "SYCL 2020: SYCL functions for explicit memory operations"
BARRIER = "sycl_ext_oneapi_enqueue_barrier"


def sycl(rig: Rig) -> Any:
    """Return the SYCL plugin's `NativeEvents`, which also has the calls that only these checks make."""
    return rig.native_events


def handles(after: After) -> list[object]:
    """SYCL asks for no flush between queues."""
    return [event.handle for event in after]


def host_task(rig: Rig, queue: Queue, call: Callable[[], object], after: After = ()) -> Event:
    return Event(rig, sycl(rig).host_task(queue.handle, call, handles(after)), "host task", queue)


@command("host_task")
class HostTask(Command):
    told = "host_task"

    def enqueue(self, queue: Queue, after: After) -> Event:
        runs = np.zeros(1, np.uint8)
        self.data.expect("the number of the host task's runs", lambda: runs, runs, runs + 1)
        return host_task(self.rig, queue, lambda: np.add(runs, 1, out=runs), after)


@command("shortcut_copy")
class ShortcutCopy(Command):
    """Copies the data's buffer to another."""

    told = "copy"

    def __init__(self, rig: Rig, data: Data) -> None:
        super().__init__(rig, data)
        self._before = rig.random(data.buffer.nbytes)
        self._target = rig.buffer(self._before)

    def enqueue(self, queue: Queue, after: After) -> Event:
        rig, data, target = self.rig, self.data, self._target
        data.expect("the copy's target", lambda: rig.contents(target), self._before, data.model)
        ends = target.handle, data.buffer.handle
        handle = sycl(rig).shortcut_copy(queue.handle, *ends, target.nbytes, handles(after))
        return Event(rig, handle, "queue::memcpy", queue)


class Hint(Command):
    """A command on shared memory that changes nothing but speed."""

    def __init__(self, rig: Rig, data: Data) -> None:
        super().__init__(rig, data)
        rig.require(Capability.SHARED_MEMORY)
        self._memory, self._array = rig.keep(rig.session.allocate_shared(4096))

    def enqueue(self, queue: Queue, after: After) -> Event:
        return hint(self.rig, self.name, queue, self._memory, self._array.size, after)


def hint(rig: Rig, name: str, queue: Queue, memory: object, nbytes: int, after: After = ()) -> Event:
    return Event(rig, getattr(sycl(rig), name)(queue.handle, memory, nbytes, handles(after)), name, queue)


@command("prefetch")
class Prefetch(Hint):
    told = "prefetch"


@command("advise")
class Advise(Hint):
    told = "advise"


OWN: dict[str, type[Command]] = {kind.name: kind for kind in (HostTask, ShortcutCopy, Prefetch, Advise)}
KINDS: dict[str, str | type[Command]] = {**{kind: kind for kind in ACCESSES}, **OWN}
