"""Builds programs and drives queues in the ways that every SYCL backend has, as on Level Zero."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from typing import Any, NamedTuple

from xbackend import BuildError, Unsupported
from xbackend.plugin import COMPLETE, RUNNING, SUBMITTED

from . import _capi, _runtime

UNEXPLAINED = -1
"""The status of a failed command, where the runtime keeps the driver's code to itself."""

_POLL_SECONDS = 200e-6

# DPCTLSyclEventStatusType
_PENDING, _COMPLETE = {1: SUBMITTED, 2: RUNNING}, 3


class Entry(NamedTuple):
    """A kernel of a program. Arguments go with each launch, so one serves every `Kernel` of its name."""

    ref: _capi.KernelRef
    max_local_size: int
    preferred_local_multiple: int


class Program:
    def __init__(self, native: c_void_p) -> None:
        self.entries: dict[str, Entry] = {}
        self.native = native


class Adapter:
    has_gates = False

    def __init__(self, context: Any, device: Any, spirv_log: Callable[[bytes, Sequence[str]], str]) -> None:
        """`spirv_log` gets the log of a failed build, which dpctl throws away, by building again."""
        self.context, self.device, self._spirv_log = context, device, spirv_log
        self.submit_range, self.submit_nd_range = _capi.launchers[False]
        self._has_foreign_tasks = False

    def expect_host_tasks(self, *, foreign: bool = True) -> None:
        """Keep clear of a deadlock from now on.

        While a thread waits for a command that is held behind a host task, the runtime blocks submissions.
        dpnp submits with the GIL held, and its host tasks need the GIL to end. So our launches release it,
        and, unless the tasks are the conformance suite's, we wait only for what has reached the driver.
        """
        self.submit_range, self.submit_nd_range = _capi.launchers[True]
        self._has_foreign_tasks |= foreign

    # Programs

    def build(self, source: str, options: Sequence[str]) -> Program:
        raise Unsupported("this device does not compile OpenCL C")

    def build_spirv(self, module: bytes, options: Sequence[str]) -> Program:
        refs = self.context.addressof_ref(), self.device.addressof_ref()
        if bundle := _capi.bundle_from_spirv(*refs, module, len(module), " ".join(options).encode()):
            return Program(bundle)
        raise BuildError("the driver could not build the program", self._spirv_log(module, options))

    def build_binary(self, binary: bytes, options: Sequence[str]) -> Program:
        raise Unsupported("this device takes no program binaries")

    def build_log(self, program: Program) -> str:
        """Return nothing, since dpctl keeps no log."""
        return ""

    def binary(self, program: Program) -> bytes:
        raise Unsupported("this device gives no program binaries")

    def entry(self, program: Program, name: str) -> Entry | None:
        if not (ref := _capi.get_kernel(program.native, name.encode())):
            return None
        # dpctl would ask the context's first device.
        device = self.device.addressof_ref()
        return Entry(
            ref, _runtime.work_group_size(ref, device), _runtime.preferred_multiple(ref, device) or 1
        )

    # Progress

    def gate(self) -> tuple[_capi.Event, Callable[[], object]]:
        """It takes the driver's own event. A host task would deadlock, as `expect_host_tasks` says."""
        raise Unsupported("SYCL has no event that the host can complete")

    def flusher(self, queue: c_void_p) -> Callable[[], int | None]:
        """Return a function that flushes the queue, and returns the driver's error if there is one."""
        return functools.partial(_runtime.flush, queue)

    def finish(self, queue: c_void_p) -> None:
        if self._has_foreign_tasks:
            self._wait_for_barrier(queue)
        else:
            self._drain(queue)
            _capi.wait_queue(queue)  # for what the runtime still holds behind a host task

    def _drain(self, queue: c_void_p) -> None:
        """Wait for a queue in a way that can report a failure. dpctl's own wait ends the process on one."""
        self._wait_for_barrier(queue)

    def _wait_for_barrier(self, queue: c_void_p) -> None:
        if not (end := _capi.barrier(queue, None, 0)):
            raise _capi.refused("submit a barrier")
        self._await_driver(end)
        if self.wait(end):
            raise _capi.refused("wait for a queue")

    def _await_driver(self, event: _capi.Event) -> None:
        """Return when the runtime no longer holds the command back."""
        while not _runtime.native_references(event) and self.status(event) > COMPLETE:
            time.sleep(_POLL_SECONDS)

    def wait(self, event: _capi.Event) -> int:
        """Return the failure, if any. dpctl swallows the exception, so it shows only as a status."""
        if self._has_foreign_tasks:
            self._await_driver(event)
        _capi.wait_event(event)
        if (status := self.status(event)) <= COMPLETE:
            return status
        event.failure = self.wait_failure(event)
        return event.failure

    def status(self, event: _capi.Event) -> int:
        kind: int = _capi.event_status(event)
        return COMPLETE if kind == _COMPLETE else event.failure or _PENDING.get(kind) or self.failure(event)

    def failure(self, event: _capi.Event) -> int:
        """Return the status of an event that dpctl calls unknown, which a queued command never is."""
        return UNEXPLAINED

    def wait_failure(self, event: _capi.Event) -> int:
        """Return the status of a command that a wait has left unfinished."""
        return UNEXPLAINED
