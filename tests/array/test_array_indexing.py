"""Subscripts and rearrangements, against numpy."""

import numpy as np
import pytest

import xbackend as xb
import xbackend.array as xp

pytestmark = pytest.mark.one_device

HOST = np.arange(3 * 4 * 5).reshape(3, 4, 5)


def random_key(rng, with_arrays):
    key = []
    for n in HOST.shape:
        ends = [None if rng.random() < 0.5 else int(rng.integers(-n - 1, n + 2)) for _ in range(2)]
        choices = [int(rng.integers(-n, n)), slice(*ends, int(rng.choice([1, 1, 2, -1, -2]))), slice(None)]
        choices += [rng.permutation(n)[:2] - n * rng.integers(2)] * 2 * with_arrays
        key += [None] * (rng.random() < 0.15) + [choices[rng.integers(len(choices))]]
    cut = rng.integers(len(key) + 3)
    return tuple(key if cut >= len(key) else [*key[:cut], ..., *key[cut + 1 :]])


@pytest.mark.parametrize("with_arrays", [False, True])
def test_random_subscripts(up, same, rng, with_arrays):
    for turn in range(150):
        key, host, x = random_key(rng, with_arrays), HOST.copy(), up(HOST)
        ours = tuple(up(item) if isinstance(item, np.ndarray) and turn % 2 else item for item in key)
        same(x[ours], host[key], note=str(key))
        if turn % 3 == 0:
            value = rng.integers(-99, 0, host[key].shape)
            host[key], x[ours] = value, up(value)
            same(x, host, note=str(key))


def test_masks(up, same):
    host, x = HOST.copy(), up(HOST)
    for mask in (HOST % 3 == 0, HOST[:, :, 0] > 20, HOST[:, 0, 0] != 20, HOST < 0, np.array(True)):
        same(x[up(mask)], host[mask])
        host[mask] += 1
        x[up(mask)] += 1
        host[mask], x[up(mask)] = -5, -5
        same(x, host)
    same(x[1, [True, False, True, False], ::-1], host[1, [True, False, True, False], ::-1])
    same(xp.where(up(HOST[0, 0] > 2))[0], [3, 4])
    large = np.arange(70_000)
    same(up(large)[up(large % 3 == 1)], large[1::3])
    for ours, wanted in zip(xp.nonzero(up(HOST % 7 == 0)), np.nonzero(HOST % 7 == 0), strict=True):
        same(ours, wanted)
    with pytest.raises(IndexError, match=r"\(4,\).*\(3,\)"):
        x[up([True] * 4)]


def test_a_scatter_may_read_its_target(up, same, rng):
    order = rng.permutation(5000)
    x, host = up(order), order.copy()
    x[x], host[order] = x[::-1], order[::-1]
    same(x, host)


@pytest.mark.one_device_per_backend
def test_an_index_out_of_bounds_fails_what_depends_on_it(ctx, up, same):
    whole = up(np.arange(12))
    x = whole[4:8]
    for key in (4, -5, [0, 4], (0, 0), 1.0, up([1.0])):
        with pytest.raises(IndexError):
            x[key]
    taken = x[up([0, 4])]
    for result in (taken, taken + taken, taken):
        with pytest.raises(IndexError, match="axis 0, whose length is 4"):
            result.get()
    with pytest.raises(xb.EventFailed):
        taken.buffer.get()
    assert "out of bounds" in repr(taken)
    same(x[up([-4, 3])], [4, 7])

    x[up([1, -5])] = up([50, 60])
    with pytest.raises(IndexError, match="out of bounds"):
        x.get()
    whole.buffer.clear_error()
    same(whole, [0, 1, 2, 3, 4, 50, 6, 7, 8, 9, 10, 11])


def test_indices_that_have_passed_are_checked_again_when_anything_changes(ctx, up, same):
    x, indices = up([10, 20, 30]), up([0, 2])
    with ctx.queue.record() as graph:
        indices += 1

    def passes():
        indices[...] = [0, 2]
        for _ in range(3):
            same(x[indices], [10, 30])

    def fails(array):
        for _ in range(2):
            with pytest.raises(IndexError):
                array[indices].get()

    for change in (graph.launch, lambda: indices[1:].fill(3), lambda: indices.buffer.set(np.array([0, 3]))):
        passes()
        change()
        fails(x)
    passes()
    fails(x[:2])
    with ctx.queue.record() as taking:
        taken = x[indices]
    graph.launch()
    taking.launch()
    with pytest.raises(IndexError):
        taken.get()


def test_a_placeholder_can_be_assigned_through_any_subscript(ctx, up, same):
    x, indices = up([1, 2, 3, 4, 5, 6]), up([1])
    with ctx.queue.record() as graph:
        x[x > 5] = x[indices] = x[3:1:-1] = xb.Placeholder("value")
    graph.launch(values={"value": 9})
    same(x, [1, 9, 9, 9, 5, 9])


def test_a_failed_selection_raises_the_index_error(up):
    taken = up([1, 2])[up([2])]
    with pytest.raises(IndexError):
        taken[taken > 0]


def test_ravel_copies_a_view_with_gaps(up, same):
    x = up(HOST[0, 0])
    x[::2].ravel().fill(-1)
    same(x, HOST[0, 0])


def test_each_replay_checks_its_indices(ctx, up, same):
    x, indices = up([10, 20, 30]), up([0, 1])
    with ctx.queue.record() as graph:
        taken = xp.sort(xp.concat([x[indices][::-1], x[:1]]).cumsum())
    indices[1] = 3
    graph.launch()
    with pytest.raises(IndexError):
        taken.get()
    indices[1] = 2
    graph.launch()
    same(taken, [30, 40, 50])


@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: m.reshape(x[:, ::2], (6, 5)),
        lambda m, x: m.reshape(x.T, (-1, 2)),
        lambda m, x: m.reshape(x[::-1, :, ::2], (3, 2, 2, 3)),
        lambda m, x: m.concat([x, x[:, :1], x[:, :0]], axis=1),
        lambda m, x: m.concat([x, x.T], axis=None),
        lambda m, x: m.stack([x[0], x[2]], axis=-1),
        lambda m, x: m.unstack(x, axis=1)[2],
        lambda m, x: m.moveaxis(x, (0, 1), (-1, 0)),
        lambda m, x: m.squeeze(m.expand_dims(x, (0, -1)), 0),
        lambda m, x: m.flip(x, axis=(0, 2)),
        lambda m, x: m.roll(x, (1, -7), axis=(0, 2)),
        lambda m, x: m.roll(x, 7),
        lambda m, x: m.tile(x[0, :2], (2, 1, 3)),
        lambda m, x: m.repeat(x, 2, axis=1),
        lambda m, x: m.repeat(x, x[0, 0, :3], axis=0),
        lambda m, x: m.take(x, x[0, 0, ::2], axis=2),
        lambda m, x: m.take_along_axis(x[0], x[0, :, :2] % 5, axis=1),
        lambda m, x: m.diff(x, axis=1, n=2, prepend=x[:, :1]),
    ],
)
def test_rearranging(up, same, call):
    same(call(xp, up(HOST)), call(np, HOST))
