"""What only OpenCL's events have, and the commands that belong to no other area."""

from __future__ import annotations

from xbackend_conformance.authoring import After, Queue, Rig, check, command, expect

from .._door import CL, Door
from ._clauses import cite
from ._native import Copy, Enqueued, Fill, Launch, Native, OnBuffer, Read, Write, variant
from .image import ReadImage, WriteImage
from .rect import CopyRect
from .svm import SvmCopy, SvmFill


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
    cl = Door(rig)
    rig.wait(event := rig.data().kernel(rig.queue()))
    for _ in range(10):
        cl.clRetainEvent(event)
    count = cl.clGetEventInfo(event, CL.EVENT_REFERENCE_COUNT)
    expect(count >= 11, "a count of 11 or more", f"it is {count}")
    for _ in range(10):
        cl.clReleaseEvent(event)
    rig.expect_complete(event)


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
    "A command that is asked for no event still waits for its list, and has run after a finish.",
    cite("Execution Model, prerequisites of a command", "clFinish"),
    forms={name: variant(kind, gives_event=False) for name, kind in _WITH_EFFECTS.items()},
)
def not_asked_for(rig: Rig, kind: type[Native]) -> None:
    data, queue, gate = rig.data(kind), rig.queue(), rig.gate()
    data.run(kind, queue, [gate])
    gate.settle()
    expect(data.untouched(), "the command not to have run", "it has changed memory")
    gate.open()
    queue.finish()
    data.verify()
