"""A command buffer with a model of what it does, in whichever version of the interface the device has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xbackend_conformance.authoring import GROUP, After, Event, Queue, Rig, advance, unsupported

from ...opencl._calls import CL, OpenCL, declare
from ._extensions import require_extension
from ._memory import NBYTES, Block
from ._native import advance_kernel

EXTENSION = "cl_khr_command_buffer"
WORDS = NBYTES // 4

_COMMANDS = {
    "BarrierWithWaitList": "",
    "CopyBuffer": "mem mem size size size",
    "CopyBufferRect": "mem mem sizes sizes sizes size size size size",
    "CopyBufferToImage": "mem mem size sizes sizes",
    "CopyImage": "mem mem sizes sizes sizes",
    "CopyImageToBuffer": "mem mem sizes sizes size",
    "FillBuffer": "mem pattern size size",
    "FillImage": "mem color sizes sizes",
    "SVMMemcpy": "out in size",
    "SVMMemFill": "out pattern size",
}
_LAUNCH = "handle null null kernel uint sizes sizes sizes uints new_uint"
_HAS_PROPERTIES = 0, 9, 5
"""Before this version, only the function that records a kernel takes properties."""

declare(
    {
        "clCreateCommandBufferKHR": "queues properties -> handle",
        "clFinalizeCommandBufferKHR": "handle",
        "clReleaseCommandBufferKHR": "handle",
        "clEnqueueCommandBufferKHR": "queues handle events -> enqueued",
        "clGetCommandBufferInfoKHR": "handle uint -> info",
        "clCommandNDRangeKernelKHR": f"{_LAUNCH} null",
        "clCommandNDRangeKernelKHR_mutable": f"{_LAUNCH} new_handle",
        **{
            f"clCommand{name}KHR{suffix}": f"handle null {properties} {kinds} uints new_uint null"
            for name, kinds in _COMMANDS.items()
            for suffix, properties in (("", "null"), ("_old", ""))
        },
    },
    {
        "COMMAND_BUFFER_FLAGS_KHR": 0x1293,
        "COMMAND_BUFFER_STATE_KHR": 0x1297,
        "COMMAND_BUFFER_STATE_RECORDING_KHR": 0,
        "COMMAND_BUFFER_STATE_EXECUTABLE_KHR": 1,
        "COMMAND_BUFFER_SIMULTANEOUS_USE_KHR": 1,
        "COMMAND_BUFFER_CAPABILITY_SIMULTANEOUS_USE_KHR": 4,
        "COMMAND_BUFFER_CAPABILITY_OUT_OF_ORDER_KHR": 8,
        "COMMAND_COMMAND_BUFFER_KHR": 0x12A8,
        "DEVICE_COMMAND_BUFFER_SUPPORTED_QUEUE_PROPERTIES_KHR": 0x129A,
        "DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR": 0x12A9,
        "DEVICE_COMMAND_BUFFER_REQUIRED_QUEUE_PROPERTIES_KHR": 0x12AA,
    },
)


class CommandBuffer:
    """`effects` has a function for each recorded command, which does to the models what the command does."""

    def __init__(
        self, rig: Rig, *, out_of_order: bool = False, simultaneous: bool = False, flags: int = 0
    ) -> None:
        """With `simultaneous`, it may be enqueued or updated while it is still pending."""
        self.version = require_extension(rig, EXTENSION)
        self.rig, self.cl, self.block = rig, OpenCL(rig), Block(rig)
        self.effects: list[Callable[[], object]] = []
        if self._query(CL.DEVICE_COMMAND_BUFFER_REQUIRED_QUEUE_PROPERTIES_KHR):
            unsupported("the device takes command buffers only on queues with certain properties")
        if out_of_order and not self._takes_out_of_order():
            unsupported("the device has no command buffers on out-of-order queues")
        if simultaneous:
            if not self._can(CL.COMMAND_BUFFER_CAPABILITY_SIMULTANEOUS_USE_KHR):
                unsupported("the device has no simultaneous use of command buffers")
            flags = CL.COMMAND_BUFFER_SIMULTANEOUS_USE_KHR | flags
        self.queue = rig.queue(out_of_order)
        properties = (CL.COMMAND_BUFFER_FLAGS_KHR, flags) if flags else None
        self.handle = self.cl.clCreateCommandBufferKHR([self.queue], properties)

    def record(self, name: str, *arguments: object, after: Sequence[int] = ()) -> Any:
        """Call `clCommand{name}KHR`, and return the command's sync point."""
        is_old = self.version < _HAS_PROPERTIES and name in _COMMANDS
        return getattr(self.cl, f"clCommand{name}KHR{'_old' * is_old}")(self.handle, *arguments, list(after))

    def kernel(self, key: int, after: Sequence[int] = (), kernel: object = None) -> Any:
        """Record `advance` on the block, by a new kernel object unless one with that key is given."""
        self.effects.append(lambda: advance(self.block.model, self.block.model, key))
        kernel = kernel or advance_kernel(self.rig, self.block.buffer, key)
        return self.record("NDRangeKernel", kernel, 1, None, (WORDS,), (GROUP,), after=after)

    def copy(self, to: int, start: int, size: int, after: Sequence[int] = ()) -> Any:
        """Record a copy within the block."""
        model, buffer = self.block.model, self.block.buffer
        self.effects.append(lambda: np.copyto(model[to:][:size], model[start:][:size]))
        return self.record("CopyBuffer", buffer, buffer, start, to, size, after=after)

    def fill(self, start: int, size: int, after: Sequence[int] = ()) -> Any:
        pattern = self.rig.random(4)
        self.effects.append(lambda: np.copyto(self.block.model[start:][:size], np.resize(pattern, size)))
        return self.record("FillBuffer", self.block.buffer, pattern.tobytes(), start, size, after=after)

    def finalize(self) -> None:
        self.cl.clFinalizeCommandBufferKHR(self.handle)

    def enqueue(self, after: After = (), queue: Queue | None = None) -> Event:
        """Enqueue it on its own queue or on another, and apply its effects to the models."""
        (queue or self.queue).wait_list(after)  # which flushes their queues
        event: Event = self.cl.clEnqueueCommandBufferKHR([queue] if queue else [], self.handle, list(after))
        event.queue = queue or self.queue
        for effect in self.effects:
            effect()
        return event

    def run(self) -> None:
        """Enqueue it, wait for it, and compare the block with its model."""
        self.rig.wait(self.enqueue())
        self.block.verify()

    def _query(self, name: int) -> int:
        return int(self.cl.clGetDeviceInfo(self.cl.device, name))

    def _can(self, capability: int) -> bool:
        return bool(self._query(CL.DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR) & capability)

    def _takes_out_of_order(self) -> bool:
        if self.version < (0, 9, 6):
            return self._can(CL.COMMAND_BUFFER_CAPABILITY_OUT_OF_ORDER_KHR)
        supported = self._query(CL.DEVICE_COMMAND_BUFFER_SUPPORTED_QUEUE_PROPERTIES_KHR)
        return bool(supported & CL.QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
