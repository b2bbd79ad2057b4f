"""Times xbackend.array against pyopencl.array, which needs the package mako, and against CuPy where it runs.

Usage: python benchmarks/arrays.py [SELECTOR ...] [--repeats N]

The sides of a case take turns. Times are medians from the calls until the device is idle. A ratio is the
median of those of neighbouring runs. Our results are first checked against numpy's or CuPy's. pyopencl
has a memory pool, and for SYCL it runs on the same hardware.
"""

import functools
import operator

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl import algorithm, clmath, clrandom
from reductions import compare, cupy_for, each_device, in_a_row

import xbackend.array as xp

# Each takes a namespace, floats in [0, 1), and those floats as a square matrix.
CASES = {
    "a * b + c": lambda m, x, square: x[0] * x[1] + x[2],
    "sum": lambda m, x, square: m.sum(x[0]),
    "sum along axis 0": lambda m, x, square: m.sum(square, axis=0),
    "sum along axis 1": lambda m, x, square: m.sum(square, axis=1),
    "mask selection": lambda m, x, square: x[0][x[0] > 0.5],
    "sort": lambda m, x, square: m.sort(x[0]),
    "argsort": lambda m, x, square: m.argsort(x[0], **{"stable": True} if m is np else {}),
}


def pyopencl_cases(queue, host):
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    a, b, c = (cla.to_device(queue, each, pool) for each in host)
    keys, positions = (
        a.view("u4"),
        cla.arange(queue, a.size, dtype="u4", allocator=pool),
    )  # no float is negative
    sort = algorithm.RadixSort(queue.context, "uint *keys", "keys[i]", ["keys"])
    pairs = algorithm.RadixSort(queue.context, "uint *keys, uint *at", "keys[i]", ["keys", "at"])
    philox = clrandom.PhiloxGenerator(queue.context)
    return {
        "a * b + c": lambda: a * b + c,
        "sum": lambda: cla.sum(a),
        "mask selection": lambda: algorithm.copy_if(a, "ary[i] > 0.5f")[1].get(),
        "sort": lambda: sort(keys, key_bits=32, allocator=pool),
        "argsort": lambda: pairs(keys, positions, key_bits=32, allocator=pool),
        "normal numbers": lambda: philox.fill_normal(cla.empty_like(a)),
    }


def cases_of(module, rng, arrays):
    x = [module.asarray(each) for each in arrays]
    width = int(x[0].size ** 0.5)
    square = x[0][: width * width].reshape(width, width)
    cases = {title: lambda case=case: case(module, x, square) for title, case in CASES.items()}
    return cases | {"normal numbers": lambda: rng.standard_normal(x[0].size, "f4")}


def arrays(ctx, queue, cupy, size, calls, repeats):
    host = np.random.default_rng(0).random((3, size), "f4")
    ours = cases_of(xp, xp.random.default_rng(0, device=ctx), [xp.asarray(each, device=ctx) for each in host])
    reference = cases_of(cupy or np, (cupy or np).random.default_rng(0), host)
    theirs = pyopencl_cases(queue, host)
    for title, work in ours.items():
        if title in CASES:
            wanted = reference[title]()
            got, wanted = work().get(), wanted.get() if cupy else wanted
            assert np.allclose(got, wanted, 1e-4) if "sum" in title else np.array_equal(got, wanted), title
        sides = {"xbackend": in_a_row(work, ctx.queue.finish, calls)}
        if title in theirs:
            sides["pyopencl"] = in_a_row(theirs[title], queue.finish, calls)
        if cupy:
            sides["CuPy"] = in_a_row(reference[title], cupy.cuda.Device().synchronize, calls)
        compare(f"{title}, {size:,} floats", sides, repeats, calls)


def everyday(ctx, queue, size, calls, repeats):
    """Other operations that both libraries have. `m` is one of their namespaces, or numpy."""
    rng, pool = np.random.default_rng(0), cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    host = *rng.random((2, size), "f4"), rng.permutation(size), rng.integers(0, 2, size, "i1")
    cases = {
        "a + 1": lambda m, a, b, at, mask: a + 1,
        "a > 0.5": lambda m, a, b, at, mask: a > 0.5,
        "-a": lambda m, a, b, at, mask: -a,
        "sqrt": lambda m, a, b, at, mask: (clmath if m is cla else m).sqrt(a),
        "where": lambda m, a, b, at, mask: (cla.if_positive if m is cla else m.where)(mask, a, b),
        "astype": lambda m, a, b, at, mask: a.astype("f8"),
        "copy": lambda m, a, b, at, mask: a.copy(),
        "zeros_like": lambda m, a, b, at, mask: m.zeros_like(a),
        "a[1:] - a[:-1]": lambda m, a, b, at, mask: a[1:] - a[:-1],
        "a[indices]": lambda m, a, b, at, mask: m.take(a, at),
        "a[indices + 0]": lambda m, a, b, at, mask: m.take(a, at + 0),  # new indices are checked
        "cumsum": lambda m, a, b, at, mask: cla.cumsum(a) if m is cla else a.cumsum(),
        "dot product": lambda m, a, b, at, mask: cla.dot(a, b) if m is cla else a @ b,
        "a += b": lambda m, a, b, at, mask: operator.iadd(a, b),
    }
    ours = [xp.asarray(each, device=ctx) for each in host]
    theirs = [cla.to_device(queue, each, pool) for each in host]
    for title, case in cases.items():
        assert np.allclose(case(xp, *ours).get(), case(np, *host), 1e-4), title
        sides = {
            "xbackend": in_a_row(functools.partial(case, xp, *ours), ctx.queue.finish, calls),
            "pyopencl": in_a_row(functools.partial(case, cla, *theirs), queue.finish, calls),
        }
        compare(f"{title}, {size:,} floats", sides, repeats, calls)


def matmul(ctx, cupy, n, repeats):
    host = np.random.default_rng(0).integers(-2, 3, (n, n)).astype("f4")
    x, other = xp.asarray(host, device=ctx), (cupy or np).asarray(host)
    assert np.array_equal((x @ x)[-9:].get(), host[-9:] @ host)
    sides = {"xbackend": in_a_row(lambda: x @ x, ctx.queue.finish, 1)}
    if cupy:  # TF32 is off unless CUPY_TF32 is set
        sides["CuPy"] = in_a_row(lambda: other @ other, cupy.cuda.Device().synchronize, 1)
    compare(f"matmul of {n} by {n} floats", sides, repeats)


def main():
    for ctx, queue, repeats in each_device(__doc__):
        cupy, is_cpu = cupy_for(ctx.device), ctx.device.kind == "cpu"
        matmul(ctx, cupy, 1024 if is_cpu else 4096, repeats)
        arrays(ctx, queue, cupy, 1 << (22 if is_cpu else 26), 1 if is_cpu else 3, repeats)
        arrays(ctx, queue, cupy, 1000, 50, repeats)
        everyday(ctx, queue, 1000, 50, repeats)


if __name__ == "__main__":
    main()
