"""The driver's functions that are called for each command, or when something is dropped.

They go through ctypes, since cuda.bindings adds a microsecond to a call, and runs Python code in it.
"""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_ushort, c_void_p
from typing import Any

from ._loading import LIBRARY

pointer: Callable[[int], Any] = c_void_p.from_param
"""Makes an address into an argument. Declaring the types instead would convert it at each call."""
CaptureMode: Any = c_int * 1
RELAXED = 2


class LaunchConfig(ctypes.Structure):
    """`CUlaunchConfig`."""

    _fields_ = (
        ("shape", c_uint * 6),  # the grid and then the block
        ("shared", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class Finalizer:
    """Calls its `action` when it is dropped. That must run no Python code, which would lose a Ctrl-C."""

    action: Callable[[], object] = bool
    __del__: Any = property(operator.attrgetter("action"))


def finalizer(action: Callable[[], object]) -> Finalizer:
    made = Finalizer()
    made.action = action
    return made


class Driver:
    """Each function returns CUDA's result as a plain number."""

    def __init__(self) -> None:
        # A call that can block releases the GIL, since it may be waiting for a callback in Python.
        library, keeping_the_gil = ctypes.CDLL(LIBRARY), ctypes.PyDLL(LIBRARY)

        def typed(name: str, *types: Any) -> Any:
            function = library[name]
            function.argtypes = *types, c_void_p
            return function

        self.library, libc = library, ctypes.CDLL(None)
        self._flush_stdout = libc.fflush, c_void_p.in_dll(libc, "stdout")
        self.push, self.pop = keeping_the_gil.cuCtxPushCurrent_v2, keeping_the_gil.cuCtxPopCurrent_v2
        self.swap_capture_mode = keeping_the_gil.cuThreadExchangeStreamCaptureMode
        self.launch, self.launch_graph = library.cuLaunchKernelEx, library.cuGraphLaunch
        self.record, self.wait = library.cuEventRecord, library.cuStreamWaitEvent
        self.record_all, self.wait_all = library.cuCtxRecordEvent, library.cuCtxWaitEvent
        self.query, self.call_back = library.cuEventQuery, library.cuLaunchHostFunc
        # The last parameter of these is a stream.
        self.write = typed("cuMemcpyHtoDAsync_v2", c_uint64, c_void_p, c_size_t)
        self.read = typed("cuMemcpyDtoHAsync_v2", c_void_p, c_uint64, c_size_t)
        self.copy = typed("cuMemcpyDtoDAsync_v2", c_uint64, c_uint64, c_size_t)
        self.fills = {
            size: typed(f"cuMemsetD{8 * size}Async", c_uint64, value, c_size_t)
            for size, value in ((1, c_ubyte), (2, c_ushort), (4, c_uint))
        }

    def flush(self, stream: Any) -> int:
        """Make a stream write out what its kernels have printed.

        CUDA gives the text to C's `stdout` before it calls a host function, and this one is C's `fflush`.
        """
        return int(self.call_back(stream, *self._flush_stdout))
