"""CUDA's driver API: its results as exceptions, and the context in which it is called."""

from __future__ import annotations

from typing import Any

from cuda.bindings import driver

from xbackend import Error, OutOfMemory
from xbackend.plugin import DriverError

cu: Any = driver
push, pop = cu.cuCtxPushCurrent, cu.cuCtxPopCurrent

OUT_OF_MEMORY, NOT_READY = 2, 600


def describe(code: Any) -> str:
    """Return a result's name and the driver's sentence about it."""
    _, text = cu.cuGetErrorString(code)
    return f"{code.name} ({text.decode()})" if text else str(code.name)


def translate(code: Any) -> Error:
    if code == OUT_OF_MEMORY:
        return OutOfMemory(describe(code))
    return DriverError(describe(code), -int(code))


def check(result: tuple[Any, ...]) -> Any:
    """Return the value that a call of cuda.bindings gave, if any, or raise its error."""
    if result[0]:
        raise translate(result[0])
    return result[1] if len(result) == 2 else result[1:]


class Context:
    """A device's primary context, which the CUDA runtime, and so torch, CuPy and JAX, use too."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.device = check(cu.cuDeviceGet(ordinal))
        self.native = check(cu.cuDevicePrimaryCtxRetain(self.device))

    def call(self, function: Any, *arguments: Any) -> Any:
        """Call the driver in this context, and leave the thread's current context as it was."""
        try:
            push(self.native)
            return check(function(*arguments))
        finally:
            pop()

    def attribute(self, name: str) -> int:
        """Return the device's `CU_DEVICE_ATTRIBUTE_<name>`."""
        return attribute(self.device, name)


def attribute(device: Any, name: str) -> int:
    which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(check(cu.cuDeviceGetAttribute(which, device)))
