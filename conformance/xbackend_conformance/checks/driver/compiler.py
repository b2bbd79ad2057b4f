"""The check that all others with kernels rest on. If it is red, they are inconclusive."""

from __future__ import annotations

from xbackend import BuildError
from xbackend.plugin import Capability

from ... import record
from ..._check import check
from ..._verdicts import expect, unsupported
from ._queue import GROUP, spell, word
from ._rig import Rig

WORKS = "driver.compiler.works"


@check(
    WORKS,
    "A small, valid program is built, and its kernel is launched, with no error.",
    "OpenCL API: clBuildProgram; CUDA driver API: cuModuleLoadData",
)
def works(rig: Rig) -> None:
    """It looks at no data, since then a fault in a transfer would stop every check with a kernel."""
    if not (rig.has(Capability.OPENCL_C) or rig.has(Capability.SPIRV)):
        unsupported("the device takes neither OpenCL C nor SPIR-V")
    try:
        kernel = rig.kernel("churn")
    except BuildError as error:
        log = error.log.strip() or "(the driver gave none)"
        expect(record.code(error) == 0, "the program to be built", f"the build failed. Its log:\n{log}")
        raise
    kernel.set_memory(0, rig.empty(GROUP * 4).handle)
    kernel.set_value(1, word(1))
    rig.wait(event := rig.queue().launch(kernel, (GROUP,)))  # some drivers compile and link only now
    expect((status := event.status) >= 0, "the kernel not to fail", f"its status is {spell(status)}")
