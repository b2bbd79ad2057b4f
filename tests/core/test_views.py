"""Strided views against numpy. `XBACKEND_TEST_OPERATIONS=100000` tries more of them."""

import collections
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import xbackend as xb
from xbackend.plugin import ForwardingSession

ROUNDS = int(os.environ.get("XBACKEND_TEST_OPERATIONS", 2500)) // 50


def random_index(rng, shape, lengths):
    """Selects these lengths, one to each axis."""
    index = []
    for room, length in zip(shape, lengths, strict=True):
        step = rng.integers(1, min((room - 1) // max(length - 1, 1), 3) + 1)
        start = rng.integers(room - (length - 1) * step)
        index.append(slice(start, start + (length - 1) * step + 1, step))
    return tuple(index)


def exercise(ctx, dtype, shape, rounds):
    """Random copies and fills among two buffers and two arrays, in every direction."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)

    def noise(shape):
        return rng.integers(1, 100, (*shape, dtype.itemsize), "u1").view(dtype)[..., 0]

    models = [noise(shape) for _ in range(4)]
    # One starts at an odd byte of its allocation.
    odd = ctx.empty(models[1].nbytes + 1, "u1")[1:].view(dtype).reshape(shape)
    odd.set(models[1])
    reals = [ctx.to_device(models[0]), odd, models[2].copy(), np.asfortranarray(models[3])[::-1]]
    models[3] = models[3][::-1]
    queues = [ctx.queue, ctx.create_queue(out_of_order=True)]
    for _ in range(rounds):
        lengths = [rng.choice([1, room, rng.integers(1, room + 1)]) for room in shape]
        target, source = rng.choice(4, 2, p=[0.4, 0.3, 0.2, 0.1])
        to, origin = random_index(rng, shape, lengths), random_index(rng, shape, lengths)
        queue, turns = queues[rng.integers(2)], [rng.permutation(len(shape)) for _ in range(2)]
        if rng.random() < 0.6:
            turns = [range(len(shape))] * 2
        real, model = (each[target][to].transpose(*turns[0]) for each in (reals, models))
        if target < 2 and rng.random() < 0.2:
            model[...] = value = noise(())[()]
            queue.fill(real, value)
        else:
            queue.copy(real, reals[source][origin].transpose(*turns[1]))
            model[...] = models[source][origin].transpose(*turns[1]).copy().reshape(model.shape)
        if rng.random() < 0.3:
            for queue in queues:
                queue.finish(60)
            assert np.asarray(reals[target]).tobytes() == models[target].tobytes(), (to, origin)
    for queue in queues:
        queue.finish(60)
    assert [np.asarray(real).tobytes() for real in reals] == [model.tobytes() for model in models]


@pytest.mark.one_device
def test_indexing_agrees_with_numpy(ctx):
    array = np.arange(120, dtype="i4").reshape(4, 5, 6)
    buffer = ctx.to_device(array)
    for view in (
        lambda a: a[:, -1],
        lambda a: a[..., 2],
        lambda a: a[1:, ::2, 1::3],
        lambda a: a[None, 1, ..., None, ::4],
        lambda a: a[::2][:, 1:][1, :, 2:],
        lambda a: a[:, 9:, ::2],
        lambda a: a[:: 10**30, -100:100],
        lambda a: a[1, 2, 3, ...],
        lambda a: a[()],
        lambda a: a[:, :, 2:].view("i8"),
        lambda a: a[:, :, ::2].view("f4"),
        lambda a: a[:, 1:3].reshape(2, 2, 3, 4),
        lambda a: a[..., ::2].reshape(-1),
        lambda a: a.T,
        lambda a: a.T.T.reshape(-1),
        lambda a: a.transpose(1, -1, 0)[1:, ::2],
        lambda a: a.transpose([2, 0, 1]).reshape(2, 3, 20),
        lambda a: a.transpose((1, 0, 2)).view("i8"),
        lambda a: a.transpose(None)[3].view("f4"),
        lambda a: a[0, 0].transpose(0),
        lambda a: a[0, 0, 0, ...].T,
        lambda a: a[:, :0].T,
        np.transpose,
        lambda a: np.moveaxis(a, 0, -1),
    ):
        got, wanted = view(buffer), view(array)
        assert (got.shape, got.ndim, got.nbytes) == (wanted.shape, wanted.ndim, wanted.nbytes)
        assert got.itemsize == wanted.itemsize
        long = [axis for axis, length in enumerate(got.shape) if length > 1 and got.size]
        assert [got.strides[axis] for axis in long] == [wanted.strides[axis] for axis in long]
        np.testing.assert_array_equal(got.get(), wanted)


@pytest.mark.one_device_per_backend
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [("u4", (4, 6, 9)), ("u1,u2", (9, 40))] + [("c16", (3, 4, 3, 70)), ("u1", (5000, 48))] * (ROUNDS > 50),
)
def test_every_direction(ctx, dtype, shape):
    exercise(ctx, dtype, shape, ROUNDS)


def test_mistakes_with_a_transpose(ctx):
    grid = ctx.zeros((2, 3), "f4")
    for axes, cause in (
        ((0, 0), "repeated"),
        ((0,), "2 axes"),
        ((0, 2), "out of bounds"),
        ((0.0, 1), "integer"),
    ):
        with pytest.raises(xb.ArgumentError, match=cause):
            grid.transpose(*axes)
    kernel = ctx.program("kernel void k(global float *x) {}")["k"]
    for use in (
        lambda: grid.T.reshape(-1),
        lambda: grid.T.view("u1"),
        lambda: kernel(grid.T, global_size=1),
        lambda: ctx.queue.map(grid.T, "r"),
        grid.T.native,
    ):
        with pytest.raises(xb.ArgumentError, match=r"copy\(\)"):
            use()


def require_cpu(selector):
    if xb.devices(selector)[0].kind != "cpu":
        pytest.skip("a CPU's tile is private memory, of which a GPU would reserve gigabytes")


@pytest.mark.one_device
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_transposes_through_tiles(altered, selector, kind):
    if kind == "cpu":
        require_cpu(selector)
    ctx, rng = altered(kind=kind, max_global_size=1024), np.random.default_rng(0)
    for dtype, shape, axes, step in (
        ("u4", (2, 275, 147), (0, 2, 1), 1),
        ("u1", (70, 41, 3), (1, 0, 2), 2),
        ("u8", (3, 5000), (1, 0), 1),
        ("u2", (9, 38, 15), (0, 2, 1), 2),
        ("u4", (3, 32, 32), (0, 2, 1), 1),
    ):
        array = rng.integers(1, 256, shape, dtype)
        wanted = array[1:, ::step].transpose(axes)
        target = ctx.zeros([length + (axis < 2) for axis, length in enumerate(wanted.shape)], dtype)
        target[1:, 1:] = ctx.to_device(array)[1:, ::step].transpose(axes)
        got = target.get()
        assert np.array_equal(got[1:, 1:], wanted) and not got[0].any() and not got[:, 0].any()


@pytest.mark.one_device
def test_a_cpus_tiles_span_several_short_axes(altered, selector):
    require_cpu(selector)
    ctx, rng = altered(kind="cpu"), np.random.default_rng(0)
    for dtype, shape, axes, step in (
        ("u1", (7, 9, 5, 2, 11, 13, 3), (6, 5, 4, 3, 2, 1, 0), 1),
        ("u8", (2,) * 14, rng.permutation(14), 1),
        ("u2", (9001, 3, 2, 3), (0, 2, 1, 3), 2),
    ):
        array = rng.integers(1, 256, shape, dtype)
        got = ctx.to_device(array)[::step].transpose(axes).copy().get()
        assert np.array_equal(got, array[::step].transpose(axes))


def test_a_transpose_goes_wherever_a_view_does(ctx, other):
    array = np.arange(16, dtype="f4").reshape(4, 4)
    grid, far, image = ctx.to_device(array), other.zeros((4, 4), "f4"), ctx.empty_image((4, 4), "f4")
    with ctx.queue.record() as turn:
        grid[...] = grid.T
    for _ in range(3):
        turn.launch()
    far.T[...] = grid
    image[...] = grid.T
    for got in far, image, ctx.to_image(grid.T), grid.T.copy(), np.from_dlpack(grid.T, device="cpu"):
        np.testing.assert_array_equal(got, array)
    grid.T.set(2 * array)
    grid.T[1:3] = grid.T[0]
    assert grid.T.get()[:, 1].tolist() == [2, 2, 2, 26]


def test_a_row_is_broadcast_to_and_from_an_image(ctx):
    array = np.arange(12, dtype="f4").reshape(3, 4)
    image, grid = ctx.to_image(array), ctx.to_device(array)
    image[1:] = grid[2]
    grid[...] = image[0]
    image[:, 1:] = image[:, :1]
    assert image.get().tolist() == [[0] * 4, [8] * 4, [8] * 4] and (grid.get() == array[0]).all()


def test_a_transpose_fails_and_recovers_by_its_bytes(ctx):
    grid, gate = ctx.zeros((3, 4), "u4"), ctx.user_event()
    event = ctx.queue.fill(grid.T[1:3], 1, wait_for=[gate])
    whole = grid.T.copy()
    assert not event.done()
    gate.fail()
    assert fails(whole) and [fails(grid[:, column]) for column in range(4)] == [False, True, True, False]
    grid[1:].T[...] = 2
    assert [fails(grid[row]) for row in range(3)] == [True, False, False]


def test_a_discrete_gpu(altered):
    ctx = altered(without=["unified_memory", "shared_memory"], kind="gpu")
    exercise(ctx, "u4", (40, 600), ROUNDS)
    array = np.arange(2 * 1100 * 1100, dtype="u4").reshape(1100, -1)  # larger than a chunk of staging
    buffer, out = ctx.zeros(array.shape, "u4"), np.zeros_like(array)
    ctx.queue.copy(buffer[:, 1100:], array[:, ::2])
    ctx.queue.copy(out[:, 1::2], buffer[:, 1100:]).wait()
    assert np.array_equal(out[:, 1::2], array[:, ::2]) and not out[:, ::2].any()


def test_a_device_with_small_launches(altered):
    class NoRects(ForwardingSession):
        rects = None

    exercise(altered(NoRects, max_global_size=100), "u4", (12, 300), ROUNDS // 2)


@pytest.mark.backend("opencl")
def test_a_device_with_no_compiler_still_copies_columns(altered):
    ctx = altered(without=["opencl_c", "spirv", "unified_memory"], kind="gpu")
    buffer = ctx.to_device(np.arange(12, dtype="u1").reshape(3, 4))
    assert buffer[:, 1].get().tolist() == [1, 5, 9]


def test_a_plugin_without_rectangles_sees_one_command_for_a_million_rows(altered):
    calls = collections.Counter()

    class Counting(ForwardingSession):
        rects = None

        def kernel(self, program, name):
            kernel = self.inner.kernel(program, name)
            launch = kernel.launch
            kernel.launch = lambda *args: calls.update(["launch"]) or launch(*args)
            return kernel

        def read(self, *args):
            calls["read"] += 1
            return self.inner.read(*args)

    ctx = altered(Counting)
    array = np.arange(2 << 20, dtype="u4").reshape(-1, 2)
    a, b = ctx.zeros(array.shape, "u4"), ctx.to_device(array)
    ctx.queue.copy(a[:, 0], b[:, 1])
    assert np.array_equal(a[:9, 0].get(), array[:9, 1])
    ctx.program("kernel void k(global uint *x) { x[get_global_id(0)] = 7; }")["k"](
        a, global_size=1, global_offset=1
    )
    assert a[0].get().tolist() == [1, 7]
    assert calls == {"launch": 3, "read": 2}


def test_rows_are_not_listed_while_nothing_fails(ctx):
    a, b, gate = ctx.zeros((1 << 20, 2), "u4"), ctx.zeros((1 << 20, 2), "u4"), ctx.user_event()

    def work(wait_for):
        with ctx.queue.record() as graph:
            ctx.queue.copy(a[:, 0], b[:, 1])
            ctx.queue.copy(b, a)
        ctx.queue.fill(b[:, 1], 5, wait_for=wait_for)
        return graph.launch()

    work([]).wait()
    tracemalloc.start()
    try:
        done = work([gate])
        gate.complete()
        done.wait()
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()
    assert b[-1].get().tolist() == [5, 0]


def fails(buffer):
    try:
        buffer.get(60)
    except xb.EventFailed:
        return True
    return False


def test_a_failure_of_more_rows_than_can_be_listed_spoils_their_gaps_too(ctx):
    (gate := ctx.user_event()).fail()
    buffer = ctx.zeros((1 << 24) + 10, "u1")
    ctx.queue.fill(buffer[2::2], 1, wait_for=[gate])
    assert [fails(buffer[i]) for i in range(4)] == [False, False, True, True]
    buffer[:3] = 0
    assert [fails(buffer[i]) for i in range(4)] == [False, False, False, True]


def test_a_loop_over_columns_keeps_few_records_of_its_failures(ctx):
    buffer, causes = ctx.zeros((3, 60), "u4"), [KeyError(), *(ValueError() for _ in range(19))]
    for column, cause in enumerate([causes[0]] * 20 + causes):
        (gate := ctx.user_event()).fail(cause)
        ctx.queue.fill(buffer[:, column], 1, wait_for=[gate])
    buffer[:, 5] = 2
    buffer[:, 6].clear_error()
    assert [column for column in range(45) if not fails(buffer[:, column])] == [5, 6, 40, 41, 42, 43, 44]
    with pytest.raises(xb.EventFailed) as caught:
        buffer[1, 21].item()
    assert caught.value.__cause__ is causes[1]
    assert max(len(entry or ()) for entry in buffer._region.storage.memory.failures.values()) <= 8


@pytest.mark.parametrize("column", [0, 1])
def test_a_map_that_is_given_up_fails_only_if_its_own_bytes_had(ctx, column):
    buffer, gate = ctx.zeros((3, 4), "u4"), ctx.user_event()
    ctx.queue.fill(buffer[:, column], 1, wait_for=[gate])
    with pytest.raises(TimeoutError), ctx.create_queue().map(buffer[1, 1:], "w", 0):
        pass
    gate.fail()
    assert fails(buffer[1, 1]) == (column == 1)


def test_columns_of_a_host_array_fail_one_by_one(ctx):
    (gate := ctx.user_event()).fail()
    host, source, target = np.zeros((4, 3), "i4"), ctx.to_device(np.arange(4, dtype="i4")), ctx.zeros(4, "i4")
    ctx.queue.copy(host[:, 0], source, wait_for=[gate])
    ctx.queue.copy(host[:, 1], source)
    ctx.queue.copy(target, host[:, 0])
    assert fails(target)
    ctx.queue.copy(target, host[:, 1])
    assert target.get().tolist() == [0, 1, 2, 3]


def test_a_strided_transfer_has_a_profile(selector):
    with xb.open(selector, profiling=True) as ctx:
        buffer, host = ctx.zeros((4, 4), "u4"), np.zeros((4, 4), "u4")
        copies = (host[:, 0], buffer[:, 1]), (buffer[:, 1], host[:, 0]), (buffer[1:, :3], buffer[:3, 1:])
        for target, source in copies:
            (event := ctx.queue.copy(target, source)).wait()
            assert 0 <= event.profile.end_ns - event.profile.start_ns < 60e9


def test_oclgrind_finds_no_access_out_of_bounds(tool):
    command = [tool("oclgrind"), "--data-races", sys.executable, __file__, "opencl:oclgrind"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("seed", range(3))
def test_a_writer_follows_exactly_the_readers_that_it_overlaps(ctx, seed):
    rng, queue, x = np.random.default_rng(seed), ctx.create_queue(out_of_order=True), ctx.zeros(400, "u4")
    ranges = [range(start, start + rng.integers(1, 100)) for start in rng.integers(300, size=150)]
    gates, written = [ctx.user_event() for _ in ranges], rng.integers(100, 300)
    copies = [ctx.empty(len(read), "u4") for read in ranges]
    for read, copy, gate in zip(ranges, copies, gates, strict=True):
        queue.copy(copy, x[read.start : read.stop], wait_for=[gate])
    writer = queue.fill(x[written : written + 1], 1)
    overlapping = [index for index in rng.permutation(len(ranges)) if written in ranges[index]]
    assert len(overlapping) > 16
    for index in overlapping:
        assert writer.status is xb.Status.QUEUED
        gates[index].complete()
        assert not copies[index].get(30).any()
    writer.wait(30)
    assert x.get(30)[written] == 1


if __name__ == "__main__":
    with xb.open(sys.argv[1]) as context:
        exercise(context, "u4", (4, 6, 9), ROUNDS)
