"""Shares queues, events and memory with code that calls a binding directly."""

from __future__ import annotations

import functools
import math
import time
import weakref
from typing import Any

import numpy as np

from .._base.errors import ArgumentError, BackendUnavailable
from .._base.values import as_dtype, as_integers, describe
from .._engine import waiting
from .._engine.command import SENT, Command, Lane, Operation, Stream
from .._engine.engine import Engine
from .._engine.ranges import Ranges
from .._memory.pool import Block, Lease
from .._memory.storage import Storage
from ..plugin import Foreign, Handle, backend_names, load_backend
from .buffer import Buffer
from .context import Context
from .event import Event, event_for
from .queue import Queue


def wrap(native: object) -> Context:
    """A context that shares a binding's context or queue. A queue becomes its default queue."""
    for name in backend_names():
        try:
            backend = load_backend(name)
        except BackendUnavailable:
            continue
        if (adopted := backend.adopt(native)) is not None:
            return Context(name, *adopted)
    raise ArgumentError(
        f"no backend knows {describe(native)} as a context or queue; Context.wrap takes the rest"
    )


class _Shared:
    """The memory that has crossed the boundary, so that two routes to the same bytes share one history."""

    def __init__(self) -> None:
        self.exported: weakref.WeakKeyDictionary[Storage, Foreign] = weakref.WeakKeyDictionary()
        self.ranges: weakref.WeakValueDictionary[Handle, Ranges] = weakref.WeakValueDictionary()


class _ForeignLease(Lease):
    __slots__ = ("owner",)
    owner: object


def adopt(context: Context, native: object, shape: Any, dtype: Any) -> Queue | Event | Buffer:
    engine = context._engine
    if isinstance(native, (Queue, Event, Buffer)):
        raise ArgumentError(f"this {type(native).__name__} is xbackend's already")
    with engine.lock:
        engine.check()
        foreign = engine.session.adopt(native)
        if foreign is None:
            raise ArgumentError(f"the {context.device.backend} backend can't wrap {describe(native)}")
        if foreign.kind == "memory":
            return _adopt_memory(context, native, foreign, shape, dtype)
        if shape is not None or dtype is not None:
            raise ArgumentError(f"shape and dtype are for memory, and this is a {foreign.kind}")
        if foreign.kind == "queue":
            return adopt_queue(context, foreign)
        return _adopt_event(engine, foreign.handle, foreign.user_event)


def adopt_queue(context: Context, foreign: Foreign) -> Queue:
    engine, name = context._engine, f"queue {next(context._queue_numbers)}"
    lane = Lane(foreign.handle, name, in_order=not foreign.out_of_order, profiling=foreign.profiling)
    stream = engine.new_stream(lane, out_of_order=foreign.out_of_order)
    _share(engine, stream)
    return Queue(context, stream)


def export_queue(queue: Queue, timeout: float | None) -> object:
    engine, stream, began = queue._engine, queue._stream, time.monotonic()
    with engine.lock:
        engine.check()
        _share(engine, stream)
        outstanding = stream.outstanding()
    for command in outstanding:
        waiting.wait_until_sent(engine, command, timeout, began)
    return engine.session.export("queue", stream.lane.native)


def export_event(event: Event, timeout: float | None) -> object:
    engine, command = event._engine, event._command
    waiting.wait_until_sent(engine, command, timeout)
    if command.error is not None:
        event.wait()
    with engine.lock:
        engine.check()
        if command.state == SENT and command.lane is not None:
            engine.flush(command.lane)
            return engine.session.export("event", command.native)
        # The driver's event is long gone, so this one stands in for it.
        native = engine.session.marker(queue := engine.session.create_queue(), ())
        engine.session.flush(queue)
        return engine.session.export("event", native)


def export_buffer(buffer: Buffer, timeout: float | None, queue: Queue | None) -> object:
    context, engine = buffer._context, buffer._context._engine
    if not buffer.nbytes:
        raise ArgumentError("an empty buffer has no memory")
    if queue is None:
        _settle(buffer, timeout)
    else:
        stream = context._queue_for(queue)._stream
        with engine.lock:
            _share(engine, stream)
            barrier = Operation("a hand-over", [engine.session.barrier], buffer._accesses("rw"), buffer)
            command = engine.enqueue(barrier, (), stream, "barrier")
        waiting.wait_until_sent(engine, command, timeout)
        if command.error is not None:
            event_for(engine, command).wait()
    with engine.lock:
        _expose(buffer)
        return engine.session.export("memory", buffer._storage.block.handle, buffer._offset, buffer.nbytes)


def offer_array_protocol(name: str) -> None:
    """Give buffers an attribute. `__getattr__` would do too, but it slows down every other attribute."""
    setattr(Buffer, name, property(functools.partial(_array_protocol, name)))


def _array_protocol(name: str, buffer: Buffer) -> object:
    """Consumers of these protocols take the data as ready, so it waits for the buffer's commands."""
    engine, memory = buffer._context._engine, buffer._storage.block.handle
    offered = name in engine.info.array_protocols and buffer.nbytes
    value = offered and engine.session.memory_attribute(
        name, memory, buffer._offset, buffer.shape, buffer.dtype
    )
    if not value:
        raise AttributeError(f"{buffer!r} has no {name}")
    _settle(buffer, None)
    with engine.lock:
        _expose(buffer)
    return value


def _settle(buffer: Buffer, timeout: float | None) -> None:
    engine = buffer._context._engine
    with engine.lock:
        ((ranges, start, stop, _),) = buffer._accesses("r")
        command = engine.join(
            "a hand-over", ranges.conflicts(start, stop, "w"), ranges.conflicts(start, stop, "r")
        )
    event_for(engine, command).wait(timeout)


def _share(engine: Engine, stream: Stream) -> None:
    with engine.lock:
        if not stream.lane.shared:
            stream.lane.shared = True
            engine.shared_streams.add(stream)
            engine.stop_direct_launches()


def _records(context: Context) -> _Shared:
    if context._shared is None:
        context._shared = _Shared()
    return context._shared  # type: ignore[no-any-return]


def _expose(buffer: Buffer) -> None:
    buffer._check()
    storage, session = buffer._storage, buffer._context._engine.session
    if not storage.ranges.exposed:
        storage.ranges.expose()
        storage.block.escaped = True
        # A round trip tells what the plugin will call this memory if it comes back.
        if (
            foreign := session.adopt(session.export("memory", storage.block.handle, 0, storage.stop))
        ) is not None:
            _records(buffer._context).exported[storage] = foreign._replace(pending=())


def _adopt_event(engine: Engine, native: Handle, user_event: bool = False) -> Event:
    command = Command()
    command.native, command.opaque, command.label = native, user_event, "a wrapped event"
    engine.sent(command, engine.foreign_lane)
    engine.settle(command)
    return event_for(engine, command)


def _adopt_memory(context: Context, native: object, foreign: Foreign, shape: Any, dtype: Any) -> Buffer:
    element = (
        as_dtype(dtype)
        if dtype is not None
        else np.dtype(np.uint8)
        if foreign.dtype is None
        else foreign.dtype
    )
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
    storage, offset = _storage_of(context, native, foreign)
    buffer = Buffer(context, storage, offset, dimensions + element.shape, element.base)
    for event in foreign.pending:
        buffer.add_event(_adopt_event(context._engine, event))
    return buffer


def _storage_of(context: Context, native: object, foreign: Foreign) -> tuple[Storage, int]:
    records, start, stop = _records(context), foreign.offset, foreign.offset + foreign.nbytes
    for storage, ours in list(records.exported.items()):
        inside = ours.offset <= start and stop <= ours.offset + ours.nbytes
        if ours.handle == foreign.handle and inside and storage.lease is not None:
            return storage, start - ours.offset
    ranges = records.ranges.get(foreign.handle)
    if ranges is None:
        ranges = records.ranges[foreign.handle] = Ranges(1 << 64, context._engine)
        ranges.expose()
    lease = _ForeignLease(Block(foreign.handle, ("device", foreign.nbytes)), None)
    lease.owner = native
    return Storage(lease, ranges, start, stop), start
