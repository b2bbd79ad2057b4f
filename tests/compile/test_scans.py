"""`Context.scan`: its types, its sizes, working in place, and its errors. The library checks do the rest."""

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

MANY = 200_003  # several groups on every device
# The composition of maps x -> p * x + q, which doesn't commute.
COMPOSE = "(uint2)(a.x * b.x, a.y * b.x + b.y)"


def integers(n, seed=0):
    return np.random.default_rng(seed).integers(0, 100, n, "u4")


def running(ctx):
    return ctx.scan("const uint *x, uint *y", "x[i]", "a + b", 0, "u4", "y[i] = item", name="running")


def test_each_size_keeps_the_order(laid_out):
    params, store = "const uint *x, uint *y, uint *z", "y[i] = item.y; z[i] = before.y"
    horner = laid_out.scan(params, "(uint2)(3, x[i])", COMPOSE, (1, 0), "uint2", store)
    data = integers(MANY)
    powers, inverses = (np.cumprod(np.full(MANY, k, "u4"), dtype="u4") for k in (3, pow(3, -1, 2**32)))
    wanted = np.append(np.uint32(0), powers * np.cumsum(data * inverses, dtype="u4"))
    x, layout = laid_out.to_device(data), horner._reducer
    edges = [1, 128, 256, 1920, layout._stretch, 2 * layout._stretch, MANY - 1]
    for n in {edge + step for edge in edges for step in (-1, 0, 1)}:
        y, z = laid_out.zeros(MANY, "u4"), laid_out.zeros(MANY, "u4")
        assert horner(x[:n], y, z).get().tolist() == [pow(3, n, 2**32), wanted[n]], n
        np.testing.assert_array_equal(y.get(), np.pad(wanted[1 : n + 1], (0, MANY - n)))
        np.testing.assert_array_equal(z.get(), np.pad(wanted[:n], (0, MANY - n)))


def test_segments(laid_out):
    params, store = "const uint *key, uint *x, uint *z", "x[i] = item; z[i] = before"
    sums = laid_out.scan(params, "x[i]", "a + b", 0, "u4", store, "key[i] != key[i - 1]")
    data = integers(MANY)
    for keys in np.cumsum(data > 90), np.arange(MANY) // 65_536, np.arange(MANY) // 1920, np.zeros(MANY):
        x, z = laid_out.to_device(data), laid_out.empty(MANY, "u4")
        total = sums(laid_out.to_device(keys.astype("u4")), x, z)
        before = np.cumsum(data) - data
        wanted = before - before[np.searchsorted(keys, keys)]
        np.testing.assert_array_equal(z.get(), wanted)
        np.testing.assert_array_equal(x.get(), wanted + data)
        assert total.item() == wanted[-1] + data[-1]


def test_a_large_struct(laid_out):
    preamble = """typedef struct { int count[100]; } bins;
        bins one(int k) { bins made = {{0}}; made.count[k] = 1; return made; }
        bins add(bins a, bins b) { for (int k = 0; k < 100; k++) a.count[k] += b.count[k]; return a; }"""
    store = "rank[i] = before.count[x[i]]"
    ranks = laid_out.scan(
        "const uint *x, int *rank", "one(x[i])", "add(a, b)", 0, "bins", store, None, preamble
    )
    data, rank = integers(70_000), laid_out.empty(70_000, "i4")
    counts = ranks(laid_out.to_device(data), rank).get()["count"]
    np.testing.assert_array_equal(counts, np.bincount(data))
    places = (np.cumsum(counts) - counts)[data] + rank.get()
    np.testing.assert_array_equal(np.argsort(places), np.argsort(data, kind="stable"))


def test_a_running_sum_of_floats_stays_accurate_and_ends_in_its_total(laid_out):
    y = laid_out.empty(1 << 22, "f4")
    total = laid_out.scan("float *y", "0.1f", "a + b", 0, "f4", "y[i] = item")(y)
    np.testing.assert_allclose(y.get(), np.arange(1, y.size + 1) * float(np.float32(0.1)), rtol=1e-5)
    assert total.item() == y[-1].item()


@pytest.mark.one_device
def test_overlapping_arguments_are_read_as_they_were(ctx):
    data, scan = integers(MANY), running(ctx)
    for read, written in np.s_[:, :], np.s_[:-1, 1:], np.s_[1:, :-1], np.s_[1::2, 1::2]:
        x, wanted = ctx.to_device(data), data.copy()
        wanted[written] = np.cumsum(data[read])
        assert scan(x[read], x[written]).item() == data[read].sum()
        np.testing.assert_array_equal(x.get(), wanted)
    x, y = ctx.to_device(data), ctx.empty(MANY, "u4")
    assert scan(x, y, out=x[MANY // 2]).item() == y[-1].item() == data.sum()


def test_a_map_may_read_neighbours_that_the_store_overwrites(one):
    data = integers(MANY) // 50
    x = one.to_device(data)
    one.scan("uint *x", "i && x[i] != x[i - 1]", "a + b", 0, "u4", "x[i] = item")(x[1:])
    np.testing.assert_array_equal(x.get()[2:], np.cumsum(data[2:] != data[1:-1]))


def test_compaction_in_place(one):
    data, keep = integers(MANY), ("x[i] > 9", "a + b", 0, "i4")
    x = one.to_device(data)
    kept = one.scan("const uint *x, uint *y", *keep, "if (item != before) y[before] = x[i]")(x, x).item()
    np.testing.assert_array_equal(x.get()[:kept], data[data > 9])
    with pytest.raises(xb.ArgumentError, match="store reads 'x' where another index may have written"):
        one.scan("uint *x", *keep, "if (item != before) x[before] = x[i]")


@pytest.mark.shared_context(False)
def test_working_in_place_takes_next_to_no_memory(one):
    x, scan = one.zeros(1 << 22, "u4"), running(one)
    x.get()
    before = one.pool.stats()
    scan(x, x).get()
    after = one.pool.stats()
    assert after.used_bytes + after.idle_bytes - before.used_bytes - before.idle_bytes < x.nbytes / 100


def test_more_indices_than_an_int_holds(one):
    n, seen = 2**31 + 70_001, one.zeros(1, "i8")
    count = one.scan("long *seen, long at", "1", "a + b", 0, "i8", "if (i == at) *seen = before")
    assert (count(seen, n - 2, global_size=n).item(), seen.item()) == (n, n - 2)


def test_the_event_has_a_profile(ctx):
    x, queue, gate = ctx.to_device(integers(MANY)), ctx.create_queue(profiling=True), ctx.user_event()
    total, event = running(ctx).enqueue(x, x, queue=queue, wait_for=[gate])
    assert not event.done()
    gate.complete()
    event.wait()
    assert event.profile.end_ns > event.profile.start_ns and total.item() == integers(MANY).sum()


def test_mistakes_enqueue_nothing(one, opencl):
    scan, x, y = running(one), one.to_device(integers(8)), one.zeros(8, "u4")
    assert repr(scan) == "<Scan running(x, y)>" and scan is running(one)
    with xb.open(opencl) as other:
        for arguments, words in [
            ((x, y[:7]), "8 indices, but 'y' has only 7 elements"),
            ((x, y.view("u8")), "parameter 'y'.*uint64"),
            ((x, other.zeros(8, "u4")), "parameter 'y'.*another context"),
            ((x, 3), "parameter 'y'.*takes a Buffer"),
        ]:
            with pytest.raises(xb.ArgumentError, match=f"'running'.*{words}"):
                scan(*arguments)
    good = {"params": "uint *x, uint *y", "map": "x[i]", "reduce": "a + b", "neutral": 0, "dtype": "u4"}
    for change, error, words in [
        ({"store": "y[i] = (uint2)(item, 1)"}, xb.BuildError, r"(?s)<store>:1:.*y\[i\] = \(uint2\)"),
        ({"store": "y[i] = item", "segment": "x[i] == oops"}, xb.BuildError, r"<segment>:1:9.*oops"),
        (
            {"store": "y[i] = item", "map": "x[i]++"},
            xb.ArgumentError,
            "map twice, so that can't write to 'x'",
        ),
        ({"store": None}, xb.ArgumentError, "takes store as OpenCL C"),
        ({"store": "", "segment": " "}, xb.ArgumentError, "an expression as its segment"),
    ]:
        with pytest.raises(error, match=words):
            one.scan(**good | change)(x, y)
    assert not y.get().any()
