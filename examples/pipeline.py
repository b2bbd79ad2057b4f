"""Overlap upload, compute and download by using three queues. No event is passed: order follows the data.

Usage: python pipeline.py [MIB]
"""

import sys
import time

import numpy as np

import xbackend as xb

CHUNKS, SLOTS = 16, 4
SOURCE = """
kernel void scramble(global const uint *x, global uint *y, uint steps) {
    uint value = x[get_global_id(0)];
    for (uint step = 0; step < steps; step++) value = value * 1664525u + 1013904223u;
    y[get_global_id(0)] = value;
}
"""


class Pipeline:
    def __init__(self, ctx, mib):
        size = mib * 2**20 // 4 // CHUNKS
        self.steps = 2048 if ctx.device.kind == "gpu" else 4  # so that the three stages are comparable
        self.scramble = ctx.program(SOURCE)["scramble"].with_access(y="w")
        self.source, self.result = (ctx.empty_pinned((CHUNKS, size), "u4") for _ in range(2))
        self.source[:] = np.arange(self.source.size, dtype="u4").reshape(CHUNKS, size)
        self.slots = [(ctx.empty(size, "u4"), ctx.empty(size, "u4")) for _ in range(SLOTS)]

    def run(self, upload, compute, download):
        for chunk in range(CHUNKS):
            x, y = self.slots[chunk % SLOTS]
            upload.copy(x, self.source[chunk])
            self.scramble(x, y, self.steps, global_size=x.size, queue=compute)
            last = download.copy(self.result[chunk], y)
        last.wait()

    def check(self):
        scale, shift = 1, 0
        for _ in range(self.steps):
            scale, shift = scale * 1664525 % 2**32, (shift * 1664525 + 1013904223) % 2**32
        np.testing.assert_array_equal(self.result, self.source * np.uint32(scale) + np.uint32(shift))
        self.result[:] = 0


def main(mib):
    with xb.open() as ctx:
        pipeline = Pipeline(ctx, mib)
        layouts = {"one queue": [ctx.queue] * 3, "three queues": [ctx.create_queue() for _ in range(3)]}
        for name, queues in layouts.items():
            pipeline.run(*queues)
            began = time.perf_counter()
            pipeline.run(*queues)
            seconds = time.perf_counter() - began
            pipeline.check()
            print(f"{name}: {mib} MiB in {seconds * 1e3:.1f} ms on {ctx.device.selector}, correct")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 256)
