"""Views with gaps, under the rules of any other."""

from __future__ import annotations

from typing import Any

import numpy as np

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import expect_equal, expect_raises
from ._common import N, Words, expect_failure, expect_held, failed_event, mixed, mixer, ramp

_SIDE = 16


def _grid(start: int = 1) -> Words:
    return ramp(start).reshape(_SIDE, _SIDE)


@check(
    "library.strided.round_trip",
    "A view with gaps goes up, across and down unchanged, and what lies in its gaps is untouched.",
    design_rule(2),
    forms={
        "column": ((9, 7), np.s_[:, -1], np.s_[:, 1]),
        "wide_rows": ((5, 700), np.s_[1:, 3:603], np.s_[:-1, 50:650]),
        "box": ((4, 5, 6), np.s_[1:3, 1:4, 2:], np.s_[2:, :3, 1:5]),
        "many_rows": ((70_001, 3), np.s_[:, 0], np.s_[:, 2]),
    },
)
def round_trip(ctx: xb.Context, form: tuple[tuple[int, ...], Any, Any]) -> None:
    shape, first, second = form
    source = ramp(1, int(np.prod(shape))).reshape(shape)
    a, b, target, wanted = ctx.zeros(shape, "u4"), ctx.zeros(shape, "u4"), source * 0, source * 0
    ctx.queue.copy(a[first], source[second])
    ctx.create_queue().copy(b[second], a[first])
    ctx.create_queue().copy(target[second], b[second]).wait()
    wanted[second] = source[second]
    expect_equal(target, wanted, "the array")
    expect_equal(b.get(), wanted, "the second buffer")
    expect_equal(b[second].get(), source[second], "its view")


@check(
    "library.strided.within_a_buffer",
    "A copy between views of one buffer reads all of its source first.",
    design_rule(2),
    forms={
        "apart": (np.s_[:, 0], np.s_[:, -2]),
        "overlapping": (np.s_[1:, 1:], np.s_[:-1, :-1]),
        "crossing": (np.s_[3], np.s_[:, 5]),
    },
)
def within_a_buffer(ctx: xb.Context, form: tuple[Any, Any]) -> None:
    x, model = ctx.to_device(_grid()), _grid()
    ctx.queue.copy(x[form[0]], x[form[1]])
    model[form[0]] = _grid()[form[1]]
    expect_equal(x.get(), model, "the buffer")


@check("library.strided.fill", "A fill writes each element of a view, and not its gaps.", design_rule(2))
def fill(ctx: xb.Context) -> None:
    x, model = ctx.to_device(_grid()), _grid()
    ctx.queue.fill(x[1::3, 2::5], 7)
    model[1::3, 2::5] = 7
    expect_equal(x.get(), model, "the buffer")


@check(
    "library.strided.order",
    "A copy of a column follows the kernel that writes it, and precedes those that need either side.",
    design_rule(1),
)
def order(ctx: xb.Context) -> None:
    mix, gate, x, y = mixer(ctx), ctx.user_event(), ctx.to_device(_grid()), ctx.zeros((_SIDE, _SIDE), "u4")
    mix(x, x, 1, wait_for=[gate])
    copied = ctx.create_queue().copy(y[:, 0], x[:, 3])
    ctx.create_queue().fill(x, 0)
    mix(x, y, 2, queue=ctx.create_queue())
    expect_held(ctx, copied)
    gate.complete()
    column = np.zeros((_SIDE, _SIDE), "u4")
    column[:, 0] = mixed(_grid(), _grid(), 1)[:, 3]
    expect_equal(y.get(), mixed(0, column, 2), "the output")


@check(
    "library.strided.failure",
    "A failure spoils a column and not its neighbours, and only bytes that are overwritten recover.",
    design_rule(4),
)
def failure(ctx: xb.Context) -> None:
    x, (gate, cause) = ctx.to_device(_grid()), failed_event(ctx)
    ctx.queue.fill(x[:, 1], 0, wait_for=[gate])
    ctx.queue.fill(x[:, 2], 5)
    ctx.queue.fill(x[::2, 1], 6)
    expect_equal(x[:, 0].get(), _grid()[:, 0], "the neighbour")
    expect_equal(x[2, 1:3].get(), [6, 5], "what was overwritten")
    expect_failure(x[3].get_async()[1], cause)
    x[1::2, 1].clear_error()
    expect_equal(x.get()[3, 1:3], [_grid()[3, 1], 5], "what was accepted")


@check("library.strided.kernel", "A kernel refuses a view with gaps, and takes its copy().", design_rule(8))
def kernel(ctx: xb.Context) -> None:
    mix, x, y = mixer(ctx), ctx.to_device(ramp()), ctx.zeros(N // 2, "u4")
    with expect_raises(xb.ArgumentError, "'x'", "copy()"):
        mix(x[::2], y, 1)
    mix(x[::2].copy(), y, 1)
    expect_equal(y.get(), mixed(ramp()[::2], 0, 1), "the output")
