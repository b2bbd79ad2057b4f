"""Kernels that are rewritten, for views or for a global offset, behave as they were written."""

from pathlib import Path

import numpy as np
import pytest

import xbackend as xb

pytestmark = [pytest.mark.one_device_per_backend, pytest.mark.shared_context]

# In each, `k` stores its global id at that id less the offset.
OFFSET = {
    "helpers": """
        size_t id(void);
        static inline size_t start() { return get_global_offset(0); }
        __attribute__((overloadable)) size_t along(int d) { return get_global_id(d); }
        __attribute__((overloadable)) size_t along(int2 d) { return along(d.x); }
        kernel void store(global long *out, long value) { out[id() - start()] = value; }
        kernel void k(global long *out);
        kernel void k(global long *out) { store(out, along((int2){0, 1}) + get_global_offset(1)); }
        size_t id(void) { return along(0); }""",
    "macros": """
        #define GET(what) get_global_##what(0)
        #define READER(what) long read_##what(void) { return GET(what); }
        #define HEAD(name) long name(long by)
        #define BEGIN kernel void k(global long *out) {
        #define WITH_TYPE typedef int cell; cell unused(void) { return get_global_id(0); }
        READER(id) READER(offset) WITH_TYPE
        HEAD(less) {
        #pragma unroll
            for (int i = 0; i < 2; i++) by -= i;
            return read_id() - by - 1;
        }
        BEGIN
        #pragma unroll
            for (int i = 0; i < 2; i++) out[less(read_offset())] = GET(id);
        }""",
    "overloads with and without parameters": """
        __attribute__((overloadable)) size_t at(void) { return get_global_id(0); }
        __attribute__((overloadable)) size_t at(long less) { return at() - less; }
        kernel void k(global long *out) { out[at(get_global_offset(0))] = at(); }""",
    "macros and parameters named like what the rewrite uses": """
        typedef long wide;
        #define ulong uchar
        #define char int
        #define size_t short
        #define void_ void
        #define global __global
        #define d )
        wide id(int xb_origin0) { return get_global_id(xb_origin0); }
        #define PARAMS global wide *const xb_base0
        kernel void_ k(PARAMS) { xb_base0[id(0) - get_global_offset(0)] = id(0); }""",
}


def lacks_va_opt(ctx):
    try:
        ctx._engine.session.build("#define M(...) __VA_OPT__(void)\nkernel M(1) k() {}", [])
    except xb.BuildError:
        return True
    return False


@pytest.mark.parametrize("source", OFFSET.values(), ids=OFFSET)
@pytest.mark.shared_context(False)
def test_a_global_offset_reaches_every_function(ctx, source):
    kernel, out = ctx.program(source)["k"], ctx.zeros(5, "i8")
    kernel(out, global_size=2, global_offset=7)
    if " at(void)" in source and ctx._engine.info.max_offset_end < 1 << 33 and lacks_va_opt(ctx):
        with pytest.raises(xb.Unsupported, match="global_offset"):
            kernel(out, global_size=2, global_offset=1 << 33)
        assert out.get().tolist() == [7, 8, 0, 0, 0]
        return
    kernel(out[3:], global_size=2, global_offset=1 << 33)
    kernel(out[2:], global_size=1, global_offset=4)
    builds = ctx.build_stats.builds
    kernel(out[2:], global_size=1, global_offset=5)
    assert out.get().tolist() == [7, 8, 5, 1 << 33, (1 << 33) + 1]
    assert ctx.build_stats.builds == builds
    assert ctx.device.backend == "cuda" or kernel._code.load_offset(shifted=True) is not None


def test_the_linear_id_leaves_the_offset_out(ctx):
    source = """kernel void k(global int *out) {
        out[get_global_linear_id()] = 10 * get_global_id(1) + get_global_id(0); }"""
    out = ctx.zeros(4, "i4")
    ctx.program(source, options="-cl-std=CL2.0")["k"](out, global_size=(2, 2), global_offset=(1, 5))
    assert out.get().tolist() == [51, 52, 61, 62]


@pytest.mark.parametrize("kind", ["bare", "typed"])
def test_a_global_offset_in_spirv(ctx, needs, kind):
    needs(ctx, "spirv")
    folder, out = Path(__file__).parent / "spirv", ctx.zeros((2, 3), "i8")
    ctx.program_from_spirv(folder / f"current_{kind}.spv")["where"](
        out, global_size=(2, 1), global_offset=(4, 9)
    )
    assert out.get().tolist() == [[4, 9, 9], [5, 9, 9]]
    counts = ctx.zeros(4, "u4")
    ctx.program_from_spirv(folder / f"{kind}.spv")["count"](counts, 1, 10, global_size=2, global_offset=2)
    assert counts.get().tolist() == [0, 0, 21, 31]


@pytest.mark.backend("sycl")
def test_an_offset_that_cannot_be_passed_on_is_refused(ctx):
    source = "#undef get_global_id\nkernel void k(global long *out) { *out = get_global_id(0); }"
    with pytest.raises(xb.Unsupported, match="global_offset"):
        ctx.program(source)["k"](ctx.zeros(1, "i8"), global_size=1, global_offset=3)


@pytest.mark.parametrize("space", ["global const", "constant"])
def test_a_view_of_structs_that_start_with_a_byte(ctx, space):
    source = f"""typedef struct {{ uchar tag; int count; }} item;
        kernel void bump({space} item *x, global item *y) {{ y->tag = x->tag; y->count = x->count + 1; }}"""
    dtype = np.dtype([("tag", "u1"), ("count", "i4")], align=True)
    x, y = ctx.to_device(np.array([(1, 10), (2, 20), (3, 30)], dtype)), ctx.zeros(3, dtype)
    ctx.program(source)["bump"](x[2:], y[1:], global_size=1)
    assert y.get().tolist() == [(0, 0), (3, 31), (0, 0)]


def test_a_rewrite_does_not_show(ctx):
    kernel = ctx.program("""kernel void
        named(global int *out,
              int more) {
        out[0] = __LINE__, out[1] = sizeof __func__, out[2] = __func__[4], out[3] = sizeof __FILE__; }""")[
        "named"
    ]
    for start, offset in ((0, None), (1, None), (0, 3), (1, 3)):
        out = ctx.zeros(5, "i4")[start:]
        kernel(out, 0, global_size=1, global_offset=offset)
        assert out.get()[:4].tolist() == [4, len("named\0"), ord("d"), len("<source>\0")]


def test_image_parameters_survive_a_rewrite(one):
    source = """typedef read_only image2d_t Picture;
        kernel void k(Picture a, write_only image2d_t b, const sampler_t s, global float4 *out) {
            *out = read_imagef(a, s, (int2)get_global_id(0)); }"""
    assert one.program(source)["k"]._code.load_offset(shifted=True) is not None
