"""What a driver check works with. It calls the plugin's session, and mends nothing that the driver does.

A rig keeps every object until its check has passed and its gates are open: OpenCL leaves it undefined to
release anything but an event while a command waits for an unset user event.
"""

from __future__ import annotations

import functools
import gc
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from xbackend.plugin import COMPLETE, Bytes, Capability, DriverError, Handle, Interop, Maps, NativeEvents

from ... import record
from ..._verdicts import all_equal, eventually, expect, expect_equal, fail, setting_up, unsupported
from ...record import Task
from ._bench import SLAB_BYTES, Bench
from ._data import Data, Kind
from ._gates import DeviceGate, Gate, UserGate, Watchdog
from ._queue import Buffer, Event, Kernel, Queue, spell
from ._threads import let_threads_block

T = TypeVar("T")

WRITE, READ = "driver.setup.write", "driver.setup.read"

_WITNESS_POLLS = 200
_POLL_SECONDS = 0.0005
_GRACE_SECONDS = 0.003
_SWITCH_INTERVAL = sys.getswitchinterval()


class Calls(record.Listener):
    """A callback, and the calls that the driver has made to it."""

    def __init__(self, name: str, then: Callable[[], object]) -> None:
        super().__init__(then)
        self._name = name

    def first(self) -> int:
        """Wait for a call, and return the status that it was given."""
        expect(eventually(lambda: self.count > 0), f"a call of the {self._name}", "it was never called")
        if self.errors:
            raise self.errors[0]
        return self.statuses[0]


class Rig:
    def __init__(
        self, bench: Bench, seed: int, id: str, note_command: Callable[[str], object] = lambda name: None
    ) -> None:
        self.bench, self.session, self.device = bench, bench.session, bench.device
        self.tested = {id}
        """The set-up checks whose step this check tests too. If that step fails, so does this check."""
        self._note_command, self._commands = note_command, set[str]()
        self.rng = np.random.default_rng([seed, zlib.crc32(id.encode())])
        self._kept: list[object] = []
        self._queues: list[Queue] = []
        self._gates: list[Gate] = []
        self._tasks: list[Task[Any]] = []
        self._writable_maps: set[int] = set()
        self._watchdog: Watchdog | None = None
        self._slab_used = 0
        self._noise_used = zlib.crc32(f"{seed} {id}".encode())
        gc.disable()  # it could release what an earlier check left

    def has(self, *capabilities: Capability) -> bool:
        return self.device.capabilities.issuperset(capabilities)

    def require(self, capability: Capability) -> None:
        if not self.has(capability):
            unsupported(f"the device does not declare {capability}")

    def keep(self, thing: T) -> T:
        """Keep an object alive until the check has ended."""
        self._kept.append(thing)
        return thing

    def stop_recording(self) -> None:
        """Call this first in a check that measures, since recording a call can take longer than making it."""
        self.session = record.unwrapped(self.session)

    def enqueued(self, name: str) -> None:
        """Note a command of the check's own. Reports tell causes apart by the commands that they need."""
        if name not in self._commands:
            self._commands.add(name)
            self._note_command(name)

    # The session's optional groups. A check that uses one which is missing ends as `unsupported`.

    @property
    def maps(self) -> Maps:
        return self.session.maps or unsupported("the device has no native maps")

    @property
    def interop(self) -> Interop:
        return self.session.interop or unsupported("this backend offers no native objects")

    @property
    def native_events(self) -> NativeEvents:
        return self.session.native_events or unsupported("this backend has no native user events")

    @property
    def has_host_tasks(self) -> bool:
        """Whether user events and callbacks are tasks of a runtime above the driver."""
        return self.session.native_events is not None and self.native_events.are_host_tasks

    @property
    def has_stream_operations(self) -> bool:
        """Whether user events and callbacks are operations in a stream, as in CUDA."""
        return self.session.native_events is not None and self.native_events.are_stream_operations

    # Memory

    def random(self, nbytes: int) -> Bytes:
        """Return bytes that look random, and that a reproducer can make again."""
        start, self._noise_used = self._noise_used, self._noise_used + nbytes + 1
        return record.noise(start, nbytes)

    def store(self, array: np.ndarray[Any, Any], values: ArrayLike) -> None:
        """Write to host memory that the driver already knows."""
        array[...] = values
        record.written(array)
        self._writable_maps.discard(id(array))  # what it holds at the unmap may be a faulty driver's doing

    def mapped(self, array: T, writable: bool) -> T:
        if writable:
            self._writable_maps.add(id(array))
        return self.keep(array)

    def unmapping(self, array: Bytes) -> None:
        if id(array) in self._writable_maps:
            record.written(array)

    def pinned(self, nbytes: int) -> Bytes:
        start, end = self._slab_used, self._slab_used + nbytes
        if end > SLAB_BYTES:
            return record.sub_block(self.keep(self.session.allocate_pinned(nbytes))[1])
        self._slab_used = end + -end % 64
        return record.sub_block(self.bench.slab[1][start:end])

    def empty(self, nbytes: int) -> Buffer:
        if nbytes > self.device.max_alloc:
            unsupported(f"the device can't allocate {nbytes} bytes")
        return self.keep(Buffer(self.session.allocate(nbytes), nbytes))

    def buffer(self, contents: Bytes) -> Buffer:
        """Return a new buffer that is known to hold these bytes."""
        buffer = self.empty(contents.size)
        with setting_up(WRITE):
            self._complete(self._service.write(buffer, 0, contents))
        if not self._reads_back(buffer, contents):
            self._find_faulty_transfer(buffer, contents)
        return buffer

    def contents(self, buffer: Buffer) -> Bytes:
        """Read a buffer through a queue that no check holds back."""
        target = np.zeros(buffer.nbytes, np.uint8)
        self._complete(self._service.read(buffer, 0, target))
        return target

    def data(self, *kinds: Kind) -> Data:
        return Data(self, *kinds)

    # Queues, kernels and gates

    def queue(self, out_of_order: bool = False, *, profiling: bool = False, for_setup: bool = False) -> Queue:
        if out_of_order:
            self.require(Capability.OUT_OF_ORDER)
        queue = self.cover(self.session.create_queue(out_of_order=out_of_order, profiling=profiling))
        queue.for_setup = for_setup
        return queue

    def cover(self, handle: Handle) -> Queue:
        """Wrap a plugin's queue, so that the rig flushes and finishes it like its own."""
        self._queues.append(queue := Queue(self, handle))
        return queue

    def kernel(self, name: str) -> Kernel:
        """Return a new object for a kernel of kernels.cl."""
        return self.keep(Kernel(self.session.kernel(self.bench.program, name)))

    def user_event(self, handle: Handle = None) -> UserGate:
        """Return a new user event, or wrap the plugin's `handle` as one."""
        self.require(Capability.USER_EVENTS)
        if self.has_stream_operations and self._watchdog is None:
            self.keep((self.bench.program, self.bench.slab, self._scratch))  # making them may wait for a gate
            self._watchdog = Watchdog(record.unwrapped(self.session).native_events or self.native_events)
        self._gates.append(
            gate := UserGate(self, self.native_events.user_event() if handle is None else handle)
        )
        if self._watchdog is not None:
            self._watchdog.watch(gate)
        return gate

    def gate(self) -> Gate:
        """Return an event that holds commands back until it is opened. Make the check's buffers first.

        It is a user event where the driver has them, and otherwise a kernel that polls a flag.
        """
        polls = self.has(Capability.SHARED_MEMORY, Capability.UNIFIED_MEMORY) and not self.has(Capability.MAP)
        if self.has(Capability.USER_EVENTS) and not (polls and self.has_host_tasks):
            return self.user_event()
        if not polls:
            unsupported("work can't be held back: the device has no user events, and no memory to poll")
        self._gates.append(gate := DeviceGate(self))
        return gate

    # Progress

    def flush(self, *queues: Queue | None) -> None:
        """Flush the queues, unless a gate is closed and the driver would wait for it inside the flush."""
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
        """Flush, and wait for an unrelated fill. By then a command that starts too early has run too."""
        self.flush_all()
        witness = self._service.fill(self._scratch, 0, 4, b"\0")
        self._service.flush()
        drive(witness)
        record.poll(witness.ended, _short_sleeps(), _WITNESS_POLLS * _POLL_SECONDS)
        record.pause(_GRACE_SECONDS)
        let_threads_block()

    def callback(self, name: str, then: Callable[[], object] = lambda: None) -> Calls:
        """Return a callback to give to the driver. It runs `then`, and notes the call."""
        # A callback that lost the GIL on its last line could keep a driver's lock from the GIL's holder.
        sys.setswitchinterval(1.0)
        return Calls(name, then)

    def watch(self, event: Event, stage: int = COMPLETE, then: Callable[[], object] = lambda: None) -> Calls:
        """Register a callback on an event."""
        calls = self.callback(f"{event.name}'s callback for status {spell(stage)}", then)
        self.native_events.set_callback(event.handle, stage, calls)
        return calls

    def start(self, call: Callable[[], T]) -> Task[T]:
        """Make a call in a new thread."""
        self._tasks.append(task := Task(call))
        return task

    def together(self, count: int, call: Callable[[int], T]) -> list[T]:
        """Make a call with each number below `count`, in threads that start at the same moment."""
        barrier = record.Barrier(count)

        def run(number: int) -> T:
            barrier.wait()
            return call(number)

        return [task.result() for task in [self.start(functools.partial(run, n)) for n in range(count)]]

    @property
    def terminated(self) -> bool:
        """Whether a command may have been terminated. OpenCL then lets every call on the context fail."""
        return bool(self._commands) and any(gate.failed for gate in self._gates)

    @property
    def stalled(self) -> bool:
        """Whether the check could go on only because the watchdog opened its gates."""
        return self._watchdog is not None and self._watchdog.has_opened

    def events(self) -> list[Event]:
        """Return the check's events that have not been released, oldest first."""
        return [thing for thing in self._kept if isinstance(thing, Event) and thing.handle is not None]

    def finish(self) -> None:
        """Open every gate, and wait for every thread and queue."""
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
        if self._watchdog is not None:
            self._watchdog.stop()
        self.bench.last_queues = [queue.handle for queue in self._queues]
        for things in (self._kept, self._gates, self._queues):
            things.clear()
        self._service.release()
        sys.setswitchinterval(_SWITCH_INTERVAL)
        gc.collect(0)
        gc.enable()

    def _reads_back(self, buffer: Buffer, contents: Bytes) -> bool:
        """Return whether a read gives these bytes. It is not recorded, so that reproducers stay short."""
        session, queue, seen = record.unwrapped(self.session), self._service.handle, ~contents
        try:
            event = session.read(queue, buffer.handle, 0, seen, [])
            session.flush(queue)
            session.wait([event])
        except DriverError:
            self.keep(seen)
            return False
        return all_equal(seen, contents)

    def _find_faulty_transfer(self, buffer: Buffer, contents: Bytes) -> NoReturn:
        """Fail in the name of the write or of the read. A third way to see the buffer tells which it was."""
        what = f"a new buffer of {contents.size} bytes"
        with setting_up(WRITE):
            if self.has(Capability.MAP):
                mapped, event = self._service.map(buffer, 0, buffer.nbytes, "r")
                self._complete(event)
                expect_equal(mapped, contents, f"a map of {what}, after a write of all of it,")
                self._complete(self._service.unmap(buffer, mapped))
            elif self.has(Capability.SHARED_MEMORY):
                memory, shared = self.keep(self.session.allocate_shared(buffer.nbytes))
                self._complete(self._service.copy(Buffer(memory, buffer.nbytes), 0, buffer, 0, buffer.nbytes))
                expect_equal(
                    shared[: buffer.nbytes], contents, f"a copy of {what}, after a write of all of it,"
                )
        with setting_up(READ):
            self._complete(self._service.read(buffer, 0, seen := ~contents))
            expect_equal(seen, contents, f"the host memory, after a read of {what},")
            fail(
                f"each read of {what} to give its bytes",
                "the first did not, and the next did",
                symptom="data",
            )

    @functools.cached_property
    def _service(self) -> Queue:
        return Queue(self, self.session.create_queue(), for_setup=True)

    @functools.cached_property
    def _scratch(self) -> Buffer:
        return self.empty(4)

    def _complete(self, event: Event) -> None:
        self._service.flush()
        self.session.wait([event.handle])


def _short_sleeps() -> Iterator[int]:
    for number in range(_WITNESS_POLLS):
        time.sleep(_POLL_SECONDS)
        yield number
