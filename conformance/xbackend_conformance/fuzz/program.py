"""What a random program consists of, and the features by which programs are told apart.

A program says what to do, and `translate` adds whatever that needs to be valid. So any part of a program is
a program too, which is what reducing one relies on. The default of each field is its simplest value.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

Triple: TypeAlias = tuple[int, int, int]
"""Bytes in a row, rows and slices."""

HOST = 0
"""In place of a memory's id: host memory that only this command uses."""
LARGE = 1 << 18
LONG_LIST = 8

IMAGES = ("image_2d", "image_1d", "image_3d", "image_1d_array", "image_2d_array")
HOST_POINTERS = ("copy_host_ptr", "use_host_ptr", "alloc_host_ptr")
FAMILIES = {
    **dict.fromkeys(("buffer", *HOST_POINTERS, "read_only", "sub_buffer"), "buffer"),
    **dict.fromkeys(("svm_coarse", "svm_fine"), "svm"),
    **dict.fromkeys(("usm_device", "usm_host", "usm_shared"), "usm"),
    **dict.fromkeys(IMAGES, "image"),
}
"""The kinds of memory. Those of one family are used through the same calls."""
LINKS = ("marker", "barrier", "wait", "finish")
"""The options that make a command follow others in that way, and not through its own wait list."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


FEATURES = (frozenset(FAMILIES) - {"buffer"}) | words(
    """write read copy fill launch write_rect read_rect copy_rect map unmap marker barrier spin migrate
    enqueue_free host_read host_write flush finish wait poll status pause callback retain set_user_event
    release_event release_queue release_memory queues out_of_order profiling threads loop large user_event
    wait_list long_wait_list host_pitch kernel_values grid blocking pinned invalidate no_event overwrite
    needed_first late_user_event no_pause change_arguments release_kernel clone_kernel constant null_pointer
    local_memory global_offset same_memory overlapping_maps svm usm image"""
)
"""All that `features` can return. docs/fuzz.md explains them."""
CIRCUMSTANCES = {kind for kind, family in FAMILIES.items() if family != "buffer"} | words(
    """write read unmap queues out_of_order user_event set_user_event late_user_event no_pause pause flush
    spin large loop wait wait_list needed_first status poll marker same_memory"""
)
"""Features that make a fault show, or say where it showed, and seldom are its cause."""


class NewQueue(NamedTuple):
    """Commands that name no existing queue go to one in-order queue."""

    id: int
    out_of_order: bool = False
    profiling: bool = False


class NewMemory(NamedTuple):
    id: int
    shape: Triple
    kind: str = "buffer"
    parent: int = 0
    offset: int = 0
    """Of a sub-buffer in its parent."""
    pixel: tuple[int, int] = (4, 1)
    """An image's channels, and the bytes of each. They are unsigned integers."""

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2]

    @property
    def family(self) -> str:
        return FAMILIES.get(self.kind, self.kind)

    @property
    def pixel_bytes(self) -> int:
        return self.pixel[0] * self.pixel[1] if self.kind in IMAGES else 1


class Place(NamedTuple):
    """Where a command's bytes start. With no pitches, its rows are packed, or are an image's."""

    memory: int = HOST
    origin: Triple = (0, 0, 0)
    pitches: tuple[int, int] = (0, 0)


class Command(NamedTuple):
    """Something to enqueue. `host_read` and `host_write` are the host's own accesses to shared memory."""

    id: int
    kind: str
    target: Place | None = None
    source: Place | None = None
    size: Triple = (1, 1, 1)
    key: int = 0
    """Chooses the data."""
    queue: int = 0
    thread: int = 0
    gate: int = 0
    """The id of a user event to wait for, which its first use creates."""
    after: tuple[int, ...] = ()
    """Commands to wait for, beyond those that the data needs."""
    options: frozenset[str] = frozenset()
    values: tuple[int, ...] = (4,)
    """The size of a fill's pattern, or of each of a kernel's values."""
    grid: int = 0
    """An index into `kernels.GRIDS`."""
    groups: int = 1
    stride: int = 0
    """In a loop, each round moves the origins on by this many bytes."""


class Action(NamedTuple):
    """A call that enqueues nothing, such as a wait, a flush or a release."""

    kind: str
    subjects: tuple[int, ...] = ()
    thread: int = 0
    options: frozenset[str] = frozenset()


class Loop(NamedTuple):
    """In its steps, an id stands for the latest thing of that id."""

    rounds: int
    steps: tuple[Step, ...]


Step: TypeAlias = NewQueue | NewMemory | Command | Action | Loop
Program: TypeAlias = Sequence[Step]

END = Action("end")
"""Waits for everything and releases it, so that another program can follow."""


def features(program: Iterable[Step]) -> frozenset[str]:
    """Return the names of all that a program uses beyond one queue and plain buffers."""
    return frozenset(feature for step in program for feature in _features(step))


def _features(step: Step) -> Iterator[str]:
    if isinstance(step, Loop):
        yield from ("loop", *features(step.steps))
    elif isinstance(step, NewQueue):
        yield from ("queues", *["out_of_order"] * step.out_of_order, *["profiling"] * step.profiling)
    elif isinstance(step, NewMemory):
        yield from {step.kind, step.family} - {"buffer"}
        yield from ["large"] * (step.nbytes >= LARGE)
    elif step != END:
        yield from (step.kind, *step.options, *["threads"] * bool(step.thread))
    if isinstance(step, Command):
        hosts = [place for place in (step.target, step.source) if place and place.memory == HOST]
        present = {
            "user_event": step.gate,
            "wait_list": step.after,
            "long_wait_list": len(step.after) > LONG_LIST,
            "host_pitch": any(any(place.pitches) for place in hosts),
            "kernel_values": step.kind == "launch" and step.values != (4,),
            "grid": step.grid,
            "same_memory": step.target and step.source and step.target.memory == step.source.memory,
        }
        yield from (name for name, value in present.items() if value)


def flattened(program: Program) -> Iterator[Step]:
    """Yield each step once, with a loop's steps in place of the loop."""
    for step in program:
        yield from flattened(step.steps) if isinstance(step, Loop) else [step]
