"""Maps, and copies of rows with gaps between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from xbackend.plugin import Bytes, Handle, Maps, Rects

from ._capi import translate, translated

MAP_FLAGS: dict[str, Any] = {
    "r": cl.map_flags.READ,
    "w": cl.map_flags.WRITE_INVALIDATE_REGION,
    "rw": cl.map_flags.READ | cl.map_flags.WRITE,
}
_BYTE = np.dtype(np.uint8)
_binding: Any = cl._cl


class OpenCLMaps(Maps):
    def map(
        self, queue: Handle, memory: Handle, offset: int, nbytes: int, mode: str, wait_for: Sequence[Handle]
    ) -> tuple[Bytes, Handle]:
        try:
            mapped: tuple[Bytes, Handle] = _binding.enqueue_map_buffer(
                queue, memory, MAP_FLAGS[mode], offset, nbytes, _BYTE, "C", None, wait_for or None, False
            )
        except cl.Error as error:
            raise translate(error) from None
        return mapped

    def unmap(self, queue: Handle, memory: Handle, array: Bytes, wait_for: Sequence[Handle]) -> Handle:
        mapping: Any = array.base
        try:
            return mapping.release(queue, wait_for or None)
        except cl.Error as error:
            raise translate(error) from None


class OpenCLRects(Rects):
    @translated
    def copy_rect(
        self,
        queue: Handle,
        target: Handle,
        target_layout: tuple[int, int, int],
        source: Handle,
        source_layout: tuple[int, int, int],
        size: tuple[int, int, int],
        wait_for: Sequence[Handle],
    ) -> Handle:
        origins, pitches = (
            (_origin(source_layout), _origin(target_layout)),
            (source_layout[1:], target_layout[1:]),
        )
        return _binding._enqueue_copy_buffer_rect(queue, source, target, *origins, size, *pitches, wait_for)

    @translated
    def write_rect(
        self,
        queue: Handle,
        memory: Handle,
        layout: tuple[int, int, int],
        source: Bytes,
        size: tuple[int, int, int],
        wait_for: Sequence[Handle],
    ) -> Handle:
        return _binding._enqueue_write_buffer_rect(
            queue, memory, source, _origin(layout), (0, 0, 0), size, layout[1:], None, wait_for, False
        )

    @translated
    def read_rect(
        self,
        queue: Handle,
        memory: Handle,
        layout: tuple[int, int, int],
        target: Bytes,
        size: tuple[int, int, int],
        wait_for: Sequence[Handle],
    ) -> Handle:
        return _binding._enqueue_read_buffer_rect(
            queue, memory, target, _origin(layout), (0, 0, 0), size, layout[1:], None, wait_for, False
        )


def _origin(layout: tuple[int, int, int]) -> tuple[int, int, int]:
    """Split an offset into column, row and slice. Some drivers refuse a column beyond the row's pitch."""
    slices, rest = divmod(layout[0], layout[2])
    return rest % layout[1], rest // layout[1], slices
