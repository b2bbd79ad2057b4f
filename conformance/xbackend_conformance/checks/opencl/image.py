"""Commands on images."""

from __future__ import annotations

import numpy as np

from xbackend.plugin import Bytes
from xbackend_conformance.authoring import After, Queue, Rig, check, command, expect, expect_equal

from ...opencl._calls import CL
from ._clauses import cite
from ._memory import ORIGIN, SHAPES, Block, Layout, Picture, Shape, in_bytes
from ._native import START, Enqueued, Native, run_alone, variant


class OnImage(Native):
    shape = SHAPES["2d"]

    def prepare(self) -> None:
        self.picture = Picture(self.rig, self.shape)
        self.image, (_, _, self.origin, self.region) = self.picture.image, self.shape
        self.box = self.picture.box(self.origin, self.region)

    @property
    def pitches(self) -> tuple[int, int]:
        """The row and slice pitch of the host's memory, both with padding."""
        if self.shape.type == "IMAGE1D_ARRAY":  # its rows are slices
            return 32, 32
        return 32, 32 * 5 if self.shape.size[2] > 1 else 0

    def host_box(self, memory: Bytes) -> Bytes:
        return Layout(ORIGIN, 32, 32 * 5).box(memory, in_bytes(self.region))


class ReadImage(OnImage):
    told = "READ_IMAGE"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        self.host_box(wanted := self.rig.random(512))[:] = self.box
        where, target = (self.origin, self.region, *self.pitches), self.receiver(wanted, self.host_box)
        return self.cl.clEnqueueReadImage(queue, self.image, self.blocking, *where, target, after)


class WriteImage(OnImage):
    told = "WRITE_IMAGE"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        where, source = (self.origin, self.region, *self.pitches), self.rig.random(512)
        with self.changing(self.picture):
            self.box[:] = self.host_box(source)
        return self.cl.clEnqueueWriteImage(queue, self.image, self.blocking, *where, source, after)


class FillImage(OnImage):
    told = "FILL_IMAGE"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        with self.changing(self.picture):
            self.box[:] = np.resize(colour := self.rig.random(4), self.box.shape)
        return self.cl.clEnqueueFillImage(
            queue, self.image, colour.astype(np.uint32).tobytes(), self.origin, self.region, after
        )


class CopyImage(OnImage):
    told = "COPY_IMAGE"
    source_shape: Shape | None = None

    def prepare(self) -> None:
        super().prepare()
        self.source = Picture(self.rig, self.source_shape or self.shape)

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        width, height, depth = map(min, self.region, self.source.shape.region)
        start, region = (1, 0, 0), (width, height, depth)
        with self.changing(self.picture):
            self.picture.box(self.origin, region)[:] = self.source.box(start, region)
        return self.cl.clEnqueueCopyImage(
            queue, self.source.image, self.image, start, self.origin, region, after
        )


class WithBuffer(OnImage):
    def prepare(self) -> None:
        super().prepare()
        self.block = Block(self.rig)
        self.packed = self.block.part[START:][: self.box.size].reshape(self.box.shape)


class ImageToBuffer(WithBuffer):
    told = "COPY_IMAGE_TO_BUFFER"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        with self.changing(self.block):
            self.packed[:] = self.box
        return self.cl.clEnqueueCopyImageToBuffer(
            queue, self.image, self.block.buffer, self.origin, self.region, START, after
        )


class BufferToImage(WithBuffer):
    told = "COPY_BUFFER_TO_IMAGE"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        with self.changing(self.picture):
            self.box[:] = self.packed
        return self.cl.clEnqueueCopyBufferToImage(
            queue, self.block.buffer, self.image, START, self.origin, self.region, after
        )


class MapImage(OnImage):
    told = "MAP_IMAGE"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        mapped, _, _, event = self.cl.clEnqueueMapImage(
            queue, self.image, self.blocking, CL.MAP_READ, self.origin, self.region, after
        )
        self.shows(mapped, self.box)
        return event


class UnmapImage(OnImage):
    told = "unmap"

    def prepare(self) -> None:
        super().prepare()
        self.mapped, *_ = self.cl.clEnqueueMapImage(
            self.picture.queue, self.image, True, CL.MAP_WRITE, self.origin, self.region, []
        )

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        self.mapped[:] = self.box[:] = self.rig.random(self.box.size).reshape(self.box.shape)
        self.data.expect(self.picture.name, self.picture.contents, None, self.picture.model)
        return self.cl.clEnqueueUnmapMemObject(queue, self.image, self.mapped, after)


def shaped(kind: type[OnImage], shape: str, source: str | None = None) -> type[OnImage]:
    return variant(kind, shape=SHAPES[shape], source_shape=SHAPES[source or shape])


KINDS: dict[str, type[OnImage]] = {
    "read_image": ReadImage,
    "write_image": WriteImage,
    "copy_image": CopyImage,
    "fill_image": FillImage,
    "image_to_buffer": ImageToBuffer,
    "buffer_to_image": BufferToImage,
    "map_image": MapImage,
    "unmap_image": UnmapImage,
}
for _name, _kind in KINDS.items():
    command(_name)(_kind)
for _name in ("read_image", "write_image", "copy_image", "image_to_buffer", "buffer_to_image"):
    command(f"{_name}_3d")(shaped(KINDS[_name], "3d"))
command("copy_image_2d_to_3d")(shaped(CopyImage, "3d", "2d"))
command("copy_image_3d_to_2d")(shaped(CopyImage, "2d", "3d"))


@check(
    "driver.image.read_and_write_region",
    "A read or a write moves the pixels of its region and no others, at the host's pitches.",
    cite("clEnqueueReadImage"),
    forms=list(SHAPES),
)
def read_and_write_region(rig: Rig, shape: str) -> None:
    for kind in (ReadImage, WriteImage):
        run_alone(rig, shaped(kind, shape))


@check(
    "driver.image.fill_region",
    "A fill gives its colour to the pixels of its region and no others.",
    cite("clEnqueueFillImage"),
    forms=list(SHAPES),
)
def fill_region(rig: Rig, shape: str) -> None:
    run_alone(rig, shaped(FillImage, shape))


@check(
    "driver.image.copy_region",
    "A copy between two images moves the pixels of its region and no others.",
    cite("clEnqueueCopyImage"),
    forms={**{shape: (shape, shape) for shape in SHAPES}, "2d_to_3d": ("3d", "2d"), "3d_to_2d": ("2d", "3d")},
)
def copy_region(rig: Rig, shapes: tuple[str, str]) -> None:
    run_alone(rig, shaped(CopyImage, *shapes))


@check(
    "driver.image.copy_with_buffer",
    "A copy to or from a buffer packs the pixels of its region, from the buffer's offset on.",
    cite("clEnqueueCopyImageToBuffer", "clEnqueueCopyBufferToImage"),
    forms=list(SHAPES),
)
def copy_with_buffer(rig: Rig, shape: str) -> None:
    for kind in (ImageToBuffer, BufferToImage):
        run_alone(rig, shaped(kind, shape))


@check(
    "driver.image.map_region",
    "A map shows its region at the pitches that it returns, and an unmap stores what the host wrote there.",
    cite("clEnqueueMapImage"),
    forms=list(SHAPES),
)
def map_region(rig: Rig, shape: str) -> None:
    for kind in (MapImage, UnmapImage):
        run_alone(rig, shaped(kind, shape))


@check(
    "driver.image.flat_map_has_no_slice_pitch",
    "The map of an image with one or two dimensions returns the slice pitch 0.",
    cite("clEnqueueMapImage"),
    forms=["1d", "2d"],
)
def flat_map_has_no_slice_pitch(rig: Rig, name: str) -> None:
    picture = Picture(rig, shape := SHAPES[name])
    _, _, slice_pitch, _ = picture.cl.clEnqueueMapImage(
        rig.queue(), picture.image, True, CL.MAP_READ, shape.origin, shape.region, []
    )
    expect(slice_pitch == 0, "the slice pitch 0", f"it is {slice_pitch}")


INVERT = """
kernel void invert(read_only image2d_t source, write_only image2d_t target) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imageui(target, at, 255u - read_imageui(source, at));
}"""


@check(
    "driver.image.kernel_between_transfers",
    "A kernel sees the pixels of a write that it waits for, and a read that waits for it sees its own.",
    cite("Execution Model, prerequisites of a command"),
)
def kernel_between_transfers(rig: Rig) -> None:
    source, target = (Picture(rig, SHAPES["2d"]) for _ in range(2))
    cl, size, pixels = source.cl, source.shape.size, rig.random(source.model.size)
    kernel = cl.clCreateKernel(rig.keep(rig.session.build(INVERT, ())), "invert")
    for index, picture in enumerate((source, target)):
        cl.clSetKernelArg(kernel, index, picture.image)
    seen, gate = pixels.copy(), rig.gate()
    written = cl.clEnqueueWriteImage(rig.queue(), source.image, False, ORIGIN, size, 0, 0, pixels, [gate])
    inverted = cl.clEnqueueNDRangeKernel(rig.queue(), kernel, 2, None, size[:2], (1, 1), [written])
    read = cl.clEnqueueReadImage(rig.queue(), target.image, False, ORIGIN, size, 0, 0, seen, [inverted])
    gate.expect_holds(inverted, read)
    gate.open()
    rig.wait(read)
    expect_equal(seen, ~pixels, "the pixels that were read")
