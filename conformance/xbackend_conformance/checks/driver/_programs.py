"""Small programs that differ from each other, for checks and measurements of builds."""

from __future__ import annotations

import numpy as np

from xbackend.plugin import Handle

from ..._verdicts import expect_equal
from ._queue import Kernel
from ._rig import Rig


def build_stamp(rig: Rig, value: int) -> Handle:
    return rig.keep(rig.bench.build("kernel void stamp(global uint *x) { *x = VALUE; }", f"-DVALUE={value}u"))


def expect_stamp(rig: Rig, program: Handle, value: int) -> None:
    buffer, kernel = rig.buffer(np.zeros(4, np.uint8)), rig.keep(Kernel(rig.session.kernel(program, "stamp")))
    kernel.set_memory(0, buffer.handle)
    rig.wait(rig.queue().launch(kernel, (1,), (1,)))
    expect_equal(rig.contents(buffer).view(np.uint32), value, "the value that the program was built with")
