"""The optional method of a session for memory that has its contents from the start."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._base.errors import Unsupported

if TYPE_CHECKING:
    from ._interface import Bytes, Handle


class ContentMethods:
    def allocate_from(self, source: Bytes) -> Handle:
        """For `Capability.ALLOCATE_FROM`: as `allocate`, with a copy of the bytes in it on return."""
        raise Unsupported("this device fills memory only by commands")
