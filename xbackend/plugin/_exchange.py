"""The optional methods of a session for sharing memory with array libraries."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._interface import Foreign, Handle


class ExchangeMethods:
    """A DLPack device is a pair of its type and its number, and `(1, 0)` is the host."""

    def for_export(self, memory: Handle, queue: Handle, read_only: bool, owner: object) -> Handle:
        """The handle to give `export` and `memory_attribute`, where the binding's memory carries a queue.

        What they return for it carries this queue, tells `read_only`, and keeps `owner` alive.
        """
        return memory

    def dlpack_device(self) -> tuple[int, int] | None:
        """The device under which consumers can use the session's memory. With None they get host memory."""
        return None

    def dlpack_stream(self) -> object | None:
        """The binding's queue on which libraries use the session's memory, unless told another."""
        return None

    def dlpack_address(self, memory: Handle, offset: int, device: tuple[int, int]) -> int | None:
        """The address at which that device may use the memory, with no map or copy. None if it may not."""
        return None

    def dlpack_memory(self, device: tuple[int, int], address: int, nbytes: int) -> Foreign | None:
        """Adopt a tensor's memory. None if it can't be used where it is.

        Unless it is the host's, it is ready only for what is enqueued on `dlpack_stream` next.
        """
        return None
