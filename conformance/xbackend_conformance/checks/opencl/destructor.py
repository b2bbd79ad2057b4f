"""Callbacks for the end of a memory object or a context."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from xbackend_conformance.authoring import (
    Calls,
    Event,
    Queue,
    Rig,
    check,
    expect,
    same,
    status_if_called,
    while_busy,
)

from ...opencl._calls import CL, OpenCL
from ._clauses import CONTEXT_DESTRUCTOR, MEMORY_DESTRUCTOR, cite
from ._memory import SHAPES, Block, Picture, require_version

EITHER = cite("clSetMemObjectDestructorCallback", "clSetContextDestructorCallback")
KINDS = ["buffer", "sub_buffer", "image", "context"]


class Mortal:
    """An object that no command has used, and to which the check holds the only reference."""

    def __init__(self, rig: Rig, kind: str) -> None:
        self.rig, self.cl, self.type = rig, OpenCL(rig), "Context" if kind == "context" else "MemObject"
        if kind == "context":
            require_version(rig, 3, 0)
            self.handle = self.cl.clCreateContext(None, [self.cl.device], None)
        elif kind == "image":
            self.handle = Picture(rig, SHAPES["2d"]).image
        else:
            self.handle = Block(rig, sub=kind == "sub_buffer").buffer

    def watch(self) -> Calls:
        calls = self.rig.callback("destructor callback")
        getattr(self.cl, f"clSet{self.type}DestructorCallback")(self.handle, calls)
        return calls

    def retain(self) -> None:
        getattr(self.cl, f"clRetain{self.type}")(self.handle)

    def release(self) -> None:
        getattr(self.cl, f"clRelease{self.type}")(self.handle)


def release(cl: OpenCL, thing: Event | Queue) -> None:
    """pyopencl would hold the GIL, while the driver may wait for a thread of its own that is calling back."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing.handle))
    (cl.clReleaseEvent if isinstance(thing, Event) else cl.clReleaseCommandQueue)(thing)
    thing.handle = None


def expect_alive(rig: Rig, calls: Calls, while_: str) -> None:
    rig.settle()
    expect(calls.count == 0, f"no call while {while_}", "it was called")


@check(
    "driver.destructor.fires_on_last_release",
    "A destructor callback is called once, when the last reference is released and not before.",
    EITHER,
    forms=KINDS,
)
def fires_on_last_release(rig: Rig, kind: str) -> None:
    calls = (mortal := Mortal(rig, kind)).watch()
    mortal.retain()
    mortal.release()
    expect_alive(rig, calls, "a reference is left")
    mortal.release()
    calls.first()
    rig.settle()
    expect(calls.count == 1, "one call", f"there were {calls.count}")


@check(
    "driver.destructor.reverse_order",
    "An object's destructor callbacks are called in the reverse order of their registration.",
    EITHER,
    forms=["buffer", "context"],
)
def reverse_order(rig: Rig, kind: str) -> None:
    mortal = Mortal(rig, kind)
    first, second, third = (mortal.watch() for _ in range(3))
    mortal.release()
    for calls in (first, second, third):
        status_if_called(calls)
    expect((third.order < second.order) & (second.order < first.order), "the order 3, 2, 1", "it is another")


@check(
    "driver.destructor.parent_waits_for_sub_buffer",
    "A released buffer is destroyed only when its sub-buffer is released too.",
    MEMORY_DESTRUCTOR,
)
def parent_waits_for_sub_buffer(rig: Rig) -> None:
    cl, block, calls = OpenCL(rig), Block(rig, sub=True), rig.callback("parent's destructor callback")
    cl.clSetMemObjectDestructorCallback(block.whole, calls)
    cl.clReleaseMemObject(block.whole)
    expect_alive(rig, calls, "the sub-buffer lives")
    cl.clReleaseMemObject(block.buffer)
    calls.first()


@check(
    "driver.destructor.context_waits_for_its_objects",
    "A released context is destroyed only when its queues and buffers are released too.",
    CONTEXT_DESTRUCTOR,
    forms=["queue", "buffer"],
)
def context_waits_for_its_objects(rig: Rig, last: str) -> None:
    cl, calls = OpenCL(rig), (context := Mortal(rig, "context")).watch()
    queue = cl.clCreateCommandQueue(context.handle, cl.device, 0)
    buffer = cl.clCreateBuffer(context.handle, CL.MEM_READ_WRITE, 64, None)
    releases: dict[str, Callable[[], object]] = {
        "queue": lambda: release(cl, queue),
        "buffer": lambda: cl.clReleaseMemObject(buffer),
    }
    context.release()
    for name in sorted(releases, key=last.__eq__):
        expect_alive(rig, calls, f"the {name} lives")
        releases[name]()
    calls.first()


@check(
    "driver.destructor.waits_for_commands",
    "A buffer that is released while commands use it is destroyed, but only when they have finished.",
    MEMORY_DESTRUCTOR,
)
def waits_for_commands(rig: Rig) -> None:
    def attempt(queue: Queue) -> bool:
        block = Block(rig)
        calls = rig.callback("destructor callback", then=lambda: same(target, block.model))
        block.cl.clSetMemObjectDestructorCallback(block.buffer, calls)
        pending = not (read := queue.read(block.buffer, 0, target := ~block.model)).ended()
        block.cl.clReleaseMemObject(block.buffer)
        queue.finish()
        for keeper in (read, queue):  # a driver may let either keep the buffer
            release(block.cl, keeper)
        calls.first()
        expect(calls.results[0], "the read's data to have arrived before the call", "it had not")
        return pending

    while_busy(rig, attempt)
