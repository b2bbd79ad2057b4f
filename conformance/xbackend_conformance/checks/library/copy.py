"""Rule 2: copies are asynchronous, exact, and keep what they use alive."""

from __future__ import annotations

import gc
import weakref
from typing import Any

import numpy as np

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import eventually, expect, expect_equal
from ._common import (
    N,
    expect_held,
    mixer,
    ramp,
)

RULE = design_rule(2)
_GUARD = 0xA5


@check(
    "library.copy.round_trip",
    "Bytes go up, across and down unchanged at odd offsets, and their neighbours are untouched.",
    RULE,
    forms={
        f"{kind}-{size}": (kind, size)
        for kind in ("ordinary", "pinned")
        for size in (1, 4099, 300_007, 9_000_011)
    },
)
def round_trip(ctx: xb.Context, form: tuple[str, int]) -> None:
    kind, size = form
    empty: Any = ctx.empty_pinned if kind == "pinned" else np.empty
    source, target, data = empty(size, "u1"), empty(size + 9, "u1"), np.random.default_rng(size).bytes(size)
    source[:], target[:] = np.frombuffer(data, "u1"), _GUARD
    a, b = (ctx.to_device(target) for _ in range(2))
    ctx.queue.copy(a[3 : 3 + size], source)
    ctx.create_queue().copy(b[5 : 5 + size], a[3 : 3 + size])
    ctx.create_queue().copy(target[7 : 7 + size], b[5 : 5 + size]).wait()
    for offset, array in ((3, a.get()), (5, b.get()), (7, target)):
        expect_equal(
            array, np.pad(source, (offset, 9 - offset), constant_values=_GUARD), f"the copy at {offset}"
        )


@check(
    "library.copy.through_host_array",
    "An upload from an array waits for the download into it.",
    design_rule(1),
    forms=[64, 100_000, 3_000_000],
)
def through_host_array(ctx: xb.Context, count: int) -> None:
    source, target, host = ctx.to_device(ramp(1, count)), ctx.zeros(count, "u4"), np.zeros(count, "u4")
    ctx.queue.copy(host, source)
    ctx.queue.copy(target, host)
    ctx.create_queue().copy(host, ctx.zeros(count, "u4")).wait()
    expect_equal(target.get(), ramp(1, count), "the target")
    expect_equal(host, 0, "the array")


@check(
    "library.copy.overlap", "A copy within a buffer may overlap itself.", RULE, forms={"up": 3, "down": -3}
)
def overlap(ctx: xb.Context, shift: int) -> None:
    x, model = ctx.to_device(ramp()), ramp()
    ctx.queue.copy(x[10 + shift : 200 + shift], x[10:200])
    model[10 + shift : 200 + shift] = ramp()[10:200]
    expect_equal(x.get(), model, "the buffer")


@check(
    "library.copy.fill",
    "A fill writes its value to each element of a view, and nowhere else.",
    RULE,
    forms={
        "u1": ("u1", 7),
        "i2": ("i2", -300),
        "f8": ("f8", 0.1),
        "c16": ("c16", 1 - 2j),
        "record": ("u2,f4,u1", (1, 2, 3)),
    },
)
def fill(ctx: xb.Context, form: tuple[str, Any]) -> None:
    for offset in (0, 1):
        model = np.full(9001 * np.dtype(form[0]).itemsize + 2, _GUARD, "u1")
        raw = ctx.to_device(model)
        ctx.queue.fill(raw[offset : offset - 2].view(form[0])[3:-3], form[1])
        model[offset : offset - 2].view(form[0])[3:-3] = form[1]
        expect_equal(raw.get(), model, "the bytes")


@check("library.copy.any_layout", "to_device and set take any layout, and capture it at the call.", RULE)
def any_layout(ctx: xb.Context) -> None:
    table = ramp().reshape(16, 16)
    buffer = ctx.to_device(table.T)
    buffer[:8].set(table[::2, ::-1])
    wanted = np.concatenate([table[::2, ::-1], table.T[8:]])
    table[:] = 0
    expect_equal(buffer.get(), wanted, "the buffer")


@check(
    "library.copy.download_returns_at_once", "A download behind a user event returns, then delivers.", RULE
)
def download_returns_at_once(ctx: xb.Context) -> None:
    gate, x = ctx.user_event(), ctx.zeros(N, "u4")
    ctx.queue.copy(x, ramp(), wait_for=[gate])
    array, copied = x.get_async()
    expect_held(ctx, copied)
    gate.complete()
    copied.wait()
    expect_equal(array, ramp(), "the array")


@check("library.copy.no_user_queue", "get, set, to_device and zeros don't wait for a held queue.", RULE)
def no_user_queue(ctx: xb.Context) -> None:
    gate = ctx.user_event()
    held = ctx.queue.barrier(wait_for=[gate])
    x, y = ctx.zeros(N, "u4"), ctx.to_device(ramp())
    expect_equal(x.get(), 0, "the zeros")
    x.set(y.get())
    expect_equal(x.get(), ramp(), "the buffer")
    expect_held(ctx, held)


@check("library.lifetime.dropped_upload", "A held upload keeps its dropped array, then lets it go.", RULE)
def dropped_upload(ctx: xb.Context) -> None:
    gate, x, array = ctx.user_event(), ctx.zeros(N, "u4"), ramp()
    alive = weakref.ref(array)
    ctx.queue.copy(x, array, wait_for=[gate])
    del array
    gc.collect()
    expect(alive() is not None, "the array to be kept")
    gate.complete()
    expect(eventually(lambda: alive() is None), "the array to be freed, with no further call")
    expect_equal(x.get(), ramp(), "the buffer")


@check(
    "library.lifetime.pending_buffer",
    "Memory with work pending is not reused.",
    RULE,
    forms=["dropped", "freed"],
)
def pending_buffer(ctx: xb.Context, form: str) -> None:
    gate, source, target = ctx.user_event(), ctx.to_device(ramp()), ctx.zeros(N, "u4")
    ctx.create_queue().copy(target, source, wait_for=[gate])
    if form == "freed":
        source.free()
    del source
    gc.collect()
    for other in [ctx.zeros(N, "u4") for _ in range(4)]:
        other.get()
    gate.complete()
    expect_equal(target.get(), ramp(), "the copy")


@check("library.lifetime.scalars_captured", "Each held launch keeps the scalars that it was given.", RULE)
def scalars_captured(ctx: xb.Context) -> None:
    mix, gate, x, y, k = (
        mixer(ctx),
        ctx.user_event(),
        ctx.zeros(N, "u4"),
        ctx.zeros(N, "u4"),
        np.array(1, "u4"),
    )
    mix(x, y, k, wait_for=[gate])
    k[()] = 2
    mix(x, y, k)
    mix(x, ctx.zeros(N, "u4"), 3, queue=ctx.create_queue()).wait()
    gate.complete()
    expect_equal(y.get(), 33, "the output")


@check("library.lifetime.progress_unflushed", "Commands run with no flush, wait or query.", RULE)
def progress_unflushed(ctx: xb.Context) -> None:
    mix, x, y, out = mixer(ctx), ctx.zeros(N, "u4"), ctx.zeros(N, "u4"), np.zeros(N, "u4")
    mix(x, y, 1)
    mix(x, y, 2)
    ctx.create_queue().copy(out, y)
    eventually(lambda: (out == 33).all())
    expect_equal(out, 33, "the array")
