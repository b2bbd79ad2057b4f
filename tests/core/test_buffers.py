import numpy as np
import pytest

import xbackend as xb

TABLE = np.arange(24, dtype="i4").reshape(6, 4)


def test_views_agree_with_numpy(ctx):
    buffer = ctx.to_device(TABLE)
    for view in (
        lambda a: a[1:-2],
        lambda a: a[-2][1:],
        lambda a: a[4:2],
        lambda a: a[2:100].view("u1")[1:],
        lambda a: a.view("i8"),
        lambda a: a.reshape(-1, 3)[2:],
        lambda a: a.reshape((2, 2, 6))[1],
    ):
        got, wanted = view(buffer), view(TABLE)
        assert (got.shape, got.dtype, got.size, got.nbytes) == (
            wanted.shape,
            wanted.dtype,
            wanted.size,
            wanted.nbytes,
        )
        np.testing.assert_array_equal(np.asarray(got), wanted)


def test_arrays_of_every_sort(ctx):
    frozen = np.frombuffer(b"\1\2\3\4", "u2")
    for array in (
        np.float32(2),
        [1, 2],
        TABLE.astype(">i4"),
        np.empty((0, 3)),
        frozen,
        np.ones(2, "M8[s]"),
        [True],
    ):
        np.testing.assert_array_equal(ctx.to_device(array).get(), array)
    empty = ctx.zeros(0, "f4")
    xb.wait_all([ctx.queue.fill(empty, 1), ctx.queue.copy(empty, np.empty(0, "f4"))])
    with ctx.queue.map(empty, "rw") as array:
        assert array.shape == (0,)


def test_mistakes(ctx):
    buffer, queue = ctx.to_device(TABLE), ctx.queue
    for mistake, reason in [
        (lambda: buffer[::-1], "must be positive"),
        (lambda: buffer[6], "can't index"),
        (lambda: buffer[0, 0, 0], "can't index"),
        (lambda: buffer.view("S3"), "whole number"),
        (lambda: buffer.reshape(5, -1), "can't reshape"),
        (lambda: buffer.set(TABLE.astype("u4")), "must be equal"),
        (lambda: buffer.get("soon"), "timeout"),
        (lambda: ctx.empty(2.5, "u1"), "integer"),
        (lambda: ctx.empty(2, object), "can't hold"),
        (lambda: ctx.empty(2, "nonsense"), "not a dtype"),
        (lambda: ctx.to_device([[1], []]), "can't make an array"),
        (lambda: queue.copy(buffer, TABLE.tolist()), "numpy array"),
        (lambda: queue.fill(buffer, 0.5), "not an integer"),
        (lambda: queue.fill(buffer, 2**31), "range"),
        (lambda: queue.fill(TABLE, 0), "must be a Buffer"),
        (lambda: queue.map(buffer, "x"), "mode"),
        (lambda: queue.marker().add_callback(3), "callable"),
        (lambda: ctx.user_event().fail("why"), "exception"),
    ]:
        with pytest.raises(xb.ArgumentError, match=reason):
            mistake()
    np.testing.assert_array_equal(buffer.get(), TABLE)


def test_to_device_of_an_array_that_is_still_on_its_way(ctx):
    gate = ctx.user_event()
    array, _ = ctx.to_device(TABLE).get_async(wait_for=[gate])
    turned = ctx.to_device(array.T)
    gate.complete()
    np.testing.assert_array_equal(turned.get(), TABLE.T)


def test_the_array_of_a_timed_out_set_is_free_again(ctx):
    gate, buffer, array = ctx.user_event(), ctx.empty(24, "i4"), TABLE.copy()
    buffer.add_event(gate)
    with pytest.raises(TimeoutError):
        buffer.set(array, 0)
    array[:] = 0
    gate.complete()
    assert buffer.get().tolist() == list(range(24))


def test_many_reads_behind_slow_writers_share_a_few_queues(ctx, add):
    buffers = [ctx.zeros(1 << 17, "u4") for _ in range(12)]
    for k, buffer in enumerate(buffers):
        add(buffer, buffer, k, queue=ctx.create_queue())
    reads = [buffer.get_async() for buffer in buffers]
    xb.wait_all(event for _, event in reads)
    assert [set(array[::999]) for array, _ in reads] == [{k} for k in range(12)]
    assert len(ctx._engine.driver._side_lanes[False]) <= 5


def test_an_array_that_recovered_from_a_failed_download_is_captured_at_the_call(ctx, monkeypatch):
    (gate := ctx.user_event()).fail()
    array, _ = ctx.to_device(TABLE).get_async(wait_for=[gate])
    array += 1
    monkeypatch.setattr("xbackend._ops.host.HostCopy.work", None)  # it would copy after the call has returned
    np.testing.assert_array_equal(ctx.to_device(array).get(), array)
