"""Lets a conformance check call OpenCL's C API. Every call is recorded, and releases the GIL.

    cl = OpenCL(rig)
    event = cl.clEnqueueReadBuffer(queue, buffer, False, 0, target.size, target, [gate])
    expect(cl.clGetEventInfo(event, CL.EVENT_COMMAND_TYPE) == CL.COMMAND_READ_BUFFER, "a read's type")

Arguments are in C's order and of the kinds in `_prototypes`. What C gives through a pointer is returned, and
an error raises `DriverError`. A map returns its bytes and its event; that of an image returns bytes indexed
by [slice, row, byte], the two pitches and the event. Events and queues come back as the rig's, and have
`release()`. Anything else lives until the check calls its clRelease function.

A check module adds the functions and constants that only it uses with `declare`.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np

from xbackend import Unsupported
from xbackend.plugin import DriverError
from xbackend_conformance import record
from xbackend_conformance.authoring import Event, Queue, Rig

from ._constants import CL, DECLARED, ERRORS, spell
from ._marshal import Pointer, address, marshal
from ._prototypes import (
    OBJECTS,
    PROTOTYPES,
    ImageDesc,
    ImageFormat,
    Local,
    Prototype,
    RawList,
    Region,
    Struct,
    c_name,
    is_extension,
    object_told_by,
)

__all__ = [
    "CL",
    "ImageDesc",
    "ImageFormat",
    "Local",
    "OpenCL",
    "RawList",
    "Region",
    "Struct",
    "declare",
    "invoke",
]

_RETURN_POINTERS = (*OBJECTS, "mapped", "mapped_image", "svm", "usm")
_COMMANDS = ("enqueued", "mapped", "mapped_image")
_SIGNED_QUERIES = ("CL_EVENT_COMMAND_EXECUTION_STATUS", "CL_PROGRAM_BUILD_STATUS")
_MAX_DEVICES = 1024
_RESULT_TYPES: dict[str, Any] = {"new_uint": c_uint32, "new_ulong": c_uint64, "new_handle": c_void_p}

_platform = 0
"""The platform whose extension functions are called. A worker process tests a single device."""


def declare(functions: Mapping[str, str] = {}, constants: Mapping[str, int] = {}) -> None:
    """Add functions to `OpenCL` and constants to `CL`. Call it when the check's module is imported.

        declare({"clGetHostTimer": "device new_ulong"}, {"PLATFORM_HOST_TIMER_RESOLUTION": 0x905})

    `_prototypes` explains the words of a prototype. A function that has several prototypes, such as one for
    each version of its extension, is declared under names with different suffixes: `clCommandFooKHR_old`.
    """
    for name, text in functions.items():
        if PROTOTYPES.setdefault(name, Prototype.parse(text)) != Prototype.parse(text):
            raise ValueError(f"{name} already has another prototype")
    DECLARED.update(constants)


def _binding() -> Any:
    import pyopencl

    return pyopencl


@functools.cache
def function(name: str, platform: int) -> Any:
    """Return the driver's function, which takes C's own arguments."""
    returns = c_void_p if PROTOTYPES[name].gives in _RETURN_POINTERS else c_int32
    if not is_extension(name):
        return _exported(c_name(name), returns)
    lookup = _exported("clGetExtensionFunctionAddressForPlatform", c_void_p)
    if not (found := lookup(c_void_p(platform), c_name(name).encode())):
        raise Unsupported(f"the platform has no {c_name(name)}")
    return ctypes.CFUNCTYPE(returns)(found)


def _exported(name: str, returns: Any) -> Any:
    try:
        found = ctypes.CDLL(_binding()._cl.__file__)[name]  # from the loader that pyopencl is linked to
    except (OSError, AttributeError):
        raise Unsupported(f"{name} can't be reached through this build of pyopencl") from None
    found.restype = returns
    return found


def invoke(name: str, arguments: Sequence[object]) -> int:
    """Call a function with C's own arguments. It returns an error code or an address."""
    return function(name, _platform)(*arguments) or 0


def check_code(name: str, code: int) -> None:
    if code:
        raise DriverError(f"{name} failed: {spell(code, ERRORS)}", code)


class OpenCL:
    def __init__(self, rig: Rig, *, events: bool = True) -> None:
        """Without `events`, commands pass NULL for theirs, and give None in its place."""
        global _platform
        self._rig, self._events = rig, events
        self.context = rig.interop.export("context", None)
        self.device = Pointer(rig.device.handle.int_ptr, "device")
        self.platform = Pointer(rig.device.handle.platform.int_ptr, "platform")
        _platform = self.platform.int_ptr

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in PROTOTYPES:
            raise AttributeError(f"{name} has no prototype")
        return functools.partial(self._ask if PROTOTYPES[name].gives == "info" else self._call, name)

    def _call(self, name: str, *arguments: Any) -> Any:
        kinds, gives = PROTOTYPES[name].parameters, PROTOTYPES[name].gives
        given = dict(zip(kinds, arguments, strict=True))
        queue = given.get("queue") if isinstance(given.get("queue"), Queue) else None
        if queue is not None and type(given.get("events")) is list:
            queue.wait_list([event for event in given["events"] if isinstance(event, Event)])
        if name == "clEnqueueUnmapMemObject":
            self._rig.unmapping(given["out"])
        self._rig.keep([argument for argument in arguments if isinstance(argument, np.ndarray)])
        size = self._mapped_size(name, arguments)
        written = [value for kind, value in zip(kinds, arguments, strict=True) if kind == "out"]
        no_event = [None] * (gives in _COMMANDS and not self._events)
        head, cells = _c_arguments(name, arguments)
        with record.Calling(name, [*arguments, *no_event], driver_writes=written) as calling:
            made = calling.made(_make(name, head, size, self._events))
            if cells:
                found = (Pointer(cell.value) if type(cell) is c_void_p else cell.value for cell in cells)
                results = calling.gave(tuple(found))
                return results if results[1:] else results[0]

        def covered(event: object) -> Event | None:
            if queue is not None:
                queue.note(name.removeprefix("clEnqueue"))
            return Event(self._rig, event, name.removeprefix("clEnqueue"), queue) if self._events else None

        match gives:
            case "enqueued":
                return covered(made)
            case "mapped" | "mapped_image":
                writable = bool(given["flags"] & (CL.MAP_WRITE | CL.MAP_WRITE_INVALIDATE_REGION))
                pitches = calling.saw_each(dict(zip(("row_pitch", "slice_pitch"), made[2:], strict=False)))
                return self._rig.mapped(made[0], writable), *pitches.values(), covered(made[1])
            case "event":
                return self._rig.user_event(made)
            case "queue":
                return self._rig.cover(made)
            case "devices":
                return list(made)
        return made

    def _mapped_size(self, name: str, arguments: Sequence[Any]) -> tuple[int, ...]:
        """The shape of the bytes that a call will return. An image's are [slice, row, byte]."""
        if name == "clEnqueueMapImage":
            width, height, depth = arguments[5]
            image = _binding().Image.from_int_ptr(address(arguments[1]))
            return depth, height, width * image.get_image_info(CL.IMAGE_ELEMENT_SIZE)
        if PROTOTYPES[name].gives in ("mapped", "svm", "usm"):
            return (dict(zip(PROTOTYPES[name].parameters, arguments, strict=True))["size"],)
        return ()

    def _ask(self, name: str, *arguments: Any) -> Any:
        """A number or an object; with a last argument of `bytes` or `list`, text or pointer-sized items."""
        form = arguments[-1] if isinstance(arguments[-1], type) else None
        arguments = arguments[:-1] if form else arguments
        query, head = repr(arguments[-1]), marshal(PROTOTYPES[name].parameters, arguments)
        with record.Calling(name, arguments, query=True) as calling:
            size = c_size_t(8)
            if form:
                check_code(name, invoke(name, [*head, c_size_t(0), None, byref(size)]))
            answer = ctypes.create_string_buffer(size.value)
            check_code(name, invoke(name, [*head, size, answer, None]))
            if form is bytes:
                return answer.value
            if form is list:
                return np.frombuffer(answer.raw, np.uintp).tolist()
            number = (c_int32 if query in _SIGNED_QUERIES else c_uint64).from_buffer(answer).value
            return calling.told(Pointer(number)) if object_told_by(query) else calling.saw(number)


def _c_arguments(name: str, arguments: Sequence[object]) -> tuple[list[object], list[Any]]:
    """Return C's arguments, and the variables among them that receive results."""
    given, head, cells = iter(arguments), list[object](), []
    for kind in PROTOTYPES[name].c_parameters:
        if kind in _RESULT_TYPES:
            cells.append(_RESULT_TYPES[kind]())
            head.append(byref(cells[-1]))
        else:
            head += marshal([kind], [None if kind == "null" else next(given)])
    return head, cells


def _make(name: str, head: list[object], shape: tuple[int, ...], events: bool) -> Any:
    """Make the call, and return what it gives as the plugin's own handles."""
    gives, cl = PROTOTYPES[name].gives, _binding()
    code, event, count, row, plane = c_int32(), c_void_p(), c_uint32(), c_size_t(), c_size_t()
    devices = (c_void_p * _MAX_DEVICES)() if gives == "devices" else None
    if gives == "mapped_image":
        head = [*head[:-2], byref(row), byref(plane), *head[-2:]]
    tail: list[object] = [byref(event) if events else None] * (gives in _COMMANDS)
    tail += [byref(code)] * (gives in _RETURN_POINTERS and gives != "svm")
    tail += [c_uint32(_MAX_DEVICES), devices, byref(count)] * (gives == "devices")
    returned = invoke(name, [*head, *tail])
    check_code(name, code.value if gives in _RETURN_POINTERS else 0 if gives == "nothing" else returned)
    if gives in _RETURN_POINTERS and not returned:
        raise DriverError(f"{name} returned NULL")
    if gives in _COMMANDS and events and not event.value:
        raise DriverError(f"{name} gave no event")
    own_event = event.value and cl.Event.from_int_ptr(event.value, retain=False)
    match gives:
        case "enqueued":
            return own_event
        case "event":
            return cl.Event.from_int_ptr(returned, retain=False)
        case "queue":
            return cl.CommandQueue.from_int_ptr(returned, retain=False)
        case "mem":
            memory = cl.MemoryObject.from_int_ptr(returned, retain=False)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))  # the check releases it, or nobody does
            return memory
        case "svm" | "usm":
            return _array(returned, shape, (1,))
        case "mapped":
            return _array(returned, shape, (1,)), own_event
        case "mapped_image":
            # In an array of 1D images, the slice pitch is the step from one row to the next.
            step = plane.value if plane.value and shape[0] == 1 and _is_1d_array(head[1]) else row.value
            array = _array(returned, shape, (plane.value or step * shape[1], step, 1))
            return array, own_event, row.value, plane.value
        case "devices":
            return tuple(Pointer(device) for device in (devices or [])[: count.value])
    return Pointer(returned) if gives in OBJECTS else None


def _is_1d_array(image: Any) -> bool:
    return bool(_binding().MemoryObject.from_int_ptr(image.value).type == CL.MEM_OBJECT_IMAGE1D_ARRAY)


def _array(start: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray[Any, Any]:
    span = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True)) + 1
    return np.ndarray(shape, np.uint8, memoryview((ctypes.c_char * span).from_address(start)), 0, strides)
