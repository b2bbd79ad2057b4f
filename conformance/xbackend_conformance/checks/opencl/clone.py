"""clCloneKernel, by which each thread gets a kernel object of its own."""

from __future__ import annotations

import numpy as np

from xbackend_conformance.authoring import GROUP, Rig, advance, check, expect

from ...opencl._calls import CL, Local, OpenCL
from ._clauses import cite
from ._memory import NBYTES, Block, Modelled, Shared, require_version
from ._native import advance_kernel

CLONE = cite("clCloneKernel")


def cloning(rig: Rig) -> OpenCL:
    require_version(rig, 2, 1)
    return OpenCL(rig)


def launch(memory: Modelled, kernel: object) -> None:
    memory.rig.wait(
        memory.cl.clEnqueueNDRangeKernel(memory.queue, kernel, 1, None, (NBYTES // 4,), (GROUP,), [])
    )


def expect_advance(memory: Modelled, kernel: object, key: int) -> None:
    launch(memory, kernel)
    advance(memory.model, memory.model, key)
    memory.verify()


@check(
    "driver.clone.has_the_arguments",
    "A clone has the latest arguments of its source, and can be enqueued at once.",
    CLONE,
    forms=["buffer", "svm"],
)
def has_the_arguments(rig: Rig, kind: str) -> None:
    cl, memory = cloning(rig), Block(rig) if kind == "buffer" else Shared(rig)
    source = advance_kernel(rig, memory.buffer if isinstance(memory, Block) else memory.array, 3)
    cl.clSetKernelArg(source, 4, np.uint32(5).tobytes())
    expect_advance(memory, cl.clCloneKernel(source), 5)


@check("driver.clone.has_local_memory", "A clone has its source's argument of local memory.", CLONE)
def has_local_memory(rig: Rig) -> None:
    cl, block = cloning(rig), Block(rig)
    source = cl.clCreateKernel(rig.bench.program, "reverse_groups")
    cl.clSetKernelArg(source, 0, block.buffer)
    cl.clSetKernelArg(source, 1, Local(GROUP * 4))
    launch(block, cl.clCloneKernel(source))
    groups = block.model.view(np.uint32).reshape(-1, GROUP)
    groups[:] = groups[:, ::-1].copy()
    block.verify()


@check(
    "driver.clone.is_independent",
    "Setting an argument of a clone leaves its source as it was, and the reverse.",
    CLONE,
    forms={"clone": 1, "source": 0},
)
def is_independent(rig: Rig, changed: int) -> None:
    cl, block, other = cloning(rig), Block(rig), Block(rig)
    kernels = [source := advance_kernel(rig, block.buffer, 3), cl.clCloneKernel(source)]
    for index, value in {0: other.buffer, 2: other.buffer, 4: np.uint32(5).tobytes()}.items():
        cl.clSetKernelArg(kernels[changed], index, value)
    expect_advance(block, kernels[1 - changed], 3)
    expect_advance(other, kernels[changed], 5)


@check(
    "driver.clone.outlives_its_source",
    "A clone starts with one reference, and works after its source has been released.",
    CLONE,
)
def outlives_its_source(rig: Rig) -> None:
    cl, block = cloning(rig), Block(rig)
    cl.clRetainKernel(source := advance_kernel(rig, block.buffer, 3))
    count = cl.clGetKernelInfo(clone := cl.clCloneKernel(source), CL.KERNEL_REFERENCE_COUNT)
    expect(count == 1, "the clone to have one reference", f"it has {count}")
    for _ in range(2):
        cl.clReleaseKernel(source)
    advance_kernel(rig, block.buffer, 5)  # which may take over the source's memory
    expect_advance(block, clone, 3)
