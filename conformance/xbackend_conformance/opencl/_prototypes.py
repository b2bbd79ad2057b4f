"""The functions of OpenCL's C API, as a check calls them and a reproducer writes them.

Each parameter has a kind. These are one C argument:
    context, device, event, kernel, mem, platform, program, queue, sampler     an object
    bool, int, uint, size, flags     a number         sizes      a tuple of size_t, or None
    in, out      host memory that the driver only reads, or may write          text       a string, or None
    format, desc, region             a structure      properties a tuple, to which the final 0 is added
    color        16 bytes            handle     an object of an extension's, or None
    struct       a `Struct`, or None
These are several:
    events, devices, mems, programs, queues, uints    a list: its length and its address; see `RawList`
    pointers, inputs     likewise, of shared virtual memory; the second is const
    sources      a list of text: its length, its address and NULL
    names        a list of text: its address alone
    pattern      bytes: their address and size        argument   bytes, an object or `Local`: size and address
    on_event, on_program, on_mem, on_context, on_free, on_error    a callback, or None, and its user data
    on_native    a callback as a native kernel, with one pointer as its arguments and no memory objects
A check gives no value for these:
    null         NULL
    new_uint, new_ulong, new_handle    a pointer to a result. The call returns the result, or a tuple of them

After the arrow comes what the function gives besides its error code: an object that it returns, "enqueued"
for an event, "mapped" and "mapped_image" for memory and an event, "svm" for memory, "usm" for memory from a
function that also sets an error code, "devices", "info", or "nothing" if it returns void.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple


class RawList(NamedTuple):
    """A list whose length and address need not agree. None is NULL, as the list or as an item."""

    length: int
    items: Sequence[object] | None


class Local(NamedTuple):
    nbytes: int


class ImageFormat(NamedTuple):
    order: int
    type: int


class ImageDesc(NamedTuple):
    type: int
    width: int
    height: int = 0
    depth: int = 0
    array_size: int = 0
    row_pitch: int = 0
    slice_pitch: int = 0
    buffer: object = None


class Region(NamedTuple):
    origin: int
    size: int


class Struct(list[tuple[str, object]]):
    """The address of a C structure, whose fields are given as pairs of a kind and a value.

    A field of the kind "struct" is a pointer to another. An array is written as one structure with the
    fields of all its items.
    """


class Prototype(NamedTuple):
    c_parameters: list[str]
    gives: str

    @classmethod
    def parse(cls, text: str) -> Prototype:
        parameters, _, gives = text.partition(" -> ")
        return cls(parameters.split(), gives)

    @property
    def parameters(self) -> list[str]:
        """The kinds of the arguments that a check gives."""
        return [kind for kind in self.c_parameters if kind != "null" and kind not in RESULTS]


OBJECTS = ("context", "device", "event", "kernel", "mem", "platform", "program", "queue", "sampler", "handle")
RESULTS = ("new_uint", "new_ulong", "new_handle")
LISTS = {
    "events": "event",
    "devices": "device",
    "mems": "mem",
    "programs": "program",
    "queues": "queue",
    "uints": "uint",
    "pointers": "out",
    "inputs": "in",
}

_TABLE = {
    "clGetPlatformInfo": "platform uint -> info",
    "clGetDeviceIDs": "platform flags -> devices",
    "clGetDeviceInfo": "device uint -> info",
    "clCreateSubDevices": "device properties -> devices",
    "clCreateContext": "properties devices on_error -> context",
    "clGetContextInfo": "context uint -> info",
    "clSetContextDestructorCallback": "context on_context",
    "clCreateCommandQueue": "context device flags -> queue",
    "clCreateCommandQueueWithProperties": "context device properties -> queue",
    "clGetCommandQueueInfo": "queue uint -> info",
    "clFlush": "queue",
    "clFinish": "queue",
    # Memory
    "clCreateBuffer": "context flags size out -> mem",
    "clCreateSubBuffer": "mem flags uint region -> mem",
    "clCreateImage": "context flags format desc out -> mem",
    "clCreateSampler": "context bool uint uint -> sampler",
    "clGetMemObjectInfo": "mem uint -> info",
    "clGetImageInfo": "mem uint -> info",
    "clGetSupportedImageFormats": "context flags uint uint out new_uint",
    "clSetMemObjectDestructorCallback": "mem on_mem",
    "clSVMAlloc": "context flags size uint -> svm",
    "clSVMFree": "context out -> nothing",
    "clHostMemAllocINTEL": "context properties size uint -> usm",
    "clDeviceMemAllocINTEL": "context device properties size uint -> usm",
    "clSharedMemAllocINTEL": "context device properties size uint -> usm",
    "clMemBlockingFreeINTEL": "context out",
    # Programs
    "clCreateProgramWithSource": "context sources -> program",
    "clBuildProgram": "program devices text on_program",
    "clCompileProgram": "program devices text programs names on_program",
    "clLinkProgram": "context devices text programs on_program -> program",
    "clGetProgramInfo": "program uint -> info",
    "clGetProgramBuildInfo": "program device uint -> info",
    "clCreateKernel": "program text -> kernel",
    "clGetKernelInfo": "kernel uint -> info",
    "clSetKernelArg": "kernel uint argument",
    "clSetKernelArgSVMPointer": "kernel uint out",
    "clCloneKernel": "kernel -> kernel",
    "clSetKernelArgMemPointerINTEL": "kernel uint out",
    # Events
    "clCreateUserEvent": "context -> event",
    "clSetUserEventStatus": "event int",
    "clSetEventCallback": "event int on_event",
    "clWaitForEvents": "events",
    "clGetEventInfo": "event uint -> info",
    "clGetEventProfilingInfo": "event uint -> info",
    # Commands
    "clEnqueueNDRangeKernel": "queue kernel uint sizes sizes sizes events -> enqueued",
    "clEnqueueNativeKernel": "queue on_native events -> enqueued",
    "clEnqueueTask": "queue kernel events -> enqueued",
    "clEnqueueReadBuffer": "queue mem bool size size out events -> enqueued",
    "clEnqueueWriteBuffer": "queue mem bool size size in events -> enqueued",
    "clEnqueueCopyBuffer": "queue mem mem size size size events -> enqueued",
    "clEnqueueFillBuffer": "queue mem pattern size size events -> enqueued",
    "clEnqueueReadBufferRect": "queue mem bool sizes sizes sizes size size size size out events -> enqueued",
    "clEnqueueWriteBufferRect": "queue mem bool sizes sizes sizes size size size size in events -> enqueued",
    "clEnqueueCopyBufferRect": "queue mem mem sizes sizes sizes size size size size events -> enqueued",
    "clEnqueueReadImage": "queue mem bool sizes sizes size size out events -> enqueued",
    "clEnqueueWriteImage": "queue mem bool sizes sizes size size in events -> enqueued",
    "clEnqueueCopyImage": "queue mem mem sizes sizes sizes events -> enqueued",
    "clEnqueueFillImage": "queue mem color sizes sizes events -> enqueued",
    "clEnqueueCopyImageToBuffer": "queue mem mem sizes sizes size events -> enqueued",
    "clEnqueueCopyBufferToImage": "queue mem mem size sizes sizes events -> enqueued",
    "clEnqueueMapBuffer": "queue mem bool flags size size events -> mapped",
    "clEnqueueMapImage": "queue mem bool flags sizes sizes events -> mapped_image",
    "clEnqueueUnmapMemObject": "queue mem out events -> enqueued",
    "clEnqueueMigrateMemObjects": "queue mems flags events -> enqueued",
    "clEnqueueSVMMemcpy": "queue bool out in size events -> enqueued",
    "clEnqueueSVMMemFill": "queue out pattern size events -> enqueued",
    "clEnqueueSVMMap": "queue bool flags out size events -> enqueued",
    "clEnqueueSVMUnmap": "queue out events -> enqueued",
    "clEnqueueSVMFree": "queue pointers on_free events -> enqueued",
    "clEnqueueSVMMigrateMem": "queue inputs sizes flags events -> enqueued",
    "clEnqueueMemcpyINTEL": "queue bool out in size events -> enqueued",
    "clEnqueueMemFillINTEL": "queue out pattern size events -> enqueued",
    "clEnqueueMigrateMemINTEL": "queue in size flags events -> enqueued",
    "clEnqueueMarkerWithWaitList": "queue events -> enqueued",
    "clEnqueueBarrierWithWaitList": "queue events -> enqueued",
    "clEnqueueMarker": "queue -> enqueued",
    "clEnqueueBarrier": "queue",
    "clEnqueueWaitForEvents": "queue events",
}
COUNTED = {
    "context": "Context",
    "device": "Device",
    "event": "Event",
    "kernel": "Kernel",
    "mem": "MemObject",
    "program": "Program",
    "queue": "CommandQueue",
    "sampler": "Sampler",
}
_TABLE |= {f"cl{verb}{noun}": kind for verb in ("Retain", "Release") for kind, noun in COUNTED.items()}

PROTOTYPES = {name: Prototype.parse(text) for name, text in _TABLE.items()}


def c_name(name: str) -> str:
    """Return the driver's name for a function, without the suffix that tells its prototypes apart."""
    return name.partition("_")[0]


def is_extension(name: str) -> bool:
    """An extension's functions end in its vendor's capitals, and the loader does not export them."""
    return c_name(name)[-3:].isupper()


def object_told_by(query: str) -> str | None:
    """The kind of object that a clGet...Info constant asks for, if it asks for one."""
    kinds = {"MEMOBJECT": "mem", "PTR": "out"} | {kind.upper(): kind for kind in OBJECTS}
    return kinds.get(re.sub(r"_(KHR|EXT|INTEL)$", "", query).rpartition("_")[2])
