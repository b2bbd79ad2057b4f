"""Passes numpy's numbers wherever the library takes them. mypy checks this file, and a test runs it."""

import numpy as np

import xbackend as xb


def run(ctx: xb.Context) -> int:
    one, four, patience = np.int64(1), np.uint32(4), np.float32(30)
    flat, grid = ctx.empty(four, "i4"), ctx.zeros((four, 4), np.int32)
    ctx.zeros([one, four], "i4").reshape(four, one).reshape((one, -1))
    ctx.zeros(np.array([2, 2]), "i4").reshape(np.array([4, 1]))
    ctx.empty_pinned((four, one), "i4")
    ctx.empty_image((four, four), "f4", one)
    ctx.reduction("const int *x", "x[i]", "a + b", 0, "i4")(flat[:0], global_size=one - 1)
    scan = ctx.scan("const int *x", "x[i]", "a + b", np.int32(0), "i4", "", defines={"N": 1})
    scan.enqueue(flat[:0], wait_for=None)[1].wait()
    kernel = ctx.program("kernel void k(global int *x, local int *y, int k) { x[get_global_id(0)] = k; }")[
        "k"
    ]
    kernel(flat, xb.Local(four), one, global_size=four, local_size=one).wait(patience)
    kernel(flat, xb.Local(4), 2, global_size=(one, 1), local_size=[one, one], global_offset=(one, 0))
    grid[one, :four] = flat
    grid[one:four, 0] = one
    xb.wait_all([ctx.queue.fill(grid[..., one + 1], four)], np.int64(30))
    ctx.queue.finish(patience)
    return int(grid[one, one].item(patience) + grid.get(patience)[3, 0])
