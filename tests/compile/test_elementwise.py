"""`Context.elementwise`, and what it shares with reductions and scans: sizes, hygiene and settings."""

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

PARAMS = "float *y, const float *x, const int *at, int n"
HELPERS = """
#define AT(p) p[i]
#define COPY(to, from) do { to[i] = from[i]; } while (0)
float load(global const float *p, int k) { return p[k]; }
float left(global const float *p, int k) { if (k == 0) return 0; return p[k - 1]; }
bool inside(int k, int n) { return k < n; }
int next(int k) { return k + 1; }
float unused(void) { return get_local_id(0); }
"""


def visits(ctx, body, lengths, size=None):
    """The number of indices of a call, for which nothing has to be compiled."""
    kernel = ctx.elementwise(PARAMS, body, preamble=HELPERS)
    buffers = [
        None if n is None else ctx.empty(n, t) for n, t in zip(lengths, ("f4", "f4", "i4"), strict=True)
    ]
    return kernel._sizing._range.count([*buffers, 4], 0, size)


def test_the_default_size_follows_the_subscripts(one):
    for body, lengths, wanted in [
        ("y[i] = x[i]", (5, 9, 0), 5),
        ("y[i] = x[at[i]]", (5, 2, 5), 5),
        ("y[at[i]] = x[i]", (2, 9, 9), 9),
        ("int k = at[i]; y[k] += 1 /* y[i] */", (2, 0, 7), 7),
        ("AT(y) = sizeof x[i]", (5, 1, 0), 5),
        ("*(y + i) = i[x]", (5, 5, 0), 5),
        ("global float *p = &y[i]; *p = 1", (6, 0, 0), 6),
        ("y[0] = load(x, i)", (1, 8, 0), 8),
        ("vstore4(vload4(i, x), i, y)", (12, 12, 0), 3),
        ("((global float2 *)y)[i] = 0", (12, 0, 0), 6),
        ("y[get_global_id(0)] = 1", (6, 0, 0), 6),
        ("if (i < 2) y[i] = 0; y[2 + at[i]] = 1", (3, 0, 9), 9),
        ("if (y) y[i] = x[i]", (None, 7, 0), 7),
        ("for (int i = 0; i < 2; i++) y[i] = 0; y[0] = x[i]", (2, 7, 0), 7),
        ("*y = *x / 2", (1, 1, 0), 1),
        ("y[i] = " + " + ".join(["x[i]"] * 600), (4, 4, 0), 4),
    ]:
        assert visits(one, body, lengths) == wanted, body


def test_guarded_reads_may_be_of_shorter_buffers(one):
    for body in [
        "y[i] = i < n ? x[i] : 0",
        "y[i] = i < 4 ? x[i] : 0",
        "y[i] = at[i] && x[i]",
        "y[i] = 0; if (i >= n) return; y[i] = x[i]",
        "y[i] = 0; if (i >= n) goto end; y[i] = x[i]; end:",
        "y[i] = inside(i, n) ? load(x, i) : 0",
        "y[i] = i < 5 ? left(x, i) : 0",
        "y[i] = (uint)(i - 1) < 4 ? x[i - 1] : 0",
        "y[i] = x[i % 4] + x[i / 2] + x[min((int)i, 3)] + x[(uchar)(64 * i) / 64]",
        "int k = i; if (k > 3) k = 3; y[i] = x[k]",
        "x += n - i; y[i] = x[i - 1]",
        "y[i] = 0 ? x[i] : 1",
        "y[i] = 0; for (int k = -1; k <= 1; k++) if (i + k >= 0 && i + k < n) y[i] += x[i + k]",
        "y[i] = 0; for (int k = 0; k < 3; k++) { if (i + k >= n) break; y[i] += x[i + k]; }",
        "switch (i) { case 0: y[i] = x[i]; break; default: y[i] = 0; } y[i] += 1",
    ]:
        assert visits(one, body, (8, 4, 8)) == 8, body


def test_a_buffer_that_is_too_short_is_refused(one):
    for body, lengths, element in [
        ("y[i] = x[i]", (8, 7, 0), 7),
        ("COPY(y, x)", (8, None, 0), 7),
        ("y[i] = load(x, next(i))", (8, 8, 0), 8),
        ("y[i] = x[i] - x[i - 1]", (8, 8, 0), -1),
        ("y[i] = left(x, i)", (8, 6, 0), 6),
        ("y[i] = x[2 * i + 1]", (8, 15, 0), 15),
        ("y[i] = x[7 - i]", (8, 7, 0), 7),
        ("y[i] = i == 0 || x[i] != x[i - 1]", (8, 7, 0), 7),
        ("if (n) y[i] = x[i]; else y[i] = -x[i]", (8, 7, 0), 7),
        ("y[i] = select(0.f, x[i], (int)(i < n))", (8, 4, 0), 7),
        ("y[i] = 0; for (int k = 0; k < 3; k++) y[i] += x[3 * i + k]", (8, 23, 0), 23),
        ("y[i] = x[5]", (8, 5, 0), 5),
    ]:
        with pytest.raises(xb.ArgumentError, match=f"8 indices, but 'x' has only .* element {element}$"):
            visits(one, body, lengths)
    with pytest.raises(xb.ArgumentError, match="9 indices, but 'y' has only 8"):
        visits(one, "y[i] = 1", (8, 0, 0), size=9)


@pytest.mark.one_device
def test_no_write_goes_past_a_view(ctx):
    long, whole = ctx.zeros(64, "i4"), ctx.zeros(64, "i4")
    both = ctx.elementwise("int *a, int *b", "a[i] = i; if (a[i] % 9 == 0) b[i] = 2;")
    with pytest.raises(xb.ArgumentError, match=r"'b' has only 8.*may write element 63.*global_size"):
        both(long, whole[:8])
    both(long, whole)
    with pytest.raises(xb.ArgumentError, match="'b' has only 8"):  # the same sizes, with another buffer
        both(long, whole[:8])
    assert whole.get().nonzero()[0].tolist() == list(range(0, 64, 9))


def test_a_histogram_counts_every_item(ctx):
    cell, count = ctx.to_device(np.arange(1000, dtype="i4") % 8), ctx.zeros(8, "i4")
    ctx.elementwise("int count[], const int cell[]", "atomic_inc(&count[cell[i]])")(count, cell)
    assert count.get().tolist() == [125] * 8


def test_a_size_is_asked_for_where_the_code_does_not_tell(one):
    x, y = one.to_device(np.arange(6, dtype="f4")), one.zeros(6, "f4")
    for body in "y[n - i] = x[2 * i]", "y[0] = 1":
        kernel = one.elementwise("float *y, const float *x, int n", body)
        with pytest.raises(xb.ArgumentError, match="needs a global_size"):
            kernel(y, x, 5)
        kernel(y, x, 5, global_size=3)
    assert y.get().tolist() == [1, 0, 0, 4, 2, 0]


def test_only_a_body_that_asks_about_work_items_is_launched_as_given(one):
    def sees_grid(params, body):
        return one.elementwise(params, body, preamble=HELPERS)._sizing._use.sees_grid

    assert sees_grid("float *y", "y[i] = unused()")
    assert not sees_grid("float *y, int barrier, int get_local_id", "y[i] = barrier + get_local_id")


HOSTILE = """
#undef barrier
#undef get_local_id
#undef get_global_id
#undef vstore2
#define barrier(flags) nonsense
#define get_local_id(d) 0
#define get_global_id(d) 0
#define vstore2 nonsense
#define int char
#define local
#define kernel
#define unroll 0
#define always_inline nonsense(
#define reqd_work_group_size nonsense(
#define a 1000
#define item 100
#define SHARED __constant
"""


@pytest.mark.one_device
def test_the_users_names_and_macros_do_not_reach_our_code(ctx):
    x, y = ctx.to_device(np.ones(70_000, "u4")), ctx.zeros(70_000, "u4")
    params = (
        "const uint *x, uint *y, SHARED uint *min, uint get_group_id, uint xb_size, uint xb0_first, uint b"
    )
    extra, term = (x[:1], 2, 3, 4, 5), "x[i] * (*min + get_group_id + xb_size + xb0_first + b + a + item)"
    settings = {"preamble": HOSTILE, "defines": {"long": "short", "uint2": "float2", "void": "char"}}
    ctx.elementwise(params, f"y[i] = {term} + i", **settings)(x, y, *extra)
    np.testing.assert_array_equal(y.get(), np.arange(70_000) + 1115)
    total = ctx.reduction(params, term, "a + b", 0, ("u4", 2), **settings)(x, y, *extra)
    assert total.get().tolist() == [1115 * 70_000] * 2
    ctx.scan(params, term, "a + b", 0, "u4", "y[i] = item", **settings)(x[1:], y[1:], *extra)
    np.testing.assert_array_equal(y.get()[1:], 1115 * np.arange(1, 70_000))


def test_a_parameter_may_not_hide_the_index(one):
    with pytest.raises(xb.ArgumentError, match="`i` is that of the index"):
        one.elementwise("int *x, int i", "x[i] = 1")


def test_settings_reach_the_code_and_a_changed_header_is_noticed(one, tmp_path):
    y = one.zeros(3, "i4")

    def fill(**settings):
        kernel = one.elementwise("T *y", "y[i] = K + M", preamble='#include "k.h"', **settings)
        kernel(y)
        return kernel, y.get()[2]

    settings = {"defines": {"T": np.int32}, "include_dirs": [tmp_path], "options": "-DM=10"}
    (tmp_path / "k.h").write_text("#define K 1")
    first = fill(**settings)
    assert first[1] == 11 and fill(**settings) == first
    (tmp_path / "k.h").write_text("#define K 22")
    assert fill(**settings)[1] == 32
    assert one.reduction("", "M", "a + b", 0, "T", **settings)(global_size=3).item() == 30
    with pytest.raises(xb.ArgumentError, match="defines"):
        fill(defines=["T"])


def test_our_code_has_no_warnings(one):
    x, strict = one.to_device(np.ones(5, "f4")), {"options": "-Werror"}
    assert one.reduction("const float *x", "x[i]", "a + b", 0, "f4", **strict)(x).item() == 5
    assert one.scan("float *x", "x[i]", "a + b", 0, "f4", "x[i] = item", "i == 3", **strict)(x).item() == 2


def test_errors_quote_the_users_text(one):
    with pytest.raises(xb.BuildError, match=r"(?s)<body>:1:.*y\[i\] = \(1 \+ 2"):
        one.elementwise("int *y", "y[i] = (1 + 2 // open")(one.empty(1, "i4"))
    for params in "int *y,", "int *y int n":
        with pytest.raises(xb.BuildError, match=r"(?s)<params>:1:.*int \*y"):
            one.reduction(params, "1", "a + b", 0, "i4")


def test_help_describes_the_parameters(one):
    import pydoc

    text = pydoc.render_doc(one.elementwise("float *y, const int *at, float k", "y[i] = k", name="put"))
    assert "put(y, at, k, *, global_size" in text and "a Buffer of int32, which is read\n" in text
    assert "fold(x, *, out" in pydoc.render_doc(
        one.reduction("const int *x", "x[i]", "a", 0, "i4", name="fold")
    )
