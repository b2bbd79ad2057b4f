"""Arrays among buffers, contexts, graphs and numpy."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xbackend as xb
import xbackend.array as xp
from xbackend.array._devices import state_of

pytestmark = pytest.mark.one_device


def test_an_array_is_taken_as_a_buffer(ctx, up, same):
    x = up(np.zeros((3, 4), "f4"))
    ctx.elementwise("float *x", "x[i] = i")(x[1])
    ctx.queue.fill(x[:, 0], 7)
    xp.asarray(x.buffer[::2, 1:].T)[0, 1] = 5
    same(x, np.array([[7, 0, 0, 0], [7, 1, 2, 3], [7, 5, 0, 0]], "f4"))
    with pytest.raises(xb.ArgumentError, match="copy"):
        ctx.queue.fill(x[::-1], 0)


def test_mistakes_name_both_sides(contexts, selector, up, same):
    x, other = up([1, 2, 3]), contexts(selector, "another")
    y = x.to_device(other)
    assert y.device is other
    same(y, [1, 2, 3])
    for mix in (xp.add, xp.matmul, xp.take, xp.Array.__getitem__, lambda a, b: xp.concat([a, b])):
        with pytest.raises(xb.ArgumentError, match=f"{id(x.device):#x}.*{id(other):#x}"):
            mix(x, y)
    with pytest.raises(ValueError, match=r"\(3,\) and \(2,\)"):
        x + x[:2]


def test_nothing_waits_and_failure_reaches_the_reader(ctx, up):
    x, gate = up([3, 1, 2]), ctx.user_event()
    x.buffer.add_event(gate)
    result = (x[xp.argsort(x)] + x).cumsum().sum()
    gate.fail(KeyError("the cause"))
    with pytest.raises(xb.EventFailed) as failure:
        int(result)
    assert isinstance(failure.value.__cause__, KeyError)
    x[...] = 1
    assert int(x.sum()) == 3


def test_array_code_can_be_recorded(ctx, up):
    x = up([1, 2, 3])
    with ctx.queue.record() as graph:
        assert ctx.queue.is_recording
        x += xb.Placeholder("by")
        total = (x + x).sum()
    assert [graph.launch(values={"by": by}) and int(total) for by in (1, 10)] == [18, 78]


def test_threads_share_arrays_and_plans(up):
    table, order = up(np.arange(50)), up(np.arange(50)[::-1])

    def work(k):
        total = up(np.zeros(50 - k, "i8"))
        for _ in range(20):
            total += table[order][k:] + k
        return int(total.sum())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [20 * sum(range(k, 50)) for k in range(8)]


def test_a_loops_memory_stays_flat(ctx, up):
    """Nothing in the loop waits, so the host runs ahead of the device."""
    x, backwards = up(np.arange(1 << 19)), up(np.arange(1 << 19)[::-1])
    before = ctx.pool.stats()
    for _ in range(100):
        x = x[backwards] + x
    after = ctx.pool.stats()
    assert after.used_bytes + after.idle_bytes - before.used_bytes - before.idle_bytes <= 16 * x.nbytes
    assert int(x[0]) == 0


def test_python_and_numpy_see_values(up):
    x = up([[1, 2], [3, 4]])
    assert (len(x), x.tolist(), [row.tolist() for row in x]) == (2, [[1, 2], [3, 4]], [[1, 2], [3, 4]])
    assert np.asarray(x.T).tolist() == np.from_dlpack(x.T, device="cpu").tolist() == [[1, 3], [2, 4]]
    assert copy.deepcopy(x).tolist() == xp.from_dlpack(x.get(), device=x.device).tolist()
    assert repr(x[0]) == f"Array([1, 2], dtype=int64, device={x.device.device.selector})"
    assert str(up(large := np.arange(4000).reshape(2, -1))) == str(large)
    for refused in (bool, np.sin, hash):
        with pytest.raises(TypeError):
            refused(x)


def test_a_device_without_fp64(contexts, selector):
    state_of(context := contexts(selector, "no fp64")).has_fp64 = False
    info = xp.__array_namespace_info__()
    assert list(info.dtypes(device=context, kind="real floating")) == ["float32"]
    assert info.default_dtypes(device=context)["complex floating"] == xp.complex64
    assert (
        xp.asarray([0.5], device=context).dtype == (xp.asarray([1], device=context) / 2).dtype == xp.float32
    )
    with pytest.raises(xb.Unsupported, match="fp64"):
        xp.zeros(1, dtype=xp.float64, device=context)


def test_arrays_kernels_dont_keep_a_context_open(selector):
    x = xp.asarray([1], device=xb.open(selector))
    context = weakref.ref((x + x).device)
    x.device.queue.finish()
    del x
    gc.collect()
    assert context() is None


def test_it_is_loaded_and_opens_a_device_only_when_used(python, selector):
    script = """
        import sys, xbackend
        assert "xbackend.array" not in sys.modules
        import xbackend.array as xp
        assert not {"pyopencl", "dpctl"} & set(sys.modules)
        print(xp.zeros(1).device.device.selector)
    """
    done = python(script, XBACKEND=selector)
    assert done.stdout.startswith(selector), done.stderr


def test_the_particle_example(python, selector, tmp_path):
    done = python([Path(__file__).parents[2] / "examples/particles.py", "out.png", 6], XBACKEND=selector)
    assert "agree with numpy" in done.stdout, done.stderr
    assert 5000 < int(done.stdout.split()[0]) < 6000
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
