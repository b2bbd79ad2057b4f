"""Buffers, images and shared virtual memory, each with a numpy model of what it should hold."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xbackend.plugin import Bytes
from xbackend_conformance.authoring import Buffer, Rig, expect_equal, setting_up, unsupported

from ...opencl._calls import CL, ImageDesc, ImageFormat, OpenCL, Region

Triple: TypeAlias = tuple[int, int, int]

SETUP = "driver.setup.initial_contents"

NBYTES = 1024
PIXEL = 4
ORIGIN = (0, 0, 0)


def require_version(rig: Rig, major: int, minor: int) -> None:
    stated = rig.device.platform_version.split()[1]
    if tuple(map(int, stated.split("."))) < (major, minor):
        unsupported(f"this needs OpenCL {major}.{minor}, and the platform has {stated}")


class Layout(NamedTuple):
    """Where a box lies in linear memory. A pitch of 0 means tightly packed."""

    origin: Triple = ORIGIN
    row_pitch: int = 0
    slice_pitch: int = 0

    def box(self, memory: Bytes, region: Triple) -> Bytes:
        row = self.row_pitch or region[0]
        strides = self.slice_pitch or row * region[1], row, 1
        return np.ndarray(region[::-1], np.uint8, memory, int(np.dot(self.origin[::-1], strides)), strides)


class Modelled:
    """Memory that starts with random bytes."""

    name: str

    def __init__(self, rig: Rig, nbytes: int) -> None:
        self.rig, self.cl, self.queue, self.model = (
            rig,
            OpenCL(rig),
            rig.queue(for_setup=True),
            rig.random(nbytes),
        )

    def contents(self) -> Bytes:
        """Read all of it, through a queue that no check holds back."""
        target = np.zeros_like(self.model)
        self._read(target)
        return target

    def verify(self) -> None:
        expect_equal(self.contents(), self.model, self.name)

    def _verify_setup(self, kind: str) -> None:
        """If new memory doesn't read back right, a check can't tell what its own command did to it."""
        with setting_up(f"{SETUP}[{kind}]"):
            self._read(seen := np.zeros_like(self.model)).release()  # an event may keep its memory alive
            self.queue.finish()  # whether a blocking read blocks is another check's question
            expect_equal(seen, self.model, self.name)

    def _read(self, target: Bytes) -> Any:
        """Read all of the memory, and return the event."""
        raise NotImplementedError


class Block(Modelled):
    """`buffer` is a whole buffer or a sub-buffer in the middle of one, and `part` is its model."""

    def __init__(self, rig: Rig, *, sub: bool = False) -> None:
        self.margin = max(rig.device.view_alignment, NBYTES) if sub else 0
        super().__init__(rig, NBYTES + 2 * self.margin)
        flags, size = CL.MEM_READ_WRITE | CL.MEM_COPY_HOST_PTR, self.model.size
        self.whole = Buffer(self.cl.clCreateBuffer(self.cl.context, flags, size, self.model.copy()), size)
        self.name = "the parent buffer" if sub else "the buffer"
        self.buffer, self.part = self.sub_buffer(self.margin) if sub else (self.whole, self.model)
        self._verify_setup("buffer")

    def sub_buffer(self, origin: int) -> tuple[Buffer, Bytes]:
        handle = self.cl.clCreateSubBuffer(
            self.whole, 0, CL.BUFFER_CREATE_TYPE_REGION, Region(origin, NBYTES)
        )
        return Buffer(handle, NBYTES), self.model[origin:][:NBYTES]

    def _read(self, target: Bytes) -> Any:
        return self.cl.clEnqueueReadBuffer(self.queue, self.whole, True, 0, target.size, target, [])


class Shape(NamedTuple):
    """A type of image, with a box inside it that touches no edge."""

    type: str
    size: Triple
    origin: Triple
    region: Triple


SHAPES = {
    "1d": Shape("IMAGE1D", (16, 1, 1), (3, 0, 0), (5, 1, 1)),
    "2d": Shape("IMAGE2D", (16, 8, 1), (3, 2, 0), (5, 3, 1)),
    "3d": Shape("IMAGE3D", (16, 8, 4), (3, 2, 1), (5, 3, 2)),
    "1d_array": Shape("IMAGE1D_ARRAY", (16, 8, 1), (3, 2, 0), (5, 3, 1)),
    "2d_array": Shape("IMAGE2D_ARRAY", (16, 8, 4), (3, 2, 1), (5, 3, 2)),
}


class Picture(Modelled):
    """An image of four unsigned bytes to the pixel, a format that every device with images has."""

    name = "the image"

    def __init__(self, rig: Rig, shape: Shape) -> None:
        super().__init__(rig, math.prod(shape.size) * PIXEL)
        cl, self.shape, (width, height, depth) = self.cl, shape, shape.size
        if not cl.clGetDeviceInfo(cl.device, CL.DEVICE_IMAGE_SUPPORT):
            unsupported("the device has no images")
        sizes: dict[str, Any] = {
            "IMAGE1D": {},
            "IMAGE2D": {"height": height},
            "IMAGE3D": {"height": height, "depth": depth},
            "IMAGE1D_ARRAY": {"array_size": height},
            "IMAGE2D_ARRAY": {"height": height, "array_size": depth},
        }[shape.type]
        self.image = cl.clCreateImage(
            cl.context,
            CL.MEM_READ_WRITE | CL.MEM_COPY_HOST_PTR,
            ImageFormat(CL.RGBA, CL.UNSIGNED_INT8),
            ImageDesc(getattr(CL, f"MEM_OBJECT_{shape.type}"), width, **sizes),
            self.model.copy(),
        )
        self._verify_setup("image")

    def box(self, origin: Triple, region: Triple) -> Bytes:
        """Return the model's bytes for those pixels."""
        width, height, _ = in_bytes(self.shape.size)
        return Layout(in_bytes(origin), width, width * height).box(self.model, in_bytes(region))

    def _read(self, target: Bytes) -> Any:
        return self.cl.clEnqueueReadImage(
            self.queue, self.image, True, ORIGIN, self.shape.size, 0, 0, target, []
        )


def in_bytes(pixels: Triple) -> Triple:
    return pixels[0] * PIXEL, pixels[1], pixels[2]


class Shared(Modelled):
    """An allocation of shared virtual memory."""

    name = "the shared virtual memory"

    def __init__(self, rig: Rig, *, fine: bool = False) -> None:
        super().__init__(rig, NBYTES)
        cl, grain = self.cl, "FINE" if fine else "COARSE"
        require_version(rig, 2, 0)
        offered = int(cl.clGetDeviceInfo(cl.device, CL.DEVICE_SVM_CAPABILITIES))
        if not offered & getattr(CL, f"DEVICE_SVM_{grain}_GRAIN_BUFFER"):
            unsupported(f"the device has no {grain.lower()}-grained shared virtual memory")
        flags = CL.MEM_READ_WRITE | CL.MEM_SVM_FINE_GRAIN_BUFFER if fine else CL.MEM_READ_WRITE
        self.array: Bytes = cl.clSVMAlloc(cl.context, flags, NBYTES, 0)
        cl.clEnqueueSVMMemcpy(self.queue, True, self.array, self.model.copy(), NBYTES, [])
        self._verify_setup("svm")

    def _read(self, target: Bytes) -> Any:
        return self.cl.clEnqueueSVMMemcpy(self.queue, True, target, self.array, NBYTES, [])
