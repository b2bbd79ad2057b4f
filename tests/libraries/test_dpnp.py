import gc

import numpy as np
import pytest

import xbackend as xb

sycl_only = pytest.mark.backend("sycl")
SIZE = 1 << 14


@pytest.fixture
def dpnp():
    xb.devices("sycl")  # before dpctl looks for drivers
    import dpnp

    return dpnp


@pytest.fixture
def step(ctx):
    """Slow, so that work that is not ordered after it sees the old value."""
    return ctx.elementwise("uint *x", "for (volatile int n = 0; n < 2000; n++); x[i] = x[i] * 3 + 1;")


def address(array):
    described = array.__sycl_usm_array_interface__
    return described["data"][0] + described["offset"] * array.dtype.itemsize


def shared(dpnp, buffer):
    """`dpnp.asarray` would copy it."""
    return dpnp.asarray(dpnp.tensor.asarray(buffer))


def values(array):
    return set((array.get() if isinstance(array, xb.Buffer) else array.asnumpy()).ravel().tolist())


@sycl_only
def test_the_manual(manual):
    manual("dpnp")


@sycl_only
@pytest.mark.parametrize("usm_type", ["device", "shared", "host"])
def test_nothing_is_copied(ctx, dpnp, usm_type):
    array = dpnp.arange(12, dtype="f4", usm_type=usm_type).reshape(3, 4)
    x = ctx.from_dlpack(array[1:], copy=False)
    back = dpnp.from_dlpack(x[:, 1::2], copy=False)
    assert address(x) == address(array) + 16 == address(back) - 4
    assert back.asnumpy().tolist() == [[5, 7], [9, 11]]
    assert (
        address(dpnp.from_dlpack(x, copy=True))
        != address(x)
        != address(ctx.from_dlpack(array[1:], copy=True))
    )


def test_any_layout_on_any_backend(ctx, dpnp):
    array = dpnp.arange(12, dtype="i2").reshape(3, 4)
    for view in (array, array.T, array[::-1, 1], array[1, 1:2], array[:0]):
        x = ctx.from_dlpack(view)
        np.testing.assert_array_equal(x.get(), view.asnumpy(), strict=True)
        if view.size or ctx.device.backend == "sycl":  # dpnp takes no empty array from the host
            back = dpnp.from_dlpack(x, device="cpu")
            np.testing.assert_array_equal(back.asnumpy(), view.asnumpy(), strict=True)


@sycl_only
def test_order_follows_dlpack_both_ways(ctx, dpnp, step):
    array, wanted = dpnp.zeros(SIZE, dtype="u4"), 0
    for _ in range(10):
        for _ in range(20):
            array += 1
        step(x := ctx.from_dlpack(array))
        array = dpnp.from_dlpack(x)
        array *= 2
        wanted = ((wanted + 20) * 3 + 1) * 2 % (1 << 32)
        assert values(x) == {wanted}


@sycl_only
def test_an_array_on_a_queue_of_its_own_is_ready(ctx, dpnp):
    import dpctl

    array = dpnp.zeros(1 << 22, dtype="u4", sycl_queue=dpctl.SyclQueue("cpu"))
    for _ in range(30):
        array += 1
    assert values(ctx.from_dlpack(array)[-64:]) == {30}


@sycl_only
def test_a_stream_is_ordered_after_the_buffers_commands(ctx, dpnp, step):
    import dpctl

    class OnQueue:
        def __dlpack__(self, **options):
            return x.__dlpack__(stream=queue, **options)

        def __dlpack_device__(self):
            return x.__dlpack_device__()

    x, queue = ctx.zeros(SIZE, "u4"), dpctl.SyclQueue("cpu")
    for wanted in (1, 4, 13):
        step(x)
        memory = dpnp.from_dlpack(OnQueue()).get_array().usm_data
        queue.memcpy(seen := np.empty(SIZE, "u4"), memory, seen.nbytes)
        assert set(seen) == {wanted}


@sycl_only
@pytest.mark.parametrize("out_of_order", [False, True])
def test_native_memory_carries_its_queue(ctx, dpnp, step, out_of_order):
    matrix, queue, wanted = ctx.zeros((3, SIZE + 1), "u4"), ctx.create_queue(out_of_order=out_of_order), 0
    for _ in range(20):
        step(row := matrix[1])
        array = dpnp.ndarray(row.shape, row.dtype, buffer=row.native(queue=queue))
        array += 5
        wanted = (wanted * 3 + 6) % (1 << 32)
        assert values(row) == {wanted}
    assert array.sycl_queue == queue.native() and values(matrix[2]) == {0}


@sycl_only
@pytest.mark.parametrize("way", ["protocol", "native"])
def test_dpnp_may_write_to_a_buffer(ctx, dpnp, step, way):
    step(x := ctx.zeros(SIZE, "u4"))
    array = shared(dpnp, x) if way == "protocol" else dpnp.asarray(x.native()).view("u4")
    for _ in range(20):
        array += 1
    assert values(x) == {21} and values(array + dpnp.ones(SIZE, dtype="u4")) == {22}


@sycl_only
def test_a_read_only_array_is_not_written(ctx, dpnp, step):
    import dpctl.memory

    array = dpnp.ones(8, dtype="u4")
    array.flags.writable = False
    for x in (
        ctx.wrap(array),
        ctx.from_dlpack(array),
        ctx.wrap(dpctl.memory.as_usm_memory(array), dtype="u4"),
    ):
        for write in (step, lambda x: ctx.queue.fill(x[2:], 0), lambda x: x.set(np.zeros(8, "u4"))):
            with pytest.raises(xb.ArgumentError, match="read-only"):
                write(x)
        assert not shared(dpnp, x).flags.writable and not dpnp.from_dlpack(x).flags.writable
        assert values(x) == {1}


@sycl_only
@pytest.mark.parametrize("take", ["wrap", "from_dlpack"])
@pytest.mark.parametrize("give", ["protocol", "from_dlpack"])
def test_the_last_holder_keeps_the_memory(selector, dpnp, take, give):
    with xb.open(selector) as ctx:
        x = getattr(ctx, take)(dpnp.full(1 << 22, 7, dtype="u4"))
        array = shared(dpnp, x) if give == "protocol" else dpnp.from_dlpack(x)
        x.free()
    del x, ctx
    dpnp.zeros(1).sycl_queue.wait()
    gc.collect()
    dpnp.zeros(1 << 22, dtype="u4").sycl_queue.wait()
    assert int(array.sum()) == 7 << 22


@sycl_only
def test_our_threads_dont_deadlock_dpnps_host_tasks(selector, python):
    """On an in-order queue they hold back what follows, and a callback has a thread of ours wait for it."""
    script = """
        import faulthandler, xbackend as xb
        faulthandler.dump_traceback_later(40, exit=True)
        ctx = xb.open()
        import dpnp
        x, queue = ctx.zeros(64, "u4"), ctx.create_queue()
        add = ctx.elementwise("uint *x", "for (volatile int n = 0; n < 9000; n++); x[i] += 1;")
        array = dpnp.ndarray(x.shape, x.dtype, buffer=x.native(queue=ctx.queue))
        for _ in range(300):
            add(x, queue=queue).add_callback(bool)
            x.native(queue=ctx.queue)
            array += 1
            array += 1
        print(set(x.get().tolist()))
    """
    done = python(script, XBACKEND=selector)
    assert done.stdout == "{900}\n", done.stderr


@sycl_only
@pytest.mark.parametrize("queue", ["default", "ours"])
def test_dpnp_takes_turns_with_commands_that_need_the_host(selector, python, queue):
    """A gate would deadlock here: while dpnp waits behind its host tasks, the runtime takes no command."""
    script = f"""
        import faulthandler, numpy as np, xbackend as xb
        faulthandler.dump_traceback_later(40, exit=True)
        ctx = xb.open()
        import dpnp
        x, add = ctx.zeros(64, "u4"), ctx.elementwise("uint *x", "x[i] += 1;")
        if {queue == "default"}:
            array = dpnp.from_dlpack(x)
        else:
            array = dpnp.ndarray(x.shape, x.dtype, buffer=x.native(queue=ctx.queue))

        def double(queue, memory):
            theirs = dpnp.ndarray(x.shape, x.dtype, buffer=memory)
            theirs += theirs

        one = dpnp.ones_like(array)
        for k in range(20):
            ctx.queue.copy(x, np.full(128, k, "u4")[::2])
            array += one
            add(x)
            array += array
            ctx.queue.run_native(double, writes=[x])
            array += one
            assert set(array.asnumpy()) == {{4 * k + 9}}
    """
    done = python(script, XBACKEND=selector)
    assert done.returncode == 0, done.stderr


@sycl_only
def test_a_user_event_is_refused_on_a_queue_that_dpnp_shares(ctx, dpnp, step):
    x, gate = ctx.zeros(SIZE, "u4"), ctx.user_event()
    array = dpnp.ndarray(x.shape, x.dtype, buffer=x.native(queue=ctx.queue))
    with pytest.raises(xb.StateError, match=r"would wait for a user event.*dpnp's host tasks"):
        step(x, wait_for=[gate])
    array += 1
    step(x, queue=ctx.create_queue(), wait_for=[gate])
    gate.complete()
    assert values(x) == {4}


@sycl_only
def test_a_held_native_function_may_wait_in_dpnp(ctx, dpnp, step):
    x, gate, sums = ctx.zeros((3, SIZE), "u4"), ctx.user_event(), []

    def accumulate(queue, memory):
        array = dpnp.ndarray(SIZE, "u4", buffer=memory)
        array += array + 1
        sums.append(int(array.sum()))

    step(x, wait_for=[gate])
    for row in range(3):
        ctx.create_queue().run_native(accumulate, writes=[x[row]])
    step(x)
    gate.complete()
    assert (values(x), sums) == ({10}, [3 * SIZE] * 3)


@sycl_only
def test_the_manuals_way_round_the_deadlock_in_dpnps_fft(selector, python):
    script = """
        import faulthandler, xbackend as xb
        faulthandler.dump_traceback_later(40, exit=True)
        ctx = xb.open()
        import dpnp

        def fft(queue, source, target):
            x, y = (dpnp.ndarray(1000, "c8", buffer=each) for each in (source, target))
            copy = x.copy(); queue.wait(); y[...] = dpnp.fft.fft(copy)

        x, y = ctx.empty(1000, "c8"), ctx.empty(1000, "c8")
        for k in range(1, 9):
            ctx.queue.fill(x, k)
            ctx.queue.run_native(fft, [x], [y])
        print(round(y.get()[0].real), round(float(dpnp.fft.fft(dpnp.from_dlpack(y))[0].real)))
    """
    done = python(script, XBACKEND=selector)
    assert done.stdout == "8000 8000\n", done.stderr
