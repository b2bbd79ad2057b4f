import itertools
import operator
import runpy
import weakref
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import xbackend as xb
from xbackend.plugin import ForwardingSession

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
        (lambda: buffer[..., 0, ...], "ellipsis"),
        (lambda: buffer[[0, 1]], "use integers"),
        (lambda: buffer[True], "bools"),
        (lambda: buffer[0.5:], "takes integers"),
        (lambda: buffer[:, ::0], "zero"),
        (lambda: buffer[:, ::2].view("u1"), "copy"),
        (lambda: buffer[:, :3].reshape(-1), "copy"),
        (lambda: queue.map(buffer[:, 0], "r"), "copy"),
        (lambda: buffer[:, 0].native(), "copy"),
        (lambda: buffer.item(), "24 elements"),
        (lambda: buffer.get(out=np.empty(24, "f4")), "must be equal"),
        (lambda: buffer.get(out=np.broadcast_to(np.int32(0), 24)), "read-only"),
        (lambda: buffer.get(out=buffer), "numpy array"),
        (lambda: buffer.__setitem__(0, 0.5), "not an integer"),
        (lambda: buffer.__setitem__(0, [0.5] * 4), "astype"),
        (lambda: buffer.__setitem__(0, [2**31] * 4), "astype"),
        (lambda: buffer.__setitem__(0, [1, 2, 3]), "shape"),
        (lambda: buffer.__setitem__(0, buffer[:, 0]), "shape"),
        (lambda: buffer.__setitem__(0, buffer[1].view("f4")), "float32"),
        (lambda: buffer.__setitem__(0, "text"), "text"),
        (lambda: buffer.__setitem__(0, None), "None"),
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
    assert len(ctx._engine.side_streams[False]) <= 5


def test_an_array_that_recovered_from_a_failed_download_is_captured_at_the_call(ctx):
    (gate := ctx.user_event()).fail()
    array = np.zeros(24, "i4")
    ctx.empty(24, "i4").get_async(wait_for=[gate], out=array)
    for value in range(1, 20):  # a copy after the call has returned would race with the next value
        array[:] = value
        buffer = ctx.to_device(array)
        array[:] = -1
        assert (buffer.get() == value).all()


def test_item_and_copy(ctx):
    buffer = ctx.to_device(TABLE)
    column = buffer[:, 1].copy()
    buffer[...] = 0
    assert (column.strides, column.get().tolist()) == ((4,), TABLE[:, 1].tolist())
    assert [column[2].item(), column[2:3].item(), int(column[2]), float(column[2])] == [9] * 4
    assert type(column[2].item()) is int
    assert ctx.to_device(np.array([(1, 2.5)], "u1,f4")).item() == (1, 2.5)
    assert buffer[:0, 1].copy().shape == (0,)


def test_assignment_agrees_with_numpy(ctx):
    buffer, model = ctx.to_device(TABLE), TABLE.copy()
    for index, value in [
        (np.s_[1, 2], lambda a: -1),
        (np.s_[:, np.int64(0)], lambda a: np.int8(7)),
        (np.s_[2], lambda a: [1, 2, 3, 4]),
        (np.s_[3], lambda a: np.array([[5, 6, 7, 8]])),
        (np.s_[::2, 1:], lambda a: range(3)),
        (np.s_[4:], lambda a: TABLE[:2, ::-1].astype(">i2")),
        (np.s_[0, :2], lambda a: np.array(11)),
        (np.s_[1:], lambda a: a[:-1]),
        (np.s_[:2], lambda a: a[5]),
        (np.s_[:, 1:3], lambda a: a[:, 2:3]),
        (np.s_[:, 3], lambda a: a[2, 3]),
        (np.s_[:0], lambda a: a[0]),
    ]:
        buffer[index], model[index] = value(buffer), value(model.copy())
        np.testing.assert_array_equal(buffer.get(), model, str(index))


def test_assignment_captures_its_array_and_does_not_wait(ctx):
    gate, buffer, array = ctx.user_event(), ctx.zeros((6, 4), "i4"), TABLE.copy()
    late, _ = ctx.to_device(TABLE[0] + 50).get_async(wait_for=[gate])
    buffer.add_event(gate)
    buffer[:] = array
    buffer[4:] = late
    array[:] = 0
    gate.complete()
    assert buffer.get().tolist() == [*TABLE[:4].tolist(), *[[50, 51, 52, 53]] * 2]


def test_get_into_an_array_that_a_timeout_leaves_alone(ctx):
    gate, buffer, out = ctx.user_event(), ctx.to_device(TABLE), np.zeros((4, 6), "i4")
    buffer.add_event(gate)
    with pytest.raises(TimeoutError, match="a user event"):
        buffer.get(0, out=out.T)
    gate.complete()
    buffer[0] = 0
    ctx.queue.copy(np.empty_like(out), out).wait()  # it would follow any download
    assert not out.any()
    assert buffer[:, 1].get(out=(row := out[2])) is row
    assert out.tolist() == [[0] * 6, [0] * 6, [0, 5, 9, 13, 17, 21], [0] * 6]


def device_data(ctx):
    """Buffers of every kind of shape, and images, all full of ones."""
    grid, image = ctx.to_device(np.ones((2, 2), "f4")), ctx.to_image(np.ones((2, 2), "f4"))
    new = [ctx.to_device(np.ones(shape, "f4")) for shape in ((), 1, (1, 1), 2, 0)]
    return [*new, grid, grid.T, grid[0, 0], grid[:, 0], image, image[0, 0]]


def test_truth_and_operators_are_refused_for_every_shape_and_operand(ctx):
    binary = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor".split()  # noqa: SIM905
    names = [*binary, *(f"i{name}" for name in binary), "eq", "ne", "lt", "le", "gt", "ge", "contains"]
    operands = 1, 1.0, 1j, True, Fraction(1), np.float32(1), np.True_, np.ones(()), np.ones(2), [1, 1], (1,)
    for data in device_data(ctx):
        with pytest.raises(xb.ArgumentError, match=r"get\(\).*is None"):
            bool(data)
        for name, operand in itertools.product(names, (*operands, data[...])):
            with pytest.raises(TypeError):
                getattr(operator, f"__{name}__")(data, operand)
        for use in lambda x: 1 == x, lambda x: [1] != x, lambda x: x in (0, 1), lambda x: 2 * x, abs:  # noqa: SIM300
            with pytest.raises(TypeError):
                use(data)


def test_numpy_reads_device_data_and_never_pretends_to_write_it(ctx):
    for data in device_data(ctx):
        ones = np.ones(data.shape, "f4")
        np.testing.assert_array_equal(data, ones)
        np.testing.assert_allclose(np.float32(2) * data, np.add(ones, data))
        assert np.sum(data) == data.size and (ones == data).all()
        for write in (
            lambda x: np.multiply(x, 2, out=x),
            lambda x: np.negative(np.ones(x.shape), x),
            lambda x: np.add.at(x, ..., 1),
            lambda x: np.copyto(x, 0),
            lambda x: np.clip(x, 2, 3, out=x),
            lambda x: np.putmask(x, True, 0),
            lambda x: np.nan_to_num(x, copy=False),
        ):
            with pytest.raises(TypeError):
                write(data)


def test_a_test_for_nan_by_self_comparison_is_refused(ctx):
    for data in device_data(ctx):
        for test in lambda x: x != x, lambda x: np.where(x == x, 1, 0), lambda x: np.all(x == x):
            with pytest.raises(TypeError, match="on the device"):
                test(data)
    residual = ctx.to_device(np.float32("nan"))
    with pytest.raises(TypeError, match=r"item\(\)"):
        assert residual == residual


def test_device_data_is_a_key_by_identity(ctx):
    everything = device_data(ctx)
    numbers = {data: number for number, data in enumerate(everything)}
    assert [numbers[data] for data in everything] == list(range(len(everything)))
    weak = weakref.WeakKeyDictionary(numbers)
    for data in everything:
        assert data in [None, data] and data not in (None, object()) and data[...] not in numbers
        assert data.size == 1 or weak[data] == numbers[data]
    assert everything[3] == pytest.approx(np.ones(2))


@pytest.mark.one_device
def test_the_program_that_mypy_checks_runs(ctx):
    assert runpy.run_path(str(Path(__file__).with_name("typed_program.py")))["run"](ctx) == 3


@pytest.mark.backend("opencl")
def test_a_small_array_needs_no_command_where_memory_can_start_with_it(altered):
    writes = []

    class Counting(ForwardingSession):
        def write(self, *args):
            writes.append(args[3].size)
            return self.inner.write(*args)

    class Full(Counting):
        def allocate_from(self, source):
            raise xb.OutOfMemory("full")

    base = np.arange(2000, dtype="u4")
    arrays = [base[:257], base[:514:2], base[:288], base[::-1], base.reshape(40, 50).T, base[7, ...]]
    for wrapper in (Counting, Full):
        ctx = altered(wrapper)
        writes.clear()
        for array in arrays:  # the first three share a block in turn
            own = array.copy(order="K") if array.flags.c_contiguous else array
            buffer = ctx.to_device(own)
            if own is not array:
                own[...] = 0
            assert np.array_equal(buffer.get(), array)
            del buffer
        presets = wrapper is Counting and "allocate_from" in ctx.device.capabilities
        assert writes == ([] if presets else [array.nbytes for array in arrays])
        assert ctx.pool.stats().hits >= 2
