"""Shares queues, events and memory with code that calls a binding directly."""

from __future__ import annotations

import functools
import math
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.errors import ArgumentError, StateError
from .._base.values import Timeout, as_dtype, as_integers, describe, seconds
from .._engine import BARRIER, Call, Join, Operation, QueueOrder
from .._memory import foreign as foreign_memory
from .._memory.region import Region
from ..plugin import Foreign, Sharing
from .buffer import Buffer, own_region
from .event import Event, event_for, finish
from .queue import Queue

if TYPE_CHECKING:
    from .context import Context

_CONSUMERS_QUEUES = 16
"""How many stay shared. Each costs a marker before a command on memory that has crossed."""


class Boundary:
    def __init__(self, context: Context) -> None:
        self._context, self._engine = context, context._engine
        self._consumers_queues: dict[object, Queue] = {}
        for name in self._engine.info.array_protocols:
            # `__getattr__` would do too, but it slows down every other attribute.
            setattr(Buffer, name, property(functools.partial(_array_protocol, name)))

    def adopt(self, native: object, shape: Any, dtype: Any) -> Queue | Event | Buffer:
        engine = self._engine
        if isinstance(native, (Queue, Event, Buffer)):
            raise ArgumentError(f"this {type(native).__name__} is xbackend's already")
        engine.check()
        foreign = None if engine.session.interop is None else engine.interop.adopt(native)
        if foreign is None:
            raise ArgumentError(f"the {self._context.device.backend} backend can't wrap {describe(native)}")
        if foreign.kind == "memory":
            return self.adopt_memory(native, foreign, shape, dtype)
        if shape is not None or dtype is not None:
            raise ArgumentError(f"shape and dtype are for memory, and this is a {foreign.kind}")
        if foreign.kind == "queue":
            return self.adopt_queue(foreign)
        return event_for(engine.adopt_event(foreign.handle, foreign.user_event))

    def adopt_queue(self, foreign: Foreign) -> Queue:
        return Queue(self._context, self._engine.adopt_queue(self._context._queue_name(), foreign))

    def consumers_queue(self, stream: object) -> Queue:
        """Wrap a queue on which a library uses our memory. No user holds the wrapper, so it is kept here."""
        engine, kept = self._engine, self._consumers_queues
        assert engine.session.dlpack is not None
        native = engine.call(engine.session.dlpack.dlpack_queue, stream)
        foreign = engine.call(engine.interop.adopt, native)
        if foreign is None or foreign.kind != "queue":
            raise ArgumentError(f"stream must be one of the binding's queues, not {describe(stream)}")
        kept[native] = queue = kept.pop(native, None) or self.adopt_queue(foreign)
        for oldest in list(kept)[:-_CONSUMERS_QUEUES]:
            kept.pop(oldest, None)
        return queue

    def default_stream(self) -> object:
        """DLPack's `stream` on which libraries work unless told another, or None. It becomes shared."""
        dlpack = self._engine.session.dlpack
        native = None if dlpack is None else self._engine.call(dlpack.dlpack_stream)
        if native is not None:
            self.consumers_queue(native)
        return native

    def all_queues(self) -> Queue | None:
        """Return a queue whose barriers order the work of every native queue, if any. It becomes shared."""
        dlpack = self._engine.session.dlpack
        if dlpack is None or not dlpack.orders_all_queues:
            return None
        return self.consumers_queue(self._engine.call(dlpack.dlpack_stream))

    def adopt_memory(self, owner: object, foreign: Foreign, shape: Any = None, dtype: Any = None) -> Buffer:
        """`owner` is kept for as long as the memory is used."""
        element = np.dtype(np.uint8) if foreign.dtype is None else foreign.dtype
        element = element if dtype is None else as_dtype(dtype)
        if shape is not None:
            dimensions = as_integers(shape, "a shape")
        elif dtype is None and foreign.shape is not None:
            dimensions = foreign.shape
        else:
            dimensions = (foreign.nbytes // element.itemsize,)
        if (nbytes := math.prod(dimensions) * element.itemsize) > foreign.nbytes:
            raise ArgumentError(
                f"{dimensions} {element} takes {nbytes} bytes, and the memory has {foreign.nbytes}"
            )
        self.all_queues()
        storage = foreign_memory.wrap(self._engine, owner, foreign)
        storage.owner = self._context
        buffer = Buffer(Region(storage, storage.first, (*dimensions, *element.shape), element.base, nbytes))
        for event in foreign.pending:
            ready = self._context._transfers.nothing("the work of the memory's owner")
            ready.reads = ready.writes = buffer._region.spans()
            ready.is_native_work = True
            self._engine.submit(ready, None, [self._engine.adopt_event(event, False)])
        return buffer

    def export_queue(self, queue: Queue, timeout: Timeout) -> object:
        engine, began, limit = self._engine, time.monotonic(), seconds(timeout)
        for command in engine.unsent(queue._order):
            engine.wait_until_sent(command, limit, began)
        native = engine.share(queue._order)
        self._join_streams(queue._order)
        return engine.call(engine.interop.export, "queue", native)

    def _join_streams(self, order: QueueOrder) -> None:
        """Have a native queue wait for those of its commands that were sent to another one."""
        engine = self._engine
        if order.in_order and any(each.stream not in (None, order.home) for each in engine.unsent(order)):
            engine.submit(Call("a barrier", engine.session.barrier), order)
        engine.flush(order)

    def export_buffer(self, buffer: Buffer, timeout: Timeout, queue: Queue | None) -> object:
        region, engine = own_region(self._context, buffer, "what is handed over"), self._engine
        if not region.nbytes:
            raise ArgumentError("an empty buffer has no memory")
        if region.pattern is not None:
            raise ArgumentError("only a contiguous view can be handed to a binding; use its copy()")
        self.hand_over(buffer, timeout, queue)
        place = region.storage.block.handle, region.start, region.nbytes
        return engine.call(engine.interop.export, "memory", *place, self.sharing(region, queue))

    def sharing(self, region: Region, queue: Queue | None) -> Sharing:
        """Return the terms of an export. Where the binding's memory carries a queue, that becomes shared."""
        engine, storage = self._engine, region.storage
        if not engine.interop.memory_has_queue:
            return Sharing(None, storage.read_only, storage.lease)
        if queue is None:  # on any other than their default queue, libraries would make a copy
            native = self.default_stream()
            queue = self._context.queue if native is None else self.consumers_queue(native)
        order = self._context._order_of(queue)
        return Sharing(engine.share(order), storage.read_only, (storage.lease, order.token))

    def hand_over(self, buffer: Buffer, timeout: Timeout, queue: Queue | None) -> Region:
        """Wait until the binding may use a buffer that is not empty: on that queue, or else anywhere."""
        context, engine, limit = self._context, self._engine, seconds(timeout)
        region = own_region(context, buffer, "what is handed over")
        order = None if queue is None else context._order_of(queue)
        if context._dispatcher.recording(None) is not None:
            raise StateError("replays would leave out native work on this buffer; record it with run_native")
        context._dispatcher.note_unrecorded(
            region.spans(), [] if region.storage.read_only else region.spans()
        )
        # It follows the readers too, but stands as one itself, so that giving up leaves no trace.
        operation: Operation = (
            Join("a hand-over") if order is None else Call("a hand-over", engine.session.barrier)
        )
        operation.reads, operation.follows_readers, operation.is_simple = region.spans(), True, False
        operation.is_awaited = True
        if order is None:
            finish(engine.submit(operation), limit)
        else:
            operation.place = BARRIER
            engine.wait_until_sent(command := engine.submit(operation, order), limit, time.monotonic())
            if command.error is not None:
                finish(command)
            engine.share(order)
            self._join_streams(order)
        region.storage.check()
        all_queues = self.all_queues()
        context._resources.allocator.escape(region.storage, all_queues._order if all_queues else None)
        foreign_memory.note_export(region.storage)
        return region


def _array_protocol(name: str, buffer: Buffer) -> object:
    """Consumers of these protocols take the data as ready, so it waits unless their work can be held back."""
    region, engine, boundary = buffer._region, buffer.context._engine, buffer.context._boundary
    value: object = None
    if name in engine.info.array_protocols and region.nbytes and region.pattern is None:
        memory, sharing = region.storage.block.handle, boundary.sharing(region, None)
        value = engine.call(
            engine.interop.memory_attribute, name, memory, region.start, region.shape, region.dtype, sharing
        )
    if not value:
        raise AttributeError(f"{buffer!r} has no {name}")
    boundary.hand_over(buffer, None, boundary.all_queues())
    buffer._exported = memory, sharing
    return value
