"""Rule 1: order follows data."""

from __future__ import annotations

from typing import Any

import numpy as np

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import expect, expect_equal
from ._common import (
    SOURCE,
    N,
    Planted,
    expect_failure,
    expect_held,
    mixed,
    mixer,
    ramp,
)

RULE = design_rule(1)


@check("library.order.read_after_write", "A read on another queue sees a pending write.", RULE)
def read_after_write(ctx: xb.Context) -> None:
    gate, x, y = ctx.user_event(), ctx.zeros(N, "u4"), ctx.zeros(N, "u4")
    ctx.queue.copy(x, ramp(), wait_for=[gate])
    expect_held(ctx, mixer(ctx)(x, y, 1, queue=ctx.create_queue()))
    gate.complete()
    expect_equal(y.get(), mixed(ramp(), 0, 1), "the reader's result")


@check("library.order.write_after_write", "Writes on different queues land in the order enqueued.", RULE)
def write_after_write(ctx: xb.Context) -> None:
    gate, x = ctx.user_event(), ctx.zeros(N, "u4")
    ctx.queue.fill(x, 1, wait_for=[gate])
    expect_held(ctx, ctx.create_queue().fill(x, 2))
    gate.complete()
    expect_equal(x.get(), 2, "the buffer")


@check(
    "library.order.readers_and_writer",
    "Readers pass a held reader, a writer waits for it, and a later reader sees the new data.",
    RULE,
    forms=["buffer", "overlapping_views", "host_array"],
)
def readers_and_writer(ctx: xb.Context, form: str) -> None:
    shared: Any = ramp() if form == "host_array" else ctx.to_device(ramp())
    read, written = (slice(3, 131), slice(101, 229)) if form == "overlapping_views" else (slice(0, N),) * 2
    size, gate = read.stop - read.start, ctx.user_event()
    first, second, third = (ctx.empty(size, "u4") for _ in range(3))
    ctx.create_queue().copy(first, shared[read], wait_for=[gate])
    ctx.create_queue().copy(second, shared[read]).wait()
    writer = ctx.create_queue().copy(shared[written], ctx.to_device(ramp(5000, size)))
    expect_held(ctx, writer, ctx.create_queue().copy(third, shared[read]))
    gate.complete()
    after = ramp()
    after[written] = ramp(5000, size)
    expect_equal(
        [first.get(), second.get(), third.get()], [ramp()[read], ramp()[read], after[read]], "the reads"
    )


@check(
    "library.order.disjoint_ranges",
    "Disjoint ranges don't wait for each other.",
    RULE,
    forms=["views", "host"],
)
def disjoint_ranges(ctx: xb.Context, form: str) -> None:
    whole: Any = ctx.zeros(2 * N, "u4") if form == "views" else np.zeros(2 * N, "u4")
    gate, source = ctx.user_event(), ctx.to_device(ramp())
    held = ctx.queue.copy(whole[:N], source, wait_for=[gate])
    ctx.create_queue().copy(whole[N:], source).wait()
    expect_equal(np.asarray(whole[N:]), ramp(), "the free half")
    gate.complete()
    held.wait()
    expect_equal(np.asarray(whole), np.tile(ramp(), 2), "both halves")


@check("library.order.with_access", "A pointer declared as read-only no longer holds back readers.", RULE)
def with_access(ctx: xb.Context) -> None:
    kernel = ctx.program(SOURCE.replace("const ", ""))["mix"]
    gate, x, y = ctx.user_event(), ctx.to_device(ramp()), ctx.zeros(N, "u4")
    kernel.with_access(x="r")(x, y, 1, global_size=N, wait_for=[gate])
    expect_equal(x.get(), ramp(), "the input, read beside the held kernel")
    kernel(x, y, 2, global_size=N)
    expect_held(ctx, x.get_async()[1])
    gate.complete()
    expect_equal(y.get(), mixed(ramp(), mixed(ramp(), 0, 1), 2), "the output")


@check(
    "library.order.chain_across_queues",
    "A chain of kernels that hops between queues gives the sequential result.",
    RULE,
    forms={"in_order": False, "out_of_order": True},
)
def chain_across_queues(ctx: xb.Context, out_of_order: bool) -> None:
    queues, mix = [ctx.create_queue(out_of_order=out_of_order) for _ in range(3)], mixer(ctx)
    model = [ramp(1), ramp(500)]
    buffers = [ctx.to_device(array) for array in model]
    for k in range(60):
        mix(buffers[k % 2], buffers[1 - k % 2], k, queue=queues[k // 2 % 3])
        model[1 - k % 2] = mixed(model[k % 2], model[1 - k % 2], k)
    expect_equal([buffer.get() for buffer in buffers], model, "the buffers")


@check("library.order.added_event", "An event added to a buffer counts as a pending write.", RULE)
def added_event(ctx: xb.Context) -> None:
    gate, x, cause = ctx.user_event(), ctx.to_device(ramp()), Planted()
    x.add_event(gate)
    read = x.get_async()[1]
    expect_held(ctx, read)
    gate.fail(cause)
    expect_failure(read, cause)


@check("library.order.barrier", "Out of order, only a barrier holds back later commands.", design_rule(3))
def barrier(ctx: xb.Context) -> None:
    loose, gate = ctx.create_queue(out_of_order=True), ctx.user_event()
    held = loose.fill(ctx.empty(N, "u4"), 1, wait_for=[gate])
    marker = loose.marker()
    loose.fill(ctx.empty(N, "u4"), 2).wait()
    later = [marker, loose.barrier(), loose.fill(ctx.empty(N, "u4"), 3)]
    expect_held(ctx, *later)
    gate.complete()
    loose.finish()
    expect(all(event.done() for event in (held, *later)), "finish to cover every command", later)


@check("library.order.empty_launch", "A launch of size zero does nothing, and keeps its place.", RULE)
def empty_launch(ctx: xb.Context) -> None:
    gate, x, y = ctx.user_event(), ctx.zeros(N, "u4"), ctx.to_device(ramp())
    ctx.create_queue().fill(x, 1, wait_for=[gate])
    empty = ctx.program(SOURCE)["mix"](x, y, 1, global_size=(4, 0))
    expect_held(ctx, empty, ctx.queue.marker())
    gate.complete()
    empty.wait()
    expect_equal(y.get(), ramp(), "the output")


@check("library.order.graph", "A replayed graph is ordered against other work as one command.", RULE)
def graph(ctx: xb.Context) -> None:
    mix, gate, x, y, out = mixer(ctx), ctx.user_event(), ctx.zeros(N, "u4"), ctx.zeros(N, "u4"), ramp()
    with ctx.queue.record() as recorded:
        mix(x, y, 1)
        mix(x, y, 2)
        ctx.queue.copy(out, y)
    expect_equal(y.get(), 0, "the output after recording")
    ctx.create_queue().copy(x, ramp(), wait_for=[gate])
    expect_held(ctx, recorded.launch(), last := recorded.launch())
    gate.complete()
    last.wait()
    expect_equal(
        out, mixed(ramp(), mixed(ramp(), mixed(ramp(), mixed(ramp(), 0, 1), 2), 1), 2), "two replays"
    )
