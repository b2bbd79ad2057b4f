"""Order and failure between two contexts. Both are on the device under test."""

from __future__ import annotations

import numpy as np

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import expect_equal
from ._common import N, Planted, expect_failure, expect_held, mixed, mixer, ramp

_ROUTES = ("direct", "host_array")


def _move(target: xb.Buffer, source: xb.Buffer, route: str) -> xb.Event:
    if route == "direct":
        return target.context.queue.copy(target, source)
    source.context.queue.copy(array := np.zeros(source.shape, source.dtype), source)
    return target.context.queue.copy(target, array)


@check("library.contexts.order", "Order follows the data to another context.", design_rule(1), forms=_ROUTES)
def order(ctx: xb.Context, route: str) -> None:
    with xb.open(ctx.device) as other:
        gate, x, y = other.user_event(), ctx.to_device(ramp()), other.zeros(N, "u4")
        mixer(ctx)(x, x, 1, wait_for=[gate])
        moved = _move(y, x, route)
        ctx.create_queue().fill(x, 0)
        expect_held(ctx, moved)
        gate.complete()
        expect_equal(y.get(), mixed(ramp(), ramp(), 1), "the copy")


@check(
    "library.contexts.failure", "Failure follows the data to another context.", design_rule(4), forms=_ROUTES
)
def failure(ctx: xb.Context, route: str) -> None:
    with xb.open(ctx.device) as other:
        gate, x, y = ctx.user_event(), ctx.zeros(N, "u4"), other.to_device(ramp())
        ctx.queue.fill(x, 1, wait_for=[gate])
        moved = _move(y[:8], x[:8], route)
        gate.fail(cause := Planted())
        expect_failure(moved, cause)
        expect_failure(y.get_async()[1], cause)
        expect_equal(y[8:].get(), ramp()[8:], "the rest of the target")


@check("library.contexts.large_copy", "A copy of many pieces arrives whole, at odd offsets.", design_rule(2))
def large_copy(ctx: xb.Context) -> None:
    with xb.open(ctx.device) as other:
        data = np.frombuffer(np.random.default_rng(0).bytes(20_000_003), "u1")
        x, y = ctx.to_device(data), other.zeros(data.size + 2, "u1")
        ctx.queue.copy(y[3:-2], x[1:-2])
        expect_equal(y.get(), np.pad(data[1:-2], (3, 2)), "the copy")


@check("library.contexts.close", "Closing a context fails only what needed it.", design_rule(10))
def close(ctx: xb.Context) -> None:
    gate, early, late = ctx.user_event(), ctx.zeros(N, "u4"), ctx.zeros(N, "u4")
    with xb.open(ctx.device) as other:
        theirs = other.to_device(ramp())
        ctx.queue.copy(early, theirs)
        held = ctx.queue.copy(late, theirs, wait_for=[gate])
        unrelated = ctx.queue.fill(early[:1], 1, wait_for=[gate])
    expect_failure(held, xb.ClosedError)
    gate.complete()
    unrelated.wait()
    expect_equal(early.get(), ramp(), "what was copied before")
