"""What pyopencl doesn't offer: its errors as ours, and the C calls that it wraps unsuitably."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import pyopencl as cl

from xbackend import Error, OutOfMemory, Unsupported
from xbackend.plugin import DriverError

P = ParamSpec("P")
T = TypeVar("T")

_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p)
# A faulty driver may call back twice, or late, so these are never released.
_callbacks: list[object] = []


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
def _loader() -> Any:
    """The loader that pyopencl is linked to, or None. Calls through it release the GIL."""
    try:
        library = ctypes.CDLL(cl._cl.__file__)
        library.clRetainMemObject.argtypes = library.clReleaseMemObject.argtypes = [ctypes.c_void_p]
        library.clSetEventCallback.argtypes = [ctypes.c_void_p, ctypes.c_int32, _Callback, ctypes.c_void_p]
    except (OSError, AttributeError):
        return None
    return library


def release(memory: cl.MemoryObject) -> None:
    """NVIDIA's last release waits for running kernels, and pyopencl would hold the GIL meanwhile."""
    loader, pointer = _loader(), memory.int_ptr
    if loader is not None:
        loader.clRetainMemObject(pointer)
    memory.release()
    if loader is not None:
        loader.clReleaseMemObject(pointer)


def set_callback(event: cl.Event, status: int, callback: Callable[[cl.Event, int], None]) -> None:
    """pyopencl's `set_callback` starts a thread for each callback, and hides repeated calls."""
    loader, pointer = _loader(), event.int_ptr
    if loader is None:
        raise Unsupported("clSetEventCallback can't be reached through this build of pyopencl")
    function = _Callback(lambda given, code, _: callback(cl.Event.from_int_ptr(given), code))
    _callbacks.append(function)
    if code := loader.clSetEventCallback(pointer, status, function, None):
        raise DriverError(f"clSetEventCallback failed: {cl.status_code.to_string(code, '%d')}", code)
