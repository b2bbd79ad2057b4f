"""Wait lists that are malformed, and objects of another context.

Only what a driver can tell is passed: NULL and real objects, never a dangling pointer.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from xbackend.plugin import COMPLETE
from xbackend_conformance.authoring import Command, Rig, check, expect, expect_refusal

from ...opencl._calls import OpenCL, RawList
from ._clauses import WAIT_LIST_ERRORS, cite
from ._native import Barrier, Copy, Fill, Launch, Map, Marker, Read, Unmap, Write

ON_BUFFERS = {"write": Write, "read": Read, "copy": Copy, "fill": Fill, "map": Map}
KINDS = {"kernel": Launch, **ON_BUFFERS, "unmap": Unmap, "marker": Marker, "barrier": Barrier}
BAD_LIST = "CL_INVALID_EVENT_WAIT_LIST", -57
BAD_CONTEXT = "CL_INVALID_CONTEXT", -34
BAD_VALUE = "CL_INVALID_VALUE", -30


def complete_event(cl: OpenCL, context: Any) -> Any:
    (event := cl.clCreateUserEvent(context)).open()
    return event


@contextlib.contextmanager
def other_context(cl: OpenCL) -> Iterator[Any]:
    yield (context := cl.clCreateContext(None, [cl.device], None))
    cl.clReleaseContext(context)  # each costs a GPU much memory


def expect_list_refused(
    rig: Rig, kind: type[Command], events: Any, what: str, error: tuple[str, int]
) -> None:
    data, queue = rig.data(kind), rig.queue()
    with expect_refusal(what, *error):
        data.run(kind, queue, events)
    queue.finish()
    expect(data.untouched(), "the refused command not to run", "it has changed memory")


@check(
    "driver.invalid.count_without_list",
    "A command is refused, and does not run, if its wait list is NULL and its count is not 0.",
    WAIT_LIST_ERRORS,
    forms=KINDS,
)
def count_without_list(rig: Rig, kind: type[Command]) -> None:
    expect_list_refused(rig, kind, RawList(1, None), "a count of 1 with no list", BAD_LIST)


@check(
    "driver.invalid.list_without_count",
    "A command is refused, and does not run, if it has a wait list and the count 0.",
    WAIT_LIST_ERRORS,
    forms=KINDS,
)
def list_without_count(rig: Rig, kind: type[Command]) -> None:
    cl = OpenCL(rig)
    expect_list_refused(
        rig, kind, RawList(0, [complete_event(cl, cl.context)]), "a list with the count 0", BAD_LIST
    )


@check(
    "driver.invalid.null_in_list",
    "A command is refused, and does not run, if an entry of its wait list is NULL.",
    WAIT_LIST_ERRORS,
    forms=KINDS,
)
def null_in_list(rig: Rig, kind: type[Command]) -> None:
    cl = OpenCL(rig)
    expect_list_refused(
        rig, kind, [complete_event(cl, cl.context), None], "a list that ends in NULL", BAD_LIST
    )


@check(
    "driver.invalid.event_of_other_context",
    "A command is refused, and does not run, if its wait list ends in an event of another context.",
    WAIT_LIST_ERRORS,
    forms=KINDS,
)
def event_of_other_context(rig: Rig, kind: type[Command]) -> None:
    cl = OpenCL(rig)
    with other_context(cl) as other:
        events = [complete_event(cl, cl.context), complete_event(cl, other)]
        expect_list_refused(rig, kind, events, "a list with another context's event", BAD_CONTEXT)


@check(
    "driver.invalid.queue_of_other_context",
    "A command is refused if its queue and its buffer or kernel are of different contexts.",
    WAIT_LIST_ERRORS,
    forms={"kernel": Launch, **ON_BUFFERS},
)
def queue_of_other_context(rig: Rig, kind: type[Command]) -> None:
    cl, data = OpenCL(rig), rig.data(kind)
    with other_context(cl) as other:
        queue = cl.clCreateCommandQueue(other, cl.device, 0)
        with expect_refusal("a command in another context's queue", *BAD_CONTEXT):
            data.run(kind, queue)


@check(
    "driver.invalid.wait_for_nothing",
    "A wait is refused if its list is NULL or its count is 0.",
    cite("clWaitForEvents"),
)
def wait_for_nothing(rig: Rig) -> None:
    cl = OpenCL(rig)
    for events in (RawList(0, None), RawList(1, None), RawList(0, [complete_event(cl, cl.context)])):
        with expect_refusal("a wait for no event", *BAD_VALUE):
            cl.clWaitForEvents(events)


@check("driver.invalid.wait_for_null", "A wait is refused if an entry is NULL.", cite("clWaitForEvents"))
def wait_for_null(rig: Rig) -> None:
    cl = OpenCL(rig)
    with expect_refusal("a list that ends in NULL", "CL_INVALID_EVENT", -58):
        cl.clWaitForEvents([complete_event(cl, cl.context), None])


@check(
    "driver.invalid.wait_across_contexts",
    "A wait is refused if its events are of different contexts.",
    cite("clWaitForEvents"),
)
def wait_across_contexts(rig: Rig) -> None:
    cl = OpenCL(rig)
    with other_context(cl) as other:
        events = [complete_event(cl, cl.context), complete_event(cl, other)]
        with expect_refusal("a wait for events of two contexts", *BAD_CONTEXT):
            cl.clWaitForEvents(events)


@check("driver.invalid.null_callback", "A callback that is NULL is refused.", cite("clSetEventCallback"))
def null_callback(rig: Rig) -> None:
    cl = OpenCL(rig)
    event = complete_event(cl, cl.context)
    with expect_refusal("a NULL callback", *BAD_VALUE):
        cl.clSetEventCallback(event, COMPLETE, None)
