"""Scans, under the rules that hold for any launch."""

from __future__ import annotations

from typing import Any

import numpy as np

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import expect_equal, expect_raises
from ._common import Planted, expect_held, ramp, spoiled

_SIZES = (100, 140_001)  # for one work-group, and for several


def _summer(ctx: xb.Context) -> xb.Scan:
    return ctx.scan("const uint *x, uint *y, uint k", "x[i] + k", "a + b", 0, "u4", "y[i] = item")


def _sums(x: np.typing.NDArray[np.uint32], k: int = 0) -> np.typing.NDArray[np.uint32]:
    return np.cumsum(x.ravel() + np.uint32(k), dtype=np.uint32)


@check("library.scan.sizes", "A scan takes any size, and stores nothing past it.", design_rule(8))
def sizes(ctx: xb.Context) -> None:
    scan, data = _summer(ctx), ramp(1, 140_001)
    x = ctx.to_device(data)
    for size in (0, 1, 255, 3841, 8193, 65_536, 140_001):
        y, wanted = ctx.zeros(data.size, "u4"), _sums(data[:size])
        expect_equal(scan(x, y, 0, global_size=size).get(), wanted[-1] if size else 0, f"the total of {size}")
        expect_equal(y.get(), np.pad(wanted, (0, data.size - size)), f"the sums of {size}")


@check("library.scan.operands", "A scan keeps its operands in order, in a struct too.", design_rule(8))
def operands(ctx: xb.Context) -> None:
    data = np.random.default_rng(0).integers(0, 5000, 140_001, "i4")
    latest = np.dtype([("found", "u1"), ("at", "i8")], align=True)
    store, y = "y[i] = before.at", ctx.empty(data.size, "i8")
    scan = ctx.scan("const int *x, long *y", "{!x[i], i}", "b.found ? b : a", (0, -1), latest, store)
    scan(ctx.to_device(data), y)
    wanted = np.maximum.accumulate(np.where(data == 0, np.arange(data.size), -1))
    expect_equal(y.get(), np.append(-1, wanted[:-1]), "the place of the last zero before each element")


@check("library.scan.segments", "A scan starts again in each segment.", design_rule(8))
def segments(ctx: xb.Context) -> None:
    keys = np.repeat(np.arange(7, dtype="i4"), [1, 1, 300, 70_000, 3, 69_000, 696])
    store, y = "vstore2((int2)(before.x, item.y), i, y)", ctx.empty((keys.size, 2), "i4")
    scan = ctx.scan(
        "const int *key, int *y", "(int2)(1, 2)", "a + b", 0, "int2", store, "key[i] > key[i - 1]"
    )
    expect_equal(scan(ctx.to_device(keys), y).get(), [696, 1392], "the total of the last segment")
    rank = np.arange(keys.size) - np.searchsorted(keys, keys)
    expect_equal(y.get(), np.stack([rank, 2 * rank + 2], 1), "the places within the segments")


@check("library.scan.views", "A scan works in place, on views at any offset and stride.", design_rule(8))
def views(ctx: xb.Context) -> None:
    scan, data = _summer(ctx), ramp(1, 400 * 500).reshape(400, 500)
    pairs: tuple[Any, ...] = (np.s_[3, 3], np.s_[1:, 1:], np.s_[:-1, 1:], (np.s_[:, ::2], np.s_[:, 1::2]))
    for read, written in pairs:
        x, wanted = ctx.to_device(data), data.copy()
        scan(x[read], x[written], 0)
        wanted[written] = _sums(data[read]).reshape(wanted[written].shape)
        expect_equal(x.get(), wanted, f"the sums of {read} in {written}")


@check("library.scan.repeatable", "The same input gives the same bits.", design_rule(1))
def repeatable(ctx: xb.Context) -> None:
    scan = ctx.scan("float *x", "x[i]", "a + b", 0, "f4", "x[i] = item")
    rng, queues = np.random.default_rng(0), [ctx.queue, ctx.create_queue(out_of_order=True)]
    data = rng.standard_normal(300_000, "f4") * 10 ** rng.uniform(-4, 4, 300_000).astype("f4")
    buffers = [ctx.to_device(np.append(data[:start], data))[start:] for start in (0, 1, 0, 1)]
    for x, queue in zip(buffers, queues + queues[::-1], strict=True):
        scan(x, queue=queue)
    for x in buffers[1:]:
        expect_equal(x.get().view("u4"), buffers[0].get().view("u4"), "the bits of each sum")


@check("library.scan.order", "A scan never waits, and is ordered by its data.", design_rule(2))
def order(ctx: xb.Context) -> None:
    scan, other = _summer(ctx), ctx.create_queue(out_of_order=True)
    for size in _SIZES:
        x, y, gate = ctx.zeros(size, "u4"), ctx.zeros(size, "u4"), ctx.user_event()
        ctx.queue.fill(x, 3, wait_for=[gate])
        _, scanned = scan.enqueue(x, y, 0, queue=other)
        array, arrived = y.get_async()
        overwritten = other.fill(x, 0)
        expect_held(ctx, scanned, arrived, overwritten)
        gate.complete()
        arrived.wait()
        expect_equal(array, _sums(np.full(size, 3, np.uint32)), f"the sums of {size}")


@check("library.scan.failure", "Failure reaches a scan's total and what it stores.", design_rule(4))
def failure(ctx: xb.Context) -> None:
    scan, x = _summer(ctx), spoiled(ctx)[0]
    y = ctx.zeros(x.size, "u4")
    results = [scan(x, y, 0), y]
    for size in _SIZES:
        y, gate = ctx.zeros(size, "u4"), ctx.user_event()
        results += [scan(ctx.zeros(size, "u4"), y, 0, wait_for=[gate]), y]
        gate.fail(Planted())
    for result in results:
        with expect_raises(xb.EventFailed):
            result.get()


@check("library.scan.graph", "A replay scans new data, with new values.", design_rule(1))
def graph(ctx: xb.Context) -> None:
    scan = _summer(ctx)
    for size in _SIZES:
        x = ctx.zeros(size, "u4")
        with ctx.queue.record() as recorded:
            total = scan(x, x, xb.Placeholder("k"))
        for k in (2, 5):
            x.set(data := ramp(k, size))
            recorded.launch(values={"k": k})
            expect_equal(x.get(), _sums(data, k), f"the sums of {size}")
            expect_equal(total.get(), _sums(data, k)[-1], f"the total of {size}")
