"""Reductions, under the rules that hold for any launch."""

from __future__ import annotations

from typing import Any

import numpy as np

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import expect_equal, expect_raises
from ._common import Planted, expect_held, ramp, spoiled

_SIZES = (100, 70_001)  # for one work-group, and for several


def _summer(ctx: xb.Context) -> xb.Reduction:
    """The weights make the sum depend on where each element is."""
    return ctx.reduction("const uint *x, uint k", "x[i] * (i + k)", "a + b", 0, "u8")


def _summed(x: np.typing.NDArray[np.uint32], k: int = 1) -> int:
    return int(x.ravel().astype("i8") @ np.arange(k, k + x.size))


@check("library.reduction.sizes", "A reduction takes any size, and of nothing gives neutral.", design_rule(8))
def sizes(ctx: xb.Context) -> None:
    total, data = _summer(ctx), ramp(1, 70_001)
    x = ctx.to_device(data)
    for size in (0, 1, 255, 1025, 16_384, 32_769, 70_001):
        expect_equal(total(x, 1, global_size=size).get(), _summed(data[:size]), f"the sum of {size}")
    least = ctx.reduction("const uint *x", "x[i]", "min(a, b)", "UINT_MAX", "u4")
    expect_equal(least(x[:0]).get(), 2**32 - 1, "the least of nothing")


@check("library.reduction.views", "A reduction takes views at any offset and stride.", design_rule(8))
def views(ctx: xb.Context) -> None:
    total, data = _summer(ctx), ramp(1, 400 * 500).reshape(400, 500)
    x, sums = ctx.to_device(data), ctx.zeros(5, "u8")
    indices: tuple[Any, ...] = (np.s_[3], np.s_[1:], np.s_[:, 7], np.s_[1:, ::2])
    for place, index in enumerate(indices, 1):
        total(x[index], 1, out=sums[place])
    expect_equal(sums.get(), [0, *(_summed(data[index]) for index in indices)], "the sums")


@check("library.reduction.records", "A reduction accumulates structs and vectors.", design_rule(8))
def records(ctx: xb.Context) -> None:
    data = np.random.default_rng(0).permutation(70_001).astype("f4")
    x, best = ctx.to_device(data), np.dtype([("value", "f4"), ("at", "i8")], align=True)
    argmax = ctx.reduction("const float *x", "{x[i], i}", "a.value > b.value ? a : b", "{-1, -1}", best)
    expect_equal(argmax(x).get().item(), [70_000, int(data.argmax())], "the largest and its place")
    bounds = ctx.reduction("const float *x", "(float2)(x[i], -x[i])", "fmax(a, b)", "-INFINITY", "float2")
    expect_equal(bounds(x).get(), [70_000, 0], "the bounds")


@check("library.reduction.repeatable", "The same input gives the same bits.", design_rule(1))
def repeatable(ctx: xb.Context) -> None:
    total = ctx.reduction("const float *x", "x[i]", "a + b", 0, "f4")
    rng, queues = np.random.default_rng(0), [ctx.queue, ctx.create_queue(out_of_order=True)]
    data = rng.standard_normal(300_000, "f4") * 10 ** rng.uniform(-4, 4, 300_000).astype("f4")
    buffers = [ctx.to_device(data), ctx.to_device(np.roll(np.append(data, data[:1]), 1))[1:]]
    results = [total(x, queue=queue) for x in buffers for queue in queues for _ in range(4)]
    bits = [result.get().view("u4") for result in results]
    expect_equal(np.array(bits), bits[0], "the bits of each sum")


@check("library.reduction.order", "A reduction never waits, and is ordered by its data.", design_rule(2))
def order(ctx: xb.Context) -> None:
    total, other = _summer(ctx), ctx.create_queue(out_of_order=True)
    for size in _SIZES:
        x, gate = ctx.zeros(size, "u4"), ctx.user_event()
        ctx.queue.fill(x, 3, wait_for=[gate])
        array, arrived = total(x, 1, queue=other).get_async()
        overwritten = other.fill(x, 0)
        expect_held(ctx, arrived, overwritten)
        gate.complete()
        arrived.wait()
        expect_equal(array, _summed(np.full(size, 3, np.uint32)), f"the sum of {size}")


@check("library.reduction.failure", "Failure reaches a result, and a new one clears it.", design_rule(4))
def failure(ctx: xb.Context) -> None:
    total = _summer(ctx)
    with expect_raises(xb.EventFailed):
        total(spoiled(ctx)[0], 1).get()
    for size in _SIZES:
        x, gate = ctx.to_device(ramp(1, size)), ctx.user_event()
        out = total(x, 1, wait_for=[gate])
        gate.fail(Planted())
        with expect_raises(xb.EventFailed):
            out.get()
        expect_equal(total(x, 1, out=out).get(), _summed(ramp(1, size)), f"the next sum of {size}")


@check("library.reduction.graph", "A replay reduces new data, with new values.", design_rule(1))
def graph(ctx: xb.Context) -> None:
    total = _summer(ctx)
    for size in _SIZES:
        x = ctx.zeros((size, 2), "u4")
        with ctx.queue.record() as recorded:
            results = total(x, xb.Placeholder("k")), total(x[:, 1], xb.Placeholder("k"))
        for k in (2, 5):
            x.set(data := ramp(k, 2 * size).reshape(size, 2))
            recorded.launch(values={"k": k})
            wanted = [_summed(data, k), _summed(data[:, 1], k)]
            expect_equal([result.get() for result in results], wanted, f"the sums of {size}")
