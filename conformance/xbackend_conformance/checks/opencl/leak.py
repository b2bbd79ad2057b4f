"""Leaks in what only OpenCL's C API can do. The rounds call it directly, as `OpenCL` keeps objects."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_size_t, c_uint64, c_void_p

from xbackend.plugin import COMPLETE, DriverError
from xbackend_conformance.authoring import Rig, check

from ...opencl import _calls
from ...opencl._calls import CL, OpenCL
from ...opencl._marshal import address
from ..driver._growth import MEDIUM, expect_no_growth
from ._clauses import cite
from ._memory import NBYTES, Block, Shared
from .usm import Allocation
from .usm import cite as cite_usm


def call(name: str, *arguments: object) -> None:
    if code := _calls.invoke(name, arguments):
        raise DriverError(f"{name} failed with the code {code}", code)


def pointers(*things: object) -> list[c_void_p]:
    return [c_void_p(address(thing)) for thing in things]


@check(
    "driver.leak.commands_without_event",
    "A command that was asked for no event leaves no memory in use once it is complete.",
    cite("clEnqueueFillBuffer", "clReleaseEvent"),
)
def commands_without_event(rig: Rig) -> None:
    def recorded() -> None:
        OpenCL(rig, events=False).clEnqueueFillBuffer(queue, buffer, b"\0", 0, NBYTES, [])
        queue.finish()

    buffer, queue = Block(rig).buffer, rig.queue()
    fill = *pointers(queue, buffer), b"\0", *map(c_size_t, (1, 0, NBYTES)), 0, None, None
    finish = pointers(queue)
    expect_no_growth(
        "command", lambda: call("clEnqueueFillBuffer", *fill), lambda: call("clFinish", *finish), recorded
    )


@check(
    "driver.leak.callbacks",
    "A callback leaves no memory in use once it has been called and its event is released.",
    cite("clSetEventCallback", "clReleaseEvent"),
)
def callbacks(rig: Rig) -> None:
    def work() -> None:
        call("clEnqueueMarkerWithWaitList", handle, 0, None, byref(event := c_void_p()))
        call("clSetEventCallback", event, COMPLETE, harmless, None)
        call("clFinish", handle)
        call("clReleaseEvent", event)

    def recorded() -> None:
        rig.watch(event := queue.marker())
        queue.finish()
        event.release()

    (handle,), harmless = pointers(queue := rig.queue()), ctypes.CDLL(None).getpid
    expect_no_growth("callback", work, lambda: None, recorded)


@check("driver.leak.svm", "Shared virtual memory that is freed leaves no memory in use.", cite("clSVMFree"))
def svm(rig: Rig) -> None:
    def work() -> None:
        memory = _calls.invoke("clSVMAlloc", [context, c_uint64(CL.MEM_READ_WRITE), c_size_t(NBYTES), 0])
        _calls.invoke("clSVMFree", [context, c_void_p(memory)])

    def recorded() -> None:
        cl.clSVMFree(cl.context, cl.clSVMAlloc(cl.context, CL.MEM_READ_WRITE, NBYTES, 0))

    (context,) = pointers((cl := Shared(rig).cl).context)
    expect_no_growth("allocation", work, lambda: None, recorded, MEDIUM)


@check(
    "driver.leak.usm",
    "Unified shared memory that is freed leaves no memory in use.",
    cite_usm("clMemBlockingFreeINTEL"),
)
def usm(rig: Rig) -> None:
    def work() -> None:
        memory = _calls.invoke("clDeviceMemAllocINTEL", [context, device, None, c_size_t(NBYTES), 0, None])
        call("clMemBlockingFreeINTEL", context, c_void_p(memory))

    def recorded() -> None:
        cl.clMemBlockingFreeINTEL(
            cl.context, cl.clDeviceMemAllocINTEL(cl.context, cl.device, None, NBYTES, 0)
        )

    context, device = pointers((cl := Allocation(rig).cl).context, cl.device)
    expect_no_growth("allocation", work, lambda: None, recorded)
