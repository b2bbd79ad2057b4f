"""dpctl's C API, through ctypes.

Its Python layer has no fills, holds the GIL while it builds, and takes 370 µs to make a view of memory.
The C functions report a failure only by returning NULL; `DPCTL_VERBOSITY=error` prints the reason.
"""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import dpctl

from xbackend.plugin import DriverError

_path = str(next(Path(dpctl.__file__).parent.glob("*DPCTLSyclInterface.so*")))
_brief, _blocking = ctypes.PyDLL(_path), ctypes.CDLL(_path)


def declare(name: str, result: Any, *parameters: Any, blocks: bool = False) -> Any:
    """Bind `DPCTL<name>`. One that `blocks` releases the GIL."""
    function = (_blocking if blocks else _brief)["DPCTL" + name]
    function.restype, function.argtypes = result, parameters
    return function


def refused(action: str) -> DriverError:
    return DriverError(f"the SYCL runtime refused to {action}; DPCTL_VERBOSITY=error prints its reason")


class Event(c_void_p):
    """Owns a `DPCTLSyclEventRef`. It is false if the call that made it failed."""

    _delete = declare("Event_Delete", None, c_void_p)
    _delete.argtypes = None  # an instance of this class needs no conversion

    def __del__(self) -> None:
        if self:
            self._delete(self)


def event_list(events: Any) -> Any:
    return (c_void_p * len(events))(*events) if events else None


_p, _n = c_void_p, c_size_t
copy_event = declare("Event_Copy", Event, _p)
event_status = declare("Event_GetCommandExecutionStatus", c_int)
event_status.argtypes = None
wait_event = declare("Event_Wait", None, _p, blocks=True)
wait_queue = declare("Queue_Wait", None, _p, blocks=True)
profile = {
    name: declare(f"Event_GetProfilingInfo{name.title()}", c_uint64, _p, blocks=True)
    for name in ("submit", "start", "end")
}
allocate = {
    kind: declare(f"aligned_alloc_{kind}", _p, _n, _n, _p, blocks=True)
    for kind in ("device", "host", "shared")
}
free = declare("free_with_queue", None, _p, _p, blocks=True)
memcpy = declare("Queue_MemcpyWithEvents", Event, _p, _p, _p, _n, _p, _n, blocks=True)
barrier = declare("Queue_SubmitBarrierForEvents", Event, _p, _p, _n, blocks=True)
fill = {
    size: declare(f"Queue_Fill{8 * size}", Event, _p, _p, value, _n, blocks=True)
    for size, value in {1: c_uint8, 2: c_uint16, 4: c_uint32, 8: c_uint64, 16: c_char_p}.items()
}
submit_range = declare("Queue_SubmitRange", Event)
submit_nd_range = declare("Queue_SubmitNDRange", Event)
# Every argument is a ready ctypes object, and checking nine of them would cost more than the call.
submit_range.argtypes = submit_nd_range.argtypes = None
create_raw_argument = declare("RawKernelArg_Create", _p, c_char_p, _n)
delete_raw_argument = declare("RawKernelArg_Delete", None, _p)
