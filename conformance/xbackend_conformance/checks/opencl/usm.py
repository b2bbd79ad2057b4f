"""cl_intel_unified_shared_memory: host, device and shared allocations, which are named by pointers."""

from __future__ import annotations

import itertools

import numpy as np

from xbackend.plugin import RUNNING, Bytes
from xbackend_conformance.authoring import (
    GROUP,
    After,
    Event,
    Queue,
    Rig,
    advance,
    check,
    command,
    expect,
    expect_equal,
    expect_refusal,
    same,
    setting_up,
    unsupported,
    while_busy,
)

from ...opencl._calls import CL, declare
from ._extensions import require_extension
from ._memory import NBYTES, Modelled
from ._native import MIDDLE, SIZE, Enqueued, Native

EXTENSION = "cl_intel_unified_shared_memory"
KINDS = ("host", "device", "shared")

declare(
    {"clGetMemAllocInfoINTEL": "context in uint -> info"},
    {
        "DEVICE_HOST_MEM_CAPABILITIES_INTEL": 0x4190,
        "DEVICE_DEVICE_MEM_CAPABILITIES_INTEL": 0x4191,
        "DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL": 0x4192,
        "MEM_TYPE_HOST_INTEL": 0x4197,
        "MEM_TYPE_DEVICE_INTEL": 0x4198,
        "MEM_TYPE_SHARED_INTEL": 0x4199,
        "MEM_ALLOC_TYPE_INTEL": 0x419A,
        "MEM_ALLOC_BASE_PTR_INTEL": 0x419B,
        "MEM_ALLOC_SIZE_INTEL": 0x419C,
        "COMMAND_MEMFILL_INTEL": 0x4204,
        "COMMAND_MEMCPY_INTEL": 0x4205,
    },
)


def cite(function: str) -> str:
    return f"{EXTENSION}: {function}, https://registry.khronos.org/OpenCL/extensions/intel/{EXTENSION}.html"


class Allocation(Modelled):
    """Unified shared memory of one of `KINDS`."""

    def __init__(self, rig: Rig, kind: str = "device", nbytes: int = NBYTES) -> None:
        require_extension(rig, EXTENSION)
        super().__init__(rig, nbytes)
        cl, self.name = self.cl, f"the {kind} allocation"
        query = f"DEVICE_{kind.replace('shared', 'single_device_shared').upper()}_MEM_CAPABILITIES_INTEL"
        if not int(cl.clGetDeviceInfo(cl.device, getattr(CL, query))):
            unsupported(f"the device has no {kind} allocations")
        owner = [cl.context] if kind == "host" else [cl.context, cl.device]
        self.array: Bytes = getattr(cl, f"cl{kind.title()}MemAllocINTEL")(*owner, None, nbytes, 0)
        cl.clEnqueueMemcpyINTEL(self.queue, True, self.array, self.model.copy(), nbytes, [])
        with setting_up(f"driver.usm.copy_exact_range[{kind}]"):
            self.verify()

    def advance(self, queue: Queue, part: slice, key: int, after: After = ()) -> Event:
        """Launch `advance` on a part of it."""
        cl, model = self.cl, self.model[part]
        kernel = cl.clCreateKernel(self.rig.bench.program, "advance")
        for index in (0, 2):
            cl.clSetKernelArgMemPointerINTEL(kernel, index, self.array[part])
        for index, value in {1: 0, 3: 0, 4: key}.items():
            cl.clSetKernelArg(kernel, index, np.uint32(value).tobytes())
        advance(model, model, key)
        event: Event = cl.clEnqueueNDRangeKernel(queue, kernel, 1, None, (model.size // 4,), (GROUP,), after)
        return event

    def _read(self, target: Bytes) -> None:
        self.cl.clEnqueueMemcpyINTEL(self.queue, True, target, self.array, target.size, [])


class OnAllocation(Native):
    def prepare(self) -> None:
        self.memory = Allocation(self.rig)


@command("usm_copy")
class UsmCopy(OnAllocation):
    told = str(int(CL.COMMAND_MEMCPY_INTEL))

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        target = self.receiver(self.memory.model[MIDDLE])
        return self.cl.clEnqueueMemcpyINTEL(queue, False, target, self.memory.array[MIDDLE], SIZE, after)


@command("usm_fill")
class UsmFill(OnAllocation):
    told = str(int(CL.COMMAND_MEMFILL_INTEL))

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        with self.changing(self.memory):
            self.memory.model[MIDDLE] = np.resize(pattern := self.rig.random(4), SIZE)
        return self.cl.clEnqueueMemFillINTEL(queue, self.memory.array[MIDDLE], pattern.tobytes(), SIZE, after)


@check(
    "driver.usm.copy_exact_range",
    "A copy to, within or from unified shared memory moves its bytes and no others, at any size and offset.",
    cite("clEnqueueMemcpyINTEL"),
    forms=KINDS,
)
def copy_exact_range(rig: Rig, kind: str) -> None:
    for size in 1, 333, (1 << 20) + 7:
        first, second = Allocation(rig, kind, size + 64), Allocation(rig, "device", size + 64)
        queue, source, seen = rig.queue(), rig.random(size), rig.random(size + 64)
        wanted = seen.copy()
        first.model[5:][:size] = second.model[18:][:size] = wanted[7:][:size] = source
        for start, to in itertools.pairwise([source, first.array[5:], second.array[18:], seen[7:]]):
            last = first.cl.clEnqueueMemcpyINTEL(queue, False, to, start, size, [])
        rig.wait(last)
        first.verify()
        second.verify()
        expect_equal(seen, wanted, "the host memory")


@check(
    "driver.usm.fill_exact_range",
    "A fill repeats a pattern of any size over its range, and changes no other byte.",
    cite("clEnqueueMemFillINTEL"),
    forms=KINDS,
)
def fill_exact_range(rig: Rig, kind: str) -> None:
    memory, queue = Allocation(rig, kind), rig.queue()
    for size in (64, 32, 16, 8, 4, 2, 1):  # up to the size of an int16, which every device has
        memory.model[size : size * 4] = np.tile(pattern := rig.random(size), 3)
        rig.wait(memory.cl.clEnqueueMemFillINTEL(queue, memory.array[size:], pattern.tobytes(), size * 3, []))
        memory.verify()


@check(
    "driver.usm.kernel_takes_inner_pointer",
    "A kernel's argument may point anywhere into an allocation.",
    cite("clSetKernelArgMemPointerINTEL"),
    forms=KINDS,
)
def kernel_takes_inner_pointer(rig: Rig, kind: str) -> None:
    memory, queue = Allocation(rig, kind), rig.queue()
    for start in (0, 4, 132):
        last = memory.advance(queue, slice(start, start + SIZE), start + 1)
    rig.wait(last)
    memory.verify()


@check(
    "driver.usm.host_alternates_with_kernels",
    "With no copy or map, a kernel sees what the host wrote before it, and the host sees its result.",
    cite("Unified Shared Memory"),
    forms=["host", "shared"],
)
def host_alternates_with_kernels(rig: Rig, kind: str) -> None:
    memory, queue = Allocation(rig, kind), rig.queue()
    for number in range(5):
        memory.model[:] = written = rig.random(NBYTES)
        rig.store(memory.array, written)
        rig.wait(memory.advance(queue, MIDDLE, 7))
        expect_equal(memory.array, memory.model, f"{memory.name} in round {number}")


@check(
    "driver.usm.blocking_copy_waits",
    "A blocking copy returns only once the queue's earlier commands and the copy itself are complete.",
    cite("clEnqueueMemcpyINTEL"),
)
def blocking_copy_waits(rig: Rig) -> None:
    memory, queue, target, gate = Allocation(rig), rig.queue(), rig.random(NBYTES), rig.gate()
    memory.advance(queue, MIDDLE, 3, [gate])
    copy = memory.cl.clEnqueueMemcpyINTEL
    gate.expect_blocks(lambda: copy(queue, True, target, memory.array, NBYTES, []), "the copy")
    expect_equal(target, memory.model, "the host memory")


@check(
    "driver.usm.blocking_free_waits",
    "A blocking free waits for the commands that use the allocation.",
    cite("clMemBlockingFreeINTEL"),
)
def blocking_free_waits(rig: Rig) -> None:
    def attempt(queue: Queue) -> bool:
        memory, target = spares.pop(), rig.random(NBYTES)
        event = memory.cl.clEnqueueMemcpyINTEL(queue, False, target, memory.array, NBYTES, [])
        queue.flush()
        was_pending = event.status > RUNNING
        memory.cl.clMemBlockingFreeINTEL(memory.cl.context, memory.array)
        expect(event.status <= RUNNING, "the copy to have run when the free returns", "it has not started")
        rig.wait(event)
        expect_equal(target, memory.model, "the host memory")
        return bool(was_pending)

    spares = [Allocation(rig) for _ in range(4)]
    while_busy(rig, attempt, quick_first=False)


@check(
    "driver.usm.tells_its_allocation",
    "Any pointer into an allocation tells that allocation's type, start and size.",
    cite("clGetMemAllocInfoINTEL"),
    forms=KINDS,
)
def tells_its_allocation(rig: Rig, kind: str) -> None:
    memory = Allocation(rig, kind)
    answers = {
        "TYPE": getattr(CL, f"MEM_TYPE_{kind.upper()}_INTEL"),
        "BASE_PTR": memory.array,
        "SIZE": NBYTES,
    }
    for offset in (0, 1, NBYTES - 1):
        for name, wanted in answers.items():
            query = getattr(CL, f"MEM_ALLOC_{name}_INTEL")
            told = memory.cl.clGetMemAllocInfoINTEL(memory.cl.context, memory.array[offset:], query)
            expect(same(told, wanted), f"the allocation's {query!r} at byte {offset}", f"it is {told}")


@check(
    "driver.usm.rejects_overlapping_copy",
    "A copy between overlapping ranges is refused.",
    cite("clEnqueueMemcpyINTEL"),
)
def rejects_overlapping_copy(rig: Rig) -> None:
    memory = Allocation(rig)
    for to, start in (0, SIZE - 1), (SIZE - 1, 0):
        with expect_refusal("ranges that share a byte", "CL_MEM_COPY_OVERLAP", -8):
            memory.cl.clEnqueueMemcpyINTEL(
                rig.queue(), True, memory.array[to:], memory.array[start:], SIZE, []
            )
    memory.verify()
