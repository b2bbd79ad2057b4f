"""The sizes and offsets of launches."""

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

COUNT = "uint *x", "x[i] += i + 1;"


@pytest.mark.one_device_per_backend
@pytest.mark.parametrize(
    ("params", "body", "dtype", "shape"),
    [
        ("float4 *x", "x[i] += 1;", "f4", (3, 4)),
        ("float3 *x", "((global float4 *)x)[i] += 1;", "f4", (3, 4)),
        ("float2 *x", "x[i] += 1;", "c8", (3,)),
        ("float (*x)[2]", "x[i][0] += 1; x[i][1] += 1;", "f4", (3, 2)),
        ("pair *x", "x[i].a += 1; x[i].b += 1;", "f4,f4", (3,)),
        ("pair *x", "x[i].a += 1; x[i].b += 1;", "V8", (3,)),
    ],
)
def test_the_default_size_counts_the_parameters_elements(ctx, params, body, dtype, shape):
    kernel = ctx.elementwise(params, body, preamble="typedef struct { float a, b; } pair;")
    whole = ctx.zeros((5, *shape), dtype)
    kernel(whole[0])
    floats = whole.get().view("f4").reshape(5, -1)
    assert floats[0].tolist() == [1] * floats.shape[1] and not floats[1:].any()


def test_several_dimensions_visit_each_index_once(ctx):
    count, x = ctx.elementwise(*COUNT), ctx.zeros((2, 3, 5), "u4")
    count(x, global_size=x.shape)
    count(x, global_size=(6, 5), local_size=(2, 1))
    count(x, global_size=(4, 0))
    assert x.get().ravel().tolist() == list(range(2, 62, 2))


def test_a_size_that_would_miscount_is_refused(ctx):
    x = ctx.zeros((3, 4), "f4")
    with pytest.raises(xb.ArgumentError, match="counts scalars"):
        ctx.elementwise("float4 *x", "x[i] += 1;")(x, global_size=x.shape)
    with pytest.raises(xb.ArgumentError, match="several times"):
        ctx.elementwise("float *x", "x[get_global_id(0)] += 1;")(x, global_size=x.shape)
    with pytest.raises(xb.ArgumentError, match="needs a global_size"):
        ctx.elementwise("const float *x", "")(x)
    ctx.elementwise("float *x", "x[i * 4 + get_global_id(1)] += 1;")(x, global_size=x.shape)
    assert (x.get() == 1).all()


def test_an_offset_moves_the_index_and_the_default_size_ends_with_the_buffer(ctx):
    count, x = ctx.elementwise(*COUNT), ctx.zeros(10, "u4")
    count(x[:8], global_offset=5)
    count(x[:8], global_offset=9)
    count(x[1:], global_offset=1, global_size=2)
    ctx.elementwise("uint *x", "x[i] += 100 * get_global_id(0);")(x[:8], global_offset=7)
    assert x.get().tolist() == [0, 0, 2, 3, 0, 6, 7, 708, 0, 0]


@pytest.mark.parametrize("limit", [100, 20_000])
def test_elementwise_goes_past_a_devices_limit(altered, limit):
    sizes = []

    class Watching(xb.plugin.ForwardingSession):
        def kernel(self, program, name):
            kernel = self.inner.kernel(program, name)
            launch = kernel.launch
            kernel.launch = lambda *given: sizes.append(given[2][0]) or launch(*given)
            return kernel

    ctx, n = altered(Watching, max_global_size=limit), 3 * limit + 7
    add, x = ctx.elementwise("uint *x, uint k", "x[i] += i * k;"), ctx.zeros(n + 1, "u4")
    add(x[:n], 1)
    add(x[:n], 2, local_size=8)
    with ctx.queue.record() as graph:
        add(x[:n], xb.Placeholder("k"))
    graph.launch(values={"k": 4})
    assert x.get().tolist() == [*range(0, 7 * n, 7), 0]
    assert max(sizes) <= limit
    with pytest.raises(xb.ArgumentError, match=f"limit of {limit}"):
        ctx.program("kernel void k() {}")["k"](global_size=(limit, 2))


def test_elementwise_reaches_its_last_index_past_31_bits(ctx):
    note, out = ctx.elementwise("long *out, long last", "if (i == last) *out = i;"), ctx.zeros(1, "i8")
    note(out, (1 << 31) + 1023, global_size=(1 << 31) + 1024)
    assert out.item() == (1 << 31) + 1023
    with pytest.raises(xb.ArgumentError, match="over the limit"):
        note(out, 0, global_size=1 << 62)


def test_a_bad_offset(ctx):
    kernel = ctx.program("kernel void k() {}")["k"]
    for offset in -1, 0.5, (1, 1), (), 2**63 - 2, "1":
        with pytest.raises(xb.ArgumentError, match="global_offset"):
            kernel(global_size=4, global_offset=offset)
    with pytest.raises(xb.ArgumentError, match="one dimension"):
        ctx.elementwise(*COUNT)(ctx.zeros(4, "u4"), global_size=(2, 2), global_offset=(0, 1))


def test_an_offset_past_32_bits(ctx):
    x = ctx.zeros(2, "u8")
    kernel = ctx.program("kernel void k(global ulong *x) { x[get_global_id(0) & 1] = get_global_id(0); }")[
        "k"
    ]
    kernel(x, global_size=2, global_offset=np.int64(1 << 33))
    assert x.get().tolist() == [1 << 33, (1 << 33) + 1]


def test_a_plain_kernel_past_31_bits_runs_every_work_item_or_is_refused(ctx):
    source = "kernel void k(global int *seen, ulong last) { if (get_global_id(0) == last) *seen = 1; }"
    seen, size = ctx.zeros(1, "i4"), 2**31 + 4096
    try:
        ctx.program(source)["k"](seen, size - 1, global_size=size)
    except xb.ArgumentError as error:
        assert "in pieces, with global_offset" in str(error)
    else:
        assert seen.item() == 1
