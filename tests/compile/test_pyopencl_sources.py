"""Sources and options that were written for pyopencl."""

import sys

import pytest

import xbackend as xb

pytestmark = [pytest.mark.one_device_per_backend, pytest.mark.shared_context]

COMPLEX = """
#include <pyopencl-complex.h>
kernel void k(global cfloat_t *z, cfloat_t w) { *z = cfloat_mul(*z, w); }
"""
SPELLINGS = [
    (["-DA=1 -DB=2"], "1|2"),
    (["-D A=1  -cl-mad-enable -D", "B"], "1|1"),
    ("-DA= -D B=-2", "|-2"),
    (['-DA="unsigned int" "-DB=1 + 2"'], "unsigned int|1 + 2"),
    (["-D", 'A="x y"', r"-DB=\"text\""], 'x y|"text"'),
    (["-DF(x)=x+x -DA=F(1)", "-DG(x,...)=__VA_ARGS__ -DB=G(1,2)"], "1+1|2"),
    (["-DF(x, y)=(x - y)", "-DA=F(1, 2) - 3 -DB='\"'"], "(1 - 2) - 3|'\"'"),
    (r"""-DA='"a c"' -DB="'x'" """, "\"a c\"|'x'"),
    ([r"""-DA='"a c"' -DB=\"a\nb\" """], r'"a c"|"a\nb"'),
    ([b"-DA=1", "-DB(x)=1 -DB=2 -UA"], "A|2"),
    (None, "A|B"),
]


@pytest.mark.parametrize(("options", "expected"), SPELLINGS)
def test_defines_in_options(one, options, expected):
    source = """
        #define TEXT_(x) #x
        #define TEXT(x) TEXT_(x)
        constant char text[] = TEXT(A) "|" TEXT(B);
        kernel void k(global char *out) { for (int i = 0; i < sizeof text; i++) out[i] = text[i]; }"""
    out = one.zeros(32, "i1")
    one.program(source, options=options)["k"](out, global_size=1)
    assert out.get().tobytes().rstrip(b"\0").decode() == expected


def test_quotes_are_dropped_whether_or_not_the_source_then_compiles(one):
    source = "kernel void k(global int *out) { *out = sizeof S; }"
    with pytest.raises(xb.BuildError, match="abc"):
        one.program(source, options=['-DS="abc"']).build().wait()


def test_options_mean_the_same_whether_or_not_a_folder_exists(one, tmp_path):
    options = [f"-I{tmp_path}/my apps -DNAME=k"]
    for folder in ("unrelated", "my apps -DNAME=k", "my apps"):
        (tmp_path / folder).mkdir()
        assert one.program(f"kernel void NAME() {{}} // {folder}", options=options).names == ("k",)
    (tmp_path / "my apps" / "a.h").write_text("kernel void NAME() {}")
    assert one.program("#include <a.h>", options=options).names == ("k",)


def test_folders_in_options(one, tmp_path):
    folder = tmp_path / "my apps -Dx"
    folder.mkdir()
    (folder / "a.h").write_text("kernel void NAME() {}")
    for options in (
        ["-I", f'"{folder}"', "-DNAME=k"],
        [f'-I"{folder}" -DNAME=k'],
        [f'-DNAME=k -I "{folder}"'],
        ["-I", folder, "-DNAME=k"],
        f'-I "{folder}" -DNAME=k',
        f"-I '{folder}' -DNAME=k",
    ):
        assert one.program("#include <a.h>", options=options).names == ("k",)


def test_pyopencls_headers_are_found(python, selector):
    done = python(f"""
        import sys, numpy as np, xbackend as xb
        with xb.open({selector!r}) as ctx:
            z = ctx.to_device(np.array([1 + 2j], "c8"))
            ctx.program({COMPLEX!r})["k"](z, 1j, global_size=1)
            print(z.get()[0], "pyopencl" in sys.modules)
    """)
    assert done.stdout == f"(-2+1j) {selector.startswith('opencl')}\n", done.stderr


def test_random123_at_a_global_offset(ctx):
    """Its macros paste names and have a parameter `k`, which looks like a call to this kernel."""
    source = """#include <pyopencl-random123/threefry.cl>
    kernel void k(global uint *out) {
        out[get_global_id(0)] = threefry4x32((threefry4x32_ctr_t){{0}}, (threefry4x32_key_t){{0}}).v[0]; }"""
    out = ctx.zeros(2, "u4")
    ctx.program(source)["k"](out, global_size=1, global_offset=1)
    assert out.get().tolist() == [0, 0x9C6CA96A]


@pytest.mark.shared_context(False)
def test_without_pyopencl_the_error_says_where_they_come_from(one, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    with pytest.raises(xb.BuildError, match=r"(?s)pyopencl-complex\.h.*comes with the package pyopencl"):
        one.program(COMPLEX)["k"]
