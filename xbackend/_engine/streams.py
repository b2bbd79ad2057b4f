"""Makes a device's streams, and chooses one for each command. All of it runs under the lock."""

from __future__ import annotations

import functools
import time
from collections import deque
from typing import Final

from .._base.errors import Error
from .._base.tokens import notice
from ..plugin import Capability, Handle
from .history import needs_last
from .operation import Operation
from .state import BUSY_STREAMS, HELD, STATE
from .timeline import SENT, UNDECIDED, Command, Device, QueueOrder, Stream

_SIDE_STREAMS: Final = 4
_CHAINS: Final = 8
_BRIEF: Final = 256 << 10
_LINGER: Final = 0.05  # seconds


def for_queue(device: Device, token: object, name: str, out_of_order: bool, profiling: bool) -> Stream:
    """Return a stream for as long as the token lives. It is then used again: some runtimes leak queues."""
    out_of_order &= Capability.OUT_OF_ORDER in device.capabilities
    spare = device.spare.setdefault((out_of_order, profiling), deque())
    stream: Stream | None = None
    while spare and stream is None:
        dropped: Stream = spare.popleft().subject
        if dropped.is_shared:
            device.streams.pop(dropped, None)
        else:
            stream, dropped.name = dropped, name
    stream = stream or _create(device, name, out_of_order, profiling)
    device.streams[stream] = notice(token, spare.append, stream)
    return stream


def over(device: Device, native: Handle, name: str, out_of_order: bool, profiling: bool) -> Stream:
    stream = Stream(device, native, name)
    stream.is_chained, stream.is_profiling = out_of_order, profiling
    return stream


def share(queue: QueueOrder) -> None:
    home = queue.home
    if not home.is_shared:
        shared = home.device.shared
        shared[home] = notice(queue.token, functools.partial(shared.pop, home), None)
        for stream in queue.chains:
            stream.is_shared = True


def choose(command: Command, action: Operation, waits: list[Command]) -> Stream | None:
    """Return the stream for a command that follows these sent ones. None means that they must end first."""
    device, queue = command.device, command.queue
    if command.target is not None:
        return command.target
    timed = STATE.tracer is not None and Capability.PROFILING in device.capabilities
    if queue is None:
        timed |= command.is_timed
        lent = _borrowed(device, waits) if is_brief(action) and not timed else None
        return lent or side_stream(device, timed, waits)
    home = queue.home
    if home.is_shared and (command in HELD or command.needs_ends):  # later work there may be waiting for it
        return side_stream(device, timed or home.is_profiling, waits)
    if timed and not home.is_profiling and not home.is_shared:
        if queue.timed is None:
            queue.timed = for_queue(device, queue.token, home.name, False, True)
        return queue.timed
    return in_queue(queue, waits)


def in_queue(queue: QueueOrder, waits: list[Command]) -> Stream | None:
    """Return the one of a queue's streams in which a command would wait only for these, if there is one."""
    home = queue.home
    if not home.is_chained:
        return home
    stream = _free_among(queue.chains, _CHAINS, waits)
    if stream is None and len(queue.chains) < _CHAINS + (not waits):
        stream = over(home.device, home.native, home.name, True, home.is_profiling)
        stream.is_shared = home.is_shared
        queue.chains.append(stream)
    return stream


def guess(device: Device, operation: Operation) -> Stream:
    """Return the stream for a command of no queue, if its first spans leave no doubt, or `UNDECIDED`."""
    is_short, is_free = 0 <= operation.nbytes <= _BRIEF or operation.is_brief, True
    for is_write in False, True:
        if not (spans := operation.writes if is_write else operation.reads):
            continue
        last: Command = spans[0][0].last
        if (stream := last.stream) is None:
            continue
        is_at_end = last.state == SENT and stream.sent[-1] is last and stream.device is device
        if is_short and is_at_end and needs_last(spans[0], is_write) and _may_borrow(stream):
            return stream
        is_free &= spans[0][4] is not None  # other arrays and wrappers may have the same history
    if not is_free:
        return UNDECIDED
    stream = device.home
    if is_short and stream and not stream.is_profiling and _may_borrow(stream) and _is_idle(stream):
        return stream
    return _free_among(device.side_streams[False], _SIDE_STREAMS, []) or UNDECIDED


def is_brief(operation: Operation) -> bool:
    return 0 <= operation.nbytes <= _BRIEF or operation.is_brief


def side_stream(device: Device, profiling: bool, waits: list[Command]) -> Stream | None:
    streams = device.side_streams[profiling]
    stream = _free_among(streams, _SIDE_STREAMS, waits)
    if stream is None and len(streams) < _SIDE_STREAMS + (not waits):
        streams.append(stream := _create(device, f"transfers {len(streams)}", False, profiling))
    return stream


def watch(stream: Stream) -> None:
    device = stream.device
    BUSY_STREAMS[stream], device.busy[stream] = None, time.monotonic()
    device.watcher.wake()
    stream.is_watched = True


def forget_idle(device: Device) -> None:
    """Stop watching idle streams. Not at once: waking the watcher costs more than a short command does."""
    now = time.monotonic()
    for stream, busy_at in list(device.busy.items()):
        if stream.sent:
            device.busy[stream] = now
        elif now - busy_at > _LINGER:
            stream.is_watched = False
            del BUSY_STREAMS[stream], device.busy[stream]


def flush(stream: Stream) -> None:
    """It needs no lock."""
    stream.is_flushed = True
    try:
        if stream.native is not None:
            stream.device.session.flush(stream.native)
    except Error:
        pass  # the watcher tries again, and the commands' statuses tell


def close(device: Device) -> None:
    """Drop the native queues, which would keep the driver's context while any of our objects lives."""
    for stream in device.streams:
        stream.native = None
    for stream in device.busy:
        BUSY_STREAMS.pop(stream, None)
    device.busy.clear()


def _create(device: Device, name: str, out_of_order: bool, profiling: bool) -> Stream:
    native = device.session.create_queue(out_of_order=out_of_order, profiling=profiling)
    stream = over(device, native, name, out_of_order, profiling)
    device.streams[stream] = None
    return stream


def _is_idle(stream: Stream) -> bool:
    """Asking the driver costs less than an event that another stream must wait for."""
    try:
        return not stream.sent or stream.device.status(stream.sent[-1].native) == 0
    except Error:
        return False


def _may_borrow(stream: Stream) -> bool:
    return not (stream.is_shared or stream.is_chained or stream.is_lent)


def _borrowed(device: Device, waits: list[Command]) -> Stream | None:
    """Return a queue's stream, if the command would wait for all that is in it anyway."""
    stream = waits[0].stream if waits else device.home
    if stream is None or not _may_borrow(stream) or len(waits) > 1:
        return None
    if waits:
        return stream if stream.sent[-1] is waits[0] else None
    return None if stream.sent or stream.is_profiling else stream


def _free_among(streams: list[Stream], limit: int, waits: list[Command]) -> Stream | None:
    """Return one where a command waits only for `waits`, or the extra one if it can start at once."""
    for stream in streams[:limit]:
        if not stream.is_lent and (not stream.sent or stream.sent[-1] in waits):
            return stream
    return streams[limit] if len(streams) > limit and not waits else None
