"""What a driver check works with. It calls the plugin's session, and mends nothing that the driver does.

A rig keeps every object until its check has passed and its gates are open: OpenCL leaves it undefined to
release anything but an event while a command waits for an unset user event.
"""

from __future__ import annotations

import functools
import gc
import sys
import threading
import time
import zlib
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from xbackend.plugin import COMPLETE, Bytes, Capability, Handle, Kernel

from .._verdicts import eventually, expect, unsupported
from ._bench import SLAB_BYTES, Bench
from ._data import Data, Kind
from ._gates import DeviceGate, Gate, UserGate
from ._queue import Buffer, Event, Queue, spell

T = TypeVar("T")

_WITNESS_POLLS = 200
_POLL_SECONDS = 0.0005
_GRACE_SECONDS = 0.003
_SWITCH_INTERVAL = sys.getswitchinterval()


class Calls:
    """The calls that the driver made to one callback."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.statuses: list[int] = []
        self.events: list[Handle] = []
        self.results: list[Any] = []
        self.errors: list[BaseException] = []

    def first(self) -> int:
        """Wait for a call, and return the status that it was given."""
        expect(eventually(lambda: self.statuses), f"a call of the {self._name}", "it was never called")
        if self.errors:
            raise self.errors[0]
        return self.statuses[0]


class Rig:
    def __init__(self, bench: Bench, seed: int, id: str) -> None:
        self.bench, self.session, self.device = bench, bench.session, bench.device
        self.rng = np.random.default_rng([seed, zlib.crc32(id.encode())])
        self._kept: list[object] = []
        self._queues: list[Queue] = []
        self._gates: list[Gate] = []
        self._tasks: list[Future[Any]] = []
        self._slab_used = 0
        gc.disable()  # it could release what an earlier check left

    def has(self, *capabilities: Capability) -> bool:
        return self.device.capabilities.issuperset(capabilities)

    def require(self, capability: Capability) -> None:
        if not self.has(capability):
            unsupported(f"the device does not declare {capability}")

    def keep(self, thing: T) -> T:
        self._kept.append(thing)
        return thing

    # Memory

    def random(self, nbytes: int) -> Bytes:
        return self.rng.bit_generator.random_raw(nbytes // 8 + 1).view(np.uint8)[:nbytes]

    def pinned(self, nbytes: int) -> Bytes:
        start, end = self._slab_used, self._slab_used + nbytes
        if end > SLAB_BYTES:
            return self.keep(self.session.allocate_pinned(nbytes))[1]
        self._slab_used = end + -end % 64
        return self.bench.slab[1][start:end]

    def empty(self, nbytes: int) -> Buffer:
        if nbytes > self.device.max_alloc:
            unsupported(f"the device can't allocate {nbytes} bytes")
        return self.keep(Buffer(self.session.allocate(nbytes), nbytes))

    def buffer(self, contents: Bytes) -> Buffer:
        buffer = self.empty(contents.size)
        self._complete(self._service.write(buffer, 0, contents))
        return buffer

    def contents(self, buffer: Buffer) -> Bytes:
        """Read a buffer through a queue that no check holds back."""
        target = np.zeros(buffer.nbytes, np.uint8)
        self._complete(self._service.read(buffer, 0, target))
        return target

    def data(self, *kinds: Kind) -> Data:
        return Data(self, *kinds)

    # Queues, kernels and gates

    def queue(self, out_of_order: bool = False, *, profiling: bool = False) -> Queue:
        if out_of_order:
            self.require(Capability.OUT_OF_ORDER)
        self._queues.append(queue := Queue(self, out_of_order=out_of_order, profiling=profiling))
        return queue

    def kernel(self, name: str) -> Kernel:
        """A new object for a kernel of kernels.cl."""
        return self.keep(self.session.kernel(self.bench.program, name))

    def user_event(self) -> UserGate:
        self.require(Capability.USER_EVENTS)
        self._gates.append(gate := UserGate(self))
        return gate

    def gate(self) -> Gate:
        """A user event if the backend has them, else a kernel. Make it after the check's buffers."""
        if self.has(Capability.USER_EVENTS):
            return self.user_event()
        if self.has(Capability.MAP) or not self.has(Capability.SHARED_MEMORY, Capability.UNIFIED_MEMORY):
            unsupported("work can't be held back: the device has no user events, and no memory to poll")
        self._gates.append(gate := DeviceGate(self))
        return gate

    # Progress

    def flush(self, *queues: Queue | None) -> None:
        """A driver with no threads runs commands inside the flush, so it isn't flushed behind a gate."""
        if self.has(Capability.THREADS) or not any(gate.closed for gate in self._gates):
            for queue in queues:
                if queue is not None and queue.handle is not None:
                    queue.flush()

    def flush_all(self) -> None:
        self.flush(*self._queues)

    def wait(self, *events: Event) -> None:
        self.flush_all()
        self.session.wait([event.handle for event in events])

    def expect_complete(self, *events: Event) -> None:
        for event in events:
            status = event.status
            expect(status == COMPLETE, f"the {event.name} to be complete", f"its status is {spell(status)}")

    def settle(self, drive: Callable[[Event], object] = lambda witness: None) -> None:
        """Flush, then let an unrelated command run. By then a wrongly started one has had its turn too."""
        self.flush_all()
        witness = self._service.fill(self._scratch, 0, 4, b"\0")
        self._service.flush()
        drive(witness)
        for _ in range(_WITNESS_POLLS):
            if witness.ended():
                break
            time.sleep(_POLL_SECONDS)
        time.sleep(_GRACE_SECONDS)

    def watch(self, event: Event, stage: int = COMPLETE, then: Callable[[], object] = lambda: None) -> Calls:
        """Register a callback that runs `then`, and records the call."""
        calls = Calls(f"{event.name}'s callback for status {spell(stage)}")

        def callback(handle: Handle, status: int) -> None:
            try:
                calls.results.append(then())
            except BaseException as error:
                calls.errors.append(error)
            calls.events.append(handle)
            calls.statuses.append(status)

        # A callback that lost the GIL on its last line could keep a driver's lock from the GIL's holder.
        sys.setswitchinterval(1.0)
        self.session.set_callback(event.handle, stage, callback)
        return calls

    def start(self, call: Callable[[], T]) -> Future[T]:
        """Make a call in a new thread."""
        task: Future[T] = Future()

        def run() -> None:
            try:
                task.set_result(call())
            except BaseException as error:
                task.set_exception(error)

        self._tasks.append(task)
        threading.Thread(target=run, daemon=True).start()
        return task

    def together(self, count: int, call: Callable[[int], T]) -> list[T]:
        """Make a call with each number below `count`, in threads that start at the same moment."""
        line = threading.Barrier(count)

        def run(number: int) -> T:
            line.wait()
            return call(number)

        return [task.result() for task in [self.start(functools.partial(run, n)) for n in range(count)]]

    def finish(self) -> None:
        """Let all work end."""
        for gate in self._gates:
            if gate.closed:
                gate.open()
        self.flush_all()
        for task in self._tasks:
            task.result()
        for queue in [*self._queues, self._service]:
            if queue.handle is not None:
                queue.finish()

    def close(self) -> None:
        self.finish()
        for things in (self._kept, self._gates, self._queues):
            things.clear()
        self._service.release()
        sys.setswitchinterval(_SWITCH_INTERVAL)
        gc.collect(0)
        gc.enable()

    @functools.cached_property
    def _service(self) -> Queue:
        return Queue(self)

    @functools.cached_property
    def _scratch(self) -> Buffer:
        return self.empty(4)

    def _complete(self, event: Event) -> None:
        self._service.flush()
        self.session.wait([event.handle])
