"""Typed views of device memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from types import EllipsisType
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np

from .._base.errors import ArgumentError, StateError
from .._base.placeholder import Placeholder
from .._base.values import Integers, Timeout, as_dtype, as_integers, describe, seconds
from .._engine import FOREVER
from .._memory import views
from .._memory.region import Region
from .._ops import snapshots
from .._ops.broadcasts import assignment
from .._ops.recording import RECORDED
from .._ops.transfers import check_match, elsewhere
from . import downloads
from .event import NO_EVENTS, Event, commands_of, event_for, finish
from .operators import DeviceData

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from .context import Context
    from .queue import Queue

_Item: TypeAlias = SupportsIndex | slice | EllipsisType | None
Index: TypeAlias = _Item | tuple[_Item, ...]


class Buffer(DeviceData):
    """An array on the device. Contexts make them; indexing, `view`, `reshape` and `T` share memory."""

    __slots__ = ("__weakref__", "_exported", "_region")
    _exported: object
    """Keeps its memory past `free()`, for the consumers of an array protocol, who hold only the buffer."""

    def __init__(self, region: Region) -> None:
        self._region = region

    @property
    def context(self) -> Context:
        context: Context = self._region.storage.owner
        return context

    @property
    def shape(self) -> tuple[int, ...]:
        return self._region.shape

    @property
    def ndim(self) -> int:
        return len(self._region.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self._region.all_strides()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._region.dtype  # type: ignore[no-any-return]

    @property
    def itemsize(self) -> int:
        """The size of one element in bytes."""
        return self._region.itemsize

    @property
    def size(self) -> int:
        return self._region.nbytes // self._region.itemsize

    @property
    def nbytes(self) -> int:
        return self._region.nbytes

    @property
    def version(self) -> object:
        """A value that is unequal to earlier ones once a command that writes this memory has been enqueued.

        It is None where that can't be told, as for memory that another library can write.
        """
        return self._region.storage.engine.version(self._region.span)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("a buffer with no axes has no length")
        return self.shape[0]

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __repr__(self) -> str:
        freed = ", freed" if self._region.storage.freed else ""
        return f"<Buffer {self.shape} {self.dtype} on {self.context.device.selector}{freed}>"

    # Views

    def __getitem__(self, index: Index) -> Buffer:
        """A view, by integers and slices with positive steps, as in numpy."""
        try:
            region = views.indexed(self._region, index)
        except ValueError as error:
            raise ArgumentError(f"can't index {self!r} with {index!r}: {error}") from None
        return Buffer(region)

    def view(self, dtype: DTypeLike) -> Buffer:
        """The same bytes as another dtype. The last axis changes length to fit."""
        new = as_dtype(dtype)
        try:
            region = views.reinterpreted(self._checked(), new)
        except ValueError as error:
            raise ArgumentError(f"can't view {self!r} as {new}: {error}") from None
        return Buffer(region)

    def reshape(self, *shape: Integers) -> Buffer:
        """The same elements in another shape. One length may be -1."""
        asked = as_integers(shape[0] if len(shape) == 1 else shape, "a shape", -1)
        known = math.prod(length for length in asked if length != -1)
        new = tuple(self.size // known if length == -1 and known else length for length in asked)
        if asked.count(-1) > 1 or -1 in new or math.prod(new) != self.size:
            raise ArgumentError(f"can't reshape {self!r} to {asked}")
        if (region := views.reshaped(self._checked(), new)) is None:
            raise ArgumentError(f"can't reshape {self!r} to {asked}, given its strides; reshape its copy()")
        return Buffer(region)

    def transpose(self, *axes: Integers | None) -> Buffer:
        """A view whose axes are in this order. By default their order is reversed."""
        given = axes[0] if len(axes) == 1 else axes or None
        try:
            return Buffer(views.transposed(self._checked(), given))
        except ValueError as error:
            raise ArgumentError(f"can't transpose {self!r} to the axes {given!r}: {error}") from None

    @property
    def T(self) -> Buffer:
        """A view with the axes in reverse order."""
        return self.transpose()

    def as_strided(self, shape: Integers, strides: Integers, offset: SupportsIndex = 0) -> Buffer:
        """A view of any of the bytes from this buffer's first to its last. Strides and offset are bytes."""
        lengths, steps = as_integers(shape, "a shape"), as_integers(strides, "strides")
        try:
            return Buffer(views.strided(self._checked(), lengths, steps, *as_integers(offset, "an offset")))
        except ValueError as error:
            raise ArgumentError(f"can't view {self!r} as {lengths} by the strides {steps}: {error}") from None

    def may_share_memory(self, other: Buffer | HasBuffer) -> bool:
        """Whether the ranges from each buffer's first byte to its last overlap."""
        if not isinstance(other, BUFFERS):
            raise ArgumentError(f"may_share_memory takes a Buffer, not {describe(other)}")
        return self._region.overlaps(other._region)

    # Transfers that belong to no queue

    def get(
        self,
        timeout: Timeout = None,
        *,
        wait_for: Iterable[Event] | None = (),
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        """Wait for the commands that write this buffer, and return its contents: in `out`, if it is given."""
        region, limit = self._checked(), FOREVER if timeout is None else seconds(timeout)
        if out is not None:
            downloads.into(region, host_operand(out, "out", written=True), limit, commands_of(wait_for))
            return out
        return downloads.fetch(region, limit, () if wait_for is NO_EVENTS else commands_of(wait_for))

    def get_async(
        self, *, wait_for: Iterable[Event] | None = (), out: NDArray[Any] | None = None
    ) -> tuple[NDArray[Any], Event]:
        """Start a download. The array holds the data once the event has completed."""
        region, context = self._checked(), self.context
        if out is None:
            out = target = np.empty(region.shape, region.dtype)
        else:
            check_match(target := host_operand(out, "out", written=True), region)
        operation = context._transfers.download(target, region)
        return out, event_for(context._dispatcher.run_now(operation, commands_of(wait_for)))

    def item(self, timeout: Timeout = None) -> Any:
        """The value of a buffer of one element, as Python's own type."""
        if self.size != 1:
            raise ArgumentError(f"{self!r} has {self.size} elements, and item() takes one; use get()")
        return self.get(timeout).item()

    def set(
        self, array: ArrayLike, timeout: Timeout = None, *, wait_for: Iterable[Event] | None = ()
    ) -> None:
        """Overwrite the buffer with an array of its dtype and size, in any layout, and wait for that."""
        region, limit = self._checked(), FOREVER if timeout is None else seconds(timeout)
        storage = region.storage
        context, engine = storage.owner, storage.engine
        source, commands = snapshots.as_array(context._dispatcher, array), commands_of(wait_for)
        check_match(region, source)
        earlier = engine.users(region.span) if region.nbytes else []
        earlier += commands
        engine.check_may_wait(earlier)
        # After a timeout the caller has no event to tell when the array is theirs again.
        if not source.flags.c_contiguous or timeout is not None:
            source, private = snapshots.snapshot(context._dispatcher, source)
        else:  # nothing can come between this call's start and its end
            private = not (earlier or storage.wrapper or snapshots.may_be_used(engine))
        operation = context._transfers.upload(region, source, private)
        operation.is_awaited = True
        finish(context._dispatcher.run_now(operation, commands), limit)

    def __setitem__(self, index: Index, value: object) -> None:
        """Fill a view with a scalar, or copy a buffer or an array to it. It doesn't wait."""
        region, context = self[index]._region, self.context
        transfers, dispatcher = context._transfers, context._dispatcher
        value = unwrapped(getattr(value, "_pixels", value))  # of an image
        if isinstance(value, Buffer):
            operation = assignment(transfers, region, value.context._transfers, value._checked())
            if dispatcher.recording(None) is None and value.context._dispatcher.recording(None) is not None:
                operation, dispatcher = elsewhere(transfers, operation), value.context._dispatcher
        elif isinstance(value, Placeholder) or _is_element(value, region.dtype):
            operation = transfers.fill(region, value)
        else:
            operation = transfers.upload(region, *snapshots.assigned(dispatcher, value, region))
        dispatcher.run(operation, None)

    def copy(self, *, wait_for: Iterable[Event] | None = ()) -> Buffer:
        """A new contiguous buffer with the same elements. It doesn't wait."""
        region, context = self._checked(), self.context
        copy = context._transfers.temporary(region)
        context._dispatcher.note_result(copy)
        context._dispatcher.run(context._transfers.device_copy(copy, region), None, commands_of(wait_for))
        return Buffer(copy)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError("a buffer can't become a numpy array without a copy; use queue.map")
        return self.get() if dtype is None else self.get().astype(dtype, copy=False)

    # Ordering and lifetime

    def add_event(self, event: Event) -> None:
        """Count an event as a pending write: later commands wait for it, and readers fail if it does."""
        region, context, commands = self._checked(), self.context, commands_of([event])
        if commands[0].label is RECORDED:
            raise StateError("a recorded command has no event of its own; add that of graph.launch()")
        operation = context._transfers.nothing("an added event")
        operation.reads = operation.writes = region.spans()
        context._engine.submit(operation, None, commands)

    def clear_error(self) -> None:
        """Accept the old contents of bytes that failed commands should have written."""
        if (region := self._checked()).nbytes:
            region.storage.engine.clear_error(region.span)

    def free(self) -> None:
        """Give up the memory, and with it every view, once pending commands have ended. It never waits."""
        self._region.storage.free()

    def native(self, timeout: Timeout = None, *, queue: Queue | None = None) -> Any:
        """The binding's object for this memory, once the commands on it have ended.

        With `queue`, it waits only until they are in the driver, ahead of what is enqueued on
        `queue.native()` next.
        """
        return self.context._boundary.export_buffer(self, timeout, queue)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A DLPack capsule. Its data is ready for the binding's queue `stream`, or else for any use."""
        from . import dlpack

        return dlpack.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        from . import dlpack

        return dlpack.device_of(self.context)

    def _checked(self) -> Region:
        region = self._region
        if region.storage.freed or region.storage.engine.closed:
            region.storage.check()
        return region


class HasBuffer:
    """The base of another library's arrays. Whatever takes a `Buffer` takes one, and uses its `buffer`."""

    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("_checked", "_region"):
            if getattr(cls, name) is not getattr(HasBuffer, name):
                raise ArgumentError(f"{cls.__name__} can't have an attribute {name}, which HasBuffer needs")

    @property
    def buffer(self) -> Buffer:
        raise NotImplementedError(f"{type(self).__name__} must define the property `buffer`")

    @property
    def _region(self) -> Region:
        return self.buffer._region

    @property  # so no instance can hide it
    def _checked(self) -> Callable[[], Region]:
        return self.buffer._checked


BUFFERS = Buffer, HasBuffer


def unwrapped(value: Any) -> Any:
    """Return the buffer of a `HasBuffer`, and any other value as it is."""
    return value.buffer if isinstance(value, HasBuffer) else value


def _is_element(value: object, dtype: np.dtype[Any]) -> bool:
    if isinstance(value, tuple):
        return dtype.names is not None
    return not isinstance(value, (np.ndarray, list)) and np.ndim(value) == 0  # type: ignore[arg-type]


def own_region(context: Context, value: object, what: str) -> Region:
    if not isinstance(value, BUFFERS):
        raise ArgumentError(f"{what} must be a Buffer, not {describe(value)}")
    region = value._region
    if region.storage.owner is not context:
        raise ArgumentError(f"{what} is a buffer of another context")
    if region.storage.freed or context._engine.closed:
        region.storage.check()
    return region


def host_operand(value: object, name: str, written: bool) -> NDArray[Any]:
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        kinds = "a numpy array" if name == "out" else "a Buffer or a numpy array"
        raise ArgumentError(f"{name} must be {kinds} of plain data, not {describe(value)}")
    if written and not value.flags.writeable:
        raise ArgumentError(f"{name} is a read-only array")
    return value if type(value) is np.ndarray else np.asarray(value)
