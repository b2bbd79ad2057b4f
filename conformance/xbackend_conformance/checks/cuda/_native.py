"""Calls of CUDA's driver API on a rig's objects, and CUDA's own kinds of command."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from xbackend.plugin import DriverError
from xbackend_conformance.authoring import After, Buffer, Command, Data, Event, Queue, Rig, command, expect

_RELAXED_CAPTURE = 2
_HOST_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def cite(clause: str) -> str:
    return f"CUDA driver API: {clause}"


def _driver() -> Any:
    return importlib.import_module("cuda.bindings.driver")


def _result(rig: Rig, name: str, *arguments: object) -> Any:
    _driver().cuCtxPushCurrent(rig.interop.export("context", None))
    try:
        return getattr(_driver(), name)(*arguments)
    finally:
        _driver().cuCtxPopCurrent()


def call(rig: Rig, name: str, *arguments: object) -> Any:
    """Call a function in the rig's context, and return what it gives, if anything."""
    code, *values = _result(rig, name, *arguments)
    if code:
        raise DriverError(f"{name} gave {code.name}", -int(code))
    return values[0] if values else None


def expect_result(rig: Rig, wanted: str, what: str, name: str, *arguments: object) -> None:
    given = _result(rig, name, *arguments)[0].name
    expect(given == wanted, f"{wanted} from {name} {what}", f"it gave {given}")


def stream(rig: Rig, queue: Queue) -> Any:
    return rig.interop.export("queue", queue.handle)


def address(rig: Rig, buffer: Buffer) -> int:
    pointer: Any = rig.interop.export("memory", buffer.handle, 0, buffer.nbytes)
    return int(pointer)


def enqueue(rig: Rig, queue: Queue, name: str, *arguments: object, after: After = ()) -> Event:
    """Call a function whose arguments name the queue's stream, and return an event that follows it."""
    rig.keep(rig.session.barrier(queue.handle, queue.wait_list(after)))
    call(rig, name, *arguments)
    return Event(rig, rig.session.marker(queue.handle, []), name, queue)


def host_function(rig: Rig, queue: Queue, body: Callable[[], object], after: After = ()) -> Event:
    function = ctypes.cast(rig.keep(_HOST_FUNCTION(lambda _: body())), ctypes.c_void_p).value
    return enqueue(rig, queue, "cuLaunchHostFunc", stream(rig, queue), function, 0, after=after)


@command("host_function")
class HostFunction(Command):
    def enqueue(self, queue: Queue, after: After) -> Event:
        runs = np.zeros(1, np.uint8)
        self.data.expect("the number of the host function's runs", lambda: runs, runs, runs + 1)
        return host_function(self.rig, queue, lambda: np.add(runs, 1, out=runs), after)


@command("write_value")
class WriteValue(Command):
    def enqueue(self, queue: Queue, after: After) -> Event:
        rig, data = self.rig, self.data
        data.model[8:12] = value = ~data.model[8:12]
        arguments = stream(rig, queue), address(rig, data.buffer) + 8, int.from_bytes(value, "little"), 0
        return enqueue(rig, queue, "cuStreamWriteValue32", *arguments, after=after)


@command("graph_launch")
class GraphLaunch(Command):
    """A graph of three copies, which rotates the buffer by a byte. That commutes with no other command."""

    def __init__(self, rig: Rig, data: Data) -> None:
        super().__init__(rig, data)
        nbytes, capturing = data.buffer.nbytes, stream(rig, rig.queue(for_setup=True))
        buffer, spare = address(rig, data.buffer), address(rig, rig.empty(nbytes))
        call(rig, "cuStreamBeginCapture", capturing, _driver().CUstreamCaptureMode(_RELAXED_CAPTURE))
        for copy in (spare, buffer, nbytes), (buffer + 1, spare, nbytes - 1), (buffer, spare + nbytes - 1, 1):
            call(rig, "cuMemcpyDtoDAsync", *copy, capturing)
        graph = call(rig, "cuStreamEndCapture", capturing)
        self.executable = call(rig, "cuGraphInstantiate", graph, 0)
        call(rig, "cuGraphDestroy", graph)

    def enqueue(self, queue: Queue, after: After) -> Event:
        self.data.model[:] = np.roll(self.data.model, 1)
        return enqueue(
            self.rig, queue, "cuGraphLaunch", self.executable, stream(self.rig, queue), after=after
        )
