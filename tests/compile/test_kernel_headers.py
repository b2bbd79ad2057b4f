"""<xbackend/random.h>, <xbackend/complex.h> and <xbackend/atomic.h>."""

import re
from pathlib import Path

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

ALL = "".join(f"#include <xbackend/{name}.h>\n" for name in ("random", "complex", "atomic"))

# The counter, the key and the result, as the authors of Philox publish them with Random123.
KNOWN_ANSWERS = """
    00000000 00000000 00000000 00000000  00000000 00000000  6627e8d5 e169c58d bc57ac4c 9b00dbd8
    ffffffff ffffffff ffffffff ffffffff  ffffffff ffffffff  408f276d 41c83b0e a20bc7c6 6d5451fd
    243f6a88 85a308d3 13198a2e 03707344  a4093822 299f31d0  d16cfe09 94fdcceb 5001e420 24126ea1
"""


def test_philox_gives_the_published_answers(ctx):
    table = np.array([int(word, 16) for word in KNOWN_ANSWERS.split()], "u4").reshape(3, 10)
    kernel = ctx.program(
        """#include <xbackend/random.h>
        kernel void k(global const uint *table, global uint4 *out) {
            const size_t i = get_global_id(0);
            global const uint *t = table + 10 * i;
            out[2 * i] = xb_philox(vload4(0, t), vload2(2, t));
            out[2 * i + 1] = xb_random(upsample(t[5], t[4]), upsample(t[1], t[0]), upsample(t[3], t[2]));
        }""",
        options="-Werror",
    )["k"]
    kernel(ctx.to_device(table), out := ctx.empty((3, 2, 4), "u4"), global_size=3)
    assert (out.get() == table[:, None, 6:]).all()


def test_numbers_follow_from_the_bits(ctx):
    bits = np.random.default_rng(0).integers(0, 1 << 32, (1 << 16, 4), "u4")
    bits[:2] = [[0], [0xFFFFFFFF]]
    shapes = ("f4", 4), ("f8", 2), ("u8", 2), ("f4", 4), ("f8", 2)
    outputs = [ctx.empty((len(bits), lanes), dtype) for dtype, lanes in shapes]
    ctx.elementwise(
        "const uint4 *bits, float4 *u, double2 *v, ulong2 *k, float4 *n, double2 *m",
        """u[i] = xb_uniform(bits[i]); v[i] = xb_uniform_double(bits[i]);
        k[i] = xb_integers(bits[i], 1000003);
        n[i] = xb_normal(bits[i]); m[i] = xb_normal_double(bits[i]);""",
        preamble="#include <xbackend/random.h>",
    )(ctx.to_device(bits), *outputs)
    single, double, integers, *normals = (each.get() for each in outputs)
    wide = bits.view("<u8")
    assert (single == (bits >> 8) / 2**24).all() and single.max() < 1
    assert (double == (wide >> 11) / 2**53).all() and double.max() < 1
    assert (integers == wide.astype(object) * 1000003 >> 64).all()
    for normal in normals:
        assert np.isfinite(normal).all()
        moments = [(normal[2:].astype("f8") ** power).mean(0) for power in (1, 2, 3, 4)]
        for moment, wanted, variance in zip(moments, (0, 1, 0, 3), (1, 2, 15, 96), strict=True):
            assert (abs(moment - wanted) < 5 * (variance / len(bits)) ** 0.5).all()
        for power in 1, 2:
            assert abs(np.corrcoef(normal[2:].T ** power) - np.eye(normal.shape[1])).max() < 0.02


UNARY = {"conj": np.conj, "cabs": abs, "cabs2": lambda z: abs(z) ** 2, "carg": np.angle} | {
    f"c{name}": getattr(np, name)
    for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
}
BINARY = {"cadd": np.add, "csub": np.subtract, "cmul": np.multiply, "cdiv": np.divide, "cpow": np.power}


@pytest.mark.parametrize(("dtype", "real"), [("c8", "float"), ("c16", "double")])
def test_complex_functions_agree_with_numpy(ctx, dtype, real):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    huge, tiny = float(limits.max) / 4, float(limits.tiny) * 4
    special = [complex(x, y) for x in (0.0, -0.0, 1, -1, 2, -3) for y in (0.0, -0.0, 1, -1e-4)]
    special += [30 + 1j, -1 - 30j, np.pi / 2]
    usual = np.concatenate([special, rng.normal(size=(100, 2)).view("c16")[:, 0]])
    extreme = [complex(huge, -huge), complex(-huge, 1), complex(tiny, tiny)]
    a = np.concatenate([np.repeat(usual, len(usual)), extreme]).astype(dtype)
    b = np.concatenate([np.tile(usual, len(usual)), extreme]).astype(dtype)
    z, w, x = a.astype(np.clongdouble), b.astype(np.clongdouble), b.real.astype(np.clongdouble)
    with np.errstate(all="ignore"):
        wanted = {"xb_cis(x)": np.exp(1j * x), "xb_cmul(z, 2)": 2 * z, "xb_cadd(0.5, z)": z + 0.5}
        for name, function in UNARY.items():
            wanted |= {f"xb_{name}(z)": function(z), f"xb_{name}(x)": function(x)}
        for name, function in BINARY.items():
            forms = {"z, w": (z, w), "z, x": (z, x), "x, z": (x, z)}
            wanted |= {f"xb_{name}({form})": function(*values) for form, values in forms.items()}
    body = "".join(f"o[{k}] = xb_cadd(({real}2)0, {call});\n" for k, call in enumerate(wanted))
    kernel = ctx.program(f"""#include <xbackend/complex.h>
        kernel void k(global const {real}2 *a, global const {real}2 *b, global {real}2 *o) {{
            const {real}2 z = a[get_global_id(0)], w = b[get_global_id(0)];
            const {real} x = w.x;
            o += get_global_id(0) * {len(wanted)};
            {body}
        }}""")["k"]
    out = ctx.empty((len(a), len(wanted)), dtype)
    kernel(ctx.to_device(a), ctx.to_device(b), out, global_size=len(a))
    for got, (call, exact) in zip(out.get().T, wanted.items(), strict=True):
        in_range = abs(exact) < huge
        if not re.match("xb_(cdiv.z, w|csqrt|clog|cabs.[zx]|carg)", call):
            in_range[-len(extreme) :] = False
        tolerance = (1000 if "pow" in call else 16) * limits.eps
        np.testing.assert_allclose(got[in_range], exact[in_range], tolerance, tiny, err_msg=call)
        assert not np.isfinite(got[~np.isfinite(exact)][: -len(extreme)]).any(), call


@pytest.mark.parametrize("options", ["", "-cl-std=CL3.0"])
def test_no_atomic_addition_is_lost(ctx, options):
    count, dtypes = 1 << 16, ["f4", "f8", "i4", "u4", "i8", "u8", "c8", "c16"]
    names = ["float", "double", "int", "uint", "long", "ulong", "float2", "double2"]
    values = [0.5, 1 + 2**-30, -3, 5, -(2**33), 2**34, 1 - 2j, 0.5 + 3j]
    texts = [
        "0.5f",
        "1 + 0x1p-30",
        "-3",
        "5",
        "-(1L << 33)",
        "1L << 34",
        "(float2)(1, -2)",
        "(double2)(.5, 3)",
    ]
    source = "#include <xbackend/atomic.h>\n"
    for name in names:
        # A function's parameter with no address space is generic, where the language has such pointers.
        source += f"""
            #ifdef __opencl_c_generic_address_space
            void add_{name}({name} *p, {name} value) {{ xb_atomic_add(p, value); }}
            #else
            #define add_{name} xb_atomic_add
            #endif\n"""
    rows = list(enumerate(zip(names, texts, strict=True)))
    source += f"""kernel void k(global double2 *sums, global float *counters, global float *tickets) {{
        {"".join(f"local {name} part{k};" for k, name in enumerate(names))}
        if (!get_local_id(0)) {{ {"".join(f"part{k} = 0;" for k, _ in rows)} }}
        barrier(CLK_LOCAL_MEM_FENCE);
        {"".join(f"add_{name}(&part{k}, {text});" for k, (name, text) in rows)}
        {"".join(f"xb_atomic_add((global {name} *)(sums + {2 * k}), {text});" for k, (name, text) in rows)}
        barrier(CLK_LOCAL_MEM_FENCE);
        if (!get_local_id(0)) {{
            {"".join(f"add_{name}((global {name} *)(sums + {2 * k + 1}), part{k});" for k, (name, _) in rows)}
        }}
        tickets[get_global_id(0)] = xb_atomic_add(counters, 1.0);
        xb_atomic_add(counters + 1, NAN);
    }}"""
    sums, counters, tickets = ctx.zeros((8, 2, 2), "f8"), ctx.zeros(2, "f4"), ctx.empty(count, "f4")
    ctx.program(source, options=options)["k"](sums, counters, tickets, global_size=count, local_size=64)
    for got, dtype, value in zip(sums.get(), dtypes, values, strict=True):
        assert got.view(dtype)[:, 0].tolist() == [count * value] * 2, dtype
    assert (np.sort(tickets.get()) == np.arange(count)).all() and np.isnan(counters[1].item())


@pytest.mark.parametrize(
    "call",
    [
        "xb_atomic_add((global const float *)p, 1.0f)",
        "xb_atomic_add((global short *)p, 1.0f)",
        "xb_atomic_add((global float4 *)p, 1.0f)",
        "xb_atomic_add((global float2 *)p, 1.0f)",
        "xb_atomic_add(p, (float2)1)",
        "xb_atomic_add((global double2 *)p, (float2)1)",
        "xb_normal(get_global_id(0))",
        "xb_cmul((float2)1, (double2)1)",
    ],
)
def test_a_call_that_c_would_convert_in_silence_is_refused(one, call):
    program = one.program(f"{ALL}kernel void k(global float *p) {{\n    {call};\n}}")
    with pytest.raises(xb.BuildError, match=f"<source>:5:.*{call.partition('(')[0]}"):
        program.build().wait()


@pytest.mark.one_device
def test_the_headers_serve_generated_kernels(ctx):
    turns = np.exp(1j * np.linspace(0, 1, 100))
    product = ctx.reduction("const double2 *z", "z[i]", "xb_cmul(a, b)", 1, "c16", preamble=ALL)
    assert product(ctx.to_device(turns)).item() == pytest.approx(turns.prod())
    running = ctx.scan("double2 *z", "z[i]", "xb_cmul(a, b)", 1, "c16", "z[i] = item", preamble=ALL)
    running(z := ctx.to_device(turns))
    np.testing.assert_allclose(z.get(), turns.cumprod())
    histogram = ctx.elementwise(
        "float *bins, const int *at", "xb_atomic_add(&bins[at[i]], 0.5f)", preamble=ALL + ALL
    )
    histogram(bins := ctx.zeros(8, "f4"), ctx.to_device(np.arange(1000, dtype="i4") % 8))
    assert bins.get().tolist() == [62.5] * 8


@pytest.mark.one_device
def test_the_macros_of_a_source_and_of_the_headers_never_meet(ctx):
    texts = "".join(path.read_text() for path in Path(xb.__file__).parent.glob("include/**/*.h"))
    ours = set(re.findall(r"#define (\w+)", texts))
    words = "a b x y z s0 key counter bits value pointer old real uint4 double2 ulong mul_hi sqrt hypot local"
    source = f"""
        #define float int
        #define atomic_cmpxchg(p, old, new) 0
        {ALL}
        #if {" || ".join(f"defined({name})" for name in sorted(ours - {"XB_REAL"}))} || XB_REAL != 7
        #error a macro has leaked
        #endif
        #undef float
        kernel void k(global float *out) {{
            xb_atomic_add(out, xb_cabs(xb_csqrt((float2)(-16, 0))) + xb_uniform(xb_random(0, 0, 0))[0]);
        }}"""
    kernel = ctx.program(source, defines=dict.fromkeys(words.split(), "]") | {"XB_REAL": 7})["k"]
    kernel(out := ctx.zeros(1, "f4"), global_size=1)
    assert out.item() == pytest.approx(4 + 0x6627E8 / 2**24)
