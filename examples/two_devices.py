"""Split a stencil over two devices. No event is passed, and nothing waits until the end.

Each device has half of the columns, and a halo: its own copy of the other's nearest column.

Usage: python two_devices.py [SELECTOR SELECTOR]    By default, the last two devices found, or one twice.
"""

import sys

import numpy as np

import xbackend as xb

ROWS, HALF, STEPS, RATE = 256, 128, 100, 0.2
SOURCE = """
kernel void diffuse(global const float *before, global float *after, int width, float rate) {
    int i = get_global_id(1) * width + get_global_id(0);
    float around = before[i - 1] + before[i + 1] + before[i - width] + before[i + width];
    after[i] = before[i] + rate * (around - 4 * before[i]);
}
"""


class Half:
    """Its outermost cells are the plate's fixed edge, or the halo."""

    def __init__(self, ctx, cells):
        self.queue, self.diffuse = ctx.queue, ctx.program(SOURCE)["diffuse"]
        self.cells, self.next = ctx.to_device(cells), ctx.to_device(cells)

    def step(self):
        self.diffuse(self.cells, self.next, HALF + 2, RATE, global_size=(HALF, ROWS), global_offset=(1, 1))
        self.cells, self.next = self.next, self.cells


def solve(first, second, plate):
    left, right = Half(first, plate[:, : HALF + 2]), Half(second, plate[:, HALF:])
    for _ in range(STEPS):
        left.step()
        right.step()
        left.queue.copy(left.cells[:, -1], right.cells[:, 1])
        right.queue.copy(right.cells[:, 0], left.cells[:, -2])
    return np.hstack([left.cells[:, :-1].get(), right.cells[:, 1:].get()])


def solve_with_numpy(p):
    p = p.copy()
    for _ in range(STEPS):
        p[1:-1, 1:-1] += RATE * (p[1:-1, :-2] + p[1:-1, 2:] + p[:-2, 1:-1] + p[2:, 1:-1] - 4 * p[1:-1, 1:-1])
    return p


def main(selectors):
    plate = np.random.default_rng(0).random((ROWS + 2, 2 * HALF + 2), "f4")
    with xb.open(selectors[0]) as first, xb.open(selectors[-1]) as second:
        np.testing.assert_allclose(solve(first, second, plate), solve_with_numpy(plate), atol=1e-5)
        print(f"{STEPS} steps on {first.device.selector} and {second.device.selector} agree with numpy")


if __name__ == "__main__":
    main(sys.argv[1:] or xb.devices()[-2:] or [None])
