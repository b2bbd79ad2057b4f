"""Times reductions against pyopencl's, which need the package mako, and against CuPy's where it runs.

Usage: python benchmarks/reductions.py [SELECTOR ...] [--repeats N]

The sides of a case take turns, and every result is checked. Times are medians from the call to the result on
the host. A ratio is the median of those of neighbouring runs. For SYCL, pyopencl runs on the same hardware.
"""

import argparse
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl.elementwise import ElementwiseKernel
from pyopencl.reduction import ReductionKernel

import xbackend as xb

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import conjugate_gradient as cg

DOT = "const float *x, const float *y", "x[i] * y[i]"
REPLAYS = 3


def compare(title, sides, repeats, operations=1):
    """Each side prepares and returns the work to time, and a check of its result. Return the median times."""
    times = {name: [] for name in sides}
    for repeat in range(repeats + 1):
        for name in list(sides)[:: 1 if repeat % 2 else -1]:
            work, check = sides[name]()
            began = time.perf_counter()
            result = work()
            seconds = time.perf_counter() - began
            check(result)
            times[name] += [seconds / operations] * bool(repeat)  # the first round warms up
    print(f"  {title}")
    for name, theirs in times.items():
        ratio = statistics.median(a / b for a, b in zip(times["xbackend"], theirs, strict=True))
        print(
            f"    {name:28} {statistics.median(theirs) * 1e6:10.1f} µs   ours over it: {ratio:.2f}",
            flush=True,
        )
    return {name: statistics.median(each) for name, each in times.items()}


def near(wanted):
    return lambda got: np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3 * np.abs(wanted).max())


def side(work, check, calls=1):
    return lambda: (lambda: [work() for _ in range(calls)][-1], check)


def in_a_row(work, finish, calls):
    """A side that makes its calls and then waits once. The caller checks the results."""

    def run():
        for _ in range(calls):
            work()
        finish()

    return lambda: (run, lambda _: None)


def dot_products(ctx, queue, size, calls, repeats):
    x, y = np.random.default_rng(0).random((2, size), "f4")
    check = near(np.sum(x * y, dtype="f8"))
    dot, ours = ctx.reduction(*DOT, "a + b", 0, "f4"), [ctx.to_device(each) for each in (x, y)]
    peer = ReductionKernel(queue.context, np.float32, "0", "a + b", DOT[1], DOT[0])
    theirs = [cla.to_device(queue, each) for each in (x, y)]
    sides = {
        "xbackend": side(lambda: dot(*ours).get(), check, calls),
        "pyopencl ReductionKernel": side(lambda: peer(*theirs).get(), check, calls),
    }
    if cupy := cupy_for(ctx.device):
        arrays = [cupy.asarray(each) for each in (x, y)]
        fused = cupy.ReductionKernel("T x, T y", "T z", "x * y", "a + b", "z = a", "0", "dot_product")
        sides["CuPy ReductionKernel"] = side(lambda: fused(*arrays).get(), check, calls)
        sides["CuPy dot"] = side(lambda: cupy.dot(*arrays).get(), check, calls)
    compare(f"dot product of {size:,} floats, read back", sides, repeats, calls)


def bandwidth(ctx, size, repeats, calls=10):
    """Both move the same bytes: a copy reads and writes as many as the product reads."""
    x, y, copy = ctx.to_device(np.ones(size, "f4")), ctx.to_device(np.ones(size, "f4")), ctx.empty(size, "f4")
    dot = ctx.reduction(*DOT, "a + b", 0, "f4")

    def copies():
        return copy[-1].get(wait_for=[ctx.queue.copy(copy, x) for _ in range(calls)])

    sides = {
        "xbackend": side(lambda: [dot(x, y) for _ in range(calls)][-1].get(), near(size)),
        "a device copy": side(copies, near(1)),
    }
    times = compare(f"dot product of {size:,} floats, {calls} in a row", sides, repeats, calls)
    print("    GB/s:", ", ".join(f"{name} {8e-9 * size / seconds:.0f}" for name, seconds in times.items()))


def cupy_for(device):
    if "nvidia" not in device.platform.lower():
        return None
    try:
        import cupy
    except ImportError:
        print("  CuPy is not installed")
        return None
    return cupy


def iterations(ctx, queue, repeats):
    """pyopencl keeps its scalars on the device too, and has a memory pool."""
    b, count = cg.charges(), REPLAYS * cg.ITERATIONS
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    stencil = ElementwiseKernel(
        queue.context, cg.APPLY[0], "q[i] = row_times(p, side, i)", preamble=cg.PREAMBLE
    )
    apply, advance = (
        ReductionKernel(queue.context, np.float32, "0", "a + b", map, params, preamble=cg.PREAMBLE)
        for params, map in (cg.APPLY, cg.ADVANCE)
    )
    turn = ElementwiseKernel(queue.context, *cg.TURN, preamble=cg.PREAMBLE)

    def with_arrays(x, r, p, q, rr):
        for _ in range(count):
            stencil(p, q, cg.SIDE)
            alpha = rr / cla.dot(p, q)
            x += alpha * p
            r -= alpha * q
            old, rr = rr, cla.dot(r, r)
            p = r + (rr / old) * p
        return x.get()

    def with_kernels(x, r, p, q, rr):
        for _ in range(count):
            old, rr = rr, advance(x, r, p, q, rr, apply(p, q, cg.SIDE))
            turn(p, r, rr, old)
        return x.get()

    def start():
        x, r, p, q = (cla.to_device(queue, each.ravel(), allocator=pool) for each in (0 * b, b, b, b))
        state = x, r, p, q, cla.dot(r, r)
        queue.finish()
        return state

    check = near(with_arrays(*start()))

    def peer(function):
        return lambda: (lambda state=start(): function(*state), check)  # noqa: B008

    def ours():
        solver = cg.Solver(ctx, b)
        solver.rr.get()
        return lambda: solver.x.get(wait_for=[solver.graph.launch() for _ in range(REPLAYS)]).ravel(), check

    sides = {
        "xbackend": ours,
        "pyopencl.array": peer(with_arrays),
        "pyopencl, the same kernels": peer(with_kernels),
    }
    compare(f"conjugate-gradient iteration on {b.size:,} unknowns", sides, repeats, count)


def each_device(usage):
    """Yield a context, a pyopencl queue on the same hardware, and the repeats, as the command line asks."""
    parser = argparse.ArgumentParser(description=usage.splitlines()[0])
    parser.add_argument("selectors", nargs="*", default=[None])
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    warnings.simplefilter("ignore", cl.CompilerWarning)
    for device in (device for selector in options.selectors for device in xb.devices(selector)):
        print(f"{device.selector}: {device.name}, driver {device.driver_version}")
        twin = next(d for d in xb.devices("opencl") if (d.name, d.platform) == (device.name, device.platform))
        with xb.open(device) as ctx, xb.open(twin) as other:
            yield ctx, cl.CommandQueue(other.native()), options.repeats


def main():
    for ctx, queue, repeats in each_device(__doc__):
        dot_products(ctx, queue, 1 << 26, 1, repeats)
        bandwidth(ctx, 1 << 26, repeats)
        dot_products(ctx, queue, 1000, 200, repeats)
        iterations(ctx, queue, repeats)


if __name__ == "__main__":
    main()
