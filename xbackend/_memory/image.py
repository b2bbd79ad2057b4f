"""An image's memory: one of the driver's images, or a header and pixels in a buffer."""

from __future__ import annotations

import numbers
from math import prod
from typing import Any

from .._base.errors import ArgumentError
from .._base.values import as_dtype, as_integers
from ..plugin import ImageFormat
from .image_layout import CHANNEL_TYPES
from .region import Region, Shape, Storage


class ImageMemory:
    """A native image is tracked as if its pixels lay packed in bytes, so its regions are a buffer's."""

    def __init__(
        self, storage: Storage, start: int, shape: Shape, format: ImageFormat, access: str = "rw"
    ) -> None:
        """`access` is what kernels may do with it."""
        self.shape, self.format, self.access = shape, format, access
        self.pixel_bytes: int = format.channels * format.dtype.itemsize
        self.channel_axis: Shape = (format.channels,) if format.channels > 1 else ()
        nbytes = prod(shape) * self.pixel_bytes
        self.pixels = Region(storage, start, shape + self.channel_axis, format.dtype, nbytes)
        self.is_native = storage.image is not None


def as_image_shape(shape: Any) -> Shape:
    lengths = as_integers(shape, "an image's shape", 1)
    if not 1 <= len(lengths) <= 3:
        raise ArgumentError(f"an image has 1 to 3 dimensions besides its channels, not the shape {lengths}")
    return lengths


def as_format(dtype: Any, channels: Any, normalized: Any) -> ImageFormat:
    element = as_dtype(dtype)
    if not isinstance(channels, numbers.Integral) or channels not in (1, 2, 4):
        raise ArgumentError(f"an image has 1, 2 or 4 channels, not {channels!r}")
    if not element.isnative or (element.str[1:], False) not in CHANNEL_TYPES:
        raise ArgumentError(
            f"an image can't hold {element}; it holds float32, float16, or integers of 8, 16 or 32 bits"
        )
    if (element.str[1:], bool(normalized)) not in CHANNEL_TYPES:
        raise ArgumentError(f"only integers of 8 or 16 bits can be normalized, not {element}")
    return ImageFormat(element, int(channels), bool(normalized))


def spell(format: ImageFormat) -> str:
    channels = f"{format.channels} channels of " if format.channels > 1 else ""
    return f"{channels}{'normalized ' if format.normalized else ''}{format.dtype}"


def read_as(format: ImageFormat) -> str:
    """The suffix of the built-in functions that suit a format."""
    return "f" if format.normalized or format.dtype.kind == "f" else "i" if format.dtype.kind == "i" else "ui"


def box_of(region: Region) -> tuple[Shape, Shape]:
    """The origin and the extent, in OpenCL order, of a region of a native image that is not empty."""
    image = region.storage.image
    assert image is not None
    size, format = image
    if region.nbytes == region.storage.nbytes:
        return (0,) * len(size), size
    pixel_bytes: int = format.channels * format.dtype.itemsize
    first, last = region.start // pixel_bytes, (region.stop - 1) // pixel_bytes
    origin, extent = [], []
    for length in size:
        origin.append(first % length)
        extent.append(last % length - first % length + 1)
        first, last = first // length, last // length
    return tuple(origin), tuple(extent)
