"""What SYCL says of dependencies beyond OpenCL, and the order of SYCL's own commands."""

from __future__ import annotations

from xbackend_conformance.authoring import Command, Rig, check, expect

from ._commands import IN_ORDER, OWN, HostTask, sycl


@check(
    "driver.wait_list.tells_direct_dependencies",
    "A held command's event lists the pending events that it waits for, and not what those wait for.",
    "SYCL 2020: Event class, get_wait_list",
    forms={"kernel": "kernel", "copy": "copy", "host_task": HostTask},
)
def tells_direct_dependencies(rig: Rig, kind: str | type[Command]) -> None:
    data, queue, gate = rig.data(kind), rig.queue(out_of_order=True), rig.user_event()
    direct = [rig.data().kernel(queue, [gate]) for _ in range(3)]
    event = data.run(kind, queue, direct)
    for other in direct:
        expect(sycl(rig).lists(event.handle, other.handle), "each of its three kernels", "one is missing")
    expect(not sycl(rig).lists(event.handle, gate.handle), "no indirect dependency", "it lists the gate")


@check(
    "driver.wait_list.holds_across_contexts",
    "A command waits for the event of a command in another context.",
    "SYCL 2020: Controlling execution order with events",
)
def holds_across_contexts(rig: Rig) -> None:
    data, elsewhere, gate = rig.data(), rig.cover(sycl(rig).queue_in_new_context()), rig.user_event()
    kernel = data.kernel(rig.queue(), [elsewhere.marker([gate])])
    gate.expect_holds(kernel)
    gate.open()
    rig.wait(kernel)
    data.verify()


@check(
    "driver.queue.in_order_follows_running_kernel",
    "In an in-order queue, each of SYCL's own commands waits for a kernel that is in the driver.",
    IN_ORDER,
    forms=OWN,
)
def in_order_follows_running_kernel(rig: Rig, kind: type[Command]) -> None:
    data, queue, gate = rig.data(kind), rig.queue(), rig.gate()
    data.kernel(queue, [gate])
    later = data.run(kind, queue)
    gate.expect_holds(later)
    gate.open()
    rig.wait(later)
    data.verify()
