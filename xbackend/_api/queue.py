"""Queues: where commands are enqueued."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal

from .._base.errors import ArgumentError, StateError
from .._base.live import Live
from .._base.values import Integers, Timeout, describe, seconds
from .._engine import BARRIER, MARKER, Call, Operation, QueueOrder
from .._memory.region import Region
from .._ops.native import NativeCall
from .._ops.recording import RECORDINGS
from .._ops.transfers import between, check_match, check_writable, elsewhere
from .buffer import BUFFERS, Buffer, HasBuffer, host_operand, own_region
from .event import NO_EVENTS, Event, commands_of, event_for
from .graph import Graph
from .image import Image, copy_operands
from .mapping import Mapping
from .recent import RecentBuffers

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from .context import Context


class Queue(Live):
    """A sequence of commands. Conflicting commands are ordered across queues too."""

    def __init__(self, context: Context, order: QueueOrder) -> None:
        self._context, self._engine, self._order = context, context._engine, order
        self._transfers, self._dispatcher = context._transfers, context._dispatcher
        self._recent = RecentBuffers(context, order)

    @property
    def context(self) -> Context:
        return self._context

    @property
    def is_recording(self) -> bool:
        """Whether the caller is inside a `record()` block of this queue."""
        return self._dispatcher.recording(self._order) is not None

    def __repr__(self) -> str:
        return f"<Queue {self._order.home.name!r} on {self._context.device.selector}>"

    def empty(self, shape: Integers, dtype: DTypeLike) -> Buffer:
        """A buffer for a result: its first use must be a command of this queue that overwrites it.

        It is quicker than `Context.empty`, since a small one may be a dropped buffer that is still in use
        by this queue's commands.
        """
        return self._recent.empty(shape, dtype)

    def copy(
        self,
        dst: Buffer | HasBuffer | Image | NDArray[Any],
        src: Buffer | HasBuffer | Image | NDArray[Any],
        *,
        wait_for: Iterable[Event] | None = NO_EVENTS,
    ) -> Event:
        """Copy between buffers, images or arrays of equal dtype and size, in any context or overlap."""
        if type(dst) is Image or type(src) is Image:
            dst, src = copy_operands(dst, src)
        if isinstance(dst, BUFFERS):
            target = dst._checked()
            home = target.storage.owner._transfers
            if isinstance(src, BUFFERS):
                check_match(target, source := src._checked())
                if (origin := source.storage.owner._transfers) is not home:
                    return self._run(between(home, target, origin, source), wait_for)
                operation = home.device_copy(target, source)
            else:
                check_match(target, array := host_operand(src, "src", written=False))
                operation = home.upload(target, array)
        else:
            array = host_operand(dst, "dst", written=True)
            if isinstance(src, BUFFERS):
                check_match(array, source := src._checked())
                home = source.storage.owner._transfers
                operation = home.download(array, source)
            else:
                check_match(array, other := host_operand(src, "src", written=False))
                home = self._transfers
                operation = home.host_copy(array, other)
        return self._run(operation if home is self._transfers else elsewhere(home, operation), wait_for)

    def fill(
        self,
        buffer: Buffer | HasBuffer | Image,
        value: object,
        *,
        wait_for: Iterable[Event] | None = NO_EVENTS,
    ) -> Event:
        """Set every element to `value`, which converts as a kernel argument would."""
        if type(buffer) is Image:
            return self._run(buffer._fill(self._context, value), wait_for)
        region = own_region(self._context, buffer, "what is filled")
        return self._run(self._transfers.fill(region, value), wait_for)

    def marker(self, *, wait_for: Iterable[Event] | None = NO_EVENTS) -> Event:
        """An event that ends after `wait_for` and all of this queue's earlier commands."""
        operation = self._transfers.nothing("a marker")
        operation.place = MARKER
        return self._run(operation, wait_for)

    def barrier(self, *, wait_for: Iterable[Event] | None = NO_EVENTS) -> Event:
        """A marker that this queue's later commands wait for."""
        operation = Call("a barrier", self._engine.session.barrier)
        operation.place = BARRIER
        return self._run(operation, wait_for)

    def map(
        self,
        buffer: Buffer | HasBuffer,
        mode: Literal["r", "w", "rw"],
        timeout: Timeout = None,
        *,
        wait_for: Iterable[Event] | None = (),
    ) -> Mapping:
        """Give a `with` or `async with` block the buffer as an ndarray, of undefined contents for "w"."""
        region = own_region(self._context, buffer, "what is mapped")
        if not isinstance(mode, str) or mode not in ("r", "w", "rw"):
            raise ArgumentError(f"a map's mode is 'r', 'w' or 'rw', not {mode!r}")
        if region.pattern is not None:
            raise ArgumentError("only a contiguous view can be mapped; map its copy(), or index the array")
        if mode != "r":
            check_writable(region)
        self._refuse_if_recording("map")
        return Mapping(self._order, region, mode, seconds(timeout), commands_of(wait_for))

    def record(self) -> Graph:
        """Capture the commands of a `with` block without running them, to launch them later."""
        self._engine.check()
        return Graph(self)

    def flush(self) -> None:
        """Start the commands now. They start within milliseconds in any case."""
        self._engine.flush(self._order)

    def finish(self, timeout: Timeout = None) -> None:
        """Block until the commands enqueued so far have ended. Their failures are not raised."""
        limit = seconds(timeout)
        self._refuse_if_recording("finish")
        self._engine.check()
        self._engine.finish(self._order, limit)

    def native(self, timeout: Timeout = None) -> Any:
        """The binding's queue, once the commands enqueued so far are in it."""
        if self._dispatcher.recording(self._order) is not None:
            raise StateError("replays would leave out work on the native queue; record it with run_native")
        return self._context._boundary.export_queue(self, timeout)

    def run_native(
        self,
        fn: Callable[..., object],
        reads: Iterable[Buffer | HasBuffer | Image] = (),
        writes: Iterable[Buffer | HasBuffer | Image] = (),
        wait_for: Iterable[Event] | None = (),
    ) -> Event:
        """Make another library's call one of our commands: `fn(native_queue, *reads, *writes)`.

        `fn` gets the binding's objects, and must put its work on that queue. It is called once the commands
        that it follows are in the driver: at once if they are, and otherwise later, on another thread.
        `writes` count as read too. What `fn` returns is kept until the command ends.
        """
        self._engine.check()
        self._engine.interop  # noqa: B018 (it raises if the backend has no native objects)
        operation = NativeCall(
            self._transfers, fn, self._regions(reads, "reads"), self._regions(writes, "writes")
        )
        commands = commands_of(wait_for)
        if (recording := self._dispatcher.recording(self._order)) is not None:
            return event_for(recording.capture([operation], commands))
        self._dispatcher.note_unrecorded(operation.reads, operation.writes)
        return event_for(self._engine.submit_native(operation, self._order, commands))

    def check(
        self,
        flag: Buffer | HasBuffer,
        error: Exception,
        results: Iterable[Buffer | HasBuffer] = (),
        wait_for: Iterable[Event] | None = (),
    ) -> Event:
        """Fail with `error` if the one element of `flag` is not zero, and so fail readers of `results`.

        This is how a kernel reports a mistake that only it can see. Later commands don't wait for the answer.
        As after an abort by the driver, they may run, and are reported as failed.
        """
        region, guarded = own_region(self._context, flag, "the flag"), self._regions(results, "results")
        if region.nbytes != region.itemsize or region.dtype.kind not in "biu":
            raise ArgumentError(f"a flag is one integer, not {flag!r}")
        if not isinstance(error, Exception):
            raise ArgumentError(f"check takes an exception, not {describe(error)}")
        value = self._context.empty_pinned(region.shape, region.dtype)
        operation = self._transfers.download(value, region, True)
        operation.writes = [span for each in guarded for span in each.spans()]
        operation.reads, operation.regions = [region.span, *operation.writes], (region, guarded)
        operation.label, operation.is_simple = "a check", False
        operation.deliver = lambda: error if value.item() else None
        operation.needs_ends = self.is_recording  # or a replay could overwrite the value of the one before
        return self._run(operation, wait_for)

    def _regions(self, operands: object, name: str) -> list[Region]:
        if isinstance(operands, (*BUFFERS, Image)) or not isinstance(operands, Iterable):
            raise ArgumentError(f"{name} takes a list of buffers, not {describe(operands)}")
        regions = []
        for index, operand in enumerate(operands):
            if isinstance(operand, Image):
                if operand.shape != operand._memory.shape:
                    raise ArgumentError(f"{name}[{index}] is only a region of an image; use its copy()")
                operand = operand._checked()
            regions.append(own_region(self._context, operand, f"{name}[{index}]"))
        return regions

    def _refuse_if_recording(self, what: str) -> None:
        if self._dispatcher.recording(self._order) is not None:
            raise StateError(f"{what} waits for the device, so it can't be recorded")

    def _run(self, operation: Operation, wait_for: Iterable[Event] | None) -> Event:
        event = Event()  # `event_for`, less a call
        commands = () if wait_for is NO_EVENTS else commands_of(wait_for)
        if RECORDINGS or operation.placeholders:
            event._command = self._dispatcher.run(operation, self._order, commands)
        else:
            event._command = self._engine.submit(operation, self._order, commands)
        return event
