"""Contexts with several devices: two of the platform's, or else two parts of the one under test."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from xbackend.plugin import Capability
from xbackend_conformance.authoring import (
    GROUP,
    ORDERS,
    After,
    Event,
    Rig,
    advance,
    check,
    eventually,
    expect_equal,
    inconclusive,
    unsupported,
)

from ...opencl._calls import CL, OpenCL
from ._clauses import SEVERAL_QUEUES, cite
from ._memory import NBYTES

SOURCE = """
kernel void advance(global uint *x, uint key) {
    size_t i = get_global_id(0);
    x[i] = x[i] * 33u + key;
}"""


# Parts of a device may keep their threads for as long as the process lives.
pair_check = functools.partial(check, needs=[Capability.OPENCL_C], taints=True)


def two_devices(cl: OpenCL) -> list[Any]:
    for other in cl.clGetDeviceIDs(cl.platform, CL.DEVICE_TYPE_ALL):
        usable = (
            cl.clGetDeviceInfo(other, query) for query in (CL.DEVICE_AVAILABLE, CL.DEVICE_COMPILER_AVAILABLE)
        )
        if other != cl.device and all(usable):
            return [cl.device, other]
    units = int(cl.clGetDeviceInfo(cl.device, CL.DEVICE_MAX_COMPUTE_UNITS))
    ways = cl.clGetDeviceInfo(cl.device, CL.DEVICE_PARTITION_PROPERTIES, list)
    if units < 2 or CL.DEVICE_PARTITION_EQUALLY not in ways:
        unsupported("the platform has one device, which can't be partitioned")
    return list(cl.clCreateSubDevices(cl.device, (CL.DEVICE_PARTITION_EQUALLY, units // 2))[:2])


class Workload:
    """A buffer with its model and its kernel, and a queue on each device."""

    def __init__(self, rig: Rig, context: Any, program: Any, devices: list[Any], properties: int) -> None:
        cl = self.cl = OpenCL(rig)
        self.model, self.key = rig.random(NBYTES), 1
        self.queues = [cl.clCreateCommandQueue(context, device, properties) for device in devices]
        self.buffer = cl.clCreateBuffer(context, CL.MEM_COPY_HOST_PTR, NBYTES, self.model.copy())
        self.kernel = cl.clCreateKernel(program, "advance")
        cl.clSetKernelArg(self.kernel, 0, self.buffer)

    def launch(self, device: int, after: After = ()) -> Event:
        self.key += 2
        advance(self.model, self.model, self.key)
        self.cl.clSetKernelArg(self.kernel, 1, np.uint32(self.key).tobytes())
        event: Event = self.cl.clEnqueueNDRangeKernel(
            self.queues[device], self.kernel, 1, None, (NBYTES // 4,), (GROUP,), after
        )
        return event


class Pair(Workload):
    """A workload in a new context of two devices, with an unset user event."""

    def __init__(self, rig: Rig, out_of_order: bool = False) -> None:
        cl = OpenCL(rig)
        devices = two_devices(cl)
        properties = CL.QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE if out_of_order else 0
        offered = (cl.clGetDeviceInfo(device, CL.DEVICE_QUEUE_PROPERTIES) & properties for device in devices)
        if out_of_order and not all(offered):
            unsupported("one of the two devices has no out-of-order queues")
        context = cl.clCreateContext(None, devices, None)
        cl.clBuildProgram(program := cl.clCreateProgramWithSource(context, [SOURCE]), devices, "", None)
        super().__init__(rig, context, program, devices, properties)
        self.rig, self.witness = rig, Workload(rig, context, program, devices, 0)
        self.gate = cl.clCreateUserEvent(context)

    def expect_held_then_run(self, *events: Event) -> None:
        for device in (0, 1):  # when an unrelated kernel has run there, a wrongly started one has too
            unrelated = self.witness.launch(device)
            self.rig.flush_all()
            if not eventually(unrelated.ended):
                inconclusive("a device ran no kernel while another was held back")
        self.gate.expect_holds(*events)
        self.gate.open()
        self.rig.wait(*events)
        for queue in self.queues:
            self.cl.clEnqueueReadBuffer(queue, self.buffer, True, 0, NBYTES, seen := ~self.model, [])
            expect_equal(seen, self.model, "the buffer")


@pair_check(
    "driver.devices.chain_across_devices",
    "Kernels that alternate between two devices, each behind the one before, run in order on the same data.",
    SEVERAL_QUEUES,
    forms=ORDERS,
)
def chain_across_devices(rig: Rig, out_of_order: bool) -> None:
    pair = Pair(rig, out_of_order)
    chain = [pair.launch(0, [pair.gate])]
    for number in range(1, 10):
        chain.append(pair.launch(number % 2, chain[-1:]))
    pair.expect_held_then_run(*chain)


@pair_check(
    "driver.devices.marker_orders_other_device",
    "A kernel that waits for another device's marker runs after the commands before that marker.",
    cite("clEnqueueMarkerWithWaitList"),
)
def marker_orders_other_device(rig: Rig) -> None:
    pair = Pair(rig)
    pair.launch(0, [pair.gate])
    pair.expect_held_then_run(pair.launch(1, [pair.cl.clEnqueueMarkerWithWaitList(pair.queues[0], [])]))


@pair_check(
    "driver.devices.barrier_waits_for_other_device",
    "A kernel after a barrier waits for the other device's events in that barrier's list.",
    cite("clEnqueueBarrierWithWaitList"),
)
def barrier_waits_for_other_device(rig: Rig) -> None:
    pair = Pair(rig)
    pair.cl.clEnqueueBarrierWithWaitList(pair.queues[1], [pair.launch(0, [pair.gate])])
    pair.expect_held_then_run(pair.launch(1))


@pair_check(
    "driver.devices.migration_keeps_contents",
    "A migration to another device waits for its list, and brings the buffer's latest contents.",
    cite("clEnqueueMigrateMemObjects"),
)
def migration_keeps_contents(rig: Rig) -> None:
    pair = Pair(rig)
    moved = pair.cl.clEnqueueMigrateMemObjects(
        pair.queues[1], [pair.buffer], 0, [pair.launch(0, [pair.gate])]
    )
    pair.expect_held_then_run(moved, pair.launch(1))
