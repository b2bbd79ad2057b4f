"""What only the conformance suite asks of a session. A host task is SYCL's gate, and its callback."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import dpctl

from xbackend import Unsupported
from xbackend.plugin import COMPLETE, EventOrigin, Handle, NativeEvents, Session

from . import _capi
from ._adapter import Adapter
from ._devices import adapter_for
from ._handles import Queue

_POOL_SIZE, _MOST_GATES = "SYCL_QUEUE_THREAD_POOL_SIZE", 320


@functools.cache
def _groups() -> Any:
    """Import the module late, so that a runtime without one of these functions still serves the library."""
    from . import _command_groups

    # A closed gate occupies one of the runtime's threads, and there is one unless this is set in time.
    os.environ.setdefault(_POOL_SIZE, str(_MOST_GATES))
    return _command_groups


class SyclNativeEvents(NativeEvents):
    are_host_tasks = True

    def __init__(self, session: Session, adapter: Adapter) -> None:
        self._session, self._adapter = session, adapter

    @functools.cached_property
    def _task_queue(self) -> Handle:
        return self._session.create_queue(out_of_order=True)

    @functools.cached_property
    def _closed_gates(self) -> dict[int, threading.Event]:
        return {}

    def user_event(self) -> Handle:
        opened = threading.Event()
        gate = self.host_task(self._task_queue, opened.wait, ())
        self._closed_gates[gate.value] = opened
        return gate

    def set_user_event(self, event: Handle, status: int) -> None:
        if status < COMPLETE:
            raise Unsupported(
                "SYCL terminates no command: a host task that fails gives an asynchronous error"
            )
        if status != COMPLETE or (opened := self._closed_gates.pop(event.value, None)) is None:
            raise Unsupported("SYCL has no call that sets an event, and so none to misuse")
        opened.set()
        _capi.wait_event(event)

    def set_callback(self, event: Handle, status: int, callback: Callable[[Handle, int], None]) -> None:
        if status != COMPLETE:
            raise Unsupported("in SYCL a host task can wait only for a command's completion")
        # A copy would be another handle, and the original has to be free to go.
        original = weakref.ref(event)
        self.host_task(self._task_queue, lambda: callback(original(), COMPLETE), [event])

    def event_origin(self, event: Handle) -> EventOrigin:
        raise Unsupported("a SYCL event doesn't tell its command, queue or context")

    def open_gates(self) -> None:
        while self._closed_gates:
            self._closed_gates.popitem()[1].set()

    # The suite's SYCL checks call the rest.

    def host_task(self, queue: Handle, call: Callable[[], object], wait_for: Sequence[Handle]) -> Handle:
        self._adapter.expect_host_tasks(foreign=False)
        return _groups().host_task(queue.ref, call, wait_for)

    def throwing_task(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return _groups().throwing_task(queue.ref, wait_for)

    def prefetch(self, queue: Handle, memory: Handle, nbytes: int, wait_for: Sequence[Handle]) -> Handle:
        return _groups().prefetch(queue.ref, memory, nbytes, wait_for)

    def advise(self, queue: Handle, memory: Handle, nbytes: int, wait_for: Sequence[Handle]) -> Handle:
        return _groups().advise(queue.ref, memory, nbytes, wait_for)

    def shortcut_copy(
        self, queue: Handle, target: Handle, source: Handle, nbytes: int, wait_for: Sequence[Handle]
    ) -> Handle:
        """Call `queue::memcpy`, which takes another path through the runtime than a command group."""
        return _groups().shortcut_copy(queue.ref, target, source, nbytes, wait_for)

    def shortcut_barrier(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return _groups().shortcut_barrier(queue.ref, wait_for)

    def lists(self, event: Handle, other: Handle) -> bool:
        return bool(_groups().lists(event, other))

    def queue_with_handler(self, handler: Callable[[int], object]) -> Handle:
        adapter = self._adapter
        return Queue(_groups().queue_with_handler(adapter.context, adapter.device, handler), adapter)

    def queue_in_new_context(self) -> Handle:
        device = self._adapter.device
        context = dpctl.SyclContext([device])  # with no list, dpctl gives the default context
        return Queue(dpctl.SyclQueue(context, device, property="in_order"), adapter_for(context, device))

    def queue_wait(self, queue: Handle) -> None:
        """Call `queue::wait`, with none of the precautions of `Session.finish`."""
        _capi.wait_queue(queue.ref)

    def event_wait_and_throw(self, event: Handle) -> None:
        _groups().event_wait_and_throw(event)

    def queue_wait_and_throw(self, queue: Handle) -> None:
        _groups().queue_wait_and_throw(queue.ref)

    def throw_asynchronous(self, queue: Handle) -> None:
        _groups().throw_asynchronous(queue.ref)
