"""Images and samplers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from xbackend import ArgumentError, Unsupported
from xbackend.plugin import Bytes, ForeignImage, Handle, ImageFormat, Images, Size

from ._capi import OpenDevice, translated

_KINDS = {1: cl.mem_object_type.IMAGE1D, 2: cl.mem_object_type.IMAGE2D, 3: cl.mem_object_type.IMAGE3D}
_ORDERS = {cl.channel_order.R: 1, cl.channel_order.RG: 2, cl.channel_order.RGBA: 4}
_TYPES = {
    cl.channel_type.FLOAT: ("f4", False),
    cl.channel_type.HALF_FLOAT: ("f2", False),
    cl.channel_type.UNORM_INT8: ("u1", True),
    cl.channel_type.UNORM_INT16: ("u2", True),
    cl.channel_type.SNORM_INT8: ("i1", True),
    cl.channel_type.SNORM_INT16: ("i2", True),
    cl.channel_type.UNSIGNED_INT8: ("u1", False),
    cl.channel_type.UNSIGNED_INT16: ("u2", False),
    cl.channel_type.UNSIGNED_INT32: ("u4", False),
    cl.channel_type.SIGNED_INT8: ("i1", False),
    cl.channel_type.SIGNED_INT16: ("i2", False),
    cl.channel_type.SIGNED_INT32: ("i4", False),
}
_FORMATS = {
    (order, type_): ImageFormat(np.dtype(code), channels, normalized)
    for order, channels in _ORDERS.items()
    for type_, (code, normalized) in _TYPES.items()
}
_CODES = {format: codes for codes, format in _FORMATS.items()}
_ACCESS: dict[int, str] = {cl.mem_flags.READ_ONLY: "r", cl.mem_flags.WRITE_ONLY: "w"}

# Private, but the public `enqueue_copy` refuses images of one dimension.
_binding: Any = cl._cl


class OpenCLImages(Images):
    def __init__(self, session: OpenDevice, nickname: str) -> None:
        self._session, self._is_pocl = session, nickname == "pocl"

    @functools.cached_property
    def _image_support(self) -> dict[int, tuple[Size, set[ImageFormat | None]]]:
        """By number of dimensions: the largest size, and the formats."""
        device, flags = self._session.device, cl.mem_flags.READ_WRITE
        limits = (
            (device.image2d_max_width,),
            (device.image2d_max_width, device.image2d_max_height),
            (device.image3d_max_width, device.image3d_max_height, device.image3d_max_depth),
        )
        return {
            ndim: (
                limit,
                set(map(_translate, cl.get_supported_image_formats(self._session.context, flags, kind))),
            )
            for (ndim, kind), limit in zip(_KINDS.items(), limits, strict=True)
        }

    @translated
    def supports_image(self, size: Size, format: ImageFormat) -> bool:
        if format.dtype == np.float16 and self._is_pocl:
            return False  # it lists them, but its kernels read and write nonsense
        limit, formats = self._image_support[len(size)]
        return format in formats and all(n <= most for n, most in zip(size, limit, strict=True))

    @translated
    def create_image(self, size: Size, format: ImageFormat) -> Handle:
        return cl.create_image(
            self._session.context, cl.mem_flags.READ_WRITE, cl.ImageFormat(*_CODES[format]), size
        )

    @translated
    def create_sampler(self, normalized: bool, addressing: str, filter: str) -> Handle:
        modes = getattr(cl.addressing_mode, addressing.upper()), getattr(cl.filter_mode, filter.upper())
        return cl.Sampler(self._session.context, normalized, *modes)

    @translated
    def write_image(
        self,
        queue: Handle,
        image: Handle,
        origin: Size,
        region: Size,
        source: Bytes,
        wait_for: Sequence[Handle],
    ) -> Handle:
        return _binding._enqueue_write_image(queue, image, origin, region, source, 0, 0, wait_for, False)

    @translated
    def read_image(
        self,
        queue: Handle,
        image: Handle,
        origin: Size,
        region: Size,
        target: Bytes,
        wait_for: Sequence[Handle],
    ) -> Handle:
        return _binding._enqueue_read_image(queue, image, origin, region, target, 0, 0, wait_for, False)

    @translated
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
        return _binding._enqueue_copy_image(
            queue, source, target, source_origin, target_origin, region, wait_for
        )

    @translated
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
        return _binding._enqueue_copy_buffer_to_image(queue, memory, image, offset, origin, region, wait_for)

    @translated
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
        return _binding._enqueue_copy_image_to_buffer(queue, image, memory, origin, region, offset, wait_for)

    @translated
    def fill_image(
        self,
        queue: Handle,
        image: Handle,
        origin: Size,
        region: Size,
        color: bytes,
        wait_for: Sequence[Handle],
    ) -> Handle:
        return _binding.enqueue_fill_image(queue, image, color, origin, region, wait_for)

    @translated
    def adopt_image(self, native: object) -> ForeignImage | None:
        if not isinstance(native, cl.Image):
            return None
        image: Any = native
        if image.context != self._session.context:
            raise ArgumentError(
                "this pyopencl image belongs to another context; start from xb.wrap(its queue)"
            )
        ndim = next((ndim for ndim, kind in _KINDS.items() if kind == image.type), None)
        if ndim is None:
            kind = _binding.mem_object_type.to_string(image.type)
            raise Unsupported(f"an {kind} can't be wrapped; only an IMAGE1D, IMAGE2D or IMAGE3D can")
        if image.associated_memobject is not None:
            raise Unsupported("an image that shares another object's memory can't be wrapped")
        if (format := _translate(image.format)) is None:
            raise Unsupported(f"{image.format} can't be wrapped; only R, RG and RGBA of whole bytes can")
        access = _ACCESS.get(image.flags & sum(_ACCESS), "rw")
        size = (image.width, image.height, image.depth)[:ndim]
        return ForeignImage(cl.Image.from_int_ptr(image.int_ptr), size, format, access)


def _translate(format: Any) -> ImageFormat | None:
    return _FORMATS.get((format.channel_order, format.channel_data_type))
