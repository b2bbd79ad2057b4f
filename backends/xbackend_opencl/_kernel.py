"""Sets arguments and launches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyopencl as cl
from pyopencl import enqueue_nd_range_kernel

from xbackend.plugin import Handle, Kernel, Size

from ._capi import translate
from ._programs import create_kernel


class OpenCLKernel(Kernel):
    def __init__(self, program: Handle, name: str, device: cl.Device) -> None:
        self._program = program
        kernel = create_kernel(program, name)
        self.native: Any = kernel
        self.max_local_size = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        # Bound straight to the binding, to spare a Python frame for each argument. `set_arg` tries every
        # other type before bytes, which costs 20 µs; the private setter costs 0.3.
        vars(self).update(
            set_memory=kernel.set_arg, set_value=getattr(kernel, "_set_arg_buf", kernel.set_arg)
        )

    def set_memory(self, index: int, memory: Handle | None) -> None:
        self.native.set_arg(index, memory)

    def set_value(self, index: int, data: bytes) -> None:
        self.native.set_arg(index, data)

    def set_local(self, index: int, nbytes: int) -> None:
        self.native.set_arg(index, cl.LocalMemory(nbytes))

    def launch(
        self, queue: Handle, global_size: Size, local_size: Size | None, wait_for: Sequence[Handle]
    ) -> Handle:
        try:
            return enqueue_nd_range_kernel(
                queue, self.native, global_size, local_size, None, wait_for or None
            )
        except cl.Error as error:
            raise translate(error) from None
