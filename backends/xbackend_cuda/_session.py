"""A session on a device's primary context."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xbackend.plugin import COMPLETE, SUBMITTED, Bytes, Handle, Kernel, Session, keep_signal_handlers

from ._capi import NOT_READY, cu, describe, primary_context
from ._direct import RELAXED, CaptureMode, LaunchConfig, pointer
from ._graphs import CudaGraphs, Graph
from ._interop import CudaDLPack, CudaInterop
from ._kernel import CudaKernel
from ._memory import Memory, allocation, fill_kernel, fill_launch, shortest
from ._native_events import CudaNativeEvents
from ._programs import Compiler
from ._streams import Clock, Stream

_PORTABLE = 1  # pinned for every device
_first_byte: Any = ctypes.c_char.from_buffer


class CudaSession(Session):
    binaries: Compiler

    def __init__(self, ordinal: int) -> None:
        with keep_signal_handlers():
            self._context = context = primary_context(ordinal)
            self._fill_kernel = fill_kernel(context)  # loading it later might wait for running commands
        self._driver, self._clock = context.driver, Clock(context)
        self.binaries, self.graphs = Compiler(context), CudaGraphs(context)
        self.interop, self.dlpack = CudaInterop(context), CudaDLPack(context)
        self.native_events = CudaNativeEvents(context)

    def allocate(self, nbytes: int) -> Handle:
        return allocation(self._context, int(self._context.call(cu.cuMemAlloc, nbytes)), "cuMemFree_v2")

    def allocate_pinned(self, nbytes: int) -> tuple[Handle, Bytes]:
        address = int(self._context.call(cu.cuMemHostAlloc, nbytes, _PORTABLE))
        memory = allocation(self._context, address, "cuMemFreeHost")
        return memory, np.asarray((ctypes.c_ubyte * nbytes).from_address(address))

    def view(self, memory: Handle, offset: int, nbytes: int) -> Handle:
        part = Memory(memory.value + offset)
        part.owner = memory
        return part

    def free(self, memory: Handle) -> None:
        memory.owner = None

    def create_queue(self, *, out_of_order: bool = False, profiling: bool = False) -> Handle:
        return Stream.create(self._context, profiling)

    # CUDA may wait for the stream in a transfer from ordinary host memory, and always does in one to it.
    # The core stages those through pinned memory, or sends them when the stream is idle.

    def write(
        self, queue: Handle, memory: Handle, offset: int, source: Bytes, wait_for: Sequence[Handle]
    ) -> Handle:
        return queue.run(wait_for, self._driver.write, memory.value + offset, source.ctypes.data, len(source))

    def read(
        self, queue: Handle, memory: Handle, offset: int, target: Bytes, wait_for: Sequence[Handle]
    ) -> Handle:
        address = ctypes.addressof(_first_byte(target))  # a third of the time of `target.ctypes.data`
        return queue.run(wait_for, self._driver.read, address, memory.value + offset, len(target))

    def copy(
        self,
        queue: Handle,
        target: Handle,
        target_offset: int,
        source: Handle,
        source_offset: int,
        nbytes: int,
        wait_for: Sequence[Handle],
    ) -> Handle:
        to, origin = target.value + target_offset, source.value + source_offset
        if type(queue) is Graph:
            return queue.copy(to, origin, nbytes)
        return queue.run(wait_for, self._driver.copy, to, origin, nbytes)

    def fill(
        self,
        queue: Handle,
        memory: Handle,
        offset: int,
        nbytes: int,
        pattern: bytes,
        wait_for: Sequence[Handle],
    ) -> Handle:
        address, pattern = memory.value + offset, shortest(pattern)
        if (memset := self._driver.fills.get(len(pattern))) is not None:
            if type(queue) is Graph:
                return queue.fill(address, nbytes, pattern)
            value, count = int.from_bytes(pattern, "little"), nbytes // len(pattern)
            return queue.run(wait_for, memset, address, value, count)
        shape, parameters = fill_launch(address, nbytes, pattern)
        if type(queue) is Graph:
            return queue.launch(self._fill_kernel, shape, 0, ctypes.addressof(parameters))

        def launch(stream: Any) -> Any:
            config = ctypes.byref(LaunchConfig(shape, 0, queue.address))
            return self._driver.launch(config, pointer(int(self._fill_kernel)), parameters, None)

        return queue.run(wait_for, launch)

    def barrier(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return queue.run(wait_for)

    marker = barrier

    def reaches(self, other: Session) -> bool:
        return isinstance(other, CudaSession) and other._context is self._context

    def wait(self, events: Sequence[Handle]) -> None:
        for event in events:
            if event.native is None:
                event.wait()
            else:
                self._context.call(cu.cuEventSynchronize, event.native)

    def status(self, event: Handle) -> int:
        if event.native is None:  # a user event
            return COMPLETE if event.is_set else SUBMITTED
        driver, mode = self._driver, CaptureMode(RELAXED)  # as in `Context.call`, but it needs no context
        try:
            driver.swap_capture_mode(mode)
            result: int = driver.query(event.handle)
        finally:
            driver.swap_capture_mode(mode)
        return SUBMITTED if result == NOT_READY else -result

    def explain(self, status: int) -> str:
        return describe(-status)

    def profile(self, event: Handle) -> Mapping[str, int]:
        return self._clock.times(event)

    def build(self, source: str, options: Sequence[str]) -> Handle:
        return self.binaries.build(source, options)

    def build_log(self, program: Handle) -> str:
        return str(program.log)

    def kernel(self, program: Handle, name: str) -> Kernel:
        return CudaKernel(self._context, program.function(name))

    def close(self) -> None:
        self.binaries.close()
