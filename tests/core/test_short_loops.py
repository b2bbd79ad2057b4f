"""The library's own kernels, on a device that says that it cuts a work-item's loops short."""

import numpy as np
import pytest

import xbackend as xb
import xbackend.array as xp

pytestmark = pytest.mark.one_device
LIMIT = 4096
MOST = (LIMIT // 4) ** 2


@pytest.fixture
def short(altered):
    return altered(kind="cpu", max_loop_iterations=LIMIT)


@pytest.mark.parametrize("n", [LIMIT + 1, MOST])
def test_no_work_item_takes_more_indices_than_its_loops_allow(short, n):
    preamble = "uint note(global uint *who, long i) { who[i] = get_global_id(0); return 1; }"
    who = short.empty(n, "u4")
    reduction = short.reduction("uint *who", "note(who, i)", "a + b", 0, "u4", preamble)
    scan = short.scan("uint *who", "1", "a + b", 0, "u4", "note(who, i)", preamble=preamble)
    for primitive in (reduction, scan):
        who[...] = 0
        assert primitive(who, global_size=n).get() == n
        shares = np.bincount(who.get())
        assert shares.max() + len(shares) <= LIMIT // 2


def test_more_indices_than_short_loops_reach_are_refused(short):
    with pytest.raises(xb.Unsupported, match=f"at most {MOST} indices .* cuts long loops short"):
        short.reduction("", "1", "a + b", 0, "u4")(global_size=MOST + 1)


def test_sorts_products_and_transposes_in_small_pieces_agree_with_numpy(short):
    host = np.random.default_rng(0).integers(0, 100, (70, 301), dtype="i4")
    x = xp.asarray(host, device=short)
    np.testing.assert_array_equal(xp.sort(x, axis=None).get(), np.sort(host, axis=None))
    np.testing.assert_array_equal((x @ x.T).get(), host @ host.T)
    np.testing.assert_array_equal(((x > 93) @ (x.T > 93)).get(), (host > 93) @ (host.T > 93))
    np.testing.assert_array_equal(short.to_device(host).T.copy().get(), host.T)
