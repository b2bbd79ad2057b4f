"""OpenCL's commands on buffers, as the suite's `Command`s. Those on other memory are beside their checks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np

from xbackend.plugin import Bytes
from xbackend_conformance.authoring import GROUP, After, Command, Data, Queue, Rig, advance

from ...opencl._calls import CL, OpenCL
from ._memory import NBYTES, Block, Modelled

Enqueued: TypeAlias = Any
"""An `Event`, or None if the command was asked for none."""

N = TypeVar("N", bound="Native")

START, SIZE = 128, 512
MIDDLE = slice(START, START + SIZE)


class Native(Command):
    """A command that is enqueued through the C API."""

    blocking = False
    gives_event = True

    def __init__(self, rig: Rig, data: Data) -> None:
        super().__init__(rig, data)
        self.cl = OpenCL(rig, events=self.gives_event)
        self.prepare()

    def prepare(self) -> None:
        """Make what the command needs, before any gate closes."""

    @contextlib.contextmanager
    def changing(self, memory: Modelled) -> Iterator[None]:
        """The command does to the memory what this block does to its model."""
        before = memory.model.copy()
        yield
        self.data.expect(memory.name, memory.contents, before, memory.model)

    def receiver(self, wanted: Bytes, part: Callable[[Bytes], Bytes] = lambda memory: memory) -> Bytes:
        """Return host memory that will equal `wanted` once the command has written `part` of it."""
        target = wanted.copy()
        part(target)[:] = ~part(wanted)
        self.data.expect("the host memory", lambda: target, target, wanted)
        return target

    def shows(self, mapped: Bytes, wanted: Bytes) -> None:
        self.data.expect("the mapped memory", lambda: mapped, None, wanted)


def variant(kind: type[N], **settings: object) -> type[N]:
    """Return a subclass of the command, with other values for its attributes."""
    return type(kind.__name__, (kind,), {**settings, "__module__": kind.__module__})


def run_alone(rig: Rig, kind: type[Command]) -> None:
    data = rig.data(kind)
    rig.wait(data.run(kind, rig.queue()))
    data.verify()


class OnBuffer(Native):
    sub = False
    """Whether the command's buffers are sub-buffers."""

    def prepare(self) -> None:
        self.block, self.other = Block(self.rig, sub=self.sub), Block(self.rig, sub=self.sub)
        self.buffer = self.block.buffer


class Write(OnBuffer):
    told = "write"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        with self.changing(self.block):
            self.block.part[MIDDLE] = source = self.rig.random(SIZE)
        return self.cl.clEnqueueWriteBuffer(queue, self.buffer, self.blocking, START, SIZE, source, after)


class Read(OnBuffer):
    told = "read"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        target = self.receiver(self.block.part[MIDDLE])
        return self.cl.clEnqueueReadBuffer(queue, self.buffer, self.blocking, START, SIZE, target, after)


class Copy(OnBuffer):
    told = "copy"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        with self.changing(self.block):
            self.block.part[MIDDLE] = self.other.part[4:][:SIZE]
        return self.cl.clEnqueueCopyBuffer(queue, self.other.buffer, self.buffer, 4, START, SIZE, after)


class Fill(OnBuffer):
    told = "fill"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        with self.changing(self.block):
            self.block.part[MIDDLE] = np.resize(pattern := self.rig.random(4), SIZE)
        return self.cl.clEnqueueFillBuffer(queue, self.buffer, pattern.tobytes(), START, SIZE, after)


class Map(OnBuffer):
    told = "map"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        mapped, event = self.cl.clEnqueueMapBuffer(
            queue, self.buffer, self.blocking, CL.MAP_READ, START, SIZE, after
        )
        self.shows(mapped, self.block.part[MIDDLE])
        return event


class Unmap(OnBuffer):
    told = "unmap"

    def prepare(self) -> None:
        super().prepare()
        queue = self.block.queue
        self.mapped, _ = self.cl.clEnqueueMapBuffer(queue, self.buffer, True, CL.MAP_WRITE, START, SIZE, [])

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        self.mapped[:] = self.block.part[MIDDLE] = self.rig.random(SIZE)
        self.data.expect(self.block.name, self.block.contents, None, self.block.model)
        return self.cl.clEnqueueUnmapMemObject(queue, self.buffer, self.mapped, after)


class Launch(OnBuffer):
    told = "launch"
    words = NBYTES // 4

    def prepare(self) -> None:
        super().prepare()
        self.kernel = advance_kernel(self.rig, self.buffer, 3)

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        with self.changing(self.block):
            advance(part := self.block.part[: self.words * 4], part, 3)
        return self.launch(queue, after)

    def launch(self, queue: Queue, after: After) -> Enqueued:
        return self.cl.clEnqueueNDRangeKernel(queue, self.kernel, 1, None, (self.words,), (GROUP,), after)


class Marker(Native):
    told = "marker"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        return self.cl.clEnqueueMarkerWithWaitList(queue, after)


class Barrier(Native):
    told = "barrier"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        return self.cl.clEnqueueBarrierWithWaitList(queue, after)


def advance_kernel(rig: Rig, memory: Any, key: int) -> Any:
    """Return a kernel that does `advance(x, x, key)` to a buffer or to shared virtual memory."""
    cl = OpenCL(rig)
    kernel = cl.clCreateKernel(rig.bench.program, "advance")
    for index in (0, 2):
        (cl.clSetKernelArgSVMPointer if isinstance(memory, np.ndarray) else cl.clSetKernelArg)(
            kernel, index, memory
        )
    for index, value in {1: 0, 3: 0, 4: key}.items():
        cl.clSetKernelArg(kernel, index, np.uint32(value).tobytes())
    return kernel
