"""Queues: where commands are enqueued."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._base.errors import ArgumentError, StateError
from .._base.live import Live
from .._base.values import describe
from .._engine import waiting
from .._engine.command import ENDED, SENT, Command, Operation, Stream
from .buffer import Buffer, own_buffer
from .event import Event, commands_of, event_for
from .graph import Graph
from .mapping import Mapping

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .context import Context


class Queue(Live):
    """A sequence of commands. Conflicting commands are ordered across queues too."""

    def __init__(self, context: Context, stream: Stream) -> None:
        self._context, self._engine, self._stream = context, context._engine, stream

    @property
    def context(self) -> Context:
        return self._context

    def __repr__(self) -> str:
        return f"<Queue {self._stream.lane.name!r} on {self._context.device.selector}>"

    def copy(
        self, dst: Buffer | NDArray[Any], src: Buffer | NDArray[Any], *, wait_for: Iterable[Event] = ()
    ) -> Event:
        """Copy between buffers or C-contiguous arrays of equal dtype and size. They may overlap."""
        transfers = self._context._transfers
        up = type(dst) is Buffer
        buffer, array = (dst, src) if up else (src, dst)
        if type(buffer) is Buffer and type(array) is np.ndarray and type(wait_for) is tuple and not wait_for:
            flags = array.flags
            fits = array.dtype is buffer._dtype and array.nbytes == buffer._nbytes
            if fits and flags.c_contiguous and (up or flags.writeable):
                event = transfers.direct(self._stream, buffer, array, up, queued=True)
                if event is not None:
                    return event
        target, source = self._operand(dst, "dst"), self._operand(src, "src")
        transfers.check_match(target, source)
        if isinstance(target, Buffer):
            if isinstance(source, Buffer):
                operation = transfers.device_copy(target, source)
            else:
                operation = transfers.upload(target, source)
        elif not target.flags.writeable:
            raise ArgumentError("dst is a read-only array")
        elif isinstance(source, Buffer):
            operation = transfers.download(target, source)
        else:
            operation = transfers.host_copy(target, source)
        return self._submit(operation, commands_of(self._engine, wait_for))

    def fill(self, buffer: Buffer, value: object, *, wait_for: Iterable[Event] = ()) -> Event:
        """Set every element to `value`, which converts as a kernel argument would."""
        operation = self._context._transfers.fill(own_buffer(self._context, buffer, "what is filled"), value)
        return self._submit(operation, commands_of(self._engine, wait_for))

    def marker(self, *, wait_for: Iterable[Event] = ()) -> Event:
        """An event that ends after `wait_for` and all of this queue's earlier commands."""
        operation = self._context._transfers.nothing("a marker")
        return self._submit(operation, commands_of(self._engine, wait_for), "marker")

    def barrier(self, *, wait_for: Iterable[Event] = ()) -> Event:
        """A marker that this queue's later commands wait for."""
        operation = Operation("a barrier", [self._engine.session.barrier])
        return self._submit(operation, commands_of(self._engine, wait_for), "barrier")

    def map(
        self,
        buffer: Buffer,
        mode: Literal["r", "w", "rw"],
        timeout: float | None = None,
        *,
        wait_for: Iterable[Event] = (),
    ) -> Mapping:
        """Give a `with` or `async with` block the buffer as an ndarray, of undefined contents for "w"."""
        own_buffer(self._context, buffer, "what is mapped")
        if not isinstance(mode, str) or mode not in ("r", "w", "rw"):
            raise ArgumentError(f"a map's mode is 'r', 'w' or 'rw', not {mode!r}")
        waiting.seconds(timeout)
        self._refuse_if_recording("map")
        return Mapping(self._stream, buffer, mode, timeout, commands_of(self._engine, wait_for))

    def record(self) -> Graph:
        """Capture the commands of a `with` block without running them, to launch them later."""
        self._engine.check()
        return Graph(self)

    def flush(self) -> None:
        """Start the commands now. They start within milliseconds in any case."""
        with self._engine.lock:
            self._engine.check()
            self._engine.flush(self._stream.lane)

    def finish(self, timeout: float | None = None) -> None:
        """Block until the commands enqueued so far have ended. Their failures are not raised."""
        engine, stream = self._engine, self._stream
        waiting.seconds(timeout)
        self._refuse_if_recording("finish")
        with engine.lock:
            engine.check()
            last, pending = stream.fence, stream.lane.pending
            if (
                pending
                and last.state in (SENT, ENDED)
                and last.lane is stream.lane
                and not stream.out_of_order
            ):
                last = pending[-1]
            else:
                tail = [pending[-1]] if pending and stream.lane.in_order else pending
                last = engine.join(f"the end of {stream.lane.name}", [*stream.outstanding(), *tail])
        waiting.wait(engine, last, timeout)

    def native(self, timeout: float | None = None) -> Any:
        """The binding's queue, once the commands enqueued so far are in it."""
        from .interop import export_queue

        return export_queue(self, timeout)

    def _operand(self, value: object, name: str) -> Buffer | NDArray[Any]:
        if isinstance(value, Buffer):
            return own_buffer(self._context, value, name)
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            raise ArgumentError(
                f"{name} must be a Buffer or a numpy array of plain data, not {describe(value)}"
            )
        if not value.flags.c_contiguous:
            raise ArgumentError(f"{name} is not C-contiguous; buffer.set and to_device take any layout")
        return np.asarray(value)

    def _recording(self) -> Graph | None:
        recordings = self._stream.recordings
        return recordings.get(threading.get_ident()) if recordings else None

    def _refuse_if_recording(self, what: str) -> None:
        if self._recording() is not None:
            raise StateError(f"{what} waits for the device, so it can't be recorded")

    def _submit(self, operation: Operation, wait_for: list[Command], kind: str = "command") -> Event:
        if (graph := self._recording()) is not None:
            return graph._capture(operation, wait_for)
        command = self._engine.enqueue(operation, wait_for, self._stream, kind)
        if not operation.replayed:
            operation.accesses = ()  # the garbage collector visits all that a held command keeps
        return event_for(self._engine, command)
