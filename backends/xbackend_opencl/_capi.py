"""Translates pyopencl's errors, and makes the C calls that it lacks or makes with the GIL held."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar

import pyopencl as cl

from xbackend import Error, OutOfMemory
from xbackend.plugin import DriverError

P = ParamSpec("P")
T = TypeVar("T")

_SUB_GROUP_SIZES = 0x4108
_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


class OpenDevice(Protocol):
    """What a session's groups need of it."""

    device: cl.Device

    @property
    def context(self) -> cl.Context: ...


def translate(error: cl.Error) -> Error:
    code = getattr(error.args[0], "code", lambda: None)() if error.args else None
    return OutOfMemory(str(error)) if code in _OUT_OF_MEMORY else DriverError(str(error), code)


def translated(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except cl.Error as error:
            raise translate(error) from None

    return call


@functools.cache
def icd_loader() -> Any:
    """Return the loader that pyopencl is linked to, or None. Calls through it release the GIL."""
    try:
        # A library's handle reaches the symbols of its dependencies, except on Windows.
        library = ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__)
        library.clRetainMemObject.argtypes = library.clReleaseMemObject.argtypes = [ctypes.c_void_p]
    except (OSError, AttributeError):
        return None
    return library


def release(memory: cl.MemoryObject) -> None:
    """Release memory without the GIL, since NVIDIA's last release waits for running kernels."""
    loader, pointer = icd_loader(), memory.int_ptr
    if loader is not None:
        loader.clRetainMemObject(pointer)
    memory.release()
    if loader is not None:
        loader.clReleaseMemObject(pointer)


def sub_group_sizes(device: cl.Device) -> tuple[int, ...]:
    """Ask `CL_DEVICE_SUB_GROUP_SIZES_INTEL`, which pyopencl lacks and other vendors answer too."""
    sizes, used = (ctypes.c_size_t * 64)(), ctypes.c_size_t()
    room, pointer = ctypes.c_size_t(ctypes.sizeof(sizes)), ctypes.c_void_p(device.int_ptr)
    loader = icd_loader()
    if loader is None or loader.clGetDeviceInfo(pointer, _SUB_GROUP_SIZES, room, sizes, ctypes.byref(used)):
        return ()
    return tuple(sorted(sizes[: used.value // ctypes.sizeof(ctypes.c_size_t)]))
