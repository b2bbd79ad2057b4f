"""cl_khr_command_buffer_mutable_dispatch: recorded kernels that are changed between enqueues."""

from __future__ import annotations

import numpy as np

from xbackend_conformance.authoring import GROUP, Rig, advance, check, unsupported

from ...opencl._calls import CL, OpenCL, Struct, declare
from ._clauses import cite
from ._command_buffers import WORDS, CommandBuffer
from ._extensions import require_extension
from ._memory import Block
from ._native import advance_kernel

UPDATE = cite("clUpdateMutableCommandsKHR")

declare(
    {"clUpdateMutableCommandsKHR": "handle uints struct"},
    {
        "COMMAND_BUFFER_MUTABLE_KHR": 2,
        "DEVICE_MUTABLE_DISPATCH_CAPABILITIES_KHR": 0x12B0,
        "MUTABLE_DISPATCH_GLOBAL_OFFSET_KHR": 1,
        "MUTABLE_DISPATCH_GLOBAL_SIZE_KHR": 2,
        "MUTABLE_DISPATCH_ARGUMENTS_KHR": 8,
        "STRUCTURE_TYPE_MUTABLE_DISPATCH_CONFIG_KHR": 0,
    },
)


class Dispatch:
    """A command buffer with a mutable launch of `advance` on half of a block, and then a fixed one."""

    def __init__(self, rig: Rig, field: str, *, simultaneous: bool = False) -> None:
        require_extension(rig, "cl_khr_command_buffer_mutable_dispatch", (0, 9, 2))
        cl = self.cl = OpenCL(rig)
        offered = int(cl.clGetDeviceInfo(cl.device, CL.DEVICE_MUTABLE_DISPATCH_CAPABILITIES_KHR))
        if not offered & getattr(CL, f"MUTABLE_DISPATCH_{field}_KHR"):
            unsupported(f"the device can't update a recorded kernel's {field.lower()}")
        commands = CommandBuffer(rig, simultaneous=simultaneous, flags=CL.COMMAND_BUFFER_MUTABLE_KHR)
        self.commands, self.block, self.other = commands, commands.block, Block(rig)
        self.key, self.offset, self.size = 3, 0, WORDS // 2
        self.kernel = advance_kernel(rig, self.block.buffer, self.key)
        point, self._handle = cl.clCommandNDRangeKernelKHR_mutable(
            commands.handle, self.kernel, 1, (0,), (self.size,), (GROUP,), []
        )
        commands.effects.append(self._apply)
        commands.kernel(self.key, [point], self.kernel)
        commands.finalize()

    def update(self, what: str) -> None:
        """Change the launch's "value", "buffer", "global_offset" or "global_size"."""
        arguments: dict[int, object] = {}
        offset = size = None
        if what == "value":
            self.key += 2
            arguments = {4: np.uint32(self.key).tobytes()}
        elif what == "buffer":
            self.block = self.other
            arguments = {0: self.block.buffer, 2: self.block.buffer}
        elif what == "global_offset":
            (self.offset,) = offset = (3 * GROUP,)
        else:
            (self.size,) = size = (self.size + 2 * GROUP,)
        array = Struct(
            field for i, value in arguments.items() for field in (("uint", i), ("argument", value))
        )
        config = Struct([("handle", self._handle), *(("uint", count) for count in (len(arguments), 0, 0, 1))])
        config += [("struct", array or None), ("struct", None), ("struct", None)]
        config += [("sizes", offset), ("sizes", size), ("sizes", None)]
        types = [CL.STRUCTURE_TYPE_MUTABLE_DISPATCH_CONFIG_KHR]
        self.cl.clUpdateMutableCommandsKHR(self.commands.handle, types, Struct([("struct", config)]))

    def _apply(self) -> None:
        part = self.block.model[4 * self.offset :][: 4 * self.size]
        advance(part, part, self.key)


@check(
    "driver.command_buffer.update_lasts",
    "An update changes one recorded kernel for all later enqueues, and leaves the others as they were.",
    UPDATE,
    forms=["value", "buffer", "global_offset", "global_size"],
)
def update_lasts(rig: Rig, what: str) -> None:
    dispatch = Dispatch(rig, what.upper() if what.startswith("global") else "ARGUMENTS")
    dispatch.commands.run()
    dispatch.update(what)
    for _ in range(2):
        dispatch.commands.run()
        dispatch.other.verify()


@check(
    "driver.command_buffer.update_spares_kernel_object",
    "An update leaves the arguments of the kernel object that was recorded as they were.",
    cite("Mutable Commands"),
)
def update_spares_kernel_object(rig: Rig) -> None:
    dispatch = Dispatch(rig, "ARGUMENTS")
    dispatch.update("value")
    dispatch.commands.run()
    rig.wait(
        dispatch.cl.clEnqueueNDRangeKernel(rig.queue(), dispatch.kernel, 1, None, (WORDS,), (GROUP,), [])
    )
    advance(dispatch.block.model, dispatch.block.model, 3)
    dispatch.block.verify()


@check(
    "driver.command_buffer.update_spares_pending_enqueue",
    "An update changes only later enqueues of a command buffer, and not one that is pending.",
    UPDATE,
)
def update_spares_pending_enqueue(rig: Rig) -> None:
    dispatch, gate = Dispatch(rig, "ARGUMENTS", simultaneous=True), rig.gate()
    dispatch.commands.enqueue([gate])
    dispatch.update("value")
    gate.expect_holds(last := dispatch.commands.enqueue())
    gate.open()
    rig.wait(last)
    dispatch.block.verify()
