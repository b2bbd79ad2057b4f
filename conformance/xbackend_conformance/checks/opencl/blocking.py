"""Transfers and maps that block."""

from __future__ import annotations

import functools

from xbackend.plugin import Capability
from xbackend_conformance.authoring import (
    Command,
    Data,
    Queue,
    Rig,
    UserGate,
    blocked_by,
    check,
    eventually,
    expect,
    expect_equal,
    expect_failed_wait_list,
)

from ...opencl._calls import OpenCL
from ..driver.latency import expect_prompt, latency_check
from ._clauses import BLOCKING, BLOCKING_ERROR, cite
from ._memory import require_version
from ._native import Map, Native, Read, Write, variant
from .image import MapImage, ReadImage, WriteImage
from .rect import ReadRect, WriteRect
from .svm import SvmCopy, SvmMap

_PLAIN: dict[str, type[Native]] = {
    "read": Read,
    "write": Write,
    "map": Map,
    "read_rect": ReadRect,
    "write_rect": WriteRect,
    "read_image": ReadImage,
    "write_image": WriteImage,
    "map_image": MapImage,
    "svm_copy": SvmCopy,
    "svm_map": SvmMap,
}
KINDS = {name: variant(kind, blocking=True) for name, kind in _PLAIN.items()}
ON_BUFFERS = {name: KINDS[name] for name in ("read", "write", "map")}

thread_check = functools.partial(check, needs=[Capability.THREADS])


def set_up(rig: Rig, kind: type[Command]) -> tuple[Data, Queue, UserGate]:
    """The rig never flushes this queue: a blocking call does, and may keep the queue locked meanwhile."""
    if issubclass(kind, Write | WriteRect | WriteImage):
        require_version(rig, 3, 0)  # earlier specifications let a write return once it has copied its source
    return rig.data(kind), rig.keep(Queue(rig, rig.session.create_queue())), rig.user_event()


@check(
    "driver.blocking.complete_on_return",
    "A blocking read or map needs no flush, and the host has the data when the call returns.",
    BLOCKING,
    forms={name: kind for name, kind in KINDS.items() if "write" not in name},
)
def complete_on_return(rig: Rig, kind: type[Command]) -> None:
    data, queue = rig.data(kind), rig.queue()
    for _ in range(20):
        data.run("fill", queue)
    rig.expect_complete(data.run(kind, queue))
    data.verify()


@thread_check(
    "driver.blocking.waits_for_list",
    "A blocking call returns only after the events in its wait list.",
    BLOCKING,
    forms=KINDS,
)
def waits_for_list(rig: Rig, kind: type[Command]) -> None:
    data, queue, gate = set_up(rig, kind)
    gate.expect_blocks(lambda: data.run(kind, queue, [gate]), "the call")
    data.verify()


@thread_check(
    "driver.blocking.waits_for_earlier_commands",
    "In an in-order queue, a blocking call that asks for no event returns only after the commands before it.",
    BLOCKING,
    forms={name: variant(kind, gives_event=False) for name, kind in KINDS.items()},
)
def waits_for_earlier_commands(rig: Rig, kind: type[Command]) -> None:
    data, queue, gate = set_up(rig, kind)
    data.run("fill", queue, [gate])
    gate.expect_blocks(lambda: data.run(kind, queue), "the call")
    data.verify()


@check(
    "driver.blocking.source_reusable",
    "The source of a blocking write may be changed as soon as the call returns.",
    cite("clEnqueueWriteBuffer"),
)
def source_reusable(rig: Rig) -> None:
    wanted = rig.random(1 << 20)
    buffer, source, queue = rig.buffer(rig.random(wanted.size)), wanted.copy(), rig.queue()
    OpenCL(rig).clEnqueueWriteBuffer(queue, buffer, True, 0, source.size, source, [])
    rig.store(source, rig.random(source.size))
    queue.finish()
    expect_equal(rig.contents(buffer), wanted, "the buffer")


@check(
    "driver.blocking.reports_failed_dependency",
    "A blocking call returns an error if one of its events has already failed.",
    BLOCKING_ERROR,
    forms=ON_BUFFERS,
    taints=True,
)
def reports_failed_dependency(rig: Rig, kind: type[Command]) -> None:
    data, queue, gate = rig.data(kind), rig.queue(), rig.user_event()
    gate.fail()
    with expect_failed_wait_list("the call"):
        data.run(kind, queue, [gate])


@thread_check(
    "driver.blocking.reports_termination",
    "A blocking call returns an error when one of its events fails meanwhile.",
    BLOCKING_ERROR,
    forms=KINDS,
    taints=True,
)
def reports_termination(rig: Rig, kind: type[Command]) -> None:
    data, queue, gate = set_up(rig, kind)
    call = blocked_by(rig, gate, lambda: data.run(kind, queue, [gate]))
    gate.fail()
    expect(eventually(call.done), "the call to return", "it still blocks")
    with expect_failed_wait_list("the call"):
        call.result()


@latency_check("driver.latency.blocking_read", "A blocking read returns promptly once it has ended.")
def returns_promptly(rig: Rig) -> None:
    cl, buffer, target = OpenCL(rig), rig.buffer(rig.random(4)), rig.pinned(4)
    expect_prompt(
        rig,
        "the return of the read",
        lambda queue, _: cl.clEnqueueReadBuffer(queue, buffer, True, 0, 4, target, []),
    )
