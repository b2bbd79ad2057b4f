"""Each kernel is compiled alone, and still gets all that it needs."""

import numpy as np
import pytest

import xbackend as xb

# In each, `k` leaves 1, 2, 3, 4, and the word UNUSED is only in code that it doesn't need.
CASES = {
    "helpers": """
        int later(int i);
        static inline int one(void) { return 1; }
        int spare(int UNUSED) { return one(); }
        kernel void other(global int *UNUSED) { *UNUSED = spare(1); }
        kernel void k(global int *out) { int other = get_global_id(0); out[other] = later (other); }
        int later(int i) { return i + one(); }""",
    "calls a kernel": """
        kernel void first(global int *out) { out[get_global_id(0)] = 1; }
        kernel void other(global int *UNUSED) { first(UNUSED); }
        kernel void k(global int *out) { first(out); out[get_global_id(0)] += get_global_id(0); }""",
    "calls through macros": """
        int next_int(int i) { return i + 1; }
        int same(int i) { return i; }
        int next_float(int UNUSED) { return 0; }
        #define VIA_MACRO same
        #define JOIN(a, b) a##b
        kernel void k(global int *out) {
            int i = get_global_id(0);
            out[i] = JOIN(VIA_, MACRO)(JOIN(next_, int)(i));
        }""",
    "a family from one macro": """
        #define ONE(name, arg, n) kernel void name(global int *arg) \\
            { arg[get_global_id(0)] = get_global_id(0) + n; }
        #define JOIN(a, b) a##b
        #define ALL typedef int cell; ONE(j, JOIN(UN, USED), 0) ONE(k, out, (cell)1) ONE(l, JOIN(UN, USED), 2)
        ALL""",
    "inside a macro's argument": """
        #define KEEP(code) code
        KEEP(kernel void other(global int *UNUSED) { *UNUSED = ')'; })
        KEEP(kernel void k(global int *out) { out[get_global_id(0)] = get_global_id(0) + 1; })""",
    "directives in a removed kernel": """
        #if 1
        __attribute__((reqd_work_group_size(3, 1, 1))) kernel void other(global int *UNUSED)
        #else
        kernel void other(float x)
        #endif
        {   /* é } */
        #define STEP /* two
            lines */ \\
            1
        #pragma unroll
            for (int i = 0; i < 2; i++) UNUSED[i] = '}';
        };
        kernel void k(global int *out) {
            out[get_global_id(0)] = get_global_id(0) + STEP + __LINE__ - 15;
        }""",
}


@pytest.mark.one_device_per_backend
@pytest.mark.parametrize("source", CASES.values(), ids=CASES)
def test_only_what_is_needed_reaches_the_driver(ctx, watch, answer, source):
    driver = watch(ctx)
    assert answer(ctx, ctx.program(source)["k"]) == [1, 2, 3, 4]
    (built,) = driver.sources
    assert "UNUSED" not in built


def test_a_call_that_the_cut_misses_falls_back_to_the_whole_source(one, watch, answer):
    driver = watch(one)
    program = one.program(
        """int helper(void) { return 7; } int alias(void) __asm__("helper");
        kernel void k(global int *out) { *out = alias(); }"""
    )
    assert answer(one, program["k"])[0] == 7
    assert len(driver.sources) == 2


def test_a_counter_keeps_its_value(one, answer):
    source = "kernel void a(global int *x) { *x = __COUNTER__; }"
    source += "kernel void b(global int *x) { *x = __COUNTER__; }"
    assert answer(one, one.program(source)["b"])[0] == 1


@pytest.mark.parametrize(
    "state",
    [
        "global int n = 0; int next(void) { return ++n; }",
        "int next(void) { static global int n_constraints = 0; return ++n_constraints; }",
        "#define KEPT(type) sta##tic global type\n"
        "int next(void) { for (; get_work_dim();) { KEPT(int) n[1]; return ++*n; } }",
        "#define COUNTER(name) static int name(void) { static const global char *p = 0; return (long)++p; }\n"
        "COUNTER(next)",
    ],
)
@pytest.mark.backend("opencl:intel")  # PoCL 3.1 gives each kernel a copy
def test_kernels_share_variables_within_a_program_and_no_further(ctx, state):
    source = (
        state + "kernel void a(global int *x) { *x = next(); } kernel void b(global int *x) { *x = next(); }"
    )
    for _ in range(2):
        program, out = ctx.program(source, options=["-cl-std=CL2.0"]), ctx.zeros(1, "i4")
        for name in "aba":
            program[name](out, global_size=1)
        assert out.get()[0] == 3


@pytest.mark.one_device
def test_static_functions_and_constants_do_not_tie_kernels_together(ctx, watch, answer):
    driver = watch(ctx)
    source = """#define FUNCTION(name) static inline int name(void) { static constant int c = 6; return c; }
        FUNCTION(six) kernel void other(global int *UNUSED) {} kernel void k(global int *x) { *x = six(); }"""
    assert answer(ctx, ctx.program(source, options="-cl-std=CL2.0")["k"])[0] == 6
    assert "UNUSED" not in driver.sources[-1]


def test_a_kernel_may_have_a_built_in_functions_name(ctx, answer):
    assert answer(ctx, ctx.program("kernel void step(global int *x) { *x = 9; }")["step"])[0] == 9


REVERSE = """{
    local int room[N];
    room[get_local_id(0)] = x[get_global_id(0)] + bias[0] + (none == 0) + n;
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = room[N - 1 - get_local_id(0)];
}"""
HEAD = "__attribute__((reqd_work_group_size(N, 1, 1))) kernel void"
PARAMS = "(global const cell *restrict const x, const int n, global cell y[], "
PARAMS += "constant int *bias, global void *none)"
SHIFTED = {
    "plain": f"{HEAD} k{PARAMS};\n{HEAD} k{PARAMS} {REVERSE}",
    "head from a macro": f"#define K(name) {HEAD} name{PARAMS}\n#if N\nK(k)\n#else\nK(j)\n#endif\n{REVERSE}",
    "all from a macro": f"#define K(name) {HEAD} name{PARAMS} {' '.join(REVERSE.split())}\nK(j) K(k)",
}


@pytest.mark.one_device_per_backend
@pytest.mark.parametrize("source", SHIFTED.values(), ids=SHIFTED)
def test_views_at_any_offset_need_no_copy(ctx, source):
    kernel = ctx.program("typedef int cell;\n" + source, defines={"N": 8})["k"]
    size = 1 << 16
    data = np.arange(size + 3, dtype="i4")
    x, y, bias = ctx.to_device(data), ctx.zeros(size + 2, "i4"), ctx.to_device(np.array([0, 100], "i4"))
    kernel(x[3:], 10, y[1:-1], bias[1:], None, global_size=size)
    np.testing.assert_array_equal(y.get(), np.r_[0, data[3:].reshape(-1, 8)[:, ::-1].ravel() + 111, 0])
    assert kernel._code.load_shifted() is not None


def test_views_work_where_the_kernel_cannot_be_rewritten(one):
    source = "#define BEGIN kernel void k(global int *x) {\nBEGIN\n#if 1\nx[0] = 4;\n#endif\n}"
    x = one.zeros(3, "i4")
    one.program(source)["k"](x[1:], global_size=1)
    assert x.get().tolist() == [0, 4, 0]


def test_an_error_in_a_kernel_called_on_a_view_is_the_users(one):
    with pytest.raises(xb.BuildError, match="oops") as caught:
        one.program("kernel void k(global int *x) { oops; }")["k"](one.zeros(3, "i4")[1:], global_size=1)
    assert "xb_" not in str(caught.value)
