"""Reads, writes and copies of boxes in buffers."""

from __future__ import annotations

from xbackend_conformance.authoring import After, Queue, Rig, check, command

from ._clauses import RECT
from ._memory import NBYTES, Block, Layout, Triple
from ._native import Enqueued, Native, OnBuffer, run_alone, variant


class Rect(OnBuffer):
    """`near` is the layout in the command's buffer, and `far` that in the host's memory or another buffer."""

    region: Triple = (13, 3, 2)
    near, far = Layout((5, 2, 1), 32, 256), Layout((3, 1, 2), 20, 100)

    @property
    def geometry(self) -> tuple[Triple, Triple, Triple, int, int, int, int]:
        return self.near.origin, self.far.origin, self.region, *self.near[1:], *self.far[1:]


@command("read_rect")
class ReadRect(Rect):
    told = "READ_BUFFER_RECT"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        wanted = self.rig.random(NBYTES)
        self.far.box(wanted, self.region)[:] = self.near.box(self.block.part, self.region)
        target = self.receiver(wanted, lambda memory: self.far.box(memory, self.region))
        return self.cl.clEnqueueReadBufferRect(
            queue, self.buffer, self.blocking, *self.geometry, target, after
        )


@command("write_rect")
class WriteRect(Rect):
    told = "WRITE_BUFFER_RECT"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        source = self.rig.random(NBYTES)
        with self.changing(self.block):
            self.near.box(self.block.part, self.region)[:] = self.far.box(source, self.region)
        return self.cl.clEnqueueWriteBufferRect(
            queue, self.buffer, self.blocking, *self.geometry, source, after
        )


@command("copy_rect")
class CopyRect(Rect):
    told = "COPY_BUFFER_RECT"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        with self.changing(self.other):
            self.far.box(self.other.part, self.region)[:] = self.near.box(self.block.part, self.region)
        return self.cl.clEnqueueCopyBufferRect(queue, self.buffer, self.other.buffer, *self.geometry, after)


KINDS: dict[str, type[Native]] = {"read": ReadRect, "write": WriteRect, "copy": CopyRect}


def move(rig: Rig, kind: type[Rect], region: Triple, near: Layout, far: Layout) -> None:
    run_alone(rig, variant(kind, region=region, near=near, far=far))


@check(
    "driver.rect.moves_its_box",
    "A rectangular transfer moves the bytes of its box and no others, at any origins and pitches.",
    RECT,
    forms=KINDS,
)
def moves_its_box(rig: Rig, kind: type[Rect]) -> None:
    for region in ((1, 1, 1), (13, 1, 1), (1, 4, 1), (1, 1, 3), (13, 3, 1), (13, 3, 2)):
        move(rig, kind, region, Layout((5, 2, 1), 31, 31 * 7), Layout((3, 1, 2), 17, 17 * 5))


@check(
    "driver.rect.zero_pitch_is_packed",
    "A pitch of 0 stands for the box's own width, or for the row pitch times the box's height.",
    RECT,
    forms=KINDS,
)
def zero_pitch_is_packed(rig: Rig, kind: type[Rect]) -> None:
    for packed in (Layout((0, 0, 1)), Layout((3, 0, 1), 20), Layout((0, 1, 1), 0, 13 * 5)):
        move(rig, kind, (13, 3, 2), packed, Rect.far)
        move(rig, kind, (13, 3, 2), Rect.near, packed)


@check(
    "driver.rect.interleaved_in_one_buffer",
    "Boxes of one buffer can be copied if their rows interleave, and share no byte.",
    RECT,
)
def interleaved_in_one_buffer(rig: Rig) -> None:
    block, region = Block(rig), (8, 4, 2)
    left, right = Layout((2, 1, 0), 32, 256), Layout((20, 1, 0), 32, 256)
    right.box(block.model, region)[:] = left.box(block.model, region)
    geometry = left.origin, right.origin, region, *left[1:], *right[1:]
    rig.wait(block.cl.clEnqueueCopyBufferRect(rig.queue(), block.buffer, block.buffer, *geometry, []))
    block.verify()
