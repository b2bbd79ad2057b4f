"""Rules 8 and 9: arguments are checked, and kernels are compiled when first used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import xbackend as xb

from ..._check import check, design_rule
from ..._verdicts import expect_equal, expect_raises
from ._common import (
    SOURCE,
    N,
    mixed,
    mixer,
    ramp,
)

_VALUES = """
typedef struct { int a; float b; uchar c; } item;
kernel void values(global long *out, global int *none, char a, ushort b, long c, float d, int3 v, item s) {
    out[0] = none == 0; out[1] = a; out[2] = b; out[3] = c; out[4] = 2 * d; out[5] = v.z; out[6] = s.a + s.c;
}
"""
_BROKEN = SOURCE + "kernel void broken(global int *x) {\n    x[0] = missing_name;\n}\n"


@check("library.kernel.argument_kinds", "NULL, scalars, vectors and structs arrive intact.", design_rule(8))
def argument_kinds(ctx: xb.Context) -> None:
    kernel, out = ctx.program(_VALUES)["values"], ctx.zeros(7, "i8")
    item = np.array((5, 0.5, 200), np.dtype("i4,f4,u1", align=True))
    for a in (-128, 127):
        kernel(out, None, a, 65535, -(2**62), 3, (7, 8, 9), item, global_size=1)
        expect_equal(out.get(), [1, a, 65535, -(2**62), 6, 9, 205], "what the kernel saw")


@check("library.kernel.dimensions", "Sizes are in OpenCL order, and local memory works.", design_rule(8))
def dimensions(ctx: xb.Context) -> None:
    source = """kernel void sizes(global uint *out, local uint *scratch) {
        for (int d = 0; d < 3; d++) scratch[d] = 10 * get_global_size(d) + get_local_size(d);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_global_id(0) + get_global_id(1) + get_global_id(2) == 0)
            for (int d = 0; d < 3; d++) out[d] = scratch[d];
    }"""
    kernel, out = ctx.program(source)["sizes"], ctx.zeros(3, "u4")
    for grid, group, wanted in (((4, 6), (2, 3), [42, 63, 11]), ((3, 5, 8), (3, 1, 2), [33, 51, 82])):
        kernel(out, xb.Local(12), global_size=grid, local_size=group)
        expect_equal(out.get(), wanted, "the sizes")


@check("library.kernel.views", "A kernel takes views at any offset, of one buffer too.", design_rule(8))
def views(ctx: xb.Context) -> None:
    mix, model = mixer(ctx), ramp(1, 4096)
    x = ctx.to_device(model)
    for read, write in ((1, 2001), (1024, 2048), (2048, 1024), (3, 3), (0, 777)):
        mix(x[read : read + 50], x[write : write + 50], read)
        model[write : write + 50] = mixed(model[read : read + 50], model[write : write + 50], read)
    expect_equal(x.get(), model, "the buffer")


@check(
    "library.kernel.wrong_arguments",
    "A mistake names the kernel, the parameter and both types.",
    design_rule(8),
)
def wrong_arguments(ctx: xb.Context) -> None:
    mix, x = mixer(ctx), ctx.to_device(ramp())
    mix(x, x, 0)
    mistakes: list[tuple[tuple[Any, ...], tuple[str, ...]]] = [
        ((x.view("f4"), x, 0), ("'x'", "uint", "float32")),
        ((ramp(), x, 0), ("'x'", "numpy")),
        ((x, x, 1.0), ("'k'", "uint", "float")),
        ((x, x, -1), ("'k'", "range")),
        ((x, x, 2**32), ("'k'", "range")),
    ]
    for arguments, fragments in mistakes:
        with expect_raises(xb.ArgumentError, "'mix'", *fragments):
            mix(*arguments)
    with expect_raises(xb.ArgumentError, "divide"):
        mix(x, x, 0, local_size=7)
    expect_equal(x.get(), mixed(ramp(), ramp(), 0), "the buffer, after the one good launch")


@check("library.kernel.bad_requests", "A bad request raises a typed error, and does no harm.", design_rule(8))
def bad_requests(ctx: xb.Context) -> None:
    x, freed, frozen = ctx.to_device(ramp()), ctx.zeros(N, "u4"), ramp()
    freed.free()
    frozen.flags.writeable = False
    with xb.open(ctx.device) as other:
        requests: list[tuple[type[xb.Error], Callable[[], object]]] = [
            (xb.ClosedError, lambda: ctx.queue.copy(x, freed)),
            (xb.ArgumentError, lambda: ctx.queue.fill(other.zeros(N, "u4"), 0)),
            (xb.ArgumentError, lambda: ctx.queue.fill(x, 0, wait_for=[other])),  # type: ignore[list-item]
            (xb.ArgumentError, lambda: ctx.queue.copy(frozen, x)),
            (xb.ArgumentError, lambda: ctx.queue.copy(x, ramp(0, N + 1))),
            (xb.ArgumentError, lambda: ctx.empty(-1, "u4")),
            (xb.OutOfMemory, lambda: ctx.empty(ctx.device.max_alloc + 1, "u1")),
        ]
        for error, request in requests:
            with expect_raises(error):
                request()
    expect_equal(x.get(), ramp(), "the buffer")


@check("library.build.alone", "A broken kernel raises when used, and its neighbours work.", design_rule(9))
def alone(ctx: xb.Context) -> None:
    program, x = ctx.program(_BROKEN), ctx.zeros(N, "u4")
    program["mix"](x, x, 4, global_size=N)
    with expect_raises(xb.BuildError, "missing_name"):
        program["broken"](x.view("i4"), global_size=1)
    expect_equal(x.get(), 4, "the buffer")


@check("library.build.ahead", "The event of a build ends with it, or raises its BuildError.", design_rule(9))
def ahead(ctx: xb.Context) -> None:
    program, x = ctx.program(_BROKEN), ctx.zeros(N, "u4")
    bad, good = program.build("broken"), program.build("mix")
    with expect_raises(xb.BuildError, "missing_name"):
        bad.wait()
    program["mix"](x, x, 4, global_size=N, wait_for=[good])
    expect_equal(x.get(), 4, "the buffer")
