"""Makes images, and lowers the copies and fills that touch a native one.

A software image's regions are those of a buffer, and need nothing here. Whatever the driver can't do to a
native one in a single command goes through a temporary buffer.
"""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.errors import ArgumentError, Unsupported
from .._base.placeholder import Placeholder
from .._base.values import describe, scalar_bytes
from .._devices.image_support import software_is_forced
from .._engine import Call, Operation
from .._memory import image_layout, views
from .._memory.allocator import Allocator
from .._memory.image import ImageMemory, box_of, read_as, spell
from .._memory.region import Region, Shape, accessing
from ..plugin import Handle, ImageFormat
from . import host
from .fills import OpenFill
from .sampler import Sampler
from .sequences import sequence

if TYPE_CHECKING:
    from .transfers import Transfers


class ImageTransfers:
    def __init__(self, transfers: Transfers, owner: object, allocator: Allocator) -> None:
        engine = transfers.engine
        self._transfers, self._engine, self._owner, self._allocator = transfers, engine, owner, allocator
        self._native: Any = engine.session.images
        self.has_native = self._native is not None
        self.prefers_software = software_is_forced() or not self.has_native
        self._samplers: dict[Sampler, Handle] = {}

    def forget(self) -> None:
        self._samplers.clear()

    # Making

    def native(self, shape: Shape, format: ImageFormat) -> ImageMemory | None:
        """None if it has to be kept in software."""
        engine, size = self._engine, shape[::-1]
        if self.prefers_software or not engine.call(self._native.supports_image, size, format):
            return None
        nbytes = prod(shape) * format.channels * format.dtype.itemsize
        storage = self._allocator.allocate_image(
            nbytes, functools.partial(self._native.create_image, size, format)
        )
        storage.owner, storage.image = self._owner, (size, format)
        return ImageMemory(storage, 0, shape, format)

    def software(self, shape: Shape, format: ImageFormat) -> tuple[ImageMemory, Operation]:
        """The operation writes its header."""
        transfers, values, header = self._transfers, prod(shape) * format.channels, image_layout.HEADER_BYTES
        if values > image_layout.MOST_ELEMENTS:
            raise Unsupported(
                f"the driver has no image of the shape {shape} with {spell(format)}, and one that is kept in "
                f"software holds fewer than 2**31 values"
            )
        words = -(-values * format.dtype.itemsize // 4)  # kernels read whole ones
        whole = transfers.allocate((header + 4 * words,), np.dtype(np.uint8), False, False)
        operation = transfers.fill_bytes(whole.as_bytes(0, header), image_layout.header(shape[::-1], format))
        return ImageMemory(whole.storage, header, shape, format), operation

    def sampler(self, sampler: Sampler) -> Handle:
        if sampler not in self._samplers:
            modes = sampler.normalized, sampler.addressing, sampler.filter
            self._samplers[sampler] = self._engine.call(self._native.create_sampler, *modes)
        return self._samplers[sampler]

    # Copies. No region is empty.

    def upload(self, region: Region, array: Any, private: bool) -> Operation:
        if not self._is_direct(array):
            packed = self._transfers.temporary(region)
            steps = [self._transfers.upload(packed, array, private), self.copy(region, packed)]
            return sequence("an upload", steps, region.nbytes)
        operation = _command("an upload", self._native.write_image, region, data := host.as_bytes(array))
        operation.reads = [] if private else [host.dense_span(array, data)]
        return accessing(operation, None, region)

    def download(self, array: Any, region: Region, private: bool) -> Operation:
        if not self._is_direct(array):
            packed = self._transfers.temporary(region)
            steps = [self.copy(packed, region), self._transfers.download(array, packed, private)]
            return sequence("a download", steps, region.nbytes)
        operation = _command("a download", self._native.read_image, region, data := host.as_bytes(array))
        operation.writes = [] if private else [host.dense_span(array, data)]
        return accessing(operation, region, None)

    def _is_direct(self, array: Any) -> bool:
        """A discrete device's driver may wait, when it is given pageable memory."""
        return array.flags.c_contiguous and (not self._transfers.staging.is_discrete or host.is_pinned(array))

    def copy(self, target: Region, source: Region) -> Operation:
        operation = self._direct_copy(target, source)
        if operation is None:
            between, copy = self._transfers.temporary(source), self._transfers.device_copy
            return sequence("a copy", [copy(between, source), copy(target, between)], source.nbytes)
        operation.keeps_event = False
        return accessing(operation, source, target)

    def _direct_copy(self, target: Region, source: Region) -> Operation | None:
        to, of = target.storage.image, source.storage.image
        if to is None or of is None:
            image, buffer = (source, target) if to is None else (target, source)
            format: Any = (to or of)[1]  # type: ignore[index]
            if buffer.pattern is not None or buffer.start % (format.channels * format.dtype.itemsize):
                return None
            move = self._native.copy_from_image if to is None else self._native.copy_to_image
            return _command("a copy", move, image, buffer.storage.block.handle, buffer.start)
        (there, extent), (here, same_extent) = box_of(target), box_of(source)
        if to[1] != of[1] or extent != same_extent:
            return None
        if target.storage.memory is source.storage.memory and all(
            abs(a - b) < length for a, b, length in zip(there, here, extent, strict=True)
        ):
            return None
        arguments = target.storage.block.handle, there, source.storage.block.handle, here, extent
        return _sized(Call("a copy", self._native.copy_image, arguments), source)

    # Fills, of either kind of image

    def fill(self, image: ImageMemory, region: Region, value: object) -> Operation:
        if isinstance(value, Placeholder):
            return OpenFill(functools.partial(self.fill, image, region), region, value)
        transfers, format = self._transfers, image.format
        pixel = _pixel(format, value)
        if not region.nbytes:
            return transfers.nothing("a fill", 0)
        if not image.is_native:
            whole_pixels = views.reinterpreted(region, np.dtype(f"V{image.pixel_bytes}"))
            return transfers.fill_bytes(whole_pixels, pixel.tobytes())
        color = _color(format, pixel)
        if color is None:
            packed = transfers.temporary(region)
            steps = [transfers.fill_bytes(packed, pixel.tobytes()), self.copy(region, packed)]
            return sequence("a fill", steps, region.nbytes)
        operation = _command("a fill", self._native.fill_image, region, color)
        operation.keeps_event = False
        return accessing(operation, None, region)


def _command(label: str, method: Callable[..., Handle], region: Region, *rest: object) -> Operation:
    origin, extent = box_of(region)
    return _sized(Call(label, method, (region.storage.block.handle, origin, extent, *rest)), region)


def _sized(call: Call, region: Region) -> Operation:
    call.nbytes = region.nbytes
    return call


def _pixel(format: ImageFormat, value: Any) -> Any:
    """An array of what each channel stores."""
    is_sequence = isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim == 1)
    values = list(value) if is_sequence else [value] * format.channels
    try:
        if len(values) != format.channels:
            raise ValueError(f"it has {format.channels} channel{'s' if format.channels > 1 else ''}")
        if format.normalized and any(isinstance(each, (float, np.floating)) for each in values):
            values = [_unnormalized(format.dtype, each) for each in values]
        return np.frombuffer(b"".join([scalar_bytes(each, format.dtype) for each in values]), format.dtype)
    except ValueError as error:
        raise ArgumentError(
            f"can't fill an image of {spell(format)} with {describe(value)}: {error}"
        ) from None


def _unnormalized(dtype: Any, value: Any) -> int:
    low = -1 if dtype.kind == "i" else 0
    if not isinstance(value, numbers.Real) or not low <= float(value) <= 1:
        raise ValueError(f"floats are what a kernel sees, in the range {low} to 1")
    return round(float(value) * int(np.iinfo(dtype).max))


def _color(format: ImageFormat, pixel: Any) -> bytes | None:
    """What a kernel would write to store a pixel. None for the least integer, which no float becomes."""
    color = np.zeros(4, {"f": "f4", "i": "i4", "ui": "u4"}[read_as(format)])
    color[: format.channels] = pixel / np.iinfo(format.dtype).max if format.normalized else pixel
    return None if format.normalized and color.min() < -1 else color.tobytes()
