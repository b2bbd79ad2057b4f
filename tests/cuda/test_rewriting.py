"""The parts of the route from OpenCL C to CUDA that need no GPU."""

import itertools
import math
import re
import struct
import sys
from pathlib import Path

import pytest

import xbackend as xb
from xbackend_cuda import _grid, _opencl, _printf, _ptx

HEADER = ".version 8.2\n.target sm_90, texmode_independent\n.address_size 64\n"
VPRINTF = ".func (.param .b32 func_retval0) vprintf\n(\n.param .b64 a,\n.param .b64 b\n)\n;\n"
PRINTS = "call.uni (retval0), \nvprintf, \n(\nparam0, \nparam1\n);"


def rewrite(text):
    """Return the rewritten PTX with single spaces, and its kernels."""
    ptx, entries = _ptx.rewrite(HEADER + text)
    return " ".join(ptx.split()), entries


def reads(field):
    return f"{{ .reg .u64 %xb_{field}; mov.u64 %rd1, %xb_{field}; }}"


def string(name, text):
    return f".global .align 1 .b8 {name}[{len(text) + 1}] = {{{', '.join(map(str, text.encode()))}}};\n"


def test_a_kernel_is_described():
    ptx, entries = rewrite(
        """// .entry commented(.param .u8 a) {
        .entry first(
            .param .u64 .ptr .global .align 4 first_param_0, .param .u8 first_param_1,
            .param .align 16 .b8 first_param_2[48], .param .f32 first_param_3
        )
        .reqntid 8, 2
        { { ret; } }
        .visible .entry second() { ret; }"""
    )
    assert entries == {"first": ((8, 1, 48, 4), (8, 2, 1), False), "second": ((), None, False)}
    assert "texmode" not in ptx
    assert "first_param_3, .param .align 8 .b8 __xb_grid[104] ) .reqntid 8, 2" in ptx
    assert ".visible .entry second( .param .align 8 .b8 __xb_grid[104] )" in ptx


def test_every_register_of_the_prelude_has_a_field():
    per_axis = re.findall(r"^__XB_FOR_EACH_AXIS\((\w+)", _opencl.PRELUDE, re.M)
    single = re.findall(r'__XB_READ\("(\w+)"', _opencl.PRELUDE)
    assert {*(name + axis for name in per_axis for axis in "012"), *single} == set(_grid.FIELDS)


def test_a_kernel_loads_only_the_fields_that_it_reads():
    ptx, _ = rewrite(f".entry k() {{ {reads('first_group1')} ret; }}")
    assert re.findall(r"ld\.param\.u64 (\S+), (\S+);", ptx) == [("%xb_first_group1", "[__xb_grid+32]")]
    assert ptx.count(".reg .u64 %xb_first_group1") == 1


def test_fields_reach_a_function_through_every_caller():
    ptx, _ = rewrite(
        f""".func inner();
        .func outer(.param .b32 a) {{ call.uni inner, (); }}
        .entry k() {{ call.uni outer, (param0); }}
        .func inner() {{ {reads("get_work_dim")} }}"""
    )
    assert ptx.count("inner( .reg .u64 %xb_get_work_dim )") == 2
    assert "outer( .param .b32 a, .reg .u64 %xb_get_work_dim )" in ptx
    assert "inner, (%xb_get_work_dim);" in ptx
    assert "outer, (param0, %xb_get_work_dim);" in ptx
    assert "ld.param.u64 %xb_get_work_dim, [__xb_grid+96];" in ptx


def test_each_load_of_a_local_pointer_gets_the_base():
    ptx, _ = rewrite(
        """.entry k(.param .u64 k_param_10, .param .u64 .ptr .shared .align 4 k_param_1)
        { ld.param.u64 %rd1, [k_param_1]; ld.param.u32 %r1, [k_param_1+0]; ld.param.u64 %rd2, [k_param_10]; }
        """
    )
    assert ".ptr" not in ptx
    assert "mov.u64 %xb_local1_base, __xb_local; add.u64 %xb_local1, %xb_local1, %xb_local1_base;" in ptx
    assert "cvt.u64.u64 %rd1, %xb_local1; cvt.u32.u64 %r1, %xb_local1; ld.param.u64 %rd2, [k_param_10]" in ptx


@pytest.mark.parametrize("space", ["const", "global"])
def test_constant_memory_is_kept_unless_a_parameter_points_to_it(space):
    ptx, _ = rewrite(
        f""".const .align 4 .b8 __const_table[4];
        .entry k(.param .u64 .ptr .{space} .align 4 p) {{ ld.const.v2.u32 {{%r1, %r2}}, [%rd1]; }}"""
    )
    variable, load = (".global", "ld.global.nc") if space == "const" else (".const", "ld.const")
    assert f"{variable} .align 4 .b8 __const_table[4];" in ptx
    assert f"{load}.v2.u32" in ptx


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (".entry k() { mov.b32 %r1, %envreg3; }", "%envreg3"),
        (".entry k(.param .texref t) { ret; }", "image"),
        (".entry k(.param .u64 .ptr .shared p) { mov.b64 %rd1, p; }", "parameter 0 of 'k'"),
        (".entry k(.param .pred p) { ret; }", ".param .pred p"),
        (".entry k() { { ret; }", "ends inside a function"),
        (VPRINTF + string("s", "%v16d %v16d %d"), "33 values"),
        (VPRINTF + string("s", "%d" * 33), "33 values"),
        (VPRINTF + string("s", "%*d %v2d"), "'%*'"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(text, cause):
    with pytest.raises(xb.BuildError, match=re.escape(cause)) as raised:
        rewrite(text)
    assert cause in raised.value.log


def test_a_binary_that_is_not_ptx_is_refused():
    with pytest.raises(xb.BuildError, match="not 64-bit PTX"):
        _ptx.rewrite("\x7fELF")


@pytest.mark.parametrize(
    ("text", "expanded", "values"),
    [
        ("100%% %%v2d 5%", "100%% %%v2d 5%", []),
        ("%d %f %c %s", "%d %f %c %s", [(0, "s", 32), (8, "f", 64), (16, "u", 32), (24, "u", 64)]),
        ("%hhd %hu %zx %F", "%d %u %llx %f", [(0, "s", 8), (4, "u", 16), (8, "u", 64), (16, "f", 64)]),
        ("%d %-5.1v2hlf", "%d %-5.1f,%-5.1f", [(0, "s", 32), (8, "f", 32), (12, "f", 32)]),
        (
            "%v3hhu %v2hhd",
            "%u,%u,%u %d,%d",
            [(0, "u", 8), (1, "u", 8), (2, "u", 8), (4, "s", 8), (5, "s", 8)],
        ),
        ("%d %v2lg %d", "%d %g,%g %d", [(0, "s", 32), (16, "f", 64), (24, "f", 64), (32, "s", 32)]),
    ],
)
def test_printf_formats(text, expanded, values):
    assert _printf.expand(text) == (expanded, values)


def test_printf_is_redirected():
    ptx, entries = rewrite(
        f"""{VPRINTF}{string("vector", "%d %v2f")}{string("plain", "%d")}
        .func say() {{ st.local.v2.f32 [%rd1+8], {{%f1, %f2}}; {PRINTS} }}
        .entry loud() {{ call.uni say, (); }}
        .entry quiet() {{ ret; }}"""
    )
    assert (entries["loud"].prints, entries["quiet"].prints) == (True, False)
    assert "call.uni (retval0), __xb_printf," in ptx
    assert "st.local.f32 [%rd1+8], %f1; st.local.f32 [%rd1+12], %f2;" in ptx
    assert re.findall(r"cvta\.global\.u64 %known, (\w+);", ptx) == ["vector"]
    assert re.findall(r"\[%arguments\+(\d+)\]", ptx) == ["0", "8", "12"]
    assert re.findall(r"st\.local\.(b\d+) \[__xb_values\+(\d+)\]", ptx) == [
        ("b32", "0"),
        ("b64", "8"),
        ("b64", "16"),
    ]


@pytest.mark.parametrize(
    ("size", "group", "offset", "count"),
    [
        ((12,), (4,), None, 1),
        ((3, 2 * 65535), (1, 2), (7, 1 << 40), 1),
        ((3, 2 * 65536), (1, 2), (7, 9), 2),
        ((1 << 32, 65536, 3 * 65535 + 1), (1, 1, 1), None, 24),
    ],
)
def test_grids_cover_a_range_once(size, group, offset, count):
    launches = _grid.place(size, group, offset)
    block, origin = (*group, 1, 1)[:3], (*(offset or ()), 0, 0, 0)[:3]
    groups = tuple(whole // part for whole, part in zip((*size, 1, 1), block, strict=False))
    boxes = []
    for grid, parameter in launches:
        fields = struct.unpack("13Q", parameter)
        firsts = fields[3:6]
        assert grid[0] < 1 << 31 and max(grid[1:]) < 1 << 16
        assert fields[:3] == tuple(o + f * b for o, f, b in zip(origin, firsts, block, strict=True))
        assert fields[6:] == (*groups, *origin, len(size))
        boxes.append([(first, first + length) for first, length in zip(firsts, grid, strict=True)])
    assert len(launches) == count
    assert sum(math.prod(grid) for grid, _ in launches) == math.prod(groups)
    assert all(end <= whole for box in boxes for (_, end), whole in zip(box, groups, strict=True))
    for one, other in itertools.combinations(boxes, 2):
        assert any(a[1] <= b[0] or b[1] <= a[0] for a, b in zip(one, other, strict=True))


def test_a_range_of_too_many_grids_is_refused():
    with pytest.raises(xb.Unsupported, match="make the longest dimension the first"):
        _grid.place((1, 1 << 40), (1, 1), None)


def test_a_log_has_the_lines_and_names_of_the_source():
    line = _opencl.PRELUDE.count("\n") + 3
    log = f"""(): Warning: Function k is a kernel, so overriding noinline attribute. It may be inlined.
<kernel>:{line}:5: error: no matching function for call to '__xb_cuda_get_global_id'
    get_global_id();
<kernel>:9:1: note: declared here
size_t __xb_cuda_get_global_id(uint d)
cl_kernel.h:7:2: note: kept"""
    assert _opencl.without_prelude(log).splitlines() == [
        "<kernel>:3:5: error: no matching function for call to 'get_global_id'",
        "    get_global_id();",
        "cl_kernel.h:7:2: note: kept",
    ]


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setattr(_opencl, "LIBRARY", "libabsent-opencl.so")
    with pytest.raises(xb.Unsupported, match=r"libabsent-opencl\.so.*install"):
        _opencl.OpenCLCompiler(bytes(16))


def test_the_driver_is_called_as_a_loader_would(embedded_driver, python):
    """Intel's runtime stands in for NVIDIA's, since every OpenCL driver has the same table of functions."""
    done = python(
        f"""
        import pytest, xbackend as xb
        from xbackend_cuda import _opencl
        _opencl.LIBRARY, _opencl.PRELUDE = {str(Path(sys.prefix, "lib/libintelocl.so"))!r}, ""
        uuids, query = [], _opencl.OpenCLCompiler._query
        _opencl.OpenCLCompiler._query = lambda *given: uuids.append(query(*given)) or uuids[-1]
        with pytest.raises(xb.Unsupported, match="doesn't list this device"):
            _opencl.OpenCLCompiler(b"another")
        compiler = _opencl.OpenCLCompiler(uuids[0])
        binary, log = compiler.compile("#warning mind\\nkernel void k() {{ int x = N; }}", ["-DN=1"])
        assert binary.startswith("\\x7fELF") and "mind" in log
        with pytest.raises(xb.BuildError) as raised:
            compiler.compile("kernel void k() {{ absent; }}", [])
        assert "absent" in raised.value.log
        """
    )
    assert done.returncode == 0, done.stderr
