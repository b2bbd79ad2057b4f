"""Sets arguments and launches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyopencl as cl
from pyopencl import enqueue_nd_range_kernel

from xbackend.plugin import Handle, Kernel, LocalMemory, Size

from ._capi import translate
from ._programs import create_kernel


class OpenCLKernel(Kernel):
    def __init__(self, program: Handle, name: str, device: cl.Device) -> None:
        self._program = program
        kernel: Any = create_kernel(program, name)
        self.native = kernel
        queries = cl.kernel_work_group_info
        self.max_local_size = kernel.get_work_group_info(queries.WORK_GROUP_SIZE, device)
        self.preferred_local_multiple = max(
            1, kernel.get_work_group_info(queries.PREFERRED_WORK_GROUP_SIZE_MULTIPLE, device)
        )
        self._set_handle: Any = kernel.set_arg
        # `set_arg` tries every other type before bytes, which costs 20 µs. The private setter costs 0.3.
        self._set_value: Any = kernel._set_arg_buf
        self._unknown: list[Any] = [object()] * kernel.num_args
        self._last = self._unknown
        """The arguments that the driver holds."""

    def launch(
        self,
        queue: Handle,
        arguments: list[Any],
        global_size: Size,
        local_size: Size | None,
        global_offset: Size | None,
        wait_for: Sequence[Handle],
    ) -> Handle:
        try:
            last = self._last
            if arguments is not last:
                self._last = self._unknown  # in case the loop is interrupted
                index = 0
                for value in arguments:
                    if value is not last[index]:
                        if type(value) is bytes:
                            if value != last[index]:
                                self._set_value(index, value)
                        elif type(value) is LocalMemory:
                            self._set_handle(index, cl.LocalMemory(value.nbytes))
                        else:
                            self._set_handle(index, value)
                    index += 1  # noqa: SIM113 (`enumerate` is slower)
                self._last = arguments
            return enqueue_nd_range_kernel(
                queue, self.native, global_size, local_size, global_offset, wait_for or None
            )
        except cl.Error as error:
            raise translate(error) from None
