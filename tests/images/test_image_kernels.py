"""Sources as people write them, and the checks of image arguments."""

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

PLANE = np.arange(24, dtype="f4").reshape(4, 6)
SOURCE = """
#define EDGE (CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST)
#define TWO(a, b) const sampler_t a = EDGE; const sampler_t b = CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
#define IMAGE(n) image##n##d_t
#define READ(kind, image, s, x, y) read_image##kind((image), s, (int2)(x, y)).x
typedef image2d_t texture;

TWO(edge, border)
static const sampler_t smooth = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_LINEAR, spare = EDGE;
__constant sampler_t wrapping = CLK_NORMALIZED_COORDS_TRUE | CLK_ADDRESS_REPEAT | CLK_FILTER_NEAREST;

float inner(int x, texture t, sampler_t s);
float outer(__read_only IMAGE(2) t, sampler_t s) { return inner(min(9, 99), t, s); }
float inner(int x, texture t, sampler_t s) { return READ(f, t, s, x, 1); }

#ifdef __IMAGE_SUPPORT__
kernel void styles(global float *out, IMAGE(2) t, sampler_t given) {
    const sampler_t own = EDGE;
    out[0] = outer(t, edge);
    out[1] = outer(t, border);
    out[2] = outer(t, own);
    out[3] = read_imagef(t, smooth, (float2)(1, 1)).x;
    out[4] = read_imagef(t, wrapping, (float2)(1.25f, 0)).x;
    out[5] = outer(t, given);
    out[6] = read_imagef(t, (int2)(2, 3)).x;
    out[7] = 10 * get_image_dim(t).x + get_image_height(t);
    out[8] = get_image_channel_order(t) == CLK_R && get_image_channel_data_type(t) == CLK_FLOAT;
}
#endif
kernel void twice(read_only image2d_t source, write_only image2d_t target) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(target, at, 2 * read_imagef(source, at));
}
kernel void count(image2d_t counts, sampler_t s, global uint *out) {
    *out = read_imageui(counts, s, (int2)0).x;
}
kernel void layers(image2d_array_t stack, global float *out) { *out = read_imagef(stack, (int4)0).x; }
"""
STYLES = [11, 0, 11, 3.5, 1, 0, 20, 64, 1]


def test_every_way_to_write_a_sampler_and_pass_an_image(ctx):
    out = ctx.zeros(12, "f4")
    ctx.program(SOURCE)["styles"](out[3:], ctx.to_image(PLANE), xb.Sampler(addressing="clamp"), global_size=1)
    assert out.get().tolist() == [0, 0, 0, *STYLES]


@pytest.mark.backend("sycl")
def test_a_device_that_takes_only_spirv(selector, python):
    done = python(
        f"""
import numpy as np, xbackend as xb
with xb.open({selector!r}) as ctx:
    assert "opencl_c" not in ctx.device.capabilities
    out, image = ctx.zeros(9, "f4"), ctx.to_image(np.arange(24, dtype="f4").reshape(4, 6))
    ctx.program({SOURCE!r})["styles"](out, image, xb.Sampler(addressing="clamp"), global_size=1)
    assert out.get().tolist() == {STYLES}
""",
        XBACKEND_SYCL_SOURCE="spirv",
    )
    assert done.returncode == 0, done.stderr


def test_a_typedef_as_a_parameter(ctx):
    """PoCL 3.1 takes this for a pointer, and so reads nonsense from its own images."""
    program = ctx.program("""
        typedef image1d_t row; typedef sampler_t how;
        kernel void a(const row r, sampler_t s, global int *x) { x[0] = read_imagei(r, s, 1).x; }
        kernel void b(image1d_t r, how s, global int *x) { x[1] = read_imagei(r, s, 5).x; }""")
    out = ctx.zeros(2, "i4")
    for name in program:
        program[name](ctx.to_image(np.array([1, -2], "i1")), xb.Sampler(), out, global_size=1)
    assert out.get().tolist() == [-2, -2]


def test_a_global_offset(ctx):
    target, wanted = ctx.to_image(PLANE), PLANE.copy()
    ctx.program(SOURCE)["twice"](ctx.to_image(PLANE), target, global_size=(3, 2), global_offset=(2, 1))
    wanted[1:3, 2:5] *= 2
    assert np.array_equal(target.get(), wanted)


def test_elementwise_and_reduction(ctx):
    image, out, sampler = ctx.to_image(PLANE[1]), ctx.empty(5, "f4"), xb.Sampler(filter="linear")
    between = "read_imagef(row, s, i + 1.0f).x"
    ctx.elementwise("image1d_t row, sampler_t s, float *out", f"out[i] = {between}")(image, sampler, out)
    assert out.get().tolist() == [6.5, 7.5, 8.5, 9.5, 10.5]
    total = ctx.reduction("image1d_t row", "read_imagei(row, (int)i).x", "a + b", "0", "i4")
    assert total(ctx.to_image(np.arange(-2, 9, dtype="i2")), global_size=11).item() == 33


def test_an_image_that_the_driver_cannot_hold_meets_native_ones(ctx):
    long = ctx.to_image(np.arange(2 * 70_000, dtype="f4").reshape(2, -1))
    twice, small = ctx.program(SOURCE)["twice"], ctx.to_image(PLANE)
    assert not long.is_native
    twice(long, small, global_size=(2, 2)).wait()
    assert small.get()[:3, :3].tolist() == [[0, 2, 2], [140_000, 140_002, 8], [12, 13, 14]]
    twice(small, long, global_size=(2, 1))
    assert long[0, :3].get().tolist() == [0, 4, 2]


@pytest.mark.one_device
def test_signatures(ctx):
    program = ctx.program(SOURCE)
    described = [(p.ctype, p.access, p.image_ndim, p.image_calls) for p in program["twice"].params]
    assert described == [
        ("read_only image2d_t", "r", 2, "read_imagef"),
        ("write_only image2d_t", "w", 2, "write_imagef"),
    ]
    _, texture, given = program["styles"].params
    assert texture.image_calls == "read_imagef" and given.is_sampler


@pytest.mark.one_device
def test_calls_are_found_whatever_else_the_kernel_uses(ctx):
    program = ctx.program("""
        float odd(image2d_t t) {
            for (int i = 0; i < only_the_driver_knows(); i++) return and_this(read_imagei(t, (int2)0).x).y;
        }
        __attribute__((overloadable)) void put(write_only image2d_t t, float v) { write_imagef(t, 0, v); }
        __attribute__((overloadable)) void put(write_only image2d_t t, int v) { write_imagei(t, 0, v); }
        kernel void vendor(image2d_t t, global float *x) { *x = odd(t) + read_imagef(t, (int2)0).x; }
        kernel void printing(image2d_t t) { printf("%f", as_float(read_imageui(t, (int2)0).x)); }
        kernel void loading(write_only image2d_t t, global uint *x) { write_imageui(t, 0, vload4(0, x)); }
        kernel void newer(write_only image2d_t t) { write_imagei(t, 0, work_group_reduce_add(1)); }
        kernel void overloaded(write_only image2d_t t) { put(t, 1); }
        kernel void in_doubt(image2d_t t) { drivers_type v = read_imagei(t, (int2)0); read_imagef(t, 0); }
    """)
    assert {name: program[name].params[0].image_calls for name in program} == {
        "vendor": "read_imagef read_imagei",
        "printing": "read_imageui",
        "loading": "write_imageui",
        "newer": "write_imagei",
        "overloaded": "write_imagei",
        "in_doubt": "",
    }


@pytest.mark.one_device
@pytest.mark.shared_context(False)
def test_mistakes_are_named(ctx):
    program, image, out = ctx.program(SOURCE), ctx.to_image(PLANE), ctx.zeros(9, "f4")
    counts, sampler = ctx.to_image(PLANE.astype("u2")), xb.Sampler()
    scribble = ctx.program("kernel void scribble(image2d_t t) { write_imagef(t, (int2)0, 1); }")["scribble"]
    mistakes = [
        ("styles", (out, counts, sampler), r"'t'.*uint16.*read_imagef.*normalized=True"),
        ("styles", (out, ctx.to_image(PLANE[0]), sampler), r"'t'.*image2d_t.*1 dimension"),
        ("styles", (out, image[1:], sampler), r"'t'.*region.*copy"),
        ("styles", (out, out, sampler), r"'t'.*to_image"),
        ("styles", (out, None, sampler), r"'t'.*None"),
        ("styles", (image, image, sampler), r"'out'.*[Ii]mage"),
        ("styles", (out, image, 0x12), r"'given'.*xb.Sampler"),
        ("count", (image, sampler, out.view("u4")), r"'counts'.*float32.*read_imageui"),
        ("count", (counts, xb.Sampler(filter="linear"), out.view("u4")), r"'counts'.*'s'.*integers"),
        ("twice", (image, counts), r"'target'.*write_imagef"),
        ("twice", (image, image), r"'target'.*'source'"),
    ]
    for name, arguments, message in mistakes:
        with pytest.raises(xb.ArgumentError, match=f"'{name}'.*{message}"):
            program[name](*arguments, global_size=1)
    with pytest.raises(xb.ArgumentError, match=r"'t'.*write_imagef.*write_only"):
        scribble(image, global_size=1)
    with pytest.raises(xb.Unsupported, match="image2d_array_t"):
        program["layers"](image, out, global_size=1)
    with pytest.raises(xb.ArgumentError, match="read_only"):
        program["twice"].with_access(source="w")
    assert ctx.build_stats.builds == 0


def test_a_build_error_keeps_its_line(software):
    program = software.program("const sampler_t s = 0x10;\nkernel void k(image2d_t t) {\n    oops;\n}")
    with pytest.raises(xb.BuildError, match=r"<source>:3:[^$]*oops"):
        program.build().wait()
    program = software.program("kernel void k(image2d_t t) {\n    read_imagef(t, (float3)0);\n}")
    with pytest.raises(xb.BuildError, match=r"<source>:2:.*'read_imagef'") as caught:
        program.build().wait()
    assert "xb_" not in str(caught.value)


@pytest.mark.backend("opencl:intel", "sycl:intel")
def test_half_precision(software):
    source = """#pragma OPENCL EXTENSION cl_khr_fp16 : enable
    kernel void k(image1d_t a, write_only image1d_t b) { write_imageh(b, 0, read_imageh(a, 1) * 2.0h); }"""
    target = software.empty_image(1, "f2")
    software.program(source)["k"](software.to_image(np.array([1, 2.5], "f2")), target, global_size=1)
    assert target.get().tolist() == [5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"addressing": "wrap"}, "mirrored_repeat"),
        ({"filter": ["linear"]}, "nearest"),
        ({"normalized": "clamp"}, "True or False"),
        ({"addressing": "repeat"}, "normalized=True"),
    ],
)
def test_bad_samplers(arguments, message):
    with pytest.raises(xb.ArgumentError, match=message):
        xb.Sampler(**arguments)
