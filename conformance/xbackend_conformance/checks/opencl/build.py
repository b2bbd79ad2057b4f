"""The callbacks of building, compiling and linking."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np

from xbackend.plugin import Capability
from xbackend_conformance.authoring import (
    Calls,
    Rig,
    check,
    expect,
    expect_equal,
    info,
    may_fail,
    status_if_called,
    unsupported,
)

from ...opencl._calls import CL, OpenCL
from ._clauses import cite

GOOD = "kernel void stamp(global uint *x) { *x = 7; }"
UNCOMPILABLE = "kernel void stamp(global uint *x) { *x = undeclared; }"
UNLINKABLE = [GOOD, GOOD, "uint missing(void); kernel void call(global uint *x) { *x = missing(); }"]
"""A kernel is defined twice and a function never. No clause says that either must make a link fail."""
STEPS = ["build", "compile", "link"]

build_check = functools.partial(
    check, clause=cite("clBuildProgram", "clCompileProgram", "clLinkProgram"), needs=[Capability.OPENCL_C]
)


def compiled(cl: OpenCL, source: str) -> Any:
    program = cl.clCreateProgramWithSource(cl.context, [source])
    cl.clCompileProgram(program, [cl.device], "", [], [], None)
    return program


def start(rig: Rig, step: str, *, failing: bool = False) -> tuple[Any, Calls]:
    """Begin a step, with a callback that asks for the build status."""
    cl, program = OpenCL(rig), None
    if step != "build" and not cl.clGetDeviceInfo(cl.device, CL.DEVICE_LINKER_AVAILABLE):
        unsupported("the device has no linker")
    calls: Calls = rig.callback(
        f"{step}'s callback",
        then=lambda: cl.clGetProgramBuildInfo(calls.subject, cl.device, CL.PROGRAM_BUILD_STATUS),
    )
    if step == "link":
        inputs = [compiled(cl, source) for source in (UNLINKABLE if failing else [GOOD])]
    else:
        program = cl.clCreateProgramWithSource(cl.context, [UNCOMPILABLE if failing else GOOD])
    with may_fail() if failing else contextlib.nullcontext():  # a driver may finish before it returns
        if step == "build":
            cl.clBuildProgram(program, [cl.device], "", calls)
        elif step == "compile":
            cl.clCompileProgram(program, [cl.device], "", [], [], calls)
        else:
            program = cl.clLinkProgram(cl.context, [cl.device], "", inputs, calls)
    return program, calls


def links_without_callback(rig: Rig) -> bool:
    """A link with no callback returns an error if it fails, which shows what the driver thinks of it."""
    cl = OpenCL(rig)
    inputs = [compiled(cl, source) for source in UNLINKABLE]
    with may_fail():
        cl.clLinkProgram(cl.context, [cl.device], "", inputs, None)
        return True
    return False


def expect_one_call(rig: Rig, calls: Calls) -> None:
    calls.first()
    rig.settle()
    expect(calls.count == 1, "one call", f"there were {calls.count}")


@build_check(
    "driver.build.calls_back",
    "A build, compilation or link that succeeds calls back once, with its program's status a success.",
    forms=STEPS,
)
def calls_back(rig: Rig, step: str) -> None:
    _, calls = start(rig, step)
    expect_one_call(rig, calls)
    expect(calls.results[0] == CL.BUILD_SUCCESS, "CL_BUILD_SUCCESS (0) inside", f"it is {calls.results[0]}")


@build_check(
    "driver.build.calls_back_on_failure",
    "A build, compilation or link that fails calls back once, with its program's status an error.",
    forms=STEPS,
)
def calls_back_on_failure(rig: Rig, step: str) -> None:
    _, calls = start(rig, step, failing=True)
    expect_one_call(rig, calls)
    if step == "link" and calls.results[0] == CL.BUILD_SUCCESS and links_without_callback(rig):
        info("the linker accepts a kernel that is defined twice and a call of a function that is not defined")
    expect(calls.results[0] == CL.BUILD_ERROR, "CL_BUILD_ERROR (-2) inside", f"it is {calls.results[0]}")


@build_check(
    "driver.build.usable_after_callback",
    "Once a build or a link has called back, its program's kernels run.",
    forms=["build", "link"],
)
def usable_after_callback(rig: Rig, step: str) -> None:
    cl, buffer, (program, calls) = OpenCL(rig), rig.buffer(np.zeros(4, np.uint8)), start(rig, step)
    status_if_called(calls)
    cl.clSetKernelArg(kernel := cl.clCreateKernel(program, "stamp"), 0, buffer)
    rig.wait(cl.clEnqueueNDRangeKernel(rig.queue(), kernel, 1, None, (1,), (1,), []))
    expect_equal(rig.contents(buffer).view(np.uint32), 7, "the buffer")
