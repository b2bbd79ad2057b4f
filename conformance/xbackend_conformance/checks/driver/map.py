"""Non-blocking maps and unmaps."""

from __future__ import annotations

from xbackend.plugin import Bytes, Capability

from ..._check import check
from ..._verdicts import expect_equal
from ._clauses import MAP, MAPPED_REGIONS
from ._data import NBYTES, WORDS, advance, set_advance
from ._queue import Buffer, Queue
from ._rig import Rig

NEEDS = [Capability.MAP]
RANGES = ((0, 9001), (1, 1), (4093, 4100), (9000, 1))


def mapped(rig: Rig, queue: Queue, buffer: Buffer, offset: int, nbytes: int, mode: str) -> Bytes:
    array, event = queue.map(buffer, offset, nbytes, mode)
    rig.wait(event)
    return array


@check(
    "driver.map.shows_contents",
    "A map that reads shows the bytes of its range, at any offset.",
    MAP,
    forms=["r", "rw"],
    needs=NEEDS,
)
def shows_contents(rig: Rig, mode: str) -> None:
    queue = rig.queue()
    for offset, nbytes in RANGES:
        buffer = rig.buffer(contents := rig.random(9001))
        array = mapped(rig, queue, buffer, offset, nbytes, mode)
        expect_equal(array, contents[offset:][:nbytes], f"the map of {nbytes} bytes at offset {offset}")
        rig.wait(queue.unmap(buffer, array))


@check(
    "driver.map.unmap_stores_writes",
    "After the unmap, the buffer has what the host wrote, and no other byte has changed.",
    MAP,
    forms=["w", "rw"],
    needs=NEEDS,
)
def unmap_stores_writes(rig: Rig, mode: str) -> None:
    model, queue = rig.random(9001), rig.queue()
    buffer = rig.buffer(model.copy())
    for offset, nbytes in RANGES:
        array = mapped(rig, queue, buffer, offset, nbytes, mode)
        array[:] = model[offset:][:nbytes] = ~model[offset:][:nbytes]
        rig.wait(queue.unmap(buffer, array))
        expect_equal(rig.contents(buffer), model, f"the buffer, after {nbytes} bytes at offset {offset},")


@check(
    "driver.map.overlapping_readers",
    "Overlapping ranges can be mapped for reading at the same time, and unmapped one by one.",
    MAPPED_REGIONS,
    needs=NEEDS,
)
def overlapping_readers(rig: Rig) -> None:
    contents, queue = rig.random(9001), rig.queue()
    buffer = rig.buffer(contents)
    arrays = [mapped(rig, queue, buffer, offset, nbytes, "r") for offset, nbytes in RANGES]
    for (offset, nbytes), array in zip(RANGES, arrays, strict=True):
        expect_equal(array, contents[offset:][:nbytes], f"the map of {nbytes} bytes at offset {offset}")
        rig.wait(queue.unmap(buffer, array))


@check(
    "driver.map.disjoint_writers",
    "Ranges that don't overlap can be mapped for writing at the same time.",
    MAPPED_REGIONS,
    needs=NEEDS,
)
def disjoint_writers(rig: Rig) -> None:
    wanted, queue = rig.random(4000), rig.queue()
    buffer = rig.buffer(~wanted)
    arrays = {offset: mapped(rig, queue, buffer, offset, 1000, "w") for offset in (2000, 0, 3000, 1000)}
    for offset, array in arrays.items():
        rig.store(array, wanted[offset:][:1000])
    rig.wait(*[queue.unmap(buffer, array) for array in arrays.values()])
    expect_equal(rig.contents(buffer), wanted, "the buffer")


@check(
    "driver.map.alternates_with_kernels",
    "Over many rounds, a kernel sees what a map wrote, and the next map sees what the kernel wrote.",
    MAP,
    forms=["device", "shared"],
    needs=NEEDS,
)
def alternates_with_kernels(rig: Rig, memory: str) -> None:
    if memory == "shared":
        rig.require(Capability.SHARED_MEMORY)
        buffer = Buffer(rig.keep(rig.session.allocate_shared(NBYTES))[0], NBYTES)
    else:
        buffer = rig.empty(NBYTES)
    queue, kernel = rig.queue(), set_advance(rig.kernel("advance"), buffer, 0, buffer, 0, 7)
    array = mapped(rig, queue, buffer, 0, NBYTES, "w")
    for number in range(20):
        array[:] = model = rig.random(NBYTES)
        queue.unmap(buffer, array)
        queue.launch(kernel, (WORDS,))
        advance(model, model, 7)
        array = mapped(rig, queue, buffer, 0, NBYTES, "rw")
        expect_equal(array, model, f"the map of round {number}")
    rig.wait(queue.unmap(buffer, array))
