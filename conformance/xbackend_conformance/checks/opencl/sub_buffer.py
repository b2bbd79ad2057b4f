"""Commands on sub-buffers."""

from __future__ import annotations

from xbackend_conformance.authoring import (
    GROUP,
    Buffer,
    Rig,
    advance,
    check,
    command,
    expect_equal,
    expect_refusal,
)

from ...opencl._calls import CL, OpenCL, Region
from ._clauses import RELEASE_MEMORY, SUB_BUFFER, cite
from ._memory import NBYTES, Block
from ._native import Copy, Fill, Launch, Map, OnBuffer, Read, Unmap, Write, advance_kernel, run_alone, variant
from .rect import CopyRect, ReadRect, WriteRect

PLAIN = {
    "kernel": Launch,
    "write": Write,
    "read": Read,
    "copy": Copy,
    "fill": Fill,
    "map": Map,
    "unmap": Unmap,
}
BOXES = {"read_rect": ReadRect, "write_rect": WriteRect, "copy_rect": CopyRect}
KINDS = {name: variant(kind, sub=True) for name, kind in (PLAIN | BOXES).items()}

for _name in PLAIN:
    command(f"sub_buffer_{_name}")(KINDS[_name])


@check(
    "driver.sub_buffer.acts_on_its_range",
    "A command's offsets count from the origin of its sub-buffer, and the parent shows the result.",
    SUB_BUFFER,
    forms=KINDS,
)
def acts_on_its_range(rig: Rig, kind: type[OnBuffer]) -> None:
    run_alone(rig, kind)


@check(
    "driver.sub_buffer.alternates_with_parent",
    "Over many rounds, a kernel on a sub-buffer sees what was written to the parent, and the reverse.",
    SUB_BUFFER,
)
def alternates_with_parent(rig: Rig) -> None:
    block, queue = Block(rig, sub=True), rig.queue()
    turns = [
        (advance_kernel(rig, block.buffer, 3), block.part, 3),
        (advance_kernel(rig, block.whole, 5), block.model, 5),
    ]
    for kernel, model, key in turns * 5:
        last = block.cl.clEnqueueNDRangeKernel(queue, kernel, 1, None, (model.size // 4,), (GROUP,), [])
        advance(model, model, key)
    rig.wait(last)
    block.verify()


@check(
    "driver.sub_buffer.siblings_in_flight",
    "Sub-buffers that don't overlap can be written at the same time, from different queues.",
    SUB_BUFFER,
)
def siblings_in_flight(rig: Rig) -> None:
    block = Block(rig, sub=True)
    siblings, gate, events = [block.sub_buffer(n * block.margin) for n in range(3)], rig.gate(), []
    for buffer, part in siblings:
        part[:] = source = rig.random(NBYTES)
        events.append(rig.queue().write(buffer, 0, source, [gate]))
    gate.expect_holds(*events)
    gate.open()
    rig.wait(*events)
    block.verify()


@check(
    "driver.sub_buffer.copy_between_siblings",
    "A copy between two sub-buffers of one parent may use the same offset in both.",
    cite("clEnqueueCopyBuffer"),
)
def copy_between_siblings(rig: Rig) -> None:
    block = Block(rig, sub=True)
    first, part = block.sub_buffer(0)
    part[8:] = block.part[8:]
    rig.wait(rig.queue().copy(first, 8, block.buffer, 8, NBYTES - 8))
    block.verify()


@check(
    "driver.sub_buffer.rejects_overlapping_copy",
    "A copy between sub-buffers is refused if its two ranges share bytes of their parent.",
    cite("clEnqueueCopyBuffer"),
)
def rejects_overlapping_copy(rig: Rig) -> None:
    block = Block(rig, sub=True)
    twin, _ = block.sub_buffer(block.margin)
    with expect_refusal("a copy of bytes 0 to 63 to bytes 32 to 95", "CL_MEM_COPY_OVERLAP", -8):
        rig.queue().copy(twin, 32, block.buffer, 0, 64)


@check(
    "driver.sub_buffer.map_is_in_host_memory",
    "The map of a sub-buffer whose parent uses the host's memory points into that memory, at its origin.",
    cite("clEnqueueMapBuffer", "clCreateSubBuffer"),
)
def map_is_in_host_memory(rig: Rig) -> None:
    cl, origin = OpenCL(rig), max(rig.device.view_alignment, NBYTES)
    host = rig.keep(rig.random(origin + NBYTES))
    parent = cl.clCreateBuffer(cl.context, CL.MEM_USE_HOST_PTR, host.size, host)
    sub = Buffer(
        cl.clCreateSubBuffer(parent, 0, CL.BUFFER_CREATE_TYPE_REGION, Region(origin, NBYTES)), NBYTES
    )
    queue, source = rig.queue(), rig.random(NBYTES)
    queue.write(sub, 0, source)
    mapped, _ = cl.clEnqueueMapBuffer(queue, sub, True, CL.MAP_READ, 0, NBYTES, [])
    expect_equal(mapped, source, "the mapped memory")
    expect_equal(host[origin:], source, "the host's memory, at the sub-buffer's origin,")


@check(
    "driver.sub_buffer.outlives_parent",
    "A sub-buffer keeps its contents after the application has released the parent.",
    RELEASE_MEMORY,
)
def outlives_parent(rig: Rig) -> None:
    block = Block(rig, sub=True)
    block.cl.clReleaseMemObject(block.whole)
    for _ in range(4):  # one may get the parent's storage
        Block(rig, sub=True).verify()
    expect_equal(rig.contents(block.buffer), block.part, "the sub-buffer")
