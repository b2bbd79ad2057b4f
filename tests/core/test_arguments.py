"""Each case runs on a new kernel, which takes the general path, and on one that launches directly."""

import numpy as np
import pytest

import xbackend as xb
from xbackend._ops import arguments as _arguments

pytestmark = pytest.mark.shared_context

SOURCE = """
typedef struct { float re, im; } pair;
#define ECHO(name, type) kernel void name(global type *out, type value) { out[0] = value; }
ECHO(echo_uint, uint) ECHO(echo_long, long) ECHO(echo_float, float)
ECHO(echo_float2, float2) ECHO(echo_short3, short3) ECHO(echo_pair, pair)
kernel void anything(global void *bytes) { if (bytes) ((global char *)bytes)[0] = 1; }
kernel void scratch(global uint *out, local uint *tile) { tile[0] = get_local_size(0); out[0] = tile[0]; }
__attribute__((reqd_work_group_size(4, 1, 1)))
kernel void fixed(global uint *out) { out[0] = get_local_size(0); }
"""
GOOD = [
    ("uint", "u4", [0, 2**32 - 1, True, np.int8(5), np.uint64(7), np.array(9), np.True_]),
    ("long", "i8", [-(2**63), 2**63 - 1]),
    ("float", "f4", [1, 0.1, np.float16(2), np.float64(0.3), np.int32(4), float("inf"), -0.0]),
    ("float2", "c8", [1 + 2j, np.complex64(3j)]),
    ("pair", "c8", [1 + 2j, np.complex64(3j)]),
]
BAD = [
    (
        "uint",
        "u4",
        [-1, 2**32, 10**5000, 1.0, np.float32(1), "1", None, np.array([1]), np.int64(-1), xb.Local(4)],
    ),
    ("float", "f4", [1j, np.complex64(1), "1.0", None, np.ones(1), 10**400]),
    ("float2", "c8", [(1,), (1, 2, 3), 1.0, "ab", (1, "2")]),
    ("pair", "c8", [np.complex128(1), b"short", (1.0, 2.0), np.zeros((), "f4,f4,f4")]),
]


@pytest.mark.one_device_per_backend
def test_values_convert(ctx):
    program = ctx.program(SOURCE)
    for name, dtype, values in GOOD:
        out = ctx.zeros(1, dtype)
        for value in values + values[:1]:
            program[f"echo_{name}"](out, value, global_size=1)
            assert out.get().tobytes() == np.array(value, dtype).tobytes(), (name, value)
    program["echo_short3"](out := ctx.zeros(4, "i2"), np.array([1, -2, 3]), global_size=1)
    assert out.get()[:3].tolist() == [1, -2, 3]


@pytest.mark.one_device
def test_values_are_refused(ctx):
    program = ctx.program(SOURCE)
    for name, dtype, values in BAD:
        kernel, out = program[f"echo_{name}"], ctx.zeros(1, dtype)
        for _ in ("new", "used"):
            for value in values:
                with pytest.raises(
                    xb.ArgumentError, match=f"'echo_{name}', parameter 'value': expected .*{name}"
                ):
                    kernel(out, value, global_size=1)
            kernel(out, 1j if dtype == "c8" else 1, global_size=1)


@pytest.mark.one_device_per_backend
def test_buffers(ctx):
    program, floats = ctx.program(SOURCE), ctx.zeros(64, "f4")
    for good in (floats, floats[2:], floats.view("c8"), floats.view("f4,f4")):
        program["echo_float2"](good, (1, 2), global_size=1)
    assert floats.get()[:5].tolist() == [1, 2, 1, 2, 0]
    for bad, reason in (
        (floats.view("i4"), "int32"),
        (floats.view("c16"), "complex128"),
        (floats[1:], "multiple of 8"),
    ):
        with pytest.raises(xb.ArgumentError, match=reason):
            program["echo_float2"](bad, (1, 2), global_size=1)
    for anything in (None, floats[:0], floats.view("u1")[17:]):
        program["anything"](anything, global_size=1)
    assert floats.view("u1").get()[16:19].tolist() == [0, 1, 0]


@pytest.mark.one_device
@pytest.mark.shared_context(False)
def test_a_used_kernel_still_refuses(ctx):
    kernel, out, freed = ctx.program(SOURCE)["scratch"], ctx.zeros(1, "u4"), ctx.zeros(1, "u4")
    tile = xb.Local(4)
    for buffer in (freed, out):
        kernel(buffer, tile, global_size=(4,), local_size=(2,))
    freed.free()
    with xb.open(ctx.device) as other:
        theirs = other.zeros(1, "u4")
        theirs.get()
        for args, options, reason in [
            ((out,), {}, "takes 2 arguments"),
            ((out, tile, 1), {}, "takes 2 arguments"),
            ((out, 4), {}, "xb.Local"),
            ((out, xb.Local(ctx.device.local_memory + 1)), {}, "over the device's"),
            ((theirs, tile), {}, "another context"),
            ((theirs, tile), {"queue": other.queue}, "another context"),
            ((out, tile), {"queue": 0}, "must be a Queue"),
            ((out, tile), {"wait_for": ctx.queue.marker()}, "list of events"),
            ((out, tile), {"wait_for": [None]}, "takes xbackend events"),
            ((out, tile), {"global_size": None}, "needs a global_size"),
            ((out, tile), {"global_size": -1}, "non-negative"),
            ((out, tile), {"global_size": (4.0,), "local_size": (2,)}, "integer"),
            ((out, tile), {"global_size": (1, 1, 1, 1)}, "1 to 3"),
            ((out, tile), {"global_size": 2**64}, "63 bits"),
            ((out, tile), {"local_size": 0}, "positive"),
            ((out, tile), {"local_size": (2, 2)}, "differ in dimensions"),
            ((out, tile), {"global_size": 2**20, "local_size": 2**20}, "too large"),
        ]:
            with pytest.raises(xb.ArgumentError, match=reason):
                kernel(*args, **{"global_size": 4} | options)
    with pytest.raises(xb.ClosedError, match="'out'"):
        kernel(freed, tile, global_size=4)
    assert out.get() == 2
    ctx.close()
    with pytest.raises(xb.ClosedError):
        kernel(out, tile, global_size=4)


@pytest.mark.one_device
def test_sizes_that_change(ctx):
    program, out, group = ctx.program(SOURCE), ctx.zeros(1, "u4"), [1]
    for size in (1, 2, 4):
        group[0] = size
        program["scratch"](out, xb.Local(4 * size), global_size=4, local_size=group)
        assert out.get() == size
    for _ in range(2):
        program["fixed"](out, global_size=8)
        assert out.get() == 4
        with pytest.raises(xb.ArgumentError, match="requires"):
            program["fixed"](out, global_size=8, local_size=2)


def test_with_access(ctx):
    kernel = ctx.program(SOURCE)["scratch"]
    assert [p.access for p in kernel.with_access(out="w").params[:1] + kernel.params[:1]] == ["w", "rw"]
    for access in ({"tile": "r"}, {"nonesuch": "r"}, {"out": "x"}):
        with pytest.raises(xb.ArgumentError, match=next(iter(access))):
            kernel.with_access(**access)


def test_an_integer_of_unknown_sign_takes_both():
    param = xb.Param("n", "private", np.dtype("i2"), "r", "short", signless=True)
    assert [_arguments.value_bytes(param, n) for n in (-1, 65535)] == [b"\xff\xff"] * 2
    with pytest.raises(ValueError, match="range"):
        _arguments.value_bytes(param, 65536)
    for code in "i2", "u2":
        _arguments.check_pointer(param, np.dtype(code), ())
    with pytest.raises(ValueError, match="the types differ"):
        _arguments.check_pointer(param, np.dtype("u4"), ())
