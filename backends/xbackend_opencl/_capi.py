"""What pyopencl doesn't offer: its errors as ours, and the C calls that it wraps unsuitably."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import pyopencl as cl

from xbackend import Error, OutOfMemory, Unsupported
from xbackend.plugin import DriverError, EventOrigin

P = ParamSpec("P")
T = TypeVar("T")

_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p)
_COMMANDS = {
    "NDRANGE_KERNEL": "launch",
    "WRITE_BUFFER": "write",
    "READ_BUFFER": "read",
    "COPY_BUFFER": "copy",
    "FILL_BUFFER": "fill",
    "MAP_BUFFER": "map",
    "UNMAP_MEM_OBJECT": "unmap",
    "MARKER": "marker",
    "BARRIER": "barrier",
    "USER": "user_event",
}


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
        # A library's handle reaches the symbols of its dependencies, except on Windows.
        library = ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__)
        library.clRetainMemObject.argtypes = library.clReleaseMemObject.argtypes = [ctypes.c_void_p]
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


# A callback needs the GIL, and a driver may hold a lock meanwhile. pyopencl keeps the GIL in the calls below,
# so it could wait for that lock forever. These versions release it.


def _call(name: str, *arguments: object) -> None:
    if (loader := _loader()) is None:
        raise Unsupported(f"{name} can't be reached through this build of pyopencl")
    if code := getattr(loader, name)(*arguments):
        raise DriverError(f"{name} failed: {_spell(cl.status_code, code)}", code)


def _spell(constants: Any, value: int) -> str:
    return str(constants.to_string(value, "%d"))


def status(event: cl.Event) -> int:
    value = ctypes.c_int32()
    query, size = cl.event_info.COMMAND_EXECUTION_STATUS, ctypes.c_size_t(ctypes.sizeof(value))
    _call("clGetEventInfo", ctypes.c_void_p(event.int_ptr), query, size, ctypes.byref(value), None)
    return value.value


def flush(queue: cl.CommandQueue) -> None:
    _call("clFlush", ctypes.c_void_p(queue.int_ptr))


def set_user_event(event: cl.Event, code: int) -> None:
    _call("clSetUserEventStatus", ctypes.c_void_p(event.int_ptr), code)


def set_callback(event: cl.Event, stage: int, callback: Callable[[cl.Event, int], None]) -> None:
    """pyopencl's `set_callback` starts a thread for each callback, and hides repeated calls."""
    pointer = event.int_ptr
    # The callback gets a handle that owns no reference: so the event can be released, and nothing calls
    # the driver on its thread unless the callback does.
    borrowed = cl.Event.from_int_ptr(pointer, retain=False)
    # Any other address is passed on bare: it may be NULL, or no event at all.
    function = _Callback(lambda given, code, _: callback(borrowed if given == pointer else given, code))
    # Neither is ever destroyed, not even at exit: a faulty driver may call back twice, or late.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((borrowed, function)))
    _call("clSetEventCallback", ctypes.c_void_p(pointer), stage, function, None)


def event_origin(event: Any) -> EventOrigin:
    command = _spell(cl.command_type, event.command_type)
    return EventOrigin(_COMMANDS.get(command, command), event.command_queue, event.context)
