"""Gates hold work back until a check opens them, so that no check depends on how long a command takes."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from xbackend.plugin import COMPLETE, Capability, Handle, NativeEvents, start_thread

from ..._verdicts import eventually, expect, inconclusive, poll_limit
from ...record import Task, as_claim
from ._queue import Event, spell

if TYPE_CHECKING:
    from ._rig import Rig

FAILURE = -5
"""The status of a failed user event. It is one of OpenCL's own error codes, as event statuses should be."""
_WATCH_SECONDS = 0.1


class Gate(Event, ABC):
    """An event that ends when the host says so."""

    closed = True
    failed = False
    _rig: Rig

    @abstractmethod
    def open(self) -> None: ...

    def settle(self, *held: Event) -> None:
        """Give the driver time to start any command that it fails to hold back."""
        self._rig.settle()
        self._require_closed()

    def expect_holds(self, *events: Event) -> None:
        self.settle(*events)
        for event in events:
            status = event.status
            expect(
                status > COMPLETE,
                f"the {event.name} to be held back",
                f"its status is {spell(status)}",
                symptom="order",
            )

    def expect_blocks(self, call: Callable[[], object], what: str) -> None:
        """Make the call in another thread, fail if it returns early, and then open the gate."""
        task = self._rig.start(call)
        self.settle()
        if (done := task.done()).holds:
            task.raise_error()
        expect(~done, f"{what} to block while work is held back", "it returned", symptom="order")
        self.open()
        task.result()

    def _require_closed(self) -> None:
        if as_claim(self.ended()).holds:
            inconclusive(f"the {self.name} ended before it was opened, so nothing was held back")


class UserGate(Gate):
    def __init__(self, rig: Rig, handle: Handle) -> None:
        super().__init__(rig, handle, "user event")
        self._rig = rig

    def set(self, status: int) -> None:
        self._rig.native_events.set_user_event(self.handle, status)
        self.closed = False
        self.failed = status < COMPLETE

    def open(self) -> None:
        self.set(COMPLETE)

    def fail(self) -> None:
        self.set(FAILURE)


class Watchdog:
    """Opens a check's user events once one of them has been closed for too long.

    Where they are operations in a stream, any call or queue may wait for them. That is no hang of the driver.
    """

    def __init__(self, events: NativeEvents) -> None:
        self.has_opened = False
        self._events, self._stopped = events, threading.Event()
        self._deadlines: list[tuple[UserGate, float]] = []
        start_thread("watchdog", self._run)

    def watch(self, gate: UserGate) -> None:
        """The deadline comes before `eventually` would give up."""
        self._deadlines.append((gate, time.monotonic() + poll_limit() / 2))

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.wait(_WATCH_SECONDS):
            closed = [(gate, deadline) for gate, deadline in self._deadlines if gate.closed]
            if closed and (self.has_opened or time.monotonic() > closed[0][1]):
                self.has_opened = True
                for gate, _ in closed:
                    gate.closed = False
                    if (handle := gate.handle) is not None:
                        self._events.set_user_event(handle, COMPLETE)


class DeviceGate(Gate):
    """One work-item that polls memory shared with the host. It may occupy the device: use one at a time."""

    def __init__(self, rig: Rig) -> None:
        memory, array = rig.keep(rig.session.allocate_shared(64))
        self._flags = array.view(np.uint32)
        self._flags[:] = 0
        self._helpers: list[Task[None]] = []
        kernel, queue = rig.kernel("hold"), rig.queue(for_setup=True)
        kernel.set_memory(0, memory)
        super().__init__(rig, queue.launch(kernel, (1,), (1,)).handle, "gate kernel", queue)
        self._rig = rig
        queue.flush()
        # Were it still pending, a thread in a native wait might be the one to run it, and never return.
        if not eventually(lambda: self._flags[0]):
            self.open()
            inconclusive("the gate kernel did not start, or the host can't see what a running kernel writes")

    def open(self) -> None:
        self._flags[1] = 1
        self.closed = False
        # Two threads in native waits can deadlock a driver, and that is not what a gate's user checks.
        for helper in self._helpers:
            helper.result()

    def settle(self, *held: Event) -> None:
        rig = self._rig
        if not held or not (rig.bench.works_on_waiting_threads and rig.has(Capability.THREADS)):
            super().settle()
            return

        def wait_on_thread(witness: Event) -> None:
            """Wait on another thread, which can run commands while the gate occupies the driver's own."""
            handles = [event.handle for event in (witness, *held)]
            self._helpers.append(rig.start(lambda: rig.session.wait(handles)))

        rig.settle(wait_on_thread)
        self._require_closed()
