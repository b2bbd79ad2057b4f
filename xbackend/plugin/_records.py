"""The values that pass between the core and a plugin."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

INTERFACE_VERSION = 2

# What `Session.status` returns. A negative number is the driver's code for a failed command.
COMPLETE, RUNNING, SUBMITTED, QUEUED = range(4)

Handle: TypeAlias = Any
"""A plugin's own object for a queue, memory, event or program; never None. Dropping it releases it."""
Bytes: TypeAlias = "np.ndarray[Any, np.dtype[np.uint8]]"
"""A contiguous, one-dimensional uint8 array."""
Size: TypeAlias = tuple[int, ...]
"""One to three positive numbers in OpenCL order: `size[0]` is `get_global_size(0)`."""


class LocalMemory(NamedTuple):
    """The argument for a kernel's `local` pointer."""

    nbytes: int


class Capability(enum.StrEnum):
    """What a device can do natively. The core supplies or avoids what is missing."""

    OPENCL_C = "opencl_c"
    """`Session.build` compiles OpenCL C."""
    SPIRV = "spirv"
    """`Session.build_spirv` works."""
    OUT_OF_ORDER = "out_of_order"
    PROFILING = "profiling"
    FAILED_STATUS = "failed_status"
    """`Session.status` is negative for a command that the driver aborted."""
    FAILURE_IS_FINAL = "failure_is_final"
    """After an aborted command, no command that follows it completes. So the core polls only a few events."""
    SHARED_MEMORY = "shared_memory"
    """`Session.allocate_shared` works."""
    UNIFIED_MEMORY = "unified_memory"
    """The device works in the host's memory, so pinning and staging gain nothing."""
    THREADS = "threads"
    """Calls may come from several threads at once. Without it, the core makes one call at a time."""
    EXACT_ALLOCATIONS = "exact_allocations"
    """The driver reports accesses outside an allocation, so the core neither rounds sizes up nor reuses."""
    ALLOCATE_FROM = "allocate_from"
    """`Session.allocate_from` works. For a few bytes, it and dropping the memory cost less than a `write`."""
    GLOBAL_OFFSET = "global_offset"
    """`Kernel.launch` takes a global offset. Without it, the core rewrites the kernel."""
    FP64 = "fp64"
    FP16 = "fp16"

    # These tell users and the conformance suite, which choose a device before they open it, about a group
    # that its sessions will have. The core asks the session.
    IMAGES = "images"
    MAP = "map"
    BINARIES = "binaries"
    USER_EVENTS = "user_events"
    CALLBACKS = "callbacks"


class Fault(enum.StrEnum):
    """A known fault of a driver, which the core keeps kernels clear of."""

    NEGATION_AT_BARRIER = "negation_at_barrier"
    """A negated float loses its value at a barrier. The core writes negations in another way."""
    IMAGE_TYPEDEF = "image_typedef"
    """An image or sampler parameter is misread if its type is a typedef. The core samples in software."""
    BORDER_ALPHA = "border_alpha"
    """The border of an image with no alpha channel has alpha 0, not 1. The core samples in software."""
    LOWERED_ALIGNMENT = "lowered_alignment"
    """A typedef doesn't lower the alignment that a pointer parameter needs. The core refuses such views."""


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
    """Attributes, such as `__cuda_array_interface__`, that buffers get from `Interop.memory_attribute`."""
    max_global_size: int = (1 << 63) - 1
    """The most work-items in one launch."""
    compute_units: int = 1
    extensions: tuple[str, ...] = ()
    sub_group_sizes: tuple[int, ...] = ()
    """The sizes that a kernel's sub-groups can have. It is empty if there are none, or no fixed sizes."""
    faults: frozenset[Fault] = frozenset()
    macro_prefixes: tuple[str, ...] = ()
    """How the names of the compiler's own macros start, other than with `_`, `CL_`, `CLK_` or lower case."""
    max_offset_end: int = 1 << 31
    """The most that a global offset and a size add up to in `launch`. Some drivers keep only 32 bits."""
    max_loop_iterations: int = (1 << 63) - 1
    """The most iterations that one work-item's loops make in all, after which the driver cuts them short."""


class Finding(NamedTuple):
    """A line of `xbackend doctor`: something searched or found, or a problem and its remedy."""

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
    is_addressed: bool = False
    """For memory: `offset` is its address in this process, so it is ordered with whatever else is there."""


class Sharing(NamedTuple):
    """The terms on which memory is handed to a binding."""

    queue: Handle | None
    """The queue that the binding's object carries. It is None unless `Interop.memory_has_queue`."""
    read_only: bool
    owner: object
    """An object that the binding's object must keep alive, if the driver doesn't count its references."""


class EventOrigin(NamedTuple):
    """What the driver says about where an event came from."""

    command: str
    """The name of the method that makes such events: "launch", "copy", "user_event" and so on."""
    queue: Handle | None
    context: object
    """Compares equal to what `Interop.export` gives for "context"."""
