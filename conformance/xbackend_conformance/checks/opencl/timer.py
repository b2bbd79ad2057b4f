"""The host's and the device's timers, which relate profiling times to the host's time."""

from __future__ import annotations

from typing import Any

from xbackend.plugin import Capability
from xbackend_conformance.authoring import Rig, check, expect, expect_refusal, pause, unsupported
from xbackend_conformance.record import clock

from ...opencl._calls import CL, OpenCL, declare
from ._clauses import cite
from ._memory import require_version

BOTH = cite("clGetDeviceAndHostTimer")
SLACK = 1_000_000
"""Nanoseconds by which timers may disagree beyond their resolution: a pair is only nearly simultaneous."""

declare(
    {"clGetHostTimer": "device new_ulong", "clGetDeviceAndHostTimer": "device new_ulong new_ulong"},
    {"PLATFORM_HOST_TIMER_RESOLUTION": 0x905, "DEVICE_PROFILING_TIMER_RESOLUTION": 0x1025},
)


def host_resolution(rig: Rig) -> int:
    require_version(rig, 2, 1)
    cl = OpenCL(rig)
    return int(cl.clGetPlatformInfo(cl.platform, CL.PLATFORM_HOST_TIMER_RESOLUTION))


class Timers:
    def __init__(self, rig: Rig) -> None:
        if not (resolution := host_resolution(rig)):
            unsupported("the platform does not synchronize its device and host timers")
        self._cl = cl = OpenCL(rig)
        self.slack = (
            SLACK + resolution + int(cl.clGetDeviceInfo(cl.device, CL.DEVICE_PROFILING_TIMER_RESOLUTION))
        )

    def host(self) -> Any:
        return self._cl.clGetHostTimer(self._cl.device)

    def both(self) -> Any:
        return self._cl.clGetDeviceAndHostTimer(self._cl.device)

    def device(self) -> Any:
        return self.both()[0]

    def expect_between(self, first: int, time: int, last: int, what: str) -> None:
        is_between = (first <= time + self.slack) & (time <= last + self.slack)
        expect(is_between, what, f"it is {time}, and they are {first} and {last}")


@check(
    "driver.timer.counts_nanoseconds",
    "The host's and the device's timers advance by the nanoseconds that pass.",
    cite("clGetDeviceAndHostTimer", "clGetHostTimer"),
    forms=["host", "device"],
)
def counts_nanoseconds(rig: Rig, which: str) -> None:
    read = getattr(timers := Timers(rig), which)
    # The clock is read on either side of each reading, so a delay only widens the bounds.
    before, first, started = clock(), read(), clock()
    pause(0.03)
    stopped, last, after = clock(), read(), clock()
    least, most, counted = stopped - started, after - before, last - first
    is_right = (least * 9 <= (counted + timers.slack) * 10) & (counted * 10 <= (most + timers.slack) * 11)
    expect(is_right, "the time that passed, within a tenth", f"{counted} for {least} to {most} ns")


@check(
    "driver.timer.one_host_timebase",
    "The host timestamp of a pair is in the timebase of clGetHostTimer.",
    cite("clGetHostTimer"),
)
def one_host_timebase(rig: Rig) -> None:
    timers = Timers(rig)
    first, (_, paired), last = timers.host(), timers.both(), timers.host()
    timers.expect_between(first, paired, last, "a pair's host timestamp to lie between two of clGetHostTimer")


@check(
    "driver.timer.profiling_shares_timebase",
    "A command's profiling times lie between device timestamps from before and after it.",
    BOTH,
    needs=[Capability.PROFILING],
)
def profiling_shares_timebase(rig: Rig) -> None:
    timers, data, queue = Timers(rig), rig.data(), rig.queue(profiling=True)
    first = timers.device()
    rig.wait(event := data.kernel(queue))
    last = timers.device()
    for name, time in rig.session.profile(event.handle).items():
        timers.expect_between(first, time, last, f"the kernel's {name} time to lie between the timestamps")


@check(
    "driver.timer.offered_or_refused",
    "The timers work if the platform states a resolution for the host's, and are refused if it states 0.",
    cite("clGetDeviceAndHostTimer", "clGetHostTimer", "CL_PLATFORM_HOST_TIMER_RESOLUTION"),
)
def offered_or_refused(rig: Rig) -> None:
    cl, resolution = OpenCL(rig), host_resolution(rig)
    for read in cl.clGetHostTimer, cl.clGetDeviceAndHostTimer:
        if resolution:
            read(cl.device)
            continue
        with expect_refusal("a timer whose resolution is 0", "CL_INVALID_OPERATION", -59):
            read(cl.device)
