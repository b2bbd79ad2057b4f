"""Orders commands against the work that native code puts in shared queues. The lock is held."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

from .._base.errors import Error, StateError
from ..plugin import Capability, Handle, Session
from .operation import NATIVE, ON_DEVICE, Operation
from .sending import fence
from .state import TODO
from .timeline import SENT, Command, Stream, held_command


class _Gate(Operation):
    """A barrier behind a native user event. It keeps a held command's place in a shared queue."""

    label = "the place of a held command in a shared queue"
    _event: Handle = None
    _is_open = False

    def __init__(self, session: Session) -> None:
        self._session = session

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        if self._is_open:
            return self._session.marker(queue, ())
        assert self._session.native_events is not None
        if self._event is None:
            self._event = self._session.native_events.user_event()
        return self._session.barrier(queue, [self._event])

    def open(self, stream: Stream, command: Command) -> None:
        self._is_open = True
        if self._event is not None and self._session.native_events is not None:
            with contextlib.suppress(Error):  # it is set already
                self._session.native_events.set_user_event(self._event, 0)
        self._event = None
        stream.gates.discard(command)


def order_with_native_work(command: Command, operation: Operation, wait_for: Sequence[Command]) -> None:
    """Have a command follow the native work that may use its bytes, and precede what comes later.

    If it has to be held, later native work in its queue would overtake it. So a gate takes its place there,
    and the command itself runs in another stream.
    """
    device, queue = command.device, command.queue
    home = queue.home if queue is not None and queue.in_order and queue.home.is_shared else None
    is_seen = command.is_exposed or any(span[4] is not None for span in (*operation.reads, *operation.writes))
    is_gated = home is not None and is_seen and not home.is_lent and _is_held(command, operation, wait_for)
    if is_gated and (device.session.native_events is None or Capability.THREADS not in device.capabilities):
        if command.is_exposed:
            raise StateError(
                f"{command.describe()} would be held on the host, and this driver can't keep its place in a "
                "queue that native code shares. Wait for what holds it first, or use another queue"
            )
        is_gated = False
    for stream in list(device.shared):
        if is_gated if stream is home else command.is_exposed:
            command.after.append(fence(stream))
    if is_gated and home is not None:
        gate = _Gate(device.session)
        barrier = held_command(device, gate, [])
        barrier.target, barrier.held_by = home, command
        command.hooks, command.needs_ends = {functools.partial(gate.open, home, command): None}, True
        home.gates.add(command)
        TODO.append(barrier)


def _is_held(command: Command, operation: Operation, wait_for: Sequence[Command]) -> bool:
    if operation.where not in (ON_DEVICE, NATIVE) or operation.needs_ends or command.needs_ends:
        return True
    return any(
        other.state != SENT or other.stream.is_set_by_host or other.device is not command.device
        for other in (*command.after, *wait_for)
        if other.stream is not None
    )
