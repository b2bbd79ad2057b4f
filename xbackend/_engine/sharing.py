"""Orders commands against the work that native code puts in shared queues. The lock is held.

A command follows the native work so far by a fence in each queue. Later native work follows the command by a
barrier, if the command is in the driver. If it is held, a gate keeps its place until it has ended.
Where there are no gates, its caller waits instead, or is refused if only the user could release it.

A native function may wrap the queue that it is given. What it enqueues there is itself native work.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence

from .._base.errors import Error, StateError
from ..plugin import Capability, Handle
from . import stalls
from .operation import BARRIER, MARKER, NATIVE, NOWHERE, ON_DEVICE, Operation
from .sending import Fence, fence, keep_up, send_after
from .state import TODO
from .streams import flush
from .timeline import SENT, Command, Device, QueueOrder, Stream, held_command, new_command


class _Barrier(Fence):
    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return self._session.barrier(queue, wait_for)


class _Gate(Fence):
    """A barrier behind a native event that the host ends."""

    label = "the place of a held command in a shared queue"
    _event: Handle = None
    _end_event: Callable[[], object] = bool
    _is_open = False

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        if self._is_open:
            return self._session.marker(queue, ())
        assert self._session.interop is not None
        if self._event is None:
            self._event, self._end_event = self._session.interop.gate()
        return self._session.barrier(queue, [self._event])

    def open(self, stream: Stream, command: Command) -> None:
        self._is_open = True
        with contextlib.suppress(Error):  # it has ended already
            self._end_event()
        self._event, self._end_event = None, bool
        stream.gates.discard(command)


def was_lent(wrapper: Stream) -> bool:
    """Whether a wrapped queue is one that only a native function can have got from us.

    It is never shared, since a gate in it would hold back the stream of ours that it belongs to.
    """
    device, queue = wrapper.device, _native(wrapper)
    ours = [each for each in (*device.streams, *device.shared) if each.is_lent or not each.is_shared]
    return any(_native(each) == queue for each in ours)


def is_native_work(operation: Operation, queue: QueueOrder | None) -> bool:
    if queue is None:
        return operation.is_native_work
    return queue.was_lent and any(block.target for block in stalls.own_blocks())


def keep_place_in_function(command: Command, wait_for: Sequence[Command]) -> None:
    """Have a native function wait until its command is in the queue, or refuse one that never would be."""
    if command.queue is None:
        return
    if (holder := stalls.user_behind([*command.after, *wait_for])) is not None:
        advice = (
            "Give the event to run_native" if holder.target is None else "Wrap no memory that has crossed"
        )
        raise StateError(
            f"{command.describe()} would wait for {holder.describe()}, and so can't be part of a native "
            f"function's work. {advice}"
        )
    command.keeps_caller = True


def take_turns_at_once(command: Command, stream: Stream, queue: QueueOrder | None) -> list[Command] | None:
    """For a command on crossed memory that is about to be sent: fence the other shared queues.

    Return the fences, which it must wait for, or None if it needs `order_with_native_work` instead.
    """
    operation, others = command.operation, []
    for shared in list(stream.device.shared):
        if shared.gates:
            return None
        if shared is not stream:
            others.append(shared)
    if not others:
        return []
    if queue is None or operation.needs_ends:
        return None
    fences = []
    for other in others:
        if (sent := _send_now(Fence(stream.device.session), other, ())).state != SENT:
            return None
        fences.append(sent)
    if not operation.is_awaited:
        TODO.append(functools.partial(_send_barriers, command, others))
    return fences


def _send_barriers(command: Command, streams: list[Stream]) -> None:
    for stream in streams:
        if command.state == SENT:
            _send_now(_Barrier(command.device.session), stream, (command,))
            if len(stream.sent) >= stream.poll_at:
                keep_up(stream)
        elif command.stream is not None:  # it was refused or interrupted
            _hold_barrier(held_command(command.device, _Barrier(command.device.session), [command]), stream)


def _send_now(operation: Fence, stream: Stream, earlier: Sequence[Command]) -> Command:
    """It touches no memory, so nothing need know of it if Ctrl-C cuts this short."""
    command = new_command(stream.device, operation.label)
    command.is_plain = True
    send_after(command, operation, stream, earlier)
    if not stream.is_flushed:
        flush(stream)
    return command


def _hold_barrier(barrier: Command, stream: Stream) -> None:
    barrier.target = stream
    TODO.append(barrier)


def order_with_native_work(command: Command, operation: Operation, wait_for: Sequence[Command]) -> None:
    """Have a new command follow the native work that could tell, and precede what comes later."""
    queue, own = command.queue, None
    if queue is not None and queue.home.is_shared:
        is_ordered = queue.in_order and (command.is_exposed or _is_observable(operation))
        own = queue.home if is_ordered or operation.place == BARRIER else None
    streams = list(command.device.shared) if command.is_exposed else [own] if own else []
    # In the driver it would hold up unrelated work, and dropping its event could wait for the gate.
    if operation.place != BARRIER and any(stream.gates for stream in streams):
        command.needs_ends = True
    earlier = [*command.after, *wait_for]
    is_held = _is_held(command, operation, earlier)
    if queue is not None and queue.in_order and not is_held:  # it goes into its own queue now
        streams = [stream for stream in streams if stream is not own]
    # All fences come before any gate, since two streams may be one native queue.
    command.after += [fence(stream) for stream in streams]
    if not operation.is_awaited and operation.place <= BARRIER:
        _precede(command, operation, streams, own, earlier if is_held else None)


def order_end_of_block(block: Command, closing: Operation, after: list[Command]) -> None:
    """Have the native work that comes after a map follow the command that closes it."""
    if block.is_exposed and (closing.where != NOWHERE or any(other.stream for other in after)):
        is_held = not closing.is_simple or _is_held(block, closing, after)
        _precede(block, closing, list(block.device.shared), None, after if is_held else None)


def _precede(
    command: Command,
    operation: Operation,
    streams: list[Stream],
    own: Stream | None,
    held_behind: list[Command] | None,
) -> None:
    device = command.device
    gated = [] if held_behind is None else _to_gate(command, streams, own, held_behind)
    for stream in streams:
        if stream in gated:
            gate = _Gate(device.session)
            barrier = held_command(device, gate, [])
            barrier.held_by, command.needs_ends = command, True
            command.hooks = {**(command.hooks or {}), functools.partial(gate.open, stream, command): None}
            stream.gates.add(command)
        elif operation.where in (ON_DEVICE, NATIVE):
            barrier = held_command(device, _Barrier(device.session), [command])
        else:
            continue
        _hold_barrier(barrier, stream)


def _to_gate(
    command: Command, streams: list[Stream], own: Stream | None, earlier: list[Command]
) -> list[Stream]:
    """Return the streams in which a held command keeps its place.

    While it waits for the user, those are only its own and any that are shut already. In another, a gate
    would stop work that the user may well wait for first.
    """
    if lack := _why_no_gates(command.device):
        if command.is_exposed and streams:
            command.held_by = holder = stalls.user_behind(earlier)
            command.keeps_caller = holder is None
            if holder is not None and own is not None:
                raise StateError(
                    f"{command.describe()} would wait for {holder.describe()}, and can't keep its place in a "
                    f"queue that native code shares, since {lack}. Use another queue"
                )
        return []
    # A gate would hold the rest of a native function's work, which the command may follow.
    if lent := [_native(stream) for stream in list(command.device.shared) if stream.is_lent]:
        streams = [stream for stream in streams if _native(stream) not in lent]
    sure = [stream for stream in streams if stream is own or stream.gates]
    if len(sure) < len(streams):
        shut = [next(iter(stream.gates)) for stream in streams if stream.gates]
        command.held_by = stalls.user_behind([*earlier, *shut])
    return streams if command.held_by is None else sure


def _native(stream: Stream) -> object:
    """Return the binding's queue, which is equal for two streams that wrap the same one."""
    assert stream.device.session.interop is not None
    return stream.device.session.interop.export("queue", stream.native)


def _why_no_gates(device: Device) -> str:
    assert device.session.interop is not None
    is_safe = Capability.THREADS in device.capabilities
    return device.session.interop.why_no_gates() if is_safe else "the driver is not thread-safe"


def _is_observable(operation: Operation) -> bool:
    """Whether native work in the same queue could tell if it ran first, though no buffer has crossed."""
    return (
        operation.place == MARKER
        or any(each.where == NATIVE for each in (operation, *operation.parts))
        or any(span[4] is not None for span in (*operation.reads, *operation.writes))
    )


def _is_held(command: Command, operation: Operation, earlier: list[Command]) -> bool:
    if operation.where not in (ON_DEVICE, NATIVE) or operation.needs_ends or command.needs_ends:
        return True
    return any(
        other.state != SENT or other.stream.is_set_by_host or other.device is not command.device
        for other in earlier
        if other.stream is not None
    )
