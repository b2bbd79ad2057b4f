"""The rules, for native commands and for native work in shared queues.

No binding is named here. The library itself plays the other library: it wraps the objects that it is given,
and so knows nothing of the commands around them.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import expect, expect_equal, expect_raises
from ._common import N, Planted, expect_failure, expect_held, mixed, mixer, ramp, spoiled

ORDER = design_rule(1)


def native_mix(ctx: xb.Context, k: int) -> Callable[[object, object, object], None]:
    """Return a native function that enqueues `mix(x, y, k)`."""
    mix = mixer(ctx)

    def function(queue: object, x: object, y: object) -> None:
        mix(ctx.wrap(x, dtype="u4"), ctx.wrap(y, dtype="u4"), k, queue=ctx.wrap(queue))

    return function


@check(
    "library.native.order",
    "A native command is ordered by its data against commands on other queues.",
    ORDER,
    forms={"in_order": False, "out_of_order": True},
)
def order(ctx: xb.Context, out_of_order: bool) -> None:
    queue, mix = ctx.create_queue(out_of_order=out_of_order), mixer(ctx)
    x, y = ctx.to_device(a := ramp(1)), ctx.to_device(b := ramp(500))
    for k in range(5):
        queue.run_native(native_mix(ctx, k), reads=[x], writes=[y])
        mix(y, x, k)
        a = mixed(b := mixed(a, b, k), a, k)
    expect_equal([x.get(), y.get()], [a, b], "the buffers")


@check("library.native.held", "A native function is not called before its user event is set.", design_rule(3))
def held(ctx: xb.Context) -> None:
    gate, x, y, calls = ctx.user_event(), ctx.zeros(N, "u4"), ctx.zeros(N, "u4"), list[object]()
    ctx.create_queue().copy(x, ramp(), wait_for=[gate])
    events = ctx.queue.run_native(native_mix(ctx, 1), [x], [y]), ctx.queue.run_native(calls.append)
    expect_held(ctx, *events, ctx.create_queue().fill(x, 0))
    expect(not calls, "no call while the queue is held", calls)
    gate.complete()
    xb.wait_all(events)
    expect_equal(y.get(), mixed(ramp(), 0, 1), "the output")
    expect(len(calls) == 1, "one call", calls)


@check(
    "library.native.views",
    "A native command takes a view at any offset, and touches nothing beside it.",
    ORDER,
    forms={"row": 1, "column": (slice(None), 2)},
)
def views(ctx: xb.Context, index: int | tuple[slice, int]) -> None:
    a, b = ramp(1, 35).reshape(5, 7), ramp(500, 35).reshape(5, 7)
    x, y = ctx.to_device(a), ctx.to_device(b)
    ctx.queue.run_native(native_mix(ctx, 3), [x[index]], [y[index]])
    b[index] = mixed(a[index], b[index], 3)
    expect_equal(y.get(), b, "the whole buffer")


@check("library.native.graph", "Each replay calls a recorded native function, in its place.", ORDER)
def graph(ctx: xb.Context) -> None:
    x, y, wanted = ctx.to_device(ramp()), ctx.zeros(N, "u4"), np.zeros(N, "u4")
    with ctx.queue.record() as recorded:
        mixer(ctx)(x, y, xb.Placeholder("k"))
        ctx.queue.run_native(native_mix(ctx, 7), [x], [y])
    expect_equal(y.get(), 0, "the output after recording")
    for k in range(3):
        recorded.launch(values={"k": k})
        wanted = mixed(ramp(), mixed(ramp(), wanted, k), 7)
    expect_equal(y.get(), wanted, "three replays")


@check(
    "library.native.raises",
    "What a native function raises fails its event and what it writes, and no more.",
    design_rule(4),
)
def raises(ctx: xb.Context) -> None:
    x, y, cause = ctx.to_device(ramp()), ctx.zeros(N, "u4"), Planted()

    def function(*natives: object) -> None:
        raise cause

    expect_failure(ctx.queue.run_native(function, [x], [y]), cause)
    expect_failure(y.get_async()[1], cause)
    ctx.queue.copy(y, x)
    expect_equal(y.get(), ramp(), "a later copy from its input")


@check(
    "library.native.failed_operand",
    "A native function is not called on the bytes of a failed command.",
    design_rule(4),
    forms=["reads", "writes"],
)
def failed_operand(ctx: xb.Context, role: str) -> None:
    (x, cause), calls = spoiled(ctx), list[object]()
    reads, writes = ([x], []) if role == "reads" else ([], [x])
    expect_failure(ctx.queue.run_native(lambda *natives: calls.append(natives), reads, writes), cause)
    expect(not calls, "no call", calls)


@check("library.native.waits", "In a native function, a wait that needs its end raises.", design_rule(6))
def waits(ctx: xb.Context) -> None:
    x, y = ctx.to_device(ramp()), ctx.zeros(N, "u4")

    def function(*natives: object) -> None:
        expect_equal(x.get(), ramp(), "its input")
        with expect_raises(xb.StateError):
            y.get()

    ctx.queue.run_native(function, [x], [y]).wait()


@check(
    "library.native.shared_queue",
    "Native work on a shared queue doesn't overtake a held command, unless that was refused.",
    design_rule(3),
)
def shared_queue(ctx: xb.Context) -> None:
    x, gate, seen = ctx.to_device(ramp()), ctx.user_event(), np.zeros(N, "u4")
    theirs = ctx.empty(N, "u4")
    memory, queue = x.native(queue=ctx.queue), ctx.wrap(ctx.queue.native())
    try:
        ctx.queue.fill(x, 1, wait_for=[gate])
    except xb.StateError:
        expect_equal(x.get(), ramp(), "the buffer of the refused fill")
        return
    # To the context, this is another queue with other memory. Only the native queue can hold it back.
    behind = queue.fill(theirs, 2)
    expect_held(ctx, behind)
    gate.complete()
    behind.wait()
    queue.copy(seen, ctx.wrap(memory, dtype="u4")).wait()
    expect_equal(seen, 1, "the native memory")
