"""The driver's own user events and callbacks, which the conformance suite tests."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from xbackend import Unsupported
from xbackend.plugin import DriverError, EventOrigin, Handle, NativeEvents

from ._capi import OpenDevice, icd_loader, translated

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


class OpenCLNativeEvents(NativeEvents):
    def __init__(self, session: OpenDevice) -> None:
        self._session = session

    def _stop_holding_the_gil(self) -> None:
        """It is slower, but a driver that blocks on a user event or a callback then stops no other thread."""
        vars(self._session).update(status=_status, flush=_flush)

    @translated
    def user_event(self) -> Handle:
        self._stop_holding_the_gil()
        return cl.UserEvent(self._session.context)

    def set_user_event(self, event: Handle, status: int) -> None:
        _call("clSetUserEventStatus", ctypes.c_void_p(event.int_ptr), status)

    def set_callback(self, event: Handle, status: int, callback: Callable[[Handle, int], None]) -> None:
        """pyopencl's `set_callback` starts a thread for each callback, and hides repeated calls."""
        self._stop_holding_the_gil()
        pointer = event.int_ptr
        # The callback gets a handle that owns no reference: so the event can be released, and nothing
        # calls the driver on its thread unless the callback does.
        borrowed = cl.Event.from_int_ptr(pointer, retain=False)
        # Any other address is passed on bare: it may be NULL, or no event at all.
        function = _Callback(lambda given, code, _: callback(borrowed if given == pointer else given, code))
        # Neither is ever destroyed, not even at exit: a faulty driver may call back twice, or late.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((borrowed, function)))
        _call("clSetEventCallback", ctypes.c_void_p(pointer), status, function, None)

    @translated
    def event_origin(self, event: Handle) -> EventOrigin:
        command = _spell(cl.command_type, event.command_type)
        return EventOrigin(_COMMANDS.get(command, command), event.command_queue, event.context)


# A callback needs the GIL, and a driver may hold a lock meanwhile. pyopencl keeps the GIL in the calls below,
# so it could wait for that lock forever. These versions release it.


def _call(name: str, *arguments: object) -> None:
    if (loader := icd_loader()) is None:
        raise Unsupported(f"{name} can't be reached through this build of pyopencl")
    if code := getattr(loader, name)(*arguments):
        raise DriverError(f"{name} failed: {_spell(cl.status_code, code)}", code)


def _spell(constants: Any, value: int) -> str:
    return str(constants.to_string(value, "%d"))


def _status(event: cl.Event) -> int:
    value = ctypes.c_int32()
    query, size = cl.event_info.COMMAND_EXECUTION_STATUS, ctypes.c_size_t(ctypes.sizeof(value))
    _call("clGetEventInfo", ctypes.c_void_p(event.int_ptr), query, size, ctypes.byref(value), None)
    return value.value


def _flush(queue: cl.CommandQueue) -> None:
    _call("clFlush", ctypes.c_void_p(queue.int_ptr))
