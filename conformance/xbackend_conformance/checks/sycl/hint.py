"""Prefetches and advice."""

from __future__ import annotations

from xbackend.plugin import Capability
from xbackend_conformance.authoring import Buffer, Rig, check, expect_equal

from ._commands import MEMORY_OPERATIONS, hint


@check(
    "driver.hint.keeps_contents",
    "A hint on part of shared memory loses nothing that the host or the device has written.",
    MEMORY_OPERATIONS,
    forms=["prefetch", "advise"],
    needs=[Capability.SHARED_MEMORY],
)
def keeps_contents(rig: Rig, name: str) -> None:
    nbytes = 3 << 16
    (memory, array), wanted, queue = (
        rig.keep(rig.session.allocate_shared(nbytes)),
        rig.random(nbytes),
        rig.queue(),
    )
    array[:], buffer, wanted = wanted, Buffer(memory, nbytes), wanted.copy()
    for start, size in ((0, nbytes), (4096, 1 << 16), (77, 5000)):
        queue.fill(buffer, start + 3, 100, b"\x5a")
        wanted[start + 3 : start + 103] = 0x5A
        rig.wait(hint(rig, name, queue, rig.keep(rig.session.view(memory, start, size)), size))
        expect_equal(array, wanted, "the memory, as the host sees it,")
        expect_equal(rig.contents(buffer), wanted, "the memory, as the device sees it,")
