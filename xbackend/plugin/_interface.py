"""The classes that a plugin implements, and the records that it returns."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from .._base.errors import Unsupported
from ._bug_reports import BugReports
from ._checks import OwnChecks
from ._contents import ContentMethods
from ._exchange import ExchangeMethods
from ._images import ImageMethods
from ._logs import LogMethods
from ._offsets import OffsetMethods

INTERFACE_VERSION = 1

# What `Session.status` returns. A negative number is the driver's code for a failed command.
COMPLETE, RUNNING, SUBMITTED, QUEUED = range(4)

Handle: TypeAlias = Any
"""A plugin's own object for a queue, memory, event or program; never None. Dropping it releases it."""
Bytes: TypeAlias = "np.ndarray[Any, np.dtype[np.uint8]]"
"""A contiguous, one-dimensional uint8 array."""
Size: TypeAlias = tuple[int, ...]
"""One to three positive numbers in OpenCL order: `size[0]` is `get_global_size(0)`."""


class Capability(enum.StrEnum):
    """What a device can do natively. The core supplies or avoids what is missing."""

    OPENCL_C = "opencl_c"
    """`build` compiles OpenCL C."""
    SPIRV = "spirv"
    """`build_spirv` works."""
    BINARIES = "binaries"
    """`binary` and `build_binary` work, and loading a binary is faster than building again."""
    OUT_OF_ORDER = "out_of_order"
    PROFILING = "profiling"
    USER_EVENTS = "user_events"
    CALLBACKS = "callbacks"
    HOST_TASKS = "host_tasks"
    """User events and callbacks are tasks of a runtime, which holds back what waits for them itself."""
    FAILED_STATUS = "failed_status"
    """`status` is negative for a command that the driver aborted."""
    MAP = "map"
    """`map` and `unmap` work on any memory."""
    SHARED_MEMORY = "shared_memory"
    """`allocate_shared` works."""
    UNIFIED_MEMORY = "unified_memory"
    """The device works in the host's memory, so pinning and staging gain nothing."""
    THREADS = "threads"
    """Calls may come from several threads at once. Without it, the core makes one call at a time."""
    WAIT_HELPS = "wait_helps"
    """The driver leaves one core free for the thread in `wait`, and runs work-groups on that thread."""
    EXACT_ALLOCATIONS = "exact_allocations"
    """The driver reports accesses outside an allocation, so the core neither rounds sizes up nor reuses."""
    ALLOCATE_FROM = "allocate_from"
    """`allocate_from` works. For a few bytes, it and dropping the memory cost less than a `write`."""
    GLOBAL_OFFSET = "global_offset"
    """`launch_at` works."""
    RECT_COPIES = "rect_copies"
    """`copy_rect` works."""
    IMAGES = "images"
    """The methods for images and samplers work."""
    FP64 = "fp64"
    FP16 = "fp16"


class DeviceInfo(NamedTuple):
    """A device as its plugin describes it."""

    handle: Handle
    name: str
    platform: str
    platform_version: str
    driver_version: str
    kind: str
    """"cpu", "gpu" or "accelerator"."""
    memory: int
    max_alloc: int
    local_memory: int
    max_local_size: int
    max_local_shape: Size
    capabilities: frozenset[Capability]
    view_alignment: int = 1
    """`Session.view` takes only offsets that are multiples of this."""
    nickname: str = ""
    """A word of the platform's name or version, for a readable selector."""
    problem: str = ""
    """Why the device can't be used, though it is listed."""
    array_protocols: tuple[str, ...] = ()
    """Attributes, such as `__cuda_array_interface__`, that buffers get from `Session.memory_attribute`."""
    max_global_size: int = (1 << 63) - 1
    """The most work-items in one launch."""
    compute_units: int = 1
    extensions: tuple[str, ...] = ()


class Finding(NamedTuple):
    """A line of `xbackend doctor`: something searched or found, or a problem and what mends it."""

    text: str
    problem: bool = False
    remedy: str = ""


class Foreign(NamedTuple):
    """An object of the binding, translated for the core."""

    kind: Literal["queue", "memory", "event"]
    handle: Handle
    offset: int = 0
    nbytes: int = 0
    shape: tuple[int, ...] | None = None
    dtype: np.dtype[Any] | None = None
    pending: Sequence[Handle] = ()
    """For memory: events of the commands that may still be using it."""
    out_of_order: bool = False
    profiling: bool = False
    user_event: bool = False
    """For an event: the host sets it, so no command may wait for it in the driver."""
    read_only: bool = False
    """For memory: its owner forbids writing to it."""


class EventOrigin(NamedTuple):
    """What the driver says about where an event came from."""

    command: str
    """The name of the method that makes such events: "launch", "copy", "user_event" and so on."""
    queue: Handle | None
    context: object
    """Compares equal to what `Session.export` gives for "context"."""


class Kernel(ABC):
    """A compiled kernel with arguments of its own, used by one thread at a time.

    An argument keeps its value until it is set again. `launch` captures all of them.
    """

    max_local_size: int

    @abstractmethod
    def set_memory(self, index: int, memory: Handle | None) -> None:
        """Set a pointer argument. None is NULL."""

    @abstractmethod
    def set_value(self, index: int, data: bytes) -> None:
        """Set a scalar, vector or struct argument from its bytes."""

    @abstractmethod
    def set_local(self, index: int, nbytes: int) -> None:
        """Set the size of a `local` pointer argument."""

    @abstractmethod
    def launch(
        self, queue: Handle, global_size: Size, local_size: Size | None, wait_for: Sequence[Handle]
    ) -> Handle:
        """Enqueue the kernel and return its event."""


class Session(ContentMethods, ExchangeMethods, ImageMethods, LogMethods, OffsetMethods, ABC):
    """An open device.

    Offsets and sizes are in bytes, in bounds, and sizes are never zero. A command returns its event
    without waiting, and starts after the events in `wait_for`. Until it has ended, the caller keeps its
    queue, memory, host array and kernel alive, and also the event of a `read` or `write`.

    Failures are raised as `DriverError`, `OutOfMemory`, `BuildError` or `Unsupported`. A call that can
    take long releases the GIL.
    """

    # Memory

    @abstractmethod
    def allocate(self, nbytes: int) -> Handle:
        """Allocate device memory."""

    def allocate_pinned(self, nbytes: int) -> tuple[Handle, Bytes]:
        """Allocate host memory for fast transfers. The array is valid while the handle is."""
        array = np.empty(nbytes, np.uint8)
        return array, array

    def allocate_shared(self, nbytes: int) -> tuple[Handle, Bytes]:
        """Allocate device memory that is also the returned array, which is valid while the handle is.

        With `Capability.MAP`, the host touches the array only between `map` and `unmap`.
        """
        raise Unsupported("this device has no memory that the host can address")

    @abstractmethod
    def view(self, memory: Handle, offset: int, nbytes: int) -> Handle:
        """Return part of an allocation, for `Kernel.set_memory`."""

    def free(self, memory: Handle) -> None:
        """Release an idle allocation now, though references to its handle remain. May block."""

    # Commands

    @abstractmethod
    def create_queue(self, *, out_of_order: bool = False, profiling: bool = False) -> Handle: ...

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
    def marker(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        """An event that ends after `wait_for` or, if that is empty, after the queue's earlier commands."""

    @abstractmethod
    def barrier(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        """A marker that also holds back the queue's later commands."""

    def map(
        self, queue: Handle, memory: Handle, offset: int, nbytes: int, mode: str, wait_for: Sequence[Handle]
    ) -> tuple[Bytes, Handle]:
        """Return an array and the event after which it is valid. `mode` is "r", "w" or "rw"."""
        raise Unsupported("this device has no native maps")

    def unmap(self, queue: Handle, memory: Handle, array: Bytes, wait_for: Sequence[Handle]) -> Handle:
        """End the map that returned `array`."""
        raise Unsupported("this device has no native maps")

    # Progress

    @abstractmethod
    def flush(self, queue: Handle) -> None:
        """Start the queue's commands, so that they end with no further call."""

    @abstractmethod
    def finish(self, queue: Handle) -> None:
        """Block until the queue's commands have ended."""

    @abstractmethod
    def wait(self, events: Sequence[Handle]) -> None:
        """Block until the events have ended. Raise `DriverError` if the driver reports a failure."""

    @abstractmethod
    def status(self, event: Handle) -> int:
        """Return `QUEUED`, `SUBMITTED`, `RUNNING`, `COMPLETE` or a negative code, without blocking."""

    def profile(self, event: Handle) -> Mapping[str, int]:
        """Device times in ns of a complete command: "start", "end", and "queued" and "submit" if known."""
        raise Unsupported("this device has no profiling")

    # Programs

    def build(self, source: str, options: Sequence[str]) -> Handle:
        """Compile OpenCL C. `BuildError.log` has the compiler's output, where the binding gives it."""
        raise Unsupported("this device does not compile OpenCL C")

    def build_spirv(self, module: bytes, options: Sequence[str]) -> Handle:
        raise Unsupported("this device does not take SPIR-V")

    def binary(self, program: Handle) -> bytes:
        """Return what `build_binary` needs to load the program in another process."""
        raise Unsupported("this device gives no program binaries")

    def build_binary(self, binary: bytes, options: Sequence[str]) -> Handle:
        raise Unsupported("this device takes no program binaries")

    @abstractmethod
    def kernel(self, program: Handle, name: str) -> Kernel:
        """Return a new kernel object, which keeps its program alive."""

    # Native features that only the conformance suite uses

    def user_event(self) -> Handle:
        raise Unsupported("this backend has no native user events")

    def set_user_event(self, event: Handle, status: int) -> None:
        """Set a user event to `COMPLETE` or a negative code."""
        raise Unsupported("this backend has no native user events")

    def set_callback(self, event: Handle, status: int, callback: Callable[[Handle, int], None]) -> None:
        """Register with the driver for `status`. Pass on each of its calls, on its thread, unfiltered."""
        raise Unsupported("this backend has no native callbacks")

    def event_origin(self, event: Handle) -> EventOrigin:
        raise Unsupported("this backend's events don't tell their command, queue or context")

    # Interop

    def adopt(self, native: object) -> Foreign | None:
        """Translate one of the binding's objects; None if it isn't one."""
        return None

    def export(self, kind: str, handle: Handle, offset: int = 0, nbytes: int = 0) -> object:
        """Return the binding's object for a "context" (no handle), "queue", "memory" range or "event"."""
        raise Unsupported("this backend offers no native objects")

    def memory_attribute(
        self, name: str, memory: Handle, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> object:
        """Return the value of one of the device's `array_protocols`; None if it is not offered."""
        return None

    def close(self) -> None:
        """Stop any threads of the plugin's own. Every command has ended; memory handles may live on."""


class Backend(OwnChecks, BugReports, ABC):
    """What an `xbackend.backends` entry point names. Creating one loads no driver."""

    interface_version: ClassVar[int]
    """The number that `INTERFACE_VERSION` had when the plugin was written."""

    @abstractmethod
    def devices(self) -> Sequence[DeviceInfo]:
        """List the devices in a stable order. Raise `BackendUnavailable` if the binding is missing."""

    @abstractmethod
    def open(self, device: DeviceInfo) -> Session: ...

    def diagnose(self) -> Sequence[Finding]:
        """Say what was searched, and why devices may be missing. It must load no driver in this process."""
        return ()

    def driver_environment(self, library: str) -> Mapping[str, str | None]:
        """Variables (None unsets) under which a new process sees that driver's devices and no others."""
        raise Unsupported("this backend can't be pointed at a driver library")

    def adopt(self, native: object) -> tuple[DeviceInfo, Session, Foreign | None] | None:
        """Open a session on the binding's context or queue, and translate the queue. None if neither."""
        return None
