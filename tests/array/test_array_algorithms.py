"""Reductions, sorts, sets and products, against numpy."""

import numpy as np
import pytest

import xbackend.array as xp
from xbackend.array._devices import state_of

pytestmark = pytest.mark.one_device


@pytest.fixture(params=["own kernels", "the other kind's kernels"])
def either(request, contexts, selector):
    """Uploads to a context that has the kernels for CPUs, or those for GPUs. Any device can run both."""
    usual = contexts(selector)
    context = usual if request.param == "own kernels" else contexts(selector, request.param)
    state_of(context).uses_groups = state_of(usual).uses_groups == (context is usual)
    return lambda host: xp.asarray(host, device=context)


@pytest.mark.one_device_per_backend
def test_sums_along_any_axes(either, same, rng):
    for shape in [(), (0, 3), (7,), (3, 40_000), (40_000, 3), (300, 70), (5, 6, 7)]:
        host = rng.integers(-9, 9, shape)
        x = either(host)
        for axis in [None, (), *range(len(shape)), *[(0, 2)] * (len(shape) == 3)]:
            same(x.sum(axis), host.sum(axis), note=f"{shape} {axis}")
            same(
                x.T[..., None][::-1].sum(axis, keepdims=True),
                host.T[..., None][::-1].sum(axis, keepdims=True),
            )


def test_long_sums_are_accurate(up, same):
    host = np.full((1 << 20, 2), 0.1, "f4")
    same(up(host).sum(0), host.sum(0, "f8").astype("f4"), 8)


def test_statistics(up, same, rng):
    host = rng.integers(0, 9, (6, 50)).astype("f4") + 1000
    same(up(host).var(0, ddof=1), host.var(0, "f8", ddof=1).astype("f4"), 16)
    host[2, [7, 9]] = np.nan
    for name, axis in [("max", 1), ("argmax", 1), ("argmax", None), ("argmin", 0)]:
        same(getattr(up(host), name)(axis), getattr(host, name)(axis), note=name)
    same(up(host > 1000).all(0), (host > 1000).all(0))
    same(up([1j, 2, 1j]).prod(), np.complex128(-2))
    with pytest.raises(ValueError, match="no maximum"):
        up(host[:0]).max(0)


def test_cumulative_sums(up, same, rng):
    host = rng.integers(-9, 9, (300, 301))
    same(up(host).cumsum(), host.cumsum())
    same(xp.diff(up(host), 2, 0), np.diff(host, 2, 0))
    same(
        xp.cumulative_sum(up(host), axis=0, include_initial=True),
        np.cumulative_sum(host, axis=0, include_initial=True),
    )


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_sorting_is_stable(either, same, rng, dtype):
    for shape, axis in [((0,), 0), ((9, 40), 0), ((3, 4100), 1), ((70_001,), 0)]:
        host = rng.choice(rng.integers(0, 256, 8000, "u1").view(dtype), shape)
        if dtype == "f4":
            host[np.isnan(host)] = np.nan
            host.flat[::7], host.flat[::11], host.flat[::13] = 0.0, -0.0, -np.inf
        x = either(host)
        same(xp.sort(x, axis=axis), np.sort(host, axis))
        same(xp.argsort(x, axis=axis), np.argsort(host, axis, kind="stable"))
        backwards = np.flip(np.argsort(np.flip(host, axis), axis, kind="stable"), axis)
        same(xp.argsort(x, axis=axis, descending=True), shape[axis] - 1 - backwards)


def test_searching_and_sets(up, same, rng):
    host, wanted = rng.integers(0, 40, (30, 50)), np.arange(-2, 45)
    for ours, numpys in zip(xp.unique_all(up(host)), np.unique_all(host), strict=True):
        same(ours, numpys)
    same(xp.isin(up(wanted), up(host[0]), invert=True), np.isin(wanted, host[0], invert=True))
    same(xp.isin(up([2**63 - 1, -1, 5]), up([2**63, 2**64 - 1, 5], "u8")), [False, False, True])
    table = np.sort(host[0])
    same(xp.searchsorted(up(table), up(wanted), side="right"), np.searchsorted(table, wanted, "right"))


@pytest.mark.one_device_per_backend
def test_matrix_products(either, same, rng):
    for first, second in [
        ((130, 19), (19, 140)),
        ((2, 1, 33, 8), (3, 8, 35)),
        ((4, 3, 2), (2, 3)),
        ((5,), (2, 5, 3)),
        ((40, 9), (9,)),
        ((2, 500), (500, 2)),
        ((3, 0), (0, 2)),
    ]:
        a, b = (rng.integers(-4, 5, shape).astype("f4") for shape in (first, second))
        same(either(a) @ either(b), a @ b, note=f"{first} {second}")


def test_other_products(up, same, rng):
    a, b = (rng.integers(-4, 5, shape).astype("f4") for shape in ((3, 4, 5), (4, 3, 6)))
    same(xp.tensordot(up(a), up(b), axes=([1, 0], [0, 1])), np.tensordot(a, b, ([1, 0], [0, 1])))
    same(xp.vecdot(up([1j, 2]), up([3j, 1j])), np.vecdot([1j, 2], [3j, 1j]))
    with pytest.raises(ValueError, match=r"\(3, 4, 5\) and \(4, 3, 6\)"):
        up(a) @ up(b)
