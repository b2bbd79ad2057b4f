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

from xbackend import BackendUnavailable
from xbackend.plugin import DriverError

_FOLDER = Path(dpctl.__file__).parent
try:
    _path = str(min(_FOLDER.glob("*DPCTLSyclInterface.so*")))
    _brief, _blocking = ctypes.PyDLL(_path), ctypes.CDLL(_path)
except (ValueError, OSError) as error:
    raise BackendUnavailable(f"libDPCTLSyclInterface.so can't be loaded from {_FOLDER}") from error

_as_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyInstanceMethod_New", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_CAPSULE_NAMES = {"SyclEvent": b"SyclEventRef", "SyclQueue": b"SyclQueueRef"}


def bind(symbol: str, result: Any, *parameters: Any, blocks: bool = False) -> Any:
    """Return a function of dpctl's library or of one that it links to. One that `blocks` releases the GIL.

    With no `parameters`, the arguments go unchecked, which is faster: they must be ctypes objects.
    """
    try:
        function: Any = (_blocking if blocks else _brief)[symbol]
    except AttributeError:
        raise BackendUnavailable(
            f"dpctl {dpctl.__version__} and its SYCL runtime lack {symbol}, which the sycl backend calls"
        ) from None
    function.restype, function.argtypes = result, parameters or None
    return function


def declare(name: str, result: Any, *parameters: Any, blocks: bool = False) -> Any:
    return bind("DPCTL" + name, result, *parameters, blocks=blocks)


def destructor(function: Any) -> Any:
    """Make a C function a `__del__`. A Python one would have a frame in which Ctrl-C is raised and lost."""
    return _as_method(function)


def python_object(kind: str, ref: object) -> Any:
    """Return an instance of dpctl's class `kind`, with a copy of the reference."""
    return getattr(dpctl, kind)(_new_capsule(ref, _CAPSULE_NAMES[kind], None))


def refused(action: str) -> DriverError:
    return DriverError(f"the SYCL runtime refused to {action}; DPCTL_VERBOSITY=error prints its reason")


# Each of these owns a reference of dpctl's. It is false if the call that made it failed.


class Event(c_void_p):
    failure = 0
    """The status of a command whose wait failed, which the runtime may go on calling submitted."""
    __del__ = destructor(declare("Event_Delete", None))


class KernelRef(c_void_p):
    __del__ = destructor(declare("Kernel_Delete", None))


class Bundle(c_void_p):
    __del__ = destructor(declare("KernelBundle_Delete", None))


class RawArgument(c_void_p):
    __del__ = destructor(declare("RawKernelArg_Delete", None))


def event_list(events: Any) -> Any:
    return (c_void_p * len(events))(*events) if events else None


_p, _n = c_void_p, c_size_t
copy_event = declare("Event_Copy", Event, _p)
event_status = declare("Event_GetCommandExecutionStatus", c_int)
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
pointer_kind = declare("USM_GetPointerType", c_int, _p, _p)
memcpy = declare("Queue_MemcpyWithEvents", Event, _p, _p, _p, _n, _p, _n, blocks=True)
barrier = declare("Queue_SubmitBarrierForEvents", Event, _p, _p, _n, blocks=True)
fill = {
    size: declare(f"Queue_Fill{8 * size}", Event, _p, _p, value, _n, blocks=True)
    for size, value in {1: c_uint8, 2: c_uint16, 4: c_uint32, 8: c_uint64, 16: c_char_p}.items()
}
launchers = {
    blocks: tuple(declare(f"Queue_Submit{kind}", Event, blocks=blocks) for kind in ("Range", "NDRange"))
    for blocks in (False, True)
}
raw_argument = declare("RawKernelArg_Create", RawArgument, c_char_p, _n)
bundle_from_spirv = declare(
    "KernelBundle_CreateFromSpirv", Bundle, _p, _p, c_char_p, _n, c_char_p, blocks=True
)
get_kernel = declare("KernelBundle_GetKernel", KernelRef, _p, c_char_p, blocks=True)
argument_count = declare("Kernel_GetNumArgs", _n, _p)
