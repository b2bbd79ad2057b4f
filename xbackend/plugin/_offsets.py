"""The optional methods of a session for launches and copies that start elsewhere, or leave gaps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._base.errors import Unsupported

if TYPE_CHECKING:
    from ._interface import Bytes, Handle, Kernel, Session, Size


class OffsetMethods:
    def launch_at(
        self,
        queue: Handle,
        kernel: Kernel,
        global_offset: Size,
        global_size: Size,
        local_size: Size | None,
        wait_for: Sequence[Handle],
    ) -> Handle:
        """For `Capability.GLOBAL_OFFSET`: as `Kernel.launch`. Without it, the core rewrites the kernel."""
        raise Unsupported("this device has no global offsets")

    def reaches(self, other: Session) -> bool:
        """Whether `copy` takes the other session's memory as its source. If not, the core uses the host."""
        return False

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
        """For `Capability.RECT_COPIES`: copy rows. Without it, the core uses a kernel.

        `size` is the bytes in a row, the rows in a slice, and the slices. A layout is the offset, the pitch
        of rows and the pitch of slices, which is a multiple of the other. All are in bytes.
        Within one allocation, the pitches are equal and the two sides have no column in common.
        """
        raise Unsupported("this device has no rectangular copies")

    def write_rect(
        self,
        queue: Handle,
        memory: Handle,
        layout: tuple[int, int, int],
        source: Bytes,
        size: tuple[int, int, int],
        wait_for: Sequence[Handle],
    ) -> Handle:
        """For `Capability.RECT_COPIES`: as `write`, with rows as in `copy_rect`. The host's have no gaps."""
        raise Unsupported("this device has no rectangular copies")

    def read_rect(
        self,
        queue: Handle,
        memory: Handle,
        layout: tuple[int, int, int],
        target: Bytes,
        size: tuple[int, int, int],
        wait_for: Sequence[Handle],
    ) -> Handle:
        """For `Capability.RECT_COPIES`: as `read`, with rows as in `copy_rect`. The host's have no gaps."""
        raise Unsupported("this device has no rectangular copies")
