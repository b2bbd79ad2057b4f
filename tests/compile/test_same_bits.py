"""A kernel's results depend neither on what is built beside it, nor on how it was rewritten."""

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

# x[0] * x[1] - x[2] is 2**-24 if the two operations are fused, and 0 if they are not.
X = np.array([1 + 2**-12, 1 + 2**-12, 1 + 2**-11], "f4")
NEIGHBOURS = """
    float residual(global const float *x) { return x[0] * x[1] - x[2]; }
    #define EXACT(name) _Pragma("OPENCL FP_CONTRACT OFF") kernel void name(global float *y) { y[0] = 0; }
    kernel void careful(global float *y) {
    #pragma OPENCL FP_CONTRACT OFF
        y[0] = 0;
    }
    kernel void sampling(image2d_t t, global float *y) {
        barrier(CLK_LOCAL_MEM_FENCE);
        y[0] = residual(y) - y[1] * read_imagef(t, (int2)0).x;
    }
    kernel void early(global const float *x, global float *y) {
        y[0] = residual(x), y[1] = x[0] * x[1] - x[2];
    }
    EXACT(from_here_on)
    kernel void late(global const float *x, global float *y) { y[0] = y[1] = x[0] * x[1] - x[2]; }
"""


def test_alone_or_in_a_batch(ctx):
    def results(program, name):
        program[name](ctx.to_device(X), y := ctx.zeros(2, "f4"), global_size=1)
        return y.get().tolist()

    alone, together = ctx.program(NEIGHBOURS), ctx.program(NEIGHBOURS + "// together")
    together.build().wait()
    assert results(alone, "early") == results(together, "early")
    assert results(alone, "late") == results(together, "late") == [0, 0]


@pytest.mark.parametrize("pragma", ["\n#pragma OPENCL FP_CONTRACT OFF\n#pragma unroll\n", "EXACT\n\n\n"])
def test_with_a_view_or_an_offset(ctx, pragma):
    kernel = ctx.program(f"""#define EXACT _Pragma("OPENCL FP_CONTRACT OFF")
        kernel void k(global const float *x, global float *y) {{ {pragma}
            for (int i = 0; i < 2; i++) y[i] = i ? __LINE__ + get_global_id(0) : x[0] * x[1] - x[2];
        }}""")["k"]
    y = ctx.zeros(3, "f4")
    kernel(ctx.to_device(np.r_[X[:1], X])[1:], y[1:], global_size=1, global_offset=1 << 32)
    assert y.get().tolist() == [0, 0, np.float32(6 + (1 << 32))]
    kernel(ctx.to_device(X), y[1:], global_size=1)
    assert y.get().tolist() == [0, 0, 6]
    assert kernel._code.load_shifted() is not None


# Intel's CPU compiler gets each of these wrong unless it is rewritten. `y` is the work-item's own value.
ACROSS_BARRIERS = {
    "a subtracted product": ("for (int i = 0; i < n; i++) { SYNC; sum -= y * x[i]; }", lambda y: -3 * y),
    "a negated factor": ("for (int i = 0; i < n; i++) { SYNC; sum = fma(-y, x[i], sum); }", lambda y: -3 * y),
    "a product less": ("for (int i = 0; i < n; i++) { SYNC; sum += x[i] * x[i] - y; }", lambda y: 5 - 2 * y),
    "in a macro": ("for (int i = 0; i < n; i++) { SYNC; LESS(sum, y * x[i]); }", lambda y: -3 * y),
    "in a helper": ("for (int i = 0; i < n; i++) { SYNC; sum = less(sum, y, x[i]); }", lambda y: -3 * y),
    "with no loop": ("float m = -y; *out = m; SYNC; sum = m", lambda y: -y),
    "a vector": (
        "float4 m = -(float4)(y, 1, y, 2); vstore4(m, 0, room); SYNC; sum = m.z - -m.w",
        lambda y: -y - 2,
    ),
    "a double": ("double m = -(y * (double)n); *out = m; SYNC; sum = m", lambda y: -2 * y),
}


def test_a_negated_value_survives_a_barrier(ctx):
    source = """
        #define SYNC barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
        #define LESS(a, b) a = a - b
        float less(float a, float b, float c) { return a - b * c; }"""
    for number, (code, _) in enumerate(ACROSS_BARRIERS.values()):
        source += f"""
        __attribute__((reqd_work_group_size(32, 1, 1)))
        kernel void k{number}(global float *x, global float *out, global float *room, int n) {{
            float y = x[get_local_id(0)], sum = 0;
            out += get_local_id(0), room += 4 * get_local_id(0);
            {code};
            *out = sum;
        }}"""
    program, y = ctx.program(source), np.arange(1, 33, dtype="f4")
    program.build().wait()
    x, out, room = ctx.to_device(y), ctx.empty(32, "f4"), ctx.empty(128, "f4")
    for name, (case, (_, expected)) in zip(program, ACROSS_BARRIERS.items(), strict=True):
        program[name](x, out, room, 2, global_size=32)
        assert out.get().tolist() == expected(y).tolist(), case


def test_a_barrier_changes_no_bit_of_any_expression(ctx):
    expressions = [
        *(
            "a * b - c",
            "c - a * b",
            "a * b - c * d",
            "-a * b + c",
            "-(a * b) + c",
            "-(a * b) - c",
            "-a + b * c",
        ),
        *(
            "c - n * n * a",
            "a * b - n",
            "c - a * b * d",
            "c - a / b",
            "c - -a * -b",
            "c - 3 * a",
            "- -a",
            "a-b*c-d",
        ),
        *(
            "(s = c, s -= a * b)",
            "(v - a * v).y",
            "(v * v - c).x",
            "-SUM * c",
            "c - SUM * d",
            "-(a - a)",
            "-fabs(a)",
        ),
    ]
    body = "".join(f"*out++ = {each};" for each in expressions)
    source = "#define SUM a + b\n" + "".join(
        f"""kernel void {name}(global const float4 *x, global float *out, int n) {{ {first}
            float4 v = x[get_global_id(0)]; float a = v.x, b = v.y, c = v.z, d = v.w, s;
            out += {len(expressions)} * get_global_id(0); {body} }}"""
        for name, first in (("plain", ""), ("waiting", "barrier(CLK_LOCAL_MEM_FENCE);"))
    )
    program, x = (
        ctx.program(source),
        ctx.to_device(np.random.default_rng(1).normal(size=(64, 4)).astype("f4")),
    )
    outs = [ctx.empty((64, len(expressions)), "f4") for _ in program]
    for name, out in zip(program, outs, strict=True):
        program[name](x, out, 4099, global_size=64)
    same = (outs[0].get().view("u4") == outs[1].get().view("u4")).all(axis=0)
    assert [each for each, is_same in zip(expressions, same, strict=True) if not is_same] == []


def test_an_error_beside_a_negation_shows_the_users_line(ctx):
    line = "barrier(CLK_LOCAL_MEM_FENCE); x[0] = -x[1]; x[1] = oops;"
    with pytest.raises(xb.BuildError, match=f"<source>:2:{line.index('oops') + 1}:") as caught:
        ctx.program(f"kernel void k(global float *x) {{\n{line}\n}}").build().wait()
    assert line in str(caught.value) and "xb_" not in str(caught.value)
