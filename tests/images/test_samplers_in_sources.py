"""Native and software images agree, or the launch is refused, wherever the sampler is written."""

import os
import subprocess
import sys

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

PLACES = """
constant sampler_t at_file_scope = FLAGS;
const sampler_t merely_const = FLAGS;
#define IN_MACRO(t) READ(t, at_file_scope, AT)
typedef global COLOR *result;
COLOR inner(sampler_t s, image1d_t t) { return READ(t, s, AT); }
COLOR outer(image1d_t t, sampler_t s) { return inner(s, t); }
COLOR own(image1d_t t) { const sampler_t s = FLAGS; return READ(t, s, AT); }
kernel void file_scope(image1d_t t, result out) { *out = READ(t, at_file_scope, AT); }
kernel void constant_(image1d_t t, result out) { *out = READ(t, merely_const, AT); }
kernel void local_(image1d_t t, result out) { sampler_t s = FLAGS; *out = READ(t, s, AT); }
kernel void literal(image1d_t t, result out) { *out = READ(t, FLAGS, AT); }
kernel void macro(image1d_t t, result out) { *out = IN_MACRO(t); }
kernel void passed_on(image1d_t t, result out) { *out = outer(t, at_file_scope); }
constant sampler_t nearest = CLK_FILTER_NEAREST;
kernel void chosen(image1d_t t, result out) { *out = READ(t, out->x ? nearest : at_file_scope, AT); }
kernel void in_helper(image1d_t t, result out) { *out = own(t); }
"""
EDGE_LINEAR = "(CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_LINEAR)"


@pytest.mark.one_device
def test_a_linear_sampler_on_integers_is_refused_wherever_it_is_written(ctx):
    defines = {"FLAGS": EDGE_LINEAR, "READ": "read_imageui", "COLOR": "uint4", "AT": "1.5f"}
    program, image = ctx.program(PLACES, defines=defines), ctx.to_image(np.full(3, 7, "u1"))
    for name in program:
        with pytest.raises(xb.ArgumentError, match=f"'{name}'.*'t'.*linear sampler.*integers"):
            program[name](image, ctx.zeros(4, "u4"), global_size=1)


@pytest.mark.one_device
def test_each_image_is_checked_with_its_own_sampler(ctx):
    kernel = ctx.program("""
        kernel void k(image1d_t counts, image1d_t values, sampler_t a, sampler_t b, global float *out) {
            *out = read_imageui(counts, a, 1.0f).x + read_imagef(values, b, 1.0f).x;
        }""")["k"]
    images, out = (ctx.to_image(np.array([1, 2], dtype)) for dtype in ("u1", "f4")), ctx.zeros(1, "f4")
    images, nearest, linear = tuple(images), xb.Sampler(), xb.Sampler(filter="linear")
    kernel(*images, nearest, linear, out, global_size=1)
    assert out.item() == 3.5
    with pytest.raises(xb.ArgumentError, match=r"'counts'.*linear sampler 'a'"):
        kernel(*images, linear, nearest, out, global_size=1)


@pytest.mark.backend("opencl")
def test_what_opencl_leaves_undefined_or_a_driver_gets_wrong_is_as_in_software(ctx):
    program = ctx.program(f"""
        constant sampler_t repeating = CLK_ADDRESS_REPEAT | CLK_FILTER_NEAREST, smooth = {EDGE_LINEAR};
        constant sampler_t border = CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
        constant sampler_t no_filter = CLK_ADDRESS_CLAMP_TO_EDGE;
        #define KERNEL(name, v) kernel void name(image1d_t t, sampler_t s, global float *x) {{ *x = v; }}
        KERNEL(repeat_without_normalized, read_imagef(t, repeating, 5.5f).x)
        KERNEL(linear_at_integers, read_imagef(t, smooth, 2).x)
        KERNEL(normalized_at_integers, read_imagef(t, s, 1).x)
        KERNEL(without_a_filter, read_imagef(t, no_filter, 2.75f).x)
        KERNEL(alpha_of_the_border, read_imagef(t, border, -3.0f).w)""")
    image, out = ctx.to_image(np.array([10, 20, 30, 40], "f4")), ctx.zeros((5, 1), "f4")
    for row, name in enumerate(program):
        program[name](image, xb.Sampler(normalized=True), out[row], global_size=1)
    assert out.get().ravel().tolist() == [20, 30, 20, 30, 1]


@pytest.mark.one_device_per_backend
def test_pixels_that_are_not_finite_reach_only_the_samples_that_select_them(software):
    look = software.elementwise(
        "float *out, const float *at, image1d_t t, sampler_t s", "out[i] = read_imagef(t, s, at[i]).x"
    )
    at, out = software.to_device(np.array([-9.25, -0.75, 2, 4.75, 20.25], "f4")), software.empty(5, "f4")
    for edge, addressing, outside in ((np.nan, "clamp", 0), (np.inf, "clamp_to_edge", np.inf)):
        image = software.to_image(np.array([edge, 1, 2, edge], "f4"))
        look(out, at, image, xb.Sampler(addressing=addressing, filter="linear"))
        assert out.get().tolist() == [outside, outside, 1.5, outside, outside]


@pytest.mark.one_device
def test_the_library_takes_none_of_the_users_names(software):
    source = """
        #define floor(x) 99
        #define uint short
        #define XB_INLINE 2
        int xb_index(void) { return XB_INLINE; }
        kernel void k(image1d_t width, global float *xb_image, int min) {
            *xb_image = read_imagef(width, CLK_FILTER_LINEAR | CLK_ADDRESS_CLAMP, 1.0f).x + xb_index() + min;
        }"""
    out = software.zeros(1, "f4")
    software.program(source)["k"](software.to_image(np.array([1, 2], "f4")), out, 10, global_size=1)
    assert out.item() == 13.5


def test_an_image_fence_orders_the_pixels_of_a_software_image(tool):
    script = """if True:
        import numpy as np, xbackend as xb
        with xb.open() as ctx:
            image = ctx.to_image(np.arange(4, dtype="i4"))
            ctx.program('''kernel void k(read_write image1d_t t) {
                int4 mirrored = read_imagei(t, 3 - (int)get_local_id(0));
                barrier(CLK_IMAGE_MEM_FENCE);
                write_imagei(t, (int)get_local_id(0), mirrored);
            }''', options="-cl-std=CL2.0")["k"](image, global_size=4, local_size=4)
            print(image.get().tolist())"""
    env = os.environ | {"XBACKEND": "opencl:oclgrind", "XBACKEND_IMAGES": "software"}
    command = [tool("oclgrind"), "--data-races", sys.executable, "-c", script]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("[3, 2, 1, 0]\n", "")
