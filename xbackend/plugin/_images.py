"""The optional group of a session's methods for images and samplers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._records import Bytes, Handle, Size


class ImageFormat(NamedTuple):
    """What one pixel holds."""

    dtype: np.dtype[Any]
    """Of a channel: float32, float16, or an integer of 8, 16 or 32 bits."""
    channels: int
    """1, 2 or 4: red, green, blue and alpha, as far as they go."""
    normalized: bool
    """Kernels see these integers, of 8 or 16 bits, as floats up to 1."""


class ForeignImage(NamedTuple):
    """An image of the binding, translated for the core."""

    handle: Handle
    """Equal for the same image."""
    size: Size
    format: ImageFormat
    access: str = "rw"
    """What kernels may do with it: "r", "w" or "rw"."""


class Images(ABC):
    """Native images. Without them, the core keeps images in buffers.

    Sizes, origins and regions are in pixels and in OpenCL order, with one number for each dimension of the
    image. In an array or a buffer, a region's pixels lie packed, and a buffer's offset is a multiple of
    the pixel's size. Images and samplers go to `Kernel.launch` as arguments, and images to `Session.free`.
    """

    @abstractmethod
    def supports_image(self, size: Size, format: ImageFormat) -> bool:
        """Whether `create_image` takes this size and format."""

    @abstractmethod
    def create_image(self, size: Size, format: ImageFormat) -> Handle:
        """Allocate an image that kernels may read or write."""

    @abstractmethod
    def create_sampler(self, normalized: bool, addressing: str, filter: str) -> Handle:
        """The arguments are those of `xbackend.Sampler`."""

    @abstractmethod
    def write_image(
        self,
        queue: Handle,
        image: Handle,
        origin: Size,
        region: Size,
        source: Bytes,
        wait_for: Sequence[Handle],
    ) -> Handle:
        """Copy from the host. The caller keeps the event alive, as for `write`."""

    @abstractmethod
    def read_image(
        self,
        queue: Handle,
        image: Handle,
        origin: Size,
        region: Size,
        target: Bytes,
        wait_for: Sequence[Handle],
    ) -> Handle:
        """Copy to the host. The caller keeps the event alive, as for `read`."""

    @abstractmethod
    def copy_image(
        self,
        queue: Handle,
        target: Handle,
        target_origin: Size,
        source: Handle,
        source_origin: Size,
        region: Size,
        wait_for: Sequence[Handle],
    ) -> Handle:
        """Copy between regions that don't overlap, of images with one format and number of dimensions."""

    @abstractmethod
    def copy_to_image(
        self,
        queue: Handle,
        image: Handle,
        origin: Size,
        region: Size,
        memory: Handle,
        offset: int,
        wait_for: Sequence[Handle],
    ) -> Handle:
        """Copy from device memory."""

    @abstractmethod
    def copy_from_image(
        self,
        queue: Handle,
        image: Handle,
        origin: Size,
        region: Size,
        memory: Handle,
        offset: int,
        wait_for: Sequence[Handle],
    ) -> Handle:
        """Copy to device memory."""

    @abstractmethod
    def fill_image(
        self,
        queue: Handle,
        image: Handle,
        origin: Size,
        region: Size,
        color: bytes,
        wait_for: Sequence[Handle],
    ) -> Handle:
        """`color` is the `float4`, `int4` or `uint4` that a kernel would write."""

    def adopt_image(self, native: object) -> ForeignImage | None:
        """Translate one of the binding's images. Return None if it isn't one."""
        return None
