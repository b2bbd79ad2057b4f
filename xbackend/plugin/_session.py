"""The two classes that do a plugin's work: an open device, and a kernel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .._base.errors import Unsupported
from ._groups import Binaries, DLPack, Graphs, HostHelp, Interop, Maps, NativeEvents, Rects
from ._images import Images
from ._records import Bytes, Handle, Size
from ._translator import Translator


class Kernel(ABC):
    """A compiled kernel, which one thread uses at a time."""

    max_local_size: int
    """The most work-items in a work-group of this kernel."""
    preferred_local_multiple: int = 1
    """Work-groups run best when their size is a multiple of this."""

    @abstractmethod
    def launch(
        self,
        queue: Handle,
        arguments: list[Any],
        global_size: Size,
        local_size: Size | None,
        global_offset: Size | None,
        wait_for: Sequence[Handle],
    ) -> Handle:
        """Enqueue the kernel and return its event.

        `arguments` has an item for each parameter: `bytes` for a scalar, vector or struct, a `LocalMemory`,
        the handle of memory, an image or a sampler, or None for a null pointer. `global_offset` is None
        unless the device has that capability.

        The caller never changes a list that it has passed, and may pass the same list again. So a plugin may
        compare with the last list and set only what has changed, provided that it stays right when
        `KeyboardInterrupt` is raised anywhere in this call.
        """


class Session(ABC):
    """An open device.

    Offsets and sizes are in bytes, in bounds, and sizes are never zero. A command returns its event
    without waiting, and starts after the events in `wait_for`. Until it has ended, the caller keeps its
    queue, memory, host array and kernel alive, and also the event of a `read` or `write`.

    Failures are raised as `DriverError`, `OutOfMemory`, `BuildError` or `Unsupported`. A call that can
    take long releases the GIL.
    """

    # The optional groups. A session that has one sets the attribute before `Backend.open` returns.

    images: Images | None = None
    maps: Maps | None = None
    rects: Rects | None = None
    graphs: Graphs | None = None
    binaries: Binaries | None = None
    interop: Interop | None = None
    dlpack: DLPack | None = None
    host_help: HostHelp | None = None
    native_events: NativeEvents | None = None

    # Memory

    @abstractmethod
    def allocate(self, nbytes: int) -> Handle:
        """Allocate device memory."""

    def allocate_from(self, source: Bytes) -> Handle:
        """Allocate device memory that holds a copy of these bytes on return."""
        raise Unsupported("this device fills memory only by commands")

    def allocate_pinned(self, nbytes: int) -> tuple[Handle, Bytes]:
        """Allocate host memory for fast transfers. The array is valid while the handle is."""
        array = np.empty(nbytes, np.uint8)
        return array, array

    def allocate_shared(self, nbytes: int) -> tuple[Handle, Bytes]:
        """Allocate device memory that is also the returned array, which is valid while the handle is.

        If the session has `maps`, the host touches the array only between `map` and `unmap`.
        """
        raise Unsupported("this device has no memory that the host can address")

    @abstractmethod
    def view(self, memory: Handle, offset: int, nbytes: int) -> Handle:
        """Return part of an allocation, for use as a kernel's argument."""

    def free(self, memory: Handle) -> None:
        """Release an idle allocation now, though references to its handle remain. May block."""

    # Commands

    @abstractmethod
    def create_queue(self, *, out_of_order: bool = False, profiling: bool = False) -> Handle:
        """Return a new queue. An option is true only if the device has the capability of that name."""

    @abstractmethod
    def write(
        self, queue: Handle, memory: Handle, offset: int, source: Bytes, wait_for: Sequence[Handle]
    ) -> Handle:
        """Copy from the host."""

    @abstractmethod
    def read(
        self, queue: Handle, memory: Handle, offset: int, target: Bytes, wait_for: Sequence[Handle]
    ) -> Handle:
        """Copy to the host."""

    @abstractmethod
    def copy(
        self,
        queue: Handle,
        target: Handle,
        target_offset: int,
        source: Handle,
        source_offset: int,
        nbytes: int,
        wait_for: Sequence[Handle],
    ) -> Handle:
        """Copy between two ranges of device memory that don't overlap."""

    @abstractmethod
    def fill(
        self,
        queue: Handle,
        memory: Handle,
        offset: int,
        nbytes: int,
        pattern: bytes,
        wait_for: Sequence[Handle],
    ) -> Handle:
        """Repeat a pattern of 1, 2, 4, 8 or 16 bytes. Its length divides `offset` and `nbytes`."""

    @abstractmethod
    def barrier(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        """Return an event that ends after `wait_for` or, if that is empty, the queue's earlier commands.

        The queue's later commands start after it.
        """

    def marker(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        """Return the same event as `barrier`, which need not hold back later commands."""
        return self.barrier(queue, wait_for)

    def reaches(self, other: Session) -> bool:
        """Whether `copy` takes the other session's memory as its source. If not, the core uses the host."""
        return False

    # Progress

    def flush(self, queue: Handle) -> None:
        """Start the queue's commands, so that they end with no further call."""

    def finish(self, queue: Handle) -> None:
        """Block until the queue's commands have ended."""
        end = self.marker(queue, ())
        self.flush(queue)
        self.wait([end])

    @abstractmethod
    def wait(self, events: Sequence[Handle]) -> None:
        """Block until the events have ended. Raise `DriverError` if the driver reports a failure."""

    @abstractmethod
    def status(self, event: Handle) -> int:
        """Return `QUEUED`, `SUBMITTED`, `RUNNING`, `COMPLETE` or a negative code, without blocking."""

    def explain(self, status: int) -> str:
        """Return what a negative status means, for the message of the command's failure."""
        return ""

    def profile(self, event: Handle) -> Mapping[str, int]:
        """Return a complete command's times in ns: "start", "end", and "queued" and "submit" if known."""
        raise Unsupported("this device has no profiling")

    # Programs

    def build(self, source: str, options: Sequence[str]) -> Handle:
        """Compile OpenCL C. `BuildError.log` has the compiler's output, where the binding gives it."""
        raise Unsupported("this device does not compile OpenCL C")

    def build_spirv(self, module: bytes, options: Sequence[str]) -> Handle:
        """Build a SPIR-V module."""
        raise Unsupported("this device does not take SPIR-V")

    def translator(self, extensions: Collection[str]) -> Translator:
        """Return what makes SPIR-V of OpenCL C, with these extensions, if the device takes only SPIR-V.

        If there is none, raise `Unsupported` with what to install.
        """
        raise Unsupported("this backend has no translator")

    def build_log(self, program: Handle) -> str:
        """Return what the compiler said while `build` or `build_spirv` made this program."""
        return ""

    @abstractmethod
    def kernel(self, program: Handle, name: str) -> Kernel:
        """Return a new kernel object, which keeps its program alive."""

    def close(self) -> None:
        """Stop any threads of the plugin's own. Every command has ended; memory handles may live on.

        It may be called more than once.
        """
