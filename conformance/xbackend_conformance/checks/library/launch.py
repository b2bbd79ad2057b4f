"""Launches that start at an offset, and those whose scalars come later."""

from __future__ import annotations

import numpy as np

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import expect_equal, expect_raises
from ._common import N, expect_held, mixed, mixer, ramp

_PLACES = """
kernel void places(global uint *out) {
    size_t x = get_global_id(0), y = get_global_id(1);
    out[y * 8 + x] += 1000 * get_global_offset(1) + 100 * get_global_offset(0) + 10 * get_group_id(0) + 1;
}
"""


@check(
    "library.kernel.global_offset",
    "A global offset moves the ids of that launch alone, and not its groups.",
    design_rule(8),
    forms={"buffer": 0, "view": 3},
)
def global_offset(ctx: xb.Context, start: int) -> None:
    places, out = ctx.program(_PLACES)["places"], ctx.zeros(start + 48, "u4")[start:].reshape(6, 8)
    with ctx.queue.record() as graph:
        places(out, global_size=(4, 2), local_size=(2, 1), global_offset=(3, 1))
    graph.launch()
    places(out, global_size=(1, 2), global_offset=(0, 4))
    places(out, global_size=(1, 1))
    wanted = np.zeros((6, 8), "u4")
    wanted[1:3, 3:7], wanted[4:, 0], wanted[0, 0] = [1301, 1301, 1311, 1311], 4001, 1
    expect_equal(out.get(), wanted, "the output")


@check(
    "library.placeholder.each_replay",
    "Each replay keeps the values that it was given, even while it is held.",
    design_rule(2),
)
def each_replay(ctx: xb.Context) -> None:
    mix, gate, x, y = mixer(ctx), ctx.user_event(), ctx.to_device(ramp()), ctx.zeros(N, "u4")
    with ctx.queue.record() as graph:
        ctx.queue.fill(x[:8], xb.Placeholder("value"))
        mix(x, y, xb.Placeholder("k"))
    source, wanted, values = ramp(), ramp() * np.uint32(0), {}
    for k in range(1, 4):
        values["k"], values["value"] = k, 100 * k
        replayed = graph.launch(values=values, wait_for=[gate])
        source[:8] = 100 * k
        wanted = mixed(source, wanted, k)
    expect_held(ctx, replayed)
    gate.complete()
    expect_equal(y.get(), wanted, "the output")


@check(
    "library.placeholder.checked",
    "A placeholder's value is checked as any argument, and a mistake enqueues nothing.",
    design_rule(8),
)
def checked(ctx: xb.Context) -> None:
    x = ctx.to_device(ramp())
    with ctx.queue.record() as graph:
        ctx.queue.fill(x, 0)
        mixer(ctx)(x, x, xb.Placeholder("step"))
    with expect_raises(xb.ArgumentError, "'step'", "'mix'", "'k'"):
        graph.launch(values={"step": 0.5})
    with expect_raises(xb.ArgumentError, "'step'"):
        graph.launch()
    expect_equal(x.get(), ramp(), "the buffer")
