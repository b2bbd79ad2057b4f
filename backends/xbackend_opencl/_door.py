"""The one way from a conformance check to OpenCL's C API. Every call is recorded, and releases the GIL.

    cl = Door(rig)
    event = cl.clEnqueueReadBuffer(queue, buffer, False, 0, target.size, target, [gate])
    expect(cl.clGetEventInfo(event, CL.EVENT_COMMAND_TYPE) == CL.COMMAND_READ_BUFFER, "a read's type")

Arguments are in C's order and of the kinds in `_prototypes`. What C gives through a pointer is returned, and
an error raises `DriverError`. A map returns its bytes and its event; that of an image returns bytes indexed
by [slice, row, byte], the two pitches and the event. Events and queues come back as the rig's, and have
`release()`. Anything else lives until the check calls its clRelease function.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import byref, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any

import numpy as np

from xbackend import Unsupported
from xbackend.plugin import DriverError
from xbackend_conformance import record
from xbackend_conformance.authoring import Event, Queue, Rig

from ._constants import CL, ERRORS, spell
from ._marshal import Pointer, address, marshal
from ._prototypes import OBJECTS, PROTOTYPES, ImageDesc, ImageFormat, Local, RawList, Region, object_told_by

__all__ = ["CL", "Door", "ImageDesc", "ImageFormat", "Local", "RawList", "Region", "invoke"]

_RETURN_POINTERS = (*OBJECTS, "mapped", "mapped_image", "svm")
_COMMANDS = ("enqueued", "mapped", "mapped_image")
_SIGNED_QUERIES = ("CL_EVENT_COMMAND_EXECUTION_STATUS", "CL_PROGRAM_BUILD_STATUS")
_MAX_DEVICES = 1024


def _binding() -> Any:
    import pyopencl

    return pyopencl


@functools.cache
def _function(name: str) -> Any:
    try:
        function = ctypes.CDLL(_binding()._cl.__file__)[name]  # from the loader that pyopencl is linked to
    except (OSError, AttributeError):
        raise Unsupported(f"{name} can't be reached through this build of pyopencl") from None
    function.restype = c_void_p if PROTOTYPES[name].gives in _RETURN_POINTERS else c_int32
    return function


def invoke(name: str, arguments: Sequence[object]) -> int:
    """Call a function with C's own arguments. It returns an error code or an address."""
    return _function(name)(*arguments) or 0


def _check(name: str, code: int) -> None:
    if code:
        raise DriverError(f"{name} failed: {spell(code, ERRORS)}", code)


class Door:
    def __init__(self, rig: Rig, *, events: bool = True) -> None:
        """Without `events`, commands pass NULL for theirs, and give None in its place."""
        self._rig, self._events = rig, events
        self.context = rig.session.export("context", None)
        self.device = Pointer(rig.device.handle.int_ptr, "device")
        self.platform = Pointer(rig.device.handle.platform.int_ptr, "platform")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in PROTOTYPES:
            raise AttributeError(f"{name} has no prototype")
        return functools.partial(self._ask if PROTOTYPES[name].gives == "info" else self._call, name)

    def _call(self, name: str, *arguments: Any) -> Any:
        kinds, gives = PROTOTYPES[name]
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
        with record.Calling(name, [*arguments, *no_event], driver_writes=written) as calling:
            made = calling.made(_make(name, marshal(kinds, arguments), size, self._events))

        def covered(event: object) -> Event | None:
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
        return {"clEnqueueMapBuffer": tuple(arguments[5:6]), "clSVMAlloc": tuple(arguments[2:3])}.get(
            name, ()
        )

    def _ask(self, name: str, *arguments: Any) -> Any:
        """A number or an object; with a last argument of `bytes` or `list`, text or pointer-sized items."""
        form = arguments[-1] if isinstance(arguments[-1], type) else None
        arguments = arguments[:-1] if form else arguments
        query, head = repr(arguments[-1]), marshal(PROTOTYPES[name].parameters, arguments)
        with record.Calling(name, arguments, query=True) as calling:
            size = c_size_t(8)
            if form:
                _check(name, invoke(name, [*head, c_size_t(0), None, byref(size)]))
            answer = ctypes.create_string_buffer(size.value)
            _check(name, invoke(name, [*head, size, answer, None]))
            if form is bytes:
                return answer.value
            if form is list:
                return np.frombuffer(answer.raw, np.uintp).tolist()
            number = (c_int32 if query in _SIGNED_QUERIES else ctypes.c_uint64).from_buffer(answer).value
            return calling.told(Pointer(number)) if object_told_by(query) else calling.saw(number)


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
    _check(name, code.value if gives in _RETURN_POINTERS else 0 if gives == "nothing" else returned)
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
        case "svm":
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
