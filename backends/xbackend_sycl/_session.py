"""A SYCL context on one device, with USM for memory."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from ctypes import addressof, c_char
from typing import Any

import dpctl

from xbackend import ArgumentError
from xbackend.plugin import (
    Binaries,
    Bytes,
    Capability,
    DeviceInfo,
    DriverError,
    Foreign,
    Handle,
    Kernel,
    Session,
    Translator,
    keep_signal_handlers,
)
from xbackend_khronos import drivers, signals
from xbackend_khronos.host_help import IntelHostHelp

from . import _capi
from ._adapter import Adapter
from ._capi import event_list, refused
from ._devices import adapter_for, describe
from ._handles import MOST_ITEMS, Allocation, Memory, Queue
from ._interop import SyclDLPack, SyclInterop
from ._kernel import SyclKernel
from ._native_events import SyclNativeEvents

_memcpy = _capi.memcpy
# With `addressof`, this takes a third of the time of `array.ctypes.data`.
_first_byte: Any = c_char.from_buffer


class SyclBinaries(Binaries):
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def binary(self, program: Handle) -> bytes:
        return self._adapter.binary(program)

    def build_binary(self, binary: bytes, options: Sequence[str]) -> Handle:
        with keep_signal_handlers():
            return self._adapter.build_binary(binary, options)


class SyclSession(Session):
    interop: SyclInterop
    native_events: SyclNativeEvents
    host_help: IntelHostHelp | None

    def __init__(self, info: DeviceInfo, context: Any = None) -> None:
        self.device = device = info.handle
        try:
            # The platform's default context is the one that dpctl programs get.
            with keep_signal_handlers():
                self.context = dpctl.SyclQueue(device).sycl_context if context is None else context
        except (dpctl.SyclQueueCreationError, dpctl.SyclContextCreationError) as error:
            raise DriverError(str(error)) from None
        signals.opened(info.nickname, info.kind)
        self._kind = info.kind
        self._adapter = adapter_for(self.context, device)
        vars(self)["status"] = self._adapter.status  # spares a Python frame
        self._home: Queue = self.create_queue()
        self.interop = SyclInterop(self, self._adapter, self._home)
        self.dlpack = SyclDLPack(self.interop, self._adapter)
        self.native_events = SyclNativeEvents(self, self._adapter)
        if Capability.BINARIES in info.capabilities:
            self.binaries = SyclBinaries(self._adapter)
        if drivers.works_on_waiting_threads(info.nickname, info.kind):
            self.host_help = IntelHostHelp(self, lambda queue: queue.native.is_in_order)

    def _allocate(self, kind: str, nbytes: int) -> Memory:
        allocation = Allocation(self._home, kind, nbytes)
        return Memory.at(allocation.address, allocation)

    def allocate(self, nbytes: int) -> Handle:
        return self._allocate("device", nbytes)

    def allocate_pinned(self, nbytes: int) -> tuple[Handle, Bytes]:
        memory = self._allocate("host", nbytes)
        return memory, memory.array(nbytes)

    def allocate_shared(self, nbytes: int) -> tuple[Handle, Bytes]:
        memory = self._allocate("shared", nbytes)
        return memory, memory.array(nbytes)

    def view(self, memory: Handle, offset: int, nbytes: int) -> Handle:
        return Memory.at(memory + offset, memory)

    def free(self, memory: Handle) -> None:
        if isinstance(memory.owner, Allocation):
            memory.owner.free()

    def create_queue(self, *, out_of_order: bool = False, profiling: bool = False) -> Handle:
        properties = ["default" if out_of_order else "in_order"] + ["enable_profiling"] * profiling
        try:
            queue = Queue(dpctl.SyclQueue(self.context, self.device, property=properties), self._adapter)
        except dpctl.SyclQueueCreationError as error:
            raise DriverError(str(error)) from None
        if out_of_order and self.host_help is not None:
            self.host_help.release_late(queue, queue.native)
        return queue

    # The three copies share no helper, which spares each of them a Python call.

    def write(
        self, queue: Handle, memory: Handle, offset: int, source: Bytes, wait_for: Sequence[Handle]
    ) -> Handle:
        events, nbytes = event_list(wait_for) if wait_for else None, len(source)
        address = addressof(_first_byte(source)) if source.flags.writeable else source.ctypes.data
        if event := _memcpy(queue.ref, memory + offset, address, nbytes, events, len(wait_for)):
            return event
        raise refused(f"copy {nbytes} bytes")

    def read(
        self, queue: Handle, memory: Handle, offset: int, target: Bytes, wait_for: Sequence[Handle]
    ) -> Handle:
        events, nbytes = event_list(wait_for) if wait_for else None, len(target)
        address = addressof(_first_byte(target))
        if event := _memcpy(queue.ref, address, memory + offset, nbytes, events, len(wait_for)):
            return event
        raise refused(f"copy {nbytes} bytes")

    def reaches(self, other: Session) -> bool:
        return isinstance(other, SyclSession) and (other.context, other.device) == (self.context, self.device)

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
        events, to = event_list(wait_for) if wait_for else None, target + target_offset
        if event := _memcpy(queue.ref, to, source + source_offset, nbytes, events, len(wait_for)):
            return event
        raise refused(f"copy {nbytes} bytes")

    def fill(
        self,
        queue: Handle,
        memory: Handle,
        offset: int,
        nbytes: int,
        pattern: bytes,
        wait_for: Sequence[Handle],
    ) -> Handle:
        if wait_for:  # dpctl's fills take no dependencies
            self.barrier(queue, wait_for)
        size = len(pattern)
        value = pattern if size == 16 else int.from_bytes(pattern, sys.byteorder)
        # On Level Zero a fill is a kernel with a work-item for each copy of the pattern.
        starts = range(0, nbytes, MOST_ITEMS * size)
        for start in starts:
            count = min((nbytes - start) // size, MOST_ITEMS)
            if not (event := _capi.fill[size](queue.ref, memory + offset + start, value, count)):
                if start:
                    self.finish(queue)  # the caller will take it that nothing uses the memory
                raise refused(f"fill {nbytes} bytes")
        return event if len(starts) == 1 else self.barrier(queue, ())

    def barrier(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        if event := _capi.barrier(queue.ref, event_list(wait_for), len(wait_for)):
            return event
        raise refused("submit a barrier")

    marker = barrier  # SYCL has nothing weaker

    def flush(self, queue: Handle) -> None:
        if code := queue.flush():
            raise DriverError(f"the driver refused to flush a queue, with the error {code}", code)

    def finish(self, queue: Handle) -> None:
        self._adapter.finish(queue.ref)

    def wait(self, events: Sequence[Handle]) -> None:
        if code := min(map(self._adapter.wait, events), default=0):
            raise DriverError(f"a command failed in the SYCL runtime, with the status {code}", code)

    def status(self, event: Handle) -> int:
        return self._adapter.status(event)

    def profile(self, event: Handle) -> Mapping[str, int]:
        times = {name: query(event) for name, query in _capi.profile.items()}
        if not times["end"]:
            raise refused("give the times of this command")
        return times

    def build(self, source: str, options: Sequence[str]) -> Handle:
        with keep_signal_handlers():
            return self._adapter.build(source, options)

    def build_spirv(self, module: bytes, options: Sequence[str]) -> Handle:
        with keep_signal_handlers():
            return self._adapter.build_spirv(module, options)

    def translator(self, extensions: Collection[str]) -> Translator:
        from xbackend_khronos import translators

        return translators.find(self._kind, extensions)

    def build_log(self, program: Handle) -> str:
        return self._adapter.build_log(program)

    def kernel(self, program: Handle, name: str) -> Kernel:
        if name not in program.entries:
            found = (self._adapter.entry(program, spelling) for spelling in drivers.kernel_names(name))
            entry = next(filter(None, found), None)
            if entry is None:
                raise DriverError(f"the built program has no kernel {name!r}")
            program.entries.setdefault(name, entry)
        return SyclKernel(program.entries[name], program)

    def close(self) -> None:
        self.native_events.open_gates()
        if self.host_help is not None:
            self.host_help.close()


def adopt_context(native: Any) -> tuple[DeviceInfo, Session, Foreign | None]:
    if isinstance(native, dpctl.SyclQueue):
        session = SyclSession(info := describe(native.sycl_device), native.sycl_context)
        return info, session, session.interop.adopt(native)
    devices = native.get_devices()
    if len(devices) != 1:
        raise ArgumentError("this dpctl context has several devices; wrap a queue of the one to use")
    info = describe(devices[0])
    return info, SyclSession(info, native), None
