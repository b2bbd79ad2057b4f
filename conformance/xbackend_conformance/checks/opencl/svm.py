"""Commands on shared virtual memory."""

from __future__ import annotations

import numpy as np

from xbackend_conformance.authoring import (
    GROUP,
    After,
    Queue,
    Rig,
    advance,
    check,
    command,
    expect,
    expect_equal,
)

from ...opencl._calls import CL, OpenCL
from ._clauses import cite
from ._memory import NBYTES, Shared, require_version
from ._native import MIDDLE, SIZE, Enqueued, Native, advance_kernel


class OnShared(Native):
    def prepare(self) -> None:
        self.shared = Shared(self.rig)
        self.middle = self.shared.array[MIDDLE]


@command("svm_copy")
class SvmCopy(OnShared):
    told = "SVM_MEMCPY"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        target = self.receiver(self.shared.model[MIDDLE])
        return self.cl.clEnqueueSVMMemcpy(queue, self.blocking, target, self.middle, SIZE, after)


@command("svm_fill")
class SvmFill(OnShared):
    told = "SVM_MEMFILL"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        with self.changing(self.shared):
            self.shared.model[MIDDLE] = np.resize(pattern := self.rig.random(4), SIZE)
        return self.cl.clEnqueueSVMMemFill(queue, self.middle, pattern.tobytes(), SIZE, after)


@command("svm_map")
class SvmMap(OnShared):
    told = "SVM_MAP"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        self.shows(self.middle, self.shared.model[MIDDLE])
        return self.cl.clEnqueueSVMMap(queue, self.blocking, CL.MAP_READ, self.middle, SIZE, after)


@command("svm_unmap")
class SvmUnmap(OnShared):
    told = "SVM_UNMAP"

    def prepare(self) -> None:
        super().prepare()
        self.cl.clEnqueueSVMMap(self.shared.queue, True, CL.MAP_WRITE, self.shared.array, NBYTES, [])

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        shared = self.shared
        shared.model[:] = self.rig.random(NBYTES)
        self.rig.store(shared.array, shared.model)
        self.data.expect(shared.name, shared.contents, None, shared.model)
        return self.cl.clEnqueueSVMUnmap(queue, shared.array, after)


@command("svm_migrate")
class SvmMigrate(OnShared):
    told = "SVM_MIGRATE_MEM"

    def prepare(self) -> None:
        require_version(self.rig, 3, 0)  # OpenCL 2.1 has the command, but no type for it
        super().prepare()

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        self.data.expect(self.shared.name, self.shared.contents, None, self.shared.model)
        return self.cl.clEnqueueSVMMigrateMem(queue, [self.shared.array], None, 0, after)


@command("svm_free")
class SvmFree(OnShared):
    told = "SVM_FREE"

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        return self.cl.clEnqueueSVMFree(queue, [self.shared.array], None, after)


@check(
    "driver.svm.copy_exact_range",
    "A copy to, within or from shared virtual memory moves its bytes and no others, at any offset.",
    cite("clEnqueueSVMMemcpy"),
)
def copy_exact_range(rig: Rig) -> None:
    first, second, queue = Shared(rig), Shared(rig), rig.queue()
    cl, source, seen = first.cl, rig.random(333), rig.random(500)
    first.model[5:338] = second.model[18:351] = source
    wanted = np.concatenate([seen[:7], source, seen[340:]])
    for to, start in (
        (first.array[5:], source),
        (second.array[18:], first.array[5:]),
        (seen[7:], second.array[18:]),
    ):
        last = cl.clEnqueueSVMMemcpy(queue, False, to, start, source.size, [])
    rig.wait(last)
    first.verify()
    second.verify()
    expect_equal(seen, wanted, "the host memory")


@check(
    "driver.svm.fill_exact_range",
    "A fill repeats a pattern of any size over its range, and changes no other byte.",
    cite("clEnqueueSVMMemFill"),
)
def fill_exact_range(rig: Rig) -> None:
    shared, queue = Shared(rig), rig.queue()
    for size in (128, 64, 32, 16, 8, 4, 2, 1):
        shared.model[size : size * 4] = np.tile(pattern := rig.random(size), 3)
        rig.wait(shared.cl.clEnqueueSVMMemFill(queue, shared.array[size:], pattern.tobytes(), size * 3, []))
        shared.verify()


@check(
    "driver.svm.maps_alternate_with_kernels",
    "Over many rounds, a kernel sees what a map wrote, and the next map sees what the kernel wrote.",
    cite("clEnqueueSVMMap", "clEnqueueSVMUnmap"),
)
def maps_alternate_with_kernels(rig: Rig) -> None:
    shared, queue = Shared(rig), rig.queue()
    cl, array, model, kernel = shared.cl, shared.array, shared.model, advance_kernel(rig, shared.array, 7)
    for number in range(5):
        rig.wait(cl.clEnqueueSVMMap(queue, False, CL.MAP_READ | CL.MAP_WRITE, array, NBYTES, []))
        expect_equal(array, model, f"the map of round {number}")
        rig.store(array, model := rig.random(NBYTES))
        cl.clEnqueueSVMUnmap(queue, array, [])
        cl.clEnqueueNDRangeKernel(queue, kernel, 1, None, (NBYTES // 4,), (GROUP,), [])
        advance(model := model.copy(), model, 7)


@check(
    "driver.svm.unmap_after_map_without_event",
    "An unmap gives an event, and stores what the host wrote, though its map was asked for no event.",
    cite("clEnqueueSVMUnmap"),
)
def unmap_after_map_without_event(rig: Rig) -> None:
    shared, queue = Shared(rig), rig.queue()
    OpenCL(rig, events=False).clEnqueueSVMMap(queue, True, CL.MAP_WRITE, shared.array, NBYTES, [])
    shared.model[:] = rig.random(NBYTES)
    rig.store(shared.array, shared.model)
    rig.wait(shared.cl.clEnqueueSVMUnmap(queue, shared.array, []))
    shared.verify()


@check(
    "driver.svm.fine_grain_needs_no_map",
    "A held kernel sees what the host writes to fine-grained memory meanwhile, and the host sees its result.",
    cite("Memory Consistency for SVM Allocations"),
)
def fine_grain_needs_no_map(rig: Rig) -> None:
    shared = Shared(rig, fine=True)
    kernel, gate = advance_kernel(rig, shared.array, 7), rig.gate()
    event = shared.cl.clEnqueueNDRangeKernel(rig.queue(), kernel, 1, None, (NBYTES // 4,), (GROUP,), [gate])
    gate.expect_holds(event)
    rig.store(shared.array, written := rig.random(NBYTES))
    advance(wanted := written.copy(), wanted, 7)
    gate.open()
    rig.wait(event)
    expect_equal(shared.array, wanted, shared.name)


@check(
    "driver.svm.free_calls_back",
    "The callback of an enqueued free is called once, and not before the wait list is complete.",
    cite("clEnqueueSVMFree"),
)
def free_calls_back(rig: Rig) -> None:
    shared, calls, gate = Shared(rig), rig.callback("callback that frees"), rig.gate()
    event = shared.cl.clEnqueueSVMFree(rig.queue(), [shared.array], calls, [gate])
    gate.settle()
    expect(calls.count == 0, "no call while the free is held back", "it was called")
    gate.open()
    rig.wait(event)
    calls.first()
    rig.settle()
    expect(calls.count == 1, "one call", f"there were {calls.count}")
