"""The calls that a program is translated into: those of a plugin's session, or of a driver's own API."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from xbackend.plugin import Capability, DeviceInfo, Size

from ..record.steps import Callback, Host, Noise, Ref, Term
from .memory import Mapping, Memory, Region
from .program import NewQueue
from .script import Script

PINNED_BYTES = 1 << 20
PIXELS = [(4, 1), (1, 1), (2, 1), (1, 2), (4, 2), (1, 4), (2, 4), (4, 4)]
USER_EVENT_FEATURES = frozenset(["user_event", "set_user_event", "late_user_event", "no_pause"])


class Offer(NamedTuple):
    """What a device can do. The worker finds it out, and the generator keeps within it."""

    native: bool
    """Whether programs call OpenCL's C API. If not, they call the plugin's session."""
    features: frozenset[str]
    alignment: int
    """Of a sub-buffer's offset."""
    max_bytes: int
    max_pattern: int
    pixels: dict[str, list[tuple[int, int]]]
    """For each kind of image, the pixels that it can have."""
    version: tuple[int, ...] = ()
    """Of OpenCL, if programs call it."""


def common_features(device: DeviceInfo, pixels: dict[str, list[tuple[int, int]]]) -> set[str]:
    """Return the features that follow from a device's description, whichever calls are used."""
    has = device.capabilities.__contains__
    has_kernels = has(Capability.OPENCL_C) or has(Capability.SPIRV)
    groups = {
        "write read copy fill marker barrier flush finish wait poll status pause pinned overwrite": True,
        "queues loop large wait_list long_wait_list needed_first same_memory": True,
        "release_event release_queue release_memory": True,
        "launch spin sub_buffer kernel_values change_arguments release_kernel": has_kernels,
        "grid local_memory constant null_pointer": has_kernels,
        "global_offset": has(Capability.GLOBAL_OFFSET),
        "out_of_order": has(Capability.OUT_OF_ORDER),
        "profiling": has(Capability.PROFILING),
        "threads": has(Capability.THREADS),
        # A driver with no threads runs commands inside a flush, which an unset user event would block.
        " ".join(USER_EVENT_FEATURES): has(Capability.USER_EVENTS) and has(Capability.THREADS),
        **{f"image {kind}": bool(formats) for kind, formats in pixels.items()},
    }
    return {name for names, present in groups.items() if present for name in names.split()}


class Enqueue(NamedTuple):
    """What every command is given."""

    queue: Ref
    wait_for: list[Ref]
    event: Ref | None
    blocking: bool = False
    transient: bool = False


class Api(ABC):
    """Each method adds to the script the calls for one thing. The arguments are valid."""

    retains: bool
    """Whether the driver keeps a released queue, kernel or buffer until its commands have ended."""
    complete: Term
    """The status of a command that has ended well."""

    def __init__(self, script: Script, offer: Offer) -> None:
        self.script, self.offer = script, offer

    @abstractmethod
    def create_queue(self, spec: NewQueue) -> Ref: ...

    @abstractmethod
    def create_memory(self, memory: Memory, contents: Host | None) -> None:
        """Set the memory's `handle` and `host`. The kinds that take a host pointer get `contents`."""

    @abstractmethod
    def pinned(self) -> Host:
        """Return `PINNED_BYTES` of host memory that the driver allocated."""

    @abstractmethod
    def release(self, kind: str, handle: Ref) -> None:
        """Release a "queue", an "event" or a "kernel"."""

    @abstractmethod
    def release_memory(self, memory: Memory) -> None: ...

    @abstractmethod
    def transfer(self, kind: str, how: Enqueue, device: Region, host: Region, block: Host) -> None:
        """Enqueue a "write", "read", "write_rect" or "read_rect". `host` is a region of `block`."""

    @abstractmethod
    def copy(self, kind: str, how: Enqueue, target: Region, source: Region) -> None:
        """Enqueue a "copy" or a "copy_rect"."""

    @abstractmethod
    def fill(self, how: Enqueue, target: Region, pattern: Noise | bytes) -> None:
        """For an image, the pattern is a colour."""

    @abstractmethod
    def map(self, how: Enqueue, region: Region, mode: str) -> Host:
        """Return the mapped bytes. An image's rows count as packed, whatever pitches the driver gives."""

    @abstractmethod
    def unmap(self, how: Enqueue, mapping: Mapping) -> None: ...

    @abstractmethod
    def marker(self, kind: str, how: Enqueue) -> None:
        """Enqueue a "marker" or a "barrier"."""

    @abstractmethod
    def create_kernel(self, source: str) -> Ref: ...

    @abstractmethod
    def sampler(self) -> Ref: ...

    @abstractmethod
    def set_argument(self, kernel: Ref, index: int, value: Term, transient: bool) -> None:
        """The value is bytes, `Noise`, a size of local memory, a `Memory`, a sampler or None."""

    @abstractmethod
    def launch(
        self, how: Enqueue, kernel: Ref, size: Size, local: Size | None, offset: Size | None
    ) -> None: ...

    @abstractmethod
    def on_queue(self, kind: str, queue: Ref) -> None:
        """Call "flush" or "finish"."""

    @abstractmethod
    def wait(self, events: Sequence[Ref]) -> None: ...

    @abstractmethod
    def status(self, event: Ref) -> int:
        """Return the number of the call that asks for it."""

    @abstractmethod
    def user_event(self) -> Ref: ...

    @abstractmethod
    def set_user_event(self, event: Ref) -> None: ...

    # These are called only if the offer has the feature of that name.

    def migrate(self, how: Enqueue, memory: Memory, to_host: bool) -> None:
        raise NotImplementedError

    def enqueue_free(self, how: Enqueue, memory: Memory) -> None:
        raise NotImplementedError

    def clone_kernel(self, kernel: Ref) -> Ref:
        raise NotImplementedError

    def callback(self, event: Ref) -> Callback:
        raise NotImplementedError

    def retain(self, kind: str, handle: Ref) -> None:
        """Add a reference to a "queue", an "event" or a "mem", and release it again."""
        raise NotImplementedError
