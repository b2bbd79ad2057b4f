"""Memory of the process that grows with each command, event or object."""

from __future__ import annotations

from xbackend.plugin import Capability

from ..._check import check
from ._clauses import RELEASE_EVENT
from ._data import ACCESSES
from ._growth import MEDIUM, QUICK, SLOW
from ._rig import Rig
from ._rounds import Rounds

RELEASE_OBJECT = (
    "OpenCL API: clReleaseMemObject, and the release function of each other object; "
    "SYCL 2020: Common reference semantics; CUDA driver API: cuMemFree, and the like for other objects"
)
OBJECTS = {
    **dict.fromkeys(["buffer", "view", "sampler"], QUICK),
    **dict.fromkeys(["image", "queue", "kernel"], MEDIUM),
    **dict.fromkeys(["context", "program"], SLOW),
}
"""An object that is slow to make gets fewer rounds, and so a wider tolerance."""


@check(
    "driver.leak.commands",
    "A command that is complete, and whose event is released, leaves no memory in use.",
    RELEASE_EVENT,
    forms=[*ACCESSES, "map", "marker", "barrier"],
)
def commands(rig: Rig, kind: str) -> None:
    Rounds(rig).expect_no_growth(kind, f"{kind} command")


@check(
    "driver.leak.dependencies",
    "An event that a command has waited for leaves no memory in use once it is released.",
    RELEASE_EVENT,
    forms=["in_order", "out_of_order", "user_event"],
)
def dependencies(rig: Rig, kind: str) -> None:
    rounds = Rounds(rig, out_of_order=kind == "out_of_order")
    rounds.expect_no_growth(kind if kind == "user_event" else "wait_list", "event in a wait list")


@check(
    "driver.leak.profiled_commands",
    "A profiled command leaves no memory in use once its event is released.",
    RELEASE_EVENT,
    needs=[Capability.PROFILING],
)
def profiled_commands(rig: Rig) -> None:
    Rounds(rig, profiling=True).expect_no_growth("kernel", "profiled command")


@check(
    "driver.leak.objects",
    "An object that is released leaves no memory in use.",
    RELEASE_OBJECT,
    forms=list(OBJECTS),
)
def objects(rig: Rig, kind: str) -> None:
    if kind == "program":
        rig.require(Capability.OPENCL_C)
        rig.keep(rig.bench.program)  # the first build loads the compiler
    Rounds(rig).expect_no_growth(f"new_{kind}", kind, OBJECTS[kind])
