"""Times the CUDA backend against CuPy, on the first GPU.

Usage: python benchmarks/against_cupy.py [--repeats N]

The sides of a case take turns, and their results are compared. Times are medians from the calls until the
device is idle. A ratio is the median of those of neighbouring runs.
"""

import argparse

import cupy
import cupyx
import numpy as np
from reductions import compare, in_a_row

import xbackend as xb
import xbackend.array as xp

OURS = """
kernel void add(global uint *x, uint k, uint n) {
    size_t i = get_global_id(0);
    if (i < n) x[i] += k;
}"""
THEIRS = """
extern "C" __global__ void add(unsigned *x, unsigned k, unsigned n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += k;
}"""
GROUP = 256


def race(ctx, title, ours, theirs, calls, repeats):
    wait = cupy.cuda.get_current_stream().synchronize
    sides = {"xbackend": in_a_row(ours, ctx.queue.finish, calls), "CuPy": in_a_row(theirs, wait, calls)}
    compare(title, sides, repeats, calls)


class Adders:
    """The same kernel on both sides, each with an array of its own."""

    def __init__(self, ctx, n, shared=False):
        add, raw = ctx.program(OURS)["add"], cupy.RawKernel(THEIRS, "add")
        x = self.x = ctx.from_dlpack(cupy.zeros(n, "u4")) if shared else ctx.zeros(n, "u4")
        y = self.y = cupy.zeros(n, "u4")
        size, grid, block = -(-n // GROUP) * GROUP, (-(-n // GROUP),), (GROUP,)
        arguments = y, np.uint32(3), np.uint32(n)
        self.ours = lambda: add(x, 3, n, global_size=size, local_size=GROUP)
        self.theirs = lambda: raw(grid, block, arguments)

    def check(self):
        assert self.x[-1].get() == self.y[-1].get() > 0


def launches(ctx, repeats):
    both = Adders(ctx, 1)
    race(ctx, "a launch", both.ours, both.theirs, 1000, repeats)
    ours, theirs = (lambda: (both.ours(), both.x.get())), (lambda: (both.theirs(), both.y.get()))
    race(ctx, "a launch, and a scalar read back", ours, theirs, 200, repeats)
    both.check()


def replays(ctx, repeats):
    both, stream = Adders(ctx, GROUP), cupy.cuda.get_current_stream()
    both.ours(), both.theirs()
    with ctx.queue.record() as ours:
        for _ in range(100):
            both.ours()
    ctx.queue.finish()
    stream.begin_capture()
    for _ in range(100):
        both.theirs()
    theirs = stream.end_capture()
    race(ctx, "a replay of 100 launches", ours.launch, lambda: theirs.launch(stream), 30, repeats)
    both.check()


def bandwidth(ctx, repeats):
    both = Adders(ctx, n := 1 << 26)
    race(ctx, f"x[i] += k on {n:,} integers", both.ours, both.theirs, 10, repeats)
    both.check()
    x, y, queue = both.x, both.y, ctx.queue
    ours, theirs = ctx.empty_pinned(n, "u4"), cupyx.empty_pinned(n, "u4")
    race(ctx, "256 MiB down, pinned", lambda: queue.copy(ours, x), lambda: y.get(out=theirs), 1, repeats)
    race(ctx, "256 MiB up, pinned", lambda: queue.copy(x, ours), lambda: y.set(theirs), 1, repeats)
    assert ours[-1] == theirs[-1]
    both.check()


def small_arrays(ctx, repeats):
    host = np.random.default_rng(0).random((3, 1000), "f4")
    ours, theirs = [xp.asarray(each, device=ctx) for each in host], [cupy.asarray(each) for each in host]
    for title, case in {"a * b + c": lambda m, a, b, c: a * b + c, "sum": lambda m, a, *_: m.sum(a)}.items():
        sides = (lambda case=case: case(xp, *ours)), (lambda case=case: case(cupy, *theirs))
        assert np.allclose(sides[0]().get(), sides[1]().get(), 1e-4)
        race(ctx, f"{title}, 1,000 floats", *sides, 200, repeats)


def shared_launches(ctx, repeats):
    both = Adders(ctx, GROUP, shared=True)
    race(ctx, "a launch on one of CuPy's arrays", both.ours, both.theirs, 100, repeats)
    both.check()


CASES = launches, replays, bandwidth, small_arrays, shared_launches


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=15)
    repeats = parser.parse_args().repeats
    with xb.open("cuda") as ctx, cupy.cuda.Stream(non_blocking=True):
        print(ctx.device)
        for case in CASES:
            case(ctx, repeats)


if __name__ == "__main__":
    main()
