"""The tests of arrays share one context for each device, because compiling is most of their time."""

import contextlib

import numpy as np
import pytest

import xbackend as xb
import xbackend.array as xp


@pytest.fixture(scope="package")
def contexts():
    with contextlib.ExitStack() as stack:
        opened = {}

        def context(selector, purpose=""):
            if (selector, purpose) not in opened:
                opened[selector, purpose] = stack.enter_context(xb.open(selector))
            return opened[selector, purpose]

        yield context


@pytest.fixture
def ctx(contexts, selector):
    return contexts(selector)


@pytest.fixture
def up(ctx):
    return lambda host, dtype=None: xp.asarray(host, dtype=dtype, device=ctx)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def same():
    """`same(ours, numpys)` compares shape, dtype and values. Floats may differ by `ulps`."""

    def compare(ours, wanted, ulps=0, note=""):
        assert isinstance(ours, xp.Array)
        got, wanted = ours.get(), np.asarray(wanted)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), note
        if ulps and wanted.dtype.kind in "fc":
            info = np.finfo(wanted.dtype)
            np.testing.assert_allclose(got, wanted, rtol=ulps * info.eps, atol=info.tiny, err_msg=note)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=note)

    return compare
