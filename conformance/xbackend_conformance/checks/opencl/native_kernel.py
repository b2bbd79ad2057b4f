"""Kernels that are functions of the host."""

from __future__ import annotations

from xbackend_conformance.authoring import After, Queue, Rig, check, command, expect, unsupported

from ...opencl._calls import CL, OpenCL
from ._clauses import cite
from ._native import Enqueued, Native


def require_native_kernels(cl: OpenCL) -> None:
    if not cl.clGetDeviceInfo(cl.device, CL.DEVICE_EXECUTION_CAPABILITIES) & CL.EXEC_NATIVE_KERNEL:
        unsupported("the device runs no native kernels")


@command("native_kernel")
class NativeKernel(Native):
    told = "NATIVE_KERNEL"

    def prepare(self) -> None:
        require_native_kernels(self.cl)

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        return self.cl.clEnqueueNativeKernel(queue, self.rig.callback("native kernel"), after)


@check(
    "driver.kernel.native_runs_once",
    "A native kernel's function is called once, after the wait list and before the event is complete.",
    cite("clEnqueueNativeKernel"),
)
def native_runs_once(rig: Rig) -> None:
    require_native_kernels(cl := OpenCL(rig))
    calls, gate = rig.callback("native kernel"), rig.gate()
    event = cl.clEnqueueNativeKernel(rig.queue(), calls, [gate])
    gate.settle()
    expect(calls.count == 0, "no call while the kernel is held back", "it was called")
    gate.open()
    rig.wait(event)
    expect(calls.count == 1, "one call", f"there were {calls.count}")
