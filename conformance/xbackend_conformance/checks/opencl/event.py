"""Rules for the events of commands of every area, and the migration, which belongs to none."""

from __future__ import annotations

from xbackend.plugin import COMPLETE, RUNNING, SUBMITTED
from xbackend_conformance.authoring import (
    After,
    Queue,
    Rig,
    check,
    command,
    expect,
    require_pending,
)

from ...opencl._calls import CL, OpenCL
from . import image, rect
from ._clauses import cite
from ._native import Copy, Enqueued, Fill, Launch, Map, Native, OnBuffer, Read, Unmap, Write, variant
from .image import ReadImage, WriteImage
from .rect import CopyRect
from .svm import SvmCopy, SvmFill, SvmFree, SvmMap, SvmUnmap


@command("migrate")
class Migrate(OnBuffer):
    told = "MIGRATE_MEM_OBJECTS"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        self.data.expect(self.block.name, self.block.contents, None, self.block.model)
        return self.cl.clEnqueueMigrateMemObjects(queue, [self.buffer], 0, after)


@check(
    "driver.event.counts_references",
    "An event's reference count includes each reference of the application, and the event lives as long.",
    cite("clRetainEvent", "clReleaseEvent", "clGetEventInfo"),
)
def counts_references(rig: Rig) -> None:
    cl = OpenCL(rig)
    rig.wait(event := rig.data().kernel(rig.queue()))
    for _ in range(10):
        cl.clRetainEvent(event)
    count = cl.clGetEventInfo(event, CL.EVENT_REFERENCE_COUNT)
    expect(count >= 11, "a count of 11 or more", f"it is {count}")
    for _ in range(10):
        cl.clReleaseEvent(event)
    rig.expect_complete(event)


_FAMILIES: dict[str, list[type[Native]]] = {
    "buffer": [Write, Read, Fill, Map, Unmap, Migrate],
    "rect": [*rect.KINDS.values()],
    "image": [*image.KINDS.values()],
    "svm": [SvmCopy, SvmFill, SvmMap, SvmUnmap, SvmFree],
}


@check(
    "driver.callback.fires_for_every_status",
    "With a callback for each of the three statuses on one command, all three are called.",
    cite("clSetEventCallback"),
    forms=_FAMILIES,
)
def fires_for_every_status(rig: Rig, kinds: list[type[Native]]) -> None:
    data, queue, gate = rig.data(*kinds), rig.queue(), rig.gate()
    events = [data.run(kind, queue, [gate]) for kind in kinds]
    watches = [rig.watch(event, stage) for event in events for stage in (SUBMITTED, RUNNING, COMPLETE)]
    require_pending(*events)
    gate.open()
    rig.wait(*events)
    for calls in watches:
        calls.first()


_WITH_EFFECTS: dict[str, type[Native]] = {
    "kernel": Launch,
    "write": Write,
    "read": Read,
    "copy": Copy,
    "fill": Fill,
    "copy_rect": CopyRect,
    "read_image": ReadImage,
    "write_image": WriteImage,
    "svm_copy": SvmCopy,
    "svm_fill": SvmFill,
}


@check(
    "driver.event.not_asked_for",
    "A command that is asked for no event still waits for its list, and has run before a later marker ends.",
    cite("Execution Model, prerequisites of a command"),
    forms={name: variant(kind, gives_event=False) for name, kind in _WITH_EFFECTS.items()},
)
def not_asked_for(rig: Rig, kind: type[Native]) -> None:
    data, queue, gate = rig.data(kind), rig.queue(), rig.gate()
    data.run(kind, queue, [gate])
    gate.settle()
    expect(data.untouched(), "the command not to have run", "it has changed memory", symptom="order")
    gate.open()
    rig.wait(queue.marker())
    data.verify()
