"""CUDA's driver API: its results as exceptions, and the context in which it is called."""

from __future__ import annotations

import functools
import operator
from typing import Any

from cuda.bindings import driver

from xbackend import Error, OutOfMemory
from xbackend.plugin import DriverError

from ._direct import RELAXED, CaptureMode, Driver, Finalizer, finalizer, pointer

cu: Any = driver

OUT_OF_MEMORY, NOT_READY = 2, 600
_FATAL = frozenset({214, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721})
"""The results that CUDA gives for every call from then on, such as `CUDA_ERROR_ILLEGAL_ADDRESS`."""


def describe(code: int) -> str:
    """Return a result's name and the driver's sentence about it."""
    result = cu.CUresult(code)
    _, sentence = cu.cuGetErrorString(result)
    text = f"{result.name} ({sentence.decode()})" if sentence else str(result.name)
    if code in _FATAL:
        text += ". The context is lost, and CUDA works again only in a new process"
    return text


def translate(result: int) -> Error:
    if result == OUT_OF_MEMORY:
        return OutOfMemory(describe(result))
    return DriverError(describe(result), -int(result))


def check(result: tuple[Any, ...]) -> Any:
    """Return the value that a call of cuda.bindings gave, if any, or raise its error."""
    if result[0]:
        raise translate(result[0])
    return result[1] if len(result) == 2 else result[1:]


class Context:
    """A device's primary context, which the CUDA runtime, and so torch, CuPy and JAX, use too.

    Like the runtime, we keep it until the process ends. Memory that has been handed out needs it.
    """

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.device = check(cu.cuDeviceGet(ordinal))
        self.native = check(cu.cuDevicePrimaryCtxRetain(self.device))
        self.handle, self.driver = pointer(int(self.native)), Driver()

    def call(self, function: Any, *arguments: Any) -> Any:
        """Call one of the binding's functions in this context, and leave the thread as it was.

        Unless the thread's capture mode is relaxed, the call could spoil a graph that is being captured.
        """
        direct, mode = self.driver, CaptureMode(RELAXED)
        try:
            direct.push(self.handle)  # inside the `try`, since Ctrl-C lands after a call
            try:
                direct.swap_capture_mode(mode)
                return check(function(*arguments))
            finally:
                direct.swap_capture_mode(mode)
        finally:
            direct.pop(None)

    def owner(self, destroy: str, handle: Any) -> Finalizer:
        """Return an object that calls the driver's function of this name when it is dropped."""
        direct, partial = self.driver, functools.partial
        destroying = partial(getattr(direct.library, destroy), pointer(int(handle)))
        calls = partial(direct.push, self.handle), destroying, partial(direct.pop, None)
        return finalizer(partial(list, map(operator.call, calls)))

    def attribute(self, name: str) -> int:
        """Return the device's `CU_DEVICE_ATTRIBUTE_<name>`."""
        return attribute(self.device, name)


primary_context = functools.cache(Context)


def attribute(device: Any, name: str) -> int:
    which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(check(cu.cuDeviceGetAttribute(which, device)))
