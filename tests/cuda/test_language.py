"""OpenCL C on a GPU, through CUDA."""

import math
import textwrap

import numpy as np
import pytest

import xbackend as xb

pytestmark = [pytest.mark.backend("cuda"), pytest.mark.shared_context]

OPTIONS = ["", "-cl-opt-disable"]
WORK_ITEMS = """
    __attribute__((noinline)) ulong answer(uint question, uint d) {
        switch (question) {
            case 0: return get_global_id(d);
            case 1: return get_group_id(d);
            case 2: return get_local_id(d);
            case 3: return get_global_size(d);
            case 4: return get_num_groups(d);
            case 5: return get_local_size(d);
            case 6: return get_global_offset(d);
            case 7: return get_work_dim();
            case 8: return get_local_linear_id();
            default: return get_enqueued_local_size(d);
        }
    }
    kernel void ask(global ulong *out) {
        out += 40 * get_global_linear_id();
        for (uint i = 0; i < 40; i++) out[i] += 1 + answer(i / 4, i % 4);
    }
"""


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(
    ("size", "group", "offset"),
    [
        ((12,), (4,), None),
        ((6, 1), (2, 1), (5, 9)),
        ((4, 6, 10), (2, 3, 5), (1, 2, 3)),
        ((1, 65537), (1, 1), (0, 4)),
        ((1, 1, 2 * 65536), (1, 1, 2), None),
    ],
)
def test_work_item_functions(ctx, options, size, group, offset):
    out = ctx.zeros((math.prod(size), 10, 4), "u8")
    ask = ctx.program(WORK_ITEMS, options=f"-cl-std=CL2.0 {options}")["ask"]
    ask(out, global_size=size, local_size=group, global_offset=offset)
    whole, part = (np.array((*each, 1, 1, 1)[:4]) for each in (size, group))
    origin = np.array((*(offset or ()), 0, 0, 0, 0)[:4])
    index = np.indices(whole[::-1]).reshape(4, -1)[::-1].T
    linear = (index % part @ np.cumprod([1, *part[:3]]))[:, None]
    wanted = (
        index + origin,
        index // part,
        index % part,
        whole,
        whole // part,
        part,
        origin,
        len(size),
        linear,
    )
    np.testing.assert_array_equal(out.get() - 1, np.stack(np.broadcast_arrays(*wanted, part), axis=1))


def test_ids_have_64_bits(ctx):
    out, size = ctx.zeros(2, "u8"), (1 << 32) + 1024
    source = """kernel void last(global ulong *out) {
        if (get_global_id(0) - get_global_offset(0) >= get_global_size(0) - 2)
            out[get_local_id(0) % 2] = get_global_id(0);
    }"""
    ctx.program(source)["last"](out, global_size=size, local_size=512, global_offset=1 << 40)
    assert (out.get() - (1 << 40)).tolist() == [size - 2, size - 1]


@pytest.mark.parametrize("options", OPTIONS)
def test_local_and_constant_parameters(ctx, options):
    source = """
        constant int table[] = {10, 20, 30, 40};
        constant int *constant rows[] = {table, table + 2};
        __attribute__((noinline)) int pick(constant int *from, int i) { return from[i]; }
        CALLED void fill(char step, local int *into) { into[get_local_id(0)] = step * get_global_id(0); }
        kernel void k(global int *out, local char *odd, constant int *given, local int *a, local long16 *b) {
            local int own[4];
            int i = get_local_id(0), j = 3 - i;
            fill(-3, a);
            odd[i] = i, b[i] = i, own[i] = 2 * i;
            barrier(CLK_LOCAL_MEM_FENCE);
            out += 6 * get_global_id(0);
            out[0] = odd[j], out[1] = a[j], out[2] = b[j].sf, out[3] = own[j];
            out[4] = pick(given, i) + pick(rows[i / 2], i % 2), out[5] = odd != 0;
        }"""
    out, given = ctx.zeros((4, 6), "i4"), ctx.to_device(np.arange(100_000, dtype="i4"))
    rest = xb.Local(5), given[3:], xb.Local(40_000), xb.Local(512)
    called = "" if options else "kernel"  # NVIDIA's compiler can call a kernel only by inlining it
    ctx.program(source, defines={"CALLED": called}, options=options)["k"](
        out, *rest, global_size=4, local_size=4
    )
    assert out.get().tolist() == [[j, -3 * j, j, 2 * j, 13 + 11 * (3 - j), 1] for j in (3, 2, 1, 0)]


def test_vectors_and_structs_by_value(ctx):
    source = """
        typedef struct { char a; double b; short c[3]; } Mixed;
        kernel void k(char a, Mixed m, uchar3 u, float3 f, short s, long16 wide, global double *out) {
            out[0] = a, out[1] = m.a, out[2] = m.b, out[3] = m.c[get_global_size(0)], out[4] = u.z;
            out[5] = f.y, out[6] = s, out[7] = wide.sf;
        }"""
    mixed = np.array((-2, 2.5, (7, 8, 9)), np.dtype([("a", "i1"), ("b", "f8"), ("c", "i2", 3)], align=True))
    out = ctx.zeros(8, "f8")
    ctx.program(source)["k"](
        -1, mixed[()], (1, 2, 250), (0, 0.5, 1), -300, tuple(range(16)), out, global_size=1
    )
    assert out.get().tolist() == [-1, -2, 2.5, 8, 250, 0.5, -300, 15]


def test_atomics(ctx):
    source = """
        #pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
        #include <xbackend/atomic.h>
        kernel void k(global int *most, global long *total, global float *halves, local int *count) {
            *count = 0;
            barrier(CLK_LOCAL_MEM_FENCE);
            atomic_inc(count);
            barrier(CLK_LOCAL_MEM_FENCE);
            atomic_max(most, (int)get_global_id(0));
            atom_add(total, (long)*count << 32);
            xb_atomic_add(halves, 0.5f);
        }"""
    outs = [ctx.zeros(1, dtype) for dtype in ("i4", "i8", "f4")]
    ctx.program(source)["k"](*outs, xb.Local(4), global_size=4096, local_size=64)
    assert [out.get()[0] for out in outs] == [4095, 4096 * 64 << 32, 2048]


def test_a_program_keeps_its_variables_and_takes_an_offset(ctx):
    source = """global int total = 5;
        kernel void add() { total += get_global_id(0); }
        kernel void tell(global int *out) { *out = total; }"""
    program, out = ctx.program(source, options="-cl-std=CL2.0"), ctx.zeros(1, "i4")
    added = program["add"](global_size=1, global_offset=7)
    program["tell"](out, global_size=1, wait_for=[added])
    assert out.get()[0] == 12


def test_halves_are_stored(ctx):
    x = ctx.to_device(np.array([1.5, 0], "f2"))
    ctx.program("kernel void k(global half *x) { vstore_half(2 * vload_half(0, x), 1, x); }")["k"](
        x, global_size=1
    )
    assert x.get().tolist() == [1.5, 3]


def test_images(ctx):
    source = """
        const sampler_t blend = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_LINEAR;
        kernel void k(read_only image2d_t image, global float *out) {
            *out = read_imagef(image, blend, (float2)(1, 1)).x;
        }"""
    out = ctx.zeros(1, "f4")
    ctx.program(source)["k"](ctx.to_image(np.array([[1, 2], [3, 6]], "f4")), out, global_size=1)
    assert out.get()[0] == 3


def test_printf_has_written_when_the_wait_returns(selector, python):
    source = r"""kernel void k(int n) {
        int result = printf("%d %s %.1f %ld %hhd %c 100%%\n", n, "%v2d", 1.5f, -5L << 32, 300, 'x');
        printf("%d %.1v4hlf|%#v3hhx|%v2ld\n", result, (float4)(1, 2, 3, n), (char3)(1, 2, -3), (long2)(n,-1));
        if (n > 7) printf("%v2hd\n", (short2)(-1, n)); else printf("%v2lg\n", (double2)(0.25, n));
    }"""
    script = f"""
        import os, xbackend as xb
        kernel = xb.open().program({source!r})["k"]
        for n in (7, 8):
            kernel(n, global_size=1).wait()
            os.write(1, b"waited\\n")
    """
    done = python(script, XBACKEND=selector)
    each = """\
        {0} %v2d 1.5 -21474836480 44 x 100%
        0 1.0,2.0,3.0,{0}.0|0x1,0x2,0xfd|{0},-1
        {1},{0}
        waited
    """
    assert done.stdout == "".join(textwrap.dedent(each).format(*pair) for pair in [(7, 0.25), (8, -1)]), done


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('kernel void k() { printf("%v16d %v16d %d", (int16)1, (int16)2, 3); }', "33 values"),
        ('#undef get_work_dim\nkernel void k() { printf("%d", get_work_dim()); }', "#undef"),
        ("\n\nkernel void k() { get_global_id(absent); }", "<source>:3:33: error: .*'absent'"),
    ],
)
def test_a_refusal_has_its_cause(ctx, source, cause):
    with pytest.raises(xb.BuildError, match=cause):
        ctx.program(source)["k"](global_size=1)


def test_the_log_has_warnings_at_the_lines_of_the_source(ctx):
    log = ctx.program("\nkernel void k(global int *x) { *x = 1.5; }").build_log
    assert log.startswith("<source>:2:37: warning"), log
    assert "noinline" not in log


def test_a_limit_on_registers_reaches_the_assembler(ctx):
    """Without the limit the kernel needs so many registers that the largest group doesn't fit."""
    source = """kernel void k(global double16 *x) {
        double16 a = x[0], b = x[1], c = x[2];
        for (int i = 0; i < x[3].s0; i++) a = a * b + c, b = b * c + a, c = c * a + b;
        x[0] = a + b + c;
    }"""
    plain, limited = (ctx.program(source, options=each)["k"] for each in ("", "-cl-nv-maxrregcount=32"))
    assert plain.max_local_size < limited.max_local_size


def test_a_second_process_loads_the_binary_with_no_compiler(selector, python, tmp_path):
    script = """
        import xbackend as xb
        from xbackend_cuda import _programs
        ctx = xb.open()
        out = ctx.zeros(1, "i4")
        ctx.program("kernel void k(global int *x, local int *l) { *l = 4; *x = *l; }")["k"](
            out, xb.Local(4), global_size=1
        )
        print(out.get()[0], len(_programs._compilers))
    """
    runs = [python(script, XBACKEND=selector, XBACKEND_CACHE_DIR=tmp_path) for _ in range(2)]
    assert [run.stdout for run in runs] == ["4 1\n", "4 0\n"], runs


def test_a_driver_that_fails_the_self_test_is_refused(ctx, monkeypatch):
    from xbackend_cuda import _programs, _self_test

    monkeypatch.setattr(_programs, "_compilers", {})
    monkeypatch.setattr(_self_test, "SOURCE", _self_test.SOURCE.replace("get_work_dim()", "3"))
    with pytest.raises(xb.Unsupported, match="gave 12 wrong values, the first being 3 for 2"):
        ctx.program("kernel void never_built_before() {}")["never_built_before"](global_size=1)
