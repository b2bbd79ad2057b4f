"""OpenCL leaves it undefined to write an allocation while any part is mapped, or to use it while that is
for writing. So the driver must never be given such a command."""

import numpy as np
import pytest

from xbackend.plugin import ForwardingSession

pytestmark = pytest.mark.backend("opencl")
PATIENCE, HALF = 30, 256


class Strict(ForwardingSession):
    def __init__(self, inner):
        super().__init__(inner)
        self.mapped, self.count, self.offences = [], 0, []

    def uses(self, memory, writes):
        self.offences += [mode for each, mode in self.mapped if each is memory and (writes or mode != "r")]

    def map(self, queue, memory, offset, nbytes, mode, wait_for):
        self.uses(memory, mode != "r")
        self.mapped.append((memory, mode))
        self.count += 1
        return self.inner.maps.map(queue, memory, offset, nbytes, mode, wait_for)

    def unmap(self, queue, memory, *rest):
        del self.mapped[[each is memory for each, _ in self.mapped].index(True)]
        return self.inner.maps.unmap(queue, memory, *rest)

    def fill(self, queue, memory, *rest):
        self.uses(memory, True)
        return self.inner.fill(queue, memory, *rest)

    def read(self, queue, memory, *rest):
        self.uses(memory, False)
        return self.inner.read(queue, memory, *rest)

    def kernel(self, program, name):
        kernel = self.inner.kernel(program, name)
        launch = kernel.launch

        def checked(*args):  # every launch here writes the one allocation
            self.offences += self.mapped
            return launch(*args)

        kernel.launch = checked
        return kernel


@pytest.mark.parametrize("part", ["whole", "view", "wrapped view"])
def test_no_command_meets_a_native_map(altered, part):
    ctx = altered(Strict)
    session, add = ctx._engine.session, ctx.elementwise("uint *x", "x[i] += 1;")
    for mode in ("r", "w", "rw"):
        x, queue = ctx.zeros(2 * HALF, "u4", host_visible=True), ctx.create_queue()
        mapped = x if part == "whole" else x[HALF:]
        if part == "wrapped view":
            mapped = ctx.wrap(mapped.native(), dtype="u4")
        with ctx.queue.map(mapped, mode, PATIENCE) as array:
            queue.fill(x[:HALF], 1), add(x[:HALF], queue=queue)
            result, read = x[:HALF].get_async()
            if part != "whole":  # disjoint views still run side by side
                read.wait(PATIENCE)
            if mode != "r":
                array[:] = 9
        read.wait(PATIENCE)
        assert result.tolist() == [2] * HALF
        assert x.get(PATIENCE).tolist() == np.repeat([2, 0 if mode == "r" else 9], HALF).tolist()
    assert not session.offences and not session.mapped
    assert session.count == 3 * (part == "whole" and "shared_memory" in ctx.device.capabilities)
