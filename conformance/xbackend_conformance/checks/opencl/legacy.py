"""The marker, barrier, wait-for-events and task of OpenCL 1.1, which later versions deprecate and keep."""

from __future__ import annotations

from xbackend_conformance.authoring import ORDERS, After, Queue, Rig, check, command, expect

from ...opencl._calls import CL, OpenCL
from ._clauses import cite
from ._native import Enqueued, Launch

MARKER, BARRIER, WAIT = (cite(f"clEnqueue{name}") for name in ("Marker", "Barrier", "WaitForEvents"))


@command("task")
class Task(Launch):
    told = "TASK"
    words = 1

    def launch(self, queue: Queue, after: After) -> Enqueued:
        return self.cl.clEnqueueTask(queue, self.kernel, after)


@check(
    "driver.legacy.marker_waits_for_earlier_commands",
    "A marker ends after all earlier commands of its queue, and so orders a command of another.",
    MARKER,
    forms=ORDERS,
)
def marker_waits_for_earlier_commands(rig: Rig, out_of_order: bool) -> None:
    held, free, queue, gate = rig.data(), rig.data(), rig.queue(out_of_order), rig.gate()
    held.kernel(queue, [gate])
    free.kernel(queue)
    marker = OpenCL(rig).clEnqueueMarker(queue)
    later = held.kernel(rig.queue(), [marker])
    gate.expect_holds(marker, later)
    gate.open()
    rig.wait(later)
    held.verify()
    free.verify()


@check("driver.legacy.marker_tells_its_command", "A marker's event has the command type of a marker.", MARKER)
def marker_tells_its_command(rig: Rig) -> None:
    cl = OpenCL(rig)
    rig.wait(marker := cl.clEnqueueMarker(rig.queue()))
    told = cl.clGetEventInfo(marker, CL.EVENT_COMMAND_TYPE)
    expect(told == CL.COMMAND_MARKER, "the type CL_COMMAND_MARKER", f"it is {told:#x}")


@check(
    "driver.legacy.barrier_holds_back_later_commands",
    "A command after a barrier waits for all the commands before it.",
    BARRIER,
    forms=ORDERS,
)
def barrier_holds_back_later_commands(rig: Rig, out_of_order: bool) -> None:
    held, free, queue, gate = rig.data(), rig.data(), rig.queue(out_of_order), rig.gate()
    held.kernel(queue, [gate])
    free.kernel(queue)
    OpenCL(rig).clEnqueueBarrier(queue)
    later = held.kernel(queue)
    gate.expect_holds(later)
    gate.open()
    rig.wait(later)
    held.verify()


@check(
    "driver.legacy.wait_holds_back_later_commands",
    "A command after an enqueued wait waits for each of its events, be they of this queue or another.",
    WAIT,
    forms=ORDERS,
)
def wait_holds_back_later_commands(rig: Rig, out_of_order: bool) -> None:
    data, queue = rig.data(), rig.queue(out_of_order)
    for other in (rig.queue(), queue):
        rig.wait(done := data.kernel(queue))
        gate = rig.gate()
        OpenCL(rig).clEnqueueWaitForEvents(queue, [done, data.kernel(other, [gate]), done])
        later = data.kernel(queue)
        gate.expect_holds(later)
        gate.open()
        rig.wait(later)
    data.verify()
