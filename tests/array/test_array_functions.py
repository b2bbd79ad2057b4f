"""Elementwise functions, creation and random numbers, against numpy."""

import itertools
import operator

import numpy as np
import pytest

import xbackend as xb
import xbackend.array as xp
from xbackend.array._formulas import FORMULAS
from xbackend.array._source import ctype, prelude

pytestmark = pytest.mark.one_device

REALS = [0.0, -0.0, 1, -1, 0.5, -0.25, 2, -3, 0.1, 7.5, 1e-12, -1e12, np.inf, -np.inf, np.nan]


def samples(dtype):
    if dtype.kind == "c":
        parts = [1e-12, -0.3, 0.8, -1.5, 4, 1]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 3, 7, 40, 64, -1, -2, -7, info.min, info.max], "O").astype("O") % 2**64
    return np.array(REALS if dtype.kind == "f" else [False, True], dtype)


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["?", "i1", "u2", "i8", "f4", "c16"])], ids=str)
def test_every_formula(ctx, dtype):
    """All formulas of a dtype go into one kernel, since a kernel for each would take minutes to compile."""
    values = samples(dtype)
    values = values.astype("u8").astype(dtype) if dtype.kind in "iu" else values
    a, b = (each.ravel() for each in np.meshgrid(values, values))
    names = [
        name for name, each in FORMULAS.items() if dtype.kind in each.code and name not in ("where", "clip")
    ]
    lines = []
    for k, name in enumerate(names):
        code = FORMULAS[name].code[dtype.kind]
        is_real = dtype.kind == "c" and FORMULAS[name].result != "same"
        lines.append(f"out[{len(names)} * i + {k}] = {f'(T)((R)({code}), 0)' if is_real else code};")
    body, kind = "const T a = x[i], b = y[i];" + "\n".join(lines), ctype(dtype)
    kernel = ctx.elementwise(
        f"{kind} *out, const {kind} *x, const {kind} *y", body, preamble=prelude(dtype, body)
    )
    out = ctx.empty((a.size, len(names)), dtype)
    kernel(out, ctx.to_device(a), ctx.to_device(b), global_size=a.size)
    for name, got in zip(names, out.get().T, strict=True):
        function, usable = getattr(np, name), np.ones(a.size, bool)
        if name == "pow":  # numpy refuses an integer's negative power, and loses digits in a complex one
            usable = abs(a) > 0.1 if dtype.kind == "c" else (b >= 0) | (dtype.kind == "f")
        elif name == "floor_divide":  # for infinities the standard differs from numpy
            usable = np.isfinite(a) & np.isfinite(b)
        elif name == "log1p" and dtype.kind == "c":  # numpy's adds 1 first
            usable = abs(a) > 0.1
        with np.errstate(all="ignore"):
            wanted = function(*(each[usable] for each in (a, b)[: getattr(function, "nin", 1)])).astype(dtype)
        if dtype.kind in "fc":
            np.testing.assert_allclose(
                got[usable], wanted, rtol=64 * np.finfo(dtype).eps, atol=1e-37, err_msg=name
            )
        else:
            np.testing.assert_array_equal(got[usable], wanted, err_msg=name)


def test_broadcasting_and_strides(up, same, rng):
    for _ in range(60):
        shape = rng.integers(1, 5, rng.integers(0, 5))
        pair = []
        for _ in range(2):
            own = np.where(rng.random(len(shape)) < 0.2, 1, shape)[rng.integers(0, 2) :]
            host, key = rng.random(2 * own, "f4"), tuple(slice(None, None, rng.choice([2, -2])) for _ in own)
            pair.append((np.asarray(host, "f4")[key], up(host, "f4")[key]))
        (a, x), (b, y) = pair
        same(x - y, a - b)


def test_promotion_and_scalars(up, same):
    small, floats = np.array([0, 1, 200], "u1"), np.array([1.5, -2, 3], "f4")
    for operation, a, b in [
        (operator.add, small, 100),
        (operator.sub, 2.5, floats),
        (operator.mul, np.float64(2), floats),
        (operator.mul, floats, 1j),
        (operator.truediv, small, small + 3),
        (operator.gt, small, -1),
        (operator.eq, small, 456),
        (operator.lt, np.array([2**63 - 1, -1, 5]), np.array([2**63, 2**64 - 1, 5], "u8")),
        (operator.lt, np.array([2**63 - 1]), np.uint64(2**63)),
        (operator.mul, floats, small > 0),
        (operator.pow, floats, 2),
    ]:
        for _ in range(2):  # the second call finds the first one's plan
            operands = [up(each) if isinstance(each, np.ndarray) else each for each in (a, b)]
            same(operation(*operands), operation(a, b))
    same(xp.where(up(small) > 0.5, up(floats), 7), np.where(small > 0, floats, 7))
    same(xp.clip(up(floats), 0, 2), np.clip(floats, 0, 2))
    same(xp.logical_and(up(small), 256), [False, True, True])
    for dtype in ("u4", "u8"):
        same(up(floats).astype(dtype), np.array([1, -2, 3]).astype(dtype))
    with pytest.raises(OverflowError, match="300"):
        up(small)[0] = np.int64(300)
    with pytest.raises(OverflowError, match="300"):
        up(small) + 300
    with pytest.raises(TypeError, match="float32"):
        up(floats) & 1
    with pytest.raises(TypeError, match=r"float64.*uint8"):
        operator.itruediv(up(small), 2)


def test_overlapping_operands_give_numpys_result(ctx, up, same):
    host = np.arange(300 * 300, dtype="f4").reshape(300, 300)
    x = up(host)
    for array in (host, x):
        flat = array.reshape(-1)
        flat[1:] += flat[:-1]
        array += array.T
        array += array[0]
        array[:, 1:] -= array[:, :1]
        flat[::-1] = flat
        flat[:-1] = flat[1:]
    same(x, host)
    later, earlier = xp.asarray(x.buffer[1:]), xp.asarray(x.buffer[:-1])  # two buffers of one memory
    later += earlier
    host[1:] += host[:-1]
    same(x, host)
    with pytest.raises(xb.ArgumentError, match="broadcast"):
        xp.broadcast_to(x[0], (2, 300))[...] = 0


def test_a_remembered_plan_skips_no_check(contexts, selector, up, same):
    """Plans are found by layouts, which arrays that overlap or are of two contexts have in common."""
    host = np.arange(5000, dtype="f4")
    x, y, other = up(host), up(host), xp.asarray(host, device=contexts(selector, "another"))
    x[1:] += y[:-1]
    y[1:] += y[:-1]
    same(y, x.get())
    for operation in (operator.add, operator.iadd):
        operation(x, y)
        with pytest.raises(xb.ArgumentError, match="two contexts"):
            operation(x, other)


def test_complex_parts_are_views(up, same):
    z = up([1 + 2j, 3 + 4j], "c8")
    z[::-1].imag[0] = 9
    same(z, np.array([1 + 2j, 3 + 9j], "c8"))
    z.real += 1
    same(z, np.array([2 + 2j, 4 + 9j], "c8"))
    with pytest.raises(TypeError, match="imaginary"):
        z.astype("f4")


def test_creation(ctx, up, same):
    same(xp.arange(5, -9, -3, device=ctx), np.arange(5, -9, -3))
    same(xp.arange(0, 1, 0.25, device=ctx), np.arange(0, 1, 0.25))
    same(xp.arange(-1, 1, 0.1, device=ctx), np.arange(-1, 1, 0.1))
    same(xp.linspace(-3, 7, 31, device=ctx), np.linspace(-3, 7, 31))
    same(xp.full((2, 2), [1, 2], device=ctx), np.full((2, 2), [1, 2]))
    same(xp.full((2, 1), 1j, device=ctx), np.full((2, 1), 1j))
    same(xp.zeros((0, 3), dtype=xp.bool, device=ctx), np.zeros((0, 3), bool))
    same(xp.asarray([up([1, 2]), [3, 4]]), np.array([[1, 2], [3, 4]]))
    for k in (-9, -1, 0, 2):
        same(xp.eye(3, 4, k=k, device=ctx), np.eye(3, 4, k))
        same(xp.tril(xp.ones((3, 4), device=ctx), k=k), np.tril(np.ones((3, 4)), k))
    lines = np.arange(2), np.arange(3), np.arange(4)
    for ours, wanted in zip(xp.meshgrid(*map(up, lines)), np.meshgrid(*lines), strict=True):
        same(ours, wanted)


def test_random_numbers(ctx):
    rng = xp.random.default_rng(1, device=ctx)
    uniform, normal = rng.uniform(2, 4, 50_001, "f4").get(), rng.normal(1, 3, (250, 201), "f4").get()
    assert 2 <= uniform.min() < 2.01 < 3.99 < uniform.max() <= 4 and abs(uniform.mean() - 3) < 0.02
    assert abs(normal.mean() - 1) < 0.06 and abs(normal.std() - 3) < 0.06
    counts = np.bincount(rng.integers(-2, 3, 50_000, endpoint=True).get() + 2)
    assert len(counts) == 6 and abs(counts - 50_000 / 6).max() < 400
    with ctx.queue.record() as graph:
        drawn = rng.normal(0, xb.Placeholder("scale"), 4, "f4")
    graph.launch(values={"scale": 1}, wait_for=[gate := ctx.user_event()])
    gate.fail()
    first, second = (graph.launch(values={"scale": 2}) and drawn.get() for _ in range(2))
    assert not np.isin(first, second).any()
    with pytest.raises(ValueError, match="uint8"):
        rng.integers(0, 257, dtype="u1")


@pytest.mark.every_device
def test_a_seed_gives_the_same_numbers_on_every_device(ctx):
    rng = xp.random.default_rng(7, device=ctx)
    assert rng.integers(1000, size=4).tolist() == [124, 608, 779, 928]
    assert (rng.random(3, "f4").get() * 2**24).tolist() == [16380578, 16009867, 14223507]
