"""The optional groups of a session's methods, apart from images.

Each group is an attribute of `Session`, which is None if the session lacks it. The rules in `Session`'s
docstring hold here too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base.errors import Unsupported
from ._records import Bytes, EventOrigin, Foreign, Handle, Sharing


class Maps(ABC):
    """Native maps, which work on any memory. Without them, the core maps by copying."""

    @abstractmethod
    def map(
        self, queue: Handle, memory: Handle, offset: int, nbytes: int, mode: str, wait_for: Sequence[Handle]
    ) -> tuple[Bytes, Handle]:
        """Return an array and the event after which it is valid. `mode` is "r", "w" or "rw"."""

    @abstractmethod
    def unmap(self, queue: Handle, memory: Handle, array: Bytes, wait_for: Sequence[Handle]) -> Handle:
        """End the map that returned `array`."""


class Rects(ABC):
    """Copies of rows with gaps between them. Without them, the core copies strided views with a kernel."""

    @abstractmethod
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
        """Copy rows between two ranges of device memory.

        `size` is the bytes in a row, the rows in a slice, and the slices. A layout is the offset, the pitch
        of rows and the pitch of slices, which is a multiple of the other. All are in bytes.
        Within one allocation, the pitches are equal and the two sides have no column in common.
        """

    @abstractmethod
    def write_rect(
        self,
        queue: Handle,
        memory: Handle,
        layout: tuple[int, int, int],
        source: Bytes,
        size: tuple[int, int, int],
        wait_for: Sequence[Handle],
    ) -> Handle:
        """Copy from the host, as `write` does. The host's rows have no gaps between them."""

    @abstractmethod
    def read_rect(
        self,
        queue: Handle,
        memory: Handle,
        layout: tuple[int, int, int],
        target: Bytes,
        size: tuple[int, int, int],
        wait_for: Sequence[Handle],
    ) -> Handle:
        """Copy to the host, as `read` does. The host's rows have no gaps between them."""


class Graphs(ABC):
    """Native graphs, which run many commands for the cost of one. Without them, a replay sends each."""

    @abstractmethod
    def create_graph(self) -> Handle:
        """Return an empty graph, which `Kernel.launch`, `copy` and `fill` take in place of a queue.

        Such a call has no wait list, and runs nothing. It adds a node after the last one and returns that,
        or raises `Unsupported` if a graph can't hold the command.
        """

    @abstractmethod
    def instantiate_graph(self, graph: Handle) -> None:
        """Make a graph ready to launch. No node is added afterwards.

        From now on, a launch may be made again with its node in place of a queue, and with other scalars.
        That runs nothing either, but sets the scalars for the graph's later launches.
        """

    @abstractmethod
    def launch_graph(self, queue: Handle, graph: Handle, wait_for: Sequence[Handle]) -> Handle:
        """Run the nodes in order. The caller keeps the graph, and the kernels and memory of its nodes."""


class Binaries(ABC):
    """Program binaries, for a driver that loads one faster than it builds. The core caches them on disk."""

    @abstractmethod
    def binary(self, program: Handle) -> bytes:
        """Return what `build_binary` needs to load the program in another process."""

    @abstractmethod
    def build_binary(self, binary: bytes, options: Sequence[str]) -> Handle:
        """Load a program that was built with these options."""


class Interop(ABC):
    """Exchanges queues, memory and events with code that calls the binding itself."""

    memory_has_queue = False
    """Whether the binding's memory objects carry the queue on which their users work."""

    @abstractmethod
    def adopt(self, native: object) -> Foreign | None:
        """Translate one of the binding's objects. Return None if it isn't one."""

    @abstractmethod
    def export(
        self, kind: str, handle: Handle, offset: int = 0, nbytes: int = 0, sharing: Sharing | None = None
    ) -> object:
        """Return the binding's object for a "context" (no handle), "queue", "event", "image" or "memory".

        The last three arguments are for memory.
        """

    def memory_attribute(
        self,
        name: str,
        memory: Handle,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        sharing: Sharing | None = None,
    ) -> object:
        """Return the value of one of the device's `array_protocols`, or None if this memory has none."""
        return None

    def why_no_gates(self) -> str:
        """Return "" if `gate` can be used now. The core needs it to hold a command in a shared queue."""
        return "this backend has no event that the host can complete"

    def gate(self) -> tuple[Handle, Callable[[], object]]:
        """Return an event for a barrier to wait for, and a function that completes it and never blocks.

        While the user's thread waits behind that barrier, other queues must go on taking commands.
        """
        raise Unsupported(self.why_no_gates())


class DLPack(ABC):
    """Shares memory with array libraries in place. Without it, DLPack goes through a copy on the host.

    A DLPack device is a pair of its type and its number, and `(1, 0)` is the host. A session with this group
    has `Interop` too.
    """

    orders_all_queues = False
    """Whether a barrier in the queue of `dlpack_stream` orders the work of every queue, whoever made it.

    That queue is then shared whenever memory crosses, and reading one of `array_protocols` doesn't wait.
    Memory that was handed out returns to the pool, so all that `Interop` exports must keep `Sharing.owner`.
    """

    def dlpack_device(self) -> tuple[int, int] | None:
        """Return the device under which consumers can use the memory. With None they get host memory."""
        return None

    def dlpack_stream(self) -> object | None:
        """Return the `stream` on which libraries use the session's memory, unless told another."""
        return None

    def dlpack_queue(self, stream: object) -> object:
        """Return what `Interop.adopt` takes for a `stream` of DLPack's."""
        return stream

    @abstractmethod
    def dlpack_address(self, memory: Handle, offset: int, device: tuple[int, int]) -> int | None:
        """Return the address at which that device may use the memory with no map or copy, if there is one."""

    @abstractmethod
    def dlpack_memory(self, device: tuple[int, int], address: int, nbytes: int) -> Foreign | None:
        """Adopt a tensor's memory. Return None if it can't be used where it is.

        Unless it is the host's, the memory is ready only for what is enqueued on `dlpack_stream` next.
        """


class HostHelp(ABC):
    """For a driver that leaves a core free for a waiting thread, and runs work-groups on that thread.

    The core waits by polling, so such a driver would lose that core without this group.
    """

    @abstractmethod
    def assist(self, queue: Handle) -> None:
        """Someone is waiting for this queue, so park a thread of the plugin's in the driver. Never block.

        The thread stays until the queue is empty, and `Session.close` waits for it. So the core passes no
        queue that native code can fill.
        """

    @abstractmethod
    def wait(self, event: Handle) -> bool:
        """Wait in the driver, on the calling thread, for an event of an in-order queue, and return True.

        Return False at once if that is not safe now. A failure is raised as by `Session.wait`.
        """


class NativeEvents(ABC):
    """The driver's own user events and callbacks. The core has its own, so only the suite uses these."""

    are_host_tasks = False
    """Whether they are tasks of a runtime, which itself holds back the commands that wait for them."""
    are_stream_operations = False
    """Whether they are operations in a stream.

    Then an unset user event may stall any call or queue, and a callback may not call the driver.
    """

    @abstractmethod
    def user_event(self) -> Handle:
        """Return a new event that only `set_user_event` ends."""

    @abstractmethod
    def set_user_event(self, event: Handle, status: int) -> None:
        """Set a user event to `COMPLETE` or a negative code."""

    def set_callback(self, event: Handle, status: int, callback: Callable[[Handle, int], None]) -> None:
        """Register with the driver for `status`. Pass on each of its calls, on its thread, unfiltered."""
        raise Unsupported("this backend has no native callbacks")

    def event_origin(self, event: Handle) -> EventOrigin:
        """Ask the driver where an event came from."""
        raise Unsupported("this backend's events don't tell their command, queue or context")
