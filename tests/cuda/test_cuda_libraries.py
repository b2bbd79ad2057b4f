"""Arrays of torch, CuPy and JAX on a GPU."""

import contextlib
import gc
import importlib
import importlib.util
import re
import threading
import types
from pathlib import Path

import numpy as np
import pytest

import xbackend as xb
import xbackend.array as xp

pytestmark = [pytest.mark.backend("cuda"), pytest.mark.shared_context, pytest.mark.filterwarnings("default")]

ROOT = Path(__file__).parents[2]
N = 1000


@pytest.fixture
def load(selector, lacking, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return lambda name: importlib.import_module(name) if importlib.util.find_spec(name) else lacking(name)


@pytest.fixture(params=["torch", "cupy"])
def library(request, load):
    module = load(request.param)
    if request.param == "cupy":
        return types.SimpleNamespace(
            asarray=module.asarray,
            from_dlpack=module.from_dlpack,
            address=lambda array: array.data.ptr,
            new_stream=lambda: module.cuda.Stream(non_blocking=True),
            default_stream=module.cuda.Stream.null,
            use=lambda stream: stream,
        )
    return types.SimpleNamespace(
        asarray=lambda thing: module.as_tensor(thing, device="cuda"),
        from_dlpack=module.from_dlpack,
        address=lambda array: array.data_ptr(),
        new_stream=module.cuda.Stream,
        default_stream=module.cuda.default_stream(),
        use=module.cuda.stream,
    )


@pytest.fixture(params=["default_stream", "own_stream"])
def stream(request, library):
    chosen = library.default_stream if request.param == "default_stream" else library.new_stream()
    with library.use(chosen):
        yield chosen


@pytest.fixture
def triple(ctx):
    return ctx.cache.setdefault("triple", ctx.elementwise("int *x", "x[i] *= 3;"))


@contextlib.contextmanager
def held(ctx, stream):
    """Holds a stream back, and fails if the block waits for it. Its kernels must have been loaded before."""
    gc.collect()
    ctx.pool.trim()  # freeing memory waits for the device
    gate = ctx._engine.session.native_events.user_event()
    rescue = threading.Timer(5, setattr, (gate.flag, "value", 1))
    ctx._engine.session._context.call(lambda: (0, gate.hold(stream.__cuda_stream__()[1])))
    rescue.start()
    try:
        yield
        assert not gate.is_set, "the host waited for the device"
    finally:
        gate.flag.value = 1
        rescue.cancel()


@pytest.mark.parametrize("way", ["from_dlpack", "wrap"])
def test_their_array_takes_turns_with_no_copy_or_wait(ctx, library, stream, triple, way):
    array = library.asarray(np.zeros(N, "i4"))
    array += 1
    triple(ctx.zeros(N, "i4")).wait()
    with held(ctx, stream):
        array += 1
        x = getattr(ctx, way)(array)
        first = triple(x)
        array += 1
        triple(x)
        array += 1
        with pytest.raises(TimeoutError):
            first.wait(0.05)
    assert array.tolist() == x.get().tolist() == [22] * N
    assert int(x.native()) == library.address(array)


@pytest.mark.parametrize("way", ["from_dlpack", "asarray"])
def test_our_buffer_takes_turns_with_no_copy_or_wait(ctx, library, stream, triple, way):
    x, warm, streams = ctx.to_device(np.ones(N, "i4")), library.asarray(np.zeros(N, "i4")), []
    warm += 1
    triple(x)
    ctx.queue.run_native(streams.append).wait()
    with held(ctx, streams[0]):
        triple(x)
        array = getattr(library, way)(x)
        array += 1
        triple(x)
        array += 1
    assert array.tolist() == x.get().tolist() == [31] * N
    assert int(x.native()) == library.address(array)


def test_a_buffer_returns_to_the_pool_after_their_work_on_it(selector, library, stream):
    with xb.open(selector) as ctx:
        total = library.asarray(np.zeros(N, "i4"))
        total += total
        array = library.from_dlpack(x := ctx.to_device(np.ones(N, "i4")))
        address = library.address(array)
        ctx.zeros(N, "i4").get()
        with held(ctx, stream):
            total += array
            del x, array
            others = [ctx.zeros(N, "i4") for _ in range(3)]
        assert total.tolist() == [1] * N
        assert address in [int(each.native()) for each in others]


def test_work_of_ours_spoils_no_capture_of_theirs(ctx, load, triple):
    torch, x = load("torch"), ctx.to_device(np.ones(N, "i4"))
    graph, tensor = torch.cuda.CUDAGraph(), torch.zeros(N, device="cuda").add_(1)
    triple(x).wait()
    with torch.cuda.graph(graph):
        tensor.add_(1)
        triple(x)
        assert x.get()[0] == 9 and ctx.zeros(123457, "i4").get()[0] == 0
    graph.replay()
    assert tensor.tolist() == [2] * N


def test_views_and_other_shapes_cross(ctx, library):
    for dtype in ("?", "u1", "f2", "i8", "c8"):
        host = np.arange(12).reshape(3, 4).astype(dtype)
        theirs, ours = library.asarray(host), ctx.to_device(host)
        for view in (lambda a: a, lambda a: a.T, lambda a: a[1], lambda a: a[1, 1], lambda a: a[:0]):
            np.testing.assert_array_equal(ctx.from_dlpack(view(theirs)).get(), view(host), strict=True)
            assert library.from_dlpack(view(ours)).tolist() == view(host).tolist()


def test_either_side_may_go_first(selector, library):
    with xb.open(selector) as ctx:
        x = ctx.from_dlpack(library.asarray(np.full(N, 3, "i4")))
        gc.collect()
        library.asarray(np.zeros(N, "i4"))
        array = library.from_dlpack(x.copy())
    del x, ctx
    gc.collect()
    assert array.tolist() == [3] * N


def test_their_stream_can_be_our_queue(library, stream):
    with xb.wrap(stream) as ctx:
        assert int(ctx.queue.native()) == stream.__cuda_stream__()[1]
        array = library.asarray(np.ones(N, "i4"))
        ctx.queue.fill(ctx.wrap(array)[1:], 2)
        assert array.tolist() == [1] + [2] * (N - 1)


def test_arrays_of_the_standard_cross(ctx, library):
    theirs = library.asarray(np.arange(5, dtype="f4"))
    assert library.from_dlpack(xp.from_dlpack(theirs, device=ctx) * 2).tolist() == [0, 2, 4, 6, 8]


def test_jax(ctx, load, triple):
    jnp = load("jax").numpy
    x = ctx.from_dlpack(array := jnp.arange(N, dtype="i4") + 1, copy=False)
    assert int(x.native()) == array.unsafe_buffer_pointer()
    streams, y = [], x.copy()
    triple(y)
    assert (jnp.from_dlpack(y) + 1).tolist() == list(range(4, 3 * N + 4, 3))
    ctx.queue.run_native(streams.append).wait()
    z = x.copy()
    with held(ctx, streams[0]):
        triple(z)
        shared = jnp.from_dlpack(z)
    assert (shared + 1).tolist() == list(range(4, 3 * N + 4, 3))
    assert shared.unsafe_buffer_pointer() == int(z.native())


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_the_manual(python, load, name):
    load(name)
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/cuda.md").read_text(), re.M | re.S)
    (block,) = [each for each in blocks if f"import {name}\n" in each]
    done = python(block)
    assert done.returncode == 0, done.stderr


def test_the_example_of_torch(python, load):
    load("torch")
    done = python([ROOT / "examples/torch_in_place.py"])
    assert "in place" in done.stdout, done.stderr
