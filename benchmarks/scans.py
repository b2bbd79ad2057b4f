"""Times scans against pyopencl's, which need the package mako, and against CuPy's where it runs.

Usage: python benchmarks/scans.py [SELECTOR ...] [--repeats N]

The sides of a case take turns, and the end of every result is checked. Times are medians from the call
until the device is idle. A ratio is the median of those of neighbouring runs. For SYCL, pyopencl runs on the
same hardware.
"""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl.scan import GenericScanKernel
from reductions import compare, cupy_for, each_device

import xbackend as xb

# The parameters, the map, the store and the start of a segment, in which T is the type of the elements.
SUM = "const T *x, T *y", "x[i]", "y[i] = item;", None
SEGMENTS = *SUM[:3], "x[i] == 0"
COMPACTION = "const T *x, T *y", "x[i] & 1", "if (item != before) y[before] = x[i];", None


def wanted(case, data):
    sums = np.cumsum(data, dtype="i8")
    if case is SEGMENTS:
        return sums - np.maximum.accumulate(sums * (data == 0))
    return data[data & 1 == 1] if case is COMPACTION else sums


def pyopencl_scan(queue, dtype, params, map, store, segment):
    return GenericScanKernel(
        queue.context,
        dtype,
        params.replace("const ", "").replace("T", xb.ctype(dtype)),
        map,
        "across_seg_boundary ? b : a + b" if segment else "a + b",
        "0",
        store.replace("before", "prev_item"),
        is_segment_start_expr=segment,
    )


def scans(ctx, queue, title, case, dtype, size, calls, repeats):
    data = np.random.default_rng(0).integers(0, 16, size, "u1").astype(dtype)
    expected = wanted(case, data)
    end = slice(max(len(expected) - 100_000, 0), len(expected))  # it depends on all that comes before
    params, map, store, segment = case
    ours = ctx.scan(params, map, "a + b", 0, dtype, store, segment, defines={"T": data.dtype})
    x, y = ctx.to_device(data), ctx.empty(size, dtype)
    peer, pool = pyopencl_scan(queue, dtype, *case), cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    theirs = cla.to_device(queue, data), cla.empty(queue, size, dtype)

    def side(scan, finish, result):
        def work():
            for _ in range(calls):
                scan()
                finish()

        def check(_):
            tolerance = 0.05 * (data.dtype.kind == "f")  # on a CPU, pyopencl adds millions of floats in a row
            np.testing.assert_allclose(result[end].get(), expected[end], rtol=tolerance)

        return lambda: (work, check)

    sides = {
        "xbackend": side(lambda: ours(x, y), ctx.queue.finish, y),
        "pyopencl GenericScanKernel": side(lambda: peer(*theirs, allocator=pool), queue.finish, theirs[1]),
    }
    if case is SUM and (cupy := cupy_for(ctx.device)):
        source, out, finish = cupy.asarray(data), cupy.empty(size, dtype), cupy.cuda.Device().synchronize
        sides["CuPy cumsum"] = side(lambda: cupy.cumsum(source, dtype=dtype, out=out), finish, out)
    compare(f"{title} of {size:,} {data.dtype}", sides, repeats, calls)


def main():
    for ctx, queue, repeats in each_device(__doc__):
        calls = 1 if ctx.device.kind == "cpu" else 10
        for dtype in "u4", "f4", "i8":
            scans(ctx, queue, "running sum", SUM, dtype, 1 << 26, calls, repeats)
        scans(ctx, queue, "segmented sum", SEGMENTS, "u4", 1 << 26, calls, repeats)
        scans(ctx, queue, "compaction", COMPACTION, "u4", 1 << 26, calls, repeats)
        scans(ctx, queue, "running sum", SUM, "u4", 1 << 20, 10, repeats)
        scans(ctx, queue, "running sum", SUM, "u4", 1000, 200, repeats)


if __name__ == "__main__":
    main()
