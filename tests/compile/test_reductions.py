"""`Context.reduction`: its types, its sizes and its errors. The library checks hold it to the rules."""

from pathlib import Path

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

BEST = """typedef struct { float value; long index; } best;
best make(float value, long index) { best made = {value, index}; return made; }"""
LARGER = "a.value > b.value || (a.value == b.value && a.index < b.index) ? a : b"
FIELDS = [("value", "f4"), ("index", "i8")]
MANY = 70_001  # several groups on every device


def dot(ctx, **options):
    return ctx.reduction("const float *x, const float *y", "x[i] * y[i]", "a + b", "0", "f4", **options)


def test_each_index_counts_once(laid_out):
    mix = laid_out.reduction("ulong k", "(ulong)i * i * k + 1", "a + b", 0, "u8")
    edges = [0, 8, 256, 1024, 1 << 14, 1 << 15, 3 << 15, 1 << 25, 1 << 26]
    for n in {max(0, edge + step) for edge in edges for step in (-1, 0, 1)}:
        assert mix(3, global_size=n).get() == (3 * ((n - 1) * n * (2 * n - 1) // 6) + n) % 2**64, n
    counts = laid_out.reduction("", "{1, i}", "{a.n + b.n, a.sum + b.sum}", 0, [("n", "i4"), ("sum", "i8")])
    for n in 0, 3, 300, MANY, 20_000_003:
        assert counts(global_size=n).item() == (n, n * (n - 1) // 2)


@pytest.mark.parametrize(
    ("map", "neutral", "dtype", "preamble"),
    [
        ("make(x[i], i)", "make(-INFINITY, -1)", np.dtype(FIELDS, align=True), BEST),
        ("(best){x[i], i}", "(best){-INFINITY, -1}", np.dtype(FIELDS, align=True), BEST),
        ("make(x[i], i)", "{-INFINITY, -1}", "best", BEST),
        ("{x[i], i}", "{-INFINITY, -1}", FIELDS, ""),
    ],
)
def test_argmax(laid_out, map, neutral, dtype, preamble):
    argmax = laid_out.reduction("const float *x", map, LARGER, neutral, dtype, preamble)
    data = np.random.default_rng(1).integers(0, 9000, MANY).astype("f4")
    x = laid_out.to_device(data)
    assert argmax(x).get().item() == (data.max(), data.argmax())
    for n in 5, 300, MANY:
        assert argmax(laid_out.to_device(np.full(n, -np.inf, "f4"))).get().item() == (-np.inf, 0)
    assert argmax(x[:0]).get().item() == (-np.inf, -1)


@pytest.mark.parametrize(
    ("map", "reduce", "neutral", "dtype", "wanted"),
    [
        ("(int3)(1, i == 5, 2)", "a + b", 0, ("i4", 3), [MANY, 1, 2 * MANY]),
        ("(float2)(i, -i)", "fmax(a, b)", -np.inf, "float2", [MANY - 1, 0]),
        ("(float2)(1, 2)", "a + b", 0, "c8", MANY * (1 + 2j)),
        ("i == 60000 ? 256 : 0", "a || b", False, bool, True),
        ("0.25f", "a + b", 0, "f2", 17504),
        ("i % 100 - 50", "min(a, b)", 127, "i1", -50),
    ],
)
def test_types(one, map, reduce, neutral, dtype, wanted):
    assert one.reduction("", map, reduce, neutral, dtype)(global_size=MANY).get().tolist() == wanted


@pytest.mark.parametrize(
    ("dtype", "map", "neutral"),
    [
        ([("k", "u1"), ("rest", "u1", 2)], "{i == 60000, {2, 3}}", (0, (4, 5))),
        ([("k", "u1"), ("xb_rest", "i8", 2)], "{i == 60000, {2, 3}}", (0, (4, 1 << 40))),
        ([("k", "i4"), ("z", "c8")], "{i == 60000, (float2)(2, 3)}", (0, 4 + 5j)),
        ([("k", "u2"), ("pairs", [("p", "i4"), ("q", "i4")], 1)], "{i == 60000, {{2, 3}}}", (0, [(4, 5)])),
    ],
)
def test_a_record_is_folded_aligned_and_stored_packed(ctx, dtype, map, neutral):
    pick = ctx.reduction("", map, "sizeof a % 4 || a.k >= b.k ? a : b", neutral, dtype)
    out, wanted = ctx.zeros(3, dtype), np.zeros(3, dtype)
    pick(global_size=MANY, out=out[1])
    pick(global_size=0, out=out[0])
    wanted[0], wanted[1] = neutral, (1, 2 + 3j if dtype[1][1] == "c8" else (2, 3))
    assert out.get().tobytes() == wanted.tobytes()


def test_pyopencls_vector_dtypes(one):
    from pyopencl.cltypes import int3

    result = one.reduction("", "(int3)(1, 2, 3)", "a + b", "0", int3)(global_size=10).get()
    assert (result.shape, result.item()[:3]) == ((), (10, 20, 30))


def test_parameters_may_be_named_a_and_b_or_be_used_by_reduce(one):
    x = one.to_device(np.arange(MANY, dtype="i4") % 60_000)
    assert one.reduction("const int *a, int b", "a[i] == b // no more", "a + b", 0, "i4")(x, 3).get() == 2
    assert (
        one.reduction("const int *x", "i", "x[a] > x[b] ? a : b", 0, "i8")(x, global_size=MANY).get()
        == 59_999
    )


def test_the_map_may_write(one):
    x = one.zeros(MANY, "i4")
    assert one.reduction("int *x", "x[i] += 2", "a + b", 0, "i4")(x).get() == 2 * MANY
    assert (x.get() == 2).all()


def test_the_size_is_that_of_the_first_buffer_mapped(one):
    x, scale = one.to_device(np.ones((6, 4), "f4")), one.to_device(np.float32(2))
    assert (
        one.reduction("const float *s, const float4 *x", "*s * x[i].y", "a + b", 0, "f4")(scale, x).get()
        == 12
    )


def test_a_sum_of_floats_is_as_accurate_as_numpys(laid_out):
    total = laid_out.reduction("float x", "x", "a + b", 0, "f4")
    for n in 1000, 30_000, 1 << 20, 50_000_017, 1 << 28:
        for x in np.float32(0.1), np.float32(1.7):
            assert total(x, global_size=n).item() == pytest.approx(float(x) * n, rel=4e-7), n


def test_the_manuals_argmax_agrees_with_numpy(laid_out):
    manual = (Path(__file__).parents[2] / "docs/reductions.md").read_text()
    names = {"ctx": laid_out}
    exec(manual[(start := manual.index("argmax = ctx.reduction(")) : manual.index("\n)", start) + 2], names)
    data = np.random.default_rng(2).integers(0, 50, (4, MANY)).astype("f4")
    data[1, [92, 40_000]], data[2], data[3] = np.nan, -np.inf, np.nan
    for row in *data, *data[:, :100]:
        assert names["argmax"](laid_out.to_device(row)).get()["index"] == row.argmax()


Z = np.array([1j, 1j, 2, 1 + 1j], "c8")
TIMES = "a.x * b + a.y * b.yx * (float2)(-1, 1)"


@pytest.mark.parametrize(
    ("map", "reduce", "neutral", "wanted"),
    [
        ("z[i]", TIMES, 1, Z.prod()),
        ("z[i].x + 1", TIMES, "1", (Z.real + 1).prod()),
        ("i ? z[i] / 2 : 0", "a + b", 0j, Z[1:].sum() / 2),
    ],
)
def test_real_numbers_become_complex_ones(one, map, reduce, neutral, wanted):
    assert one.reduction("const float2 *z", map, reduce, neutral, "c8")(one.to_device(Z)).item() == wanted


def test_pyopencls_complex_type(one):
    for neutral in "cfloat_new(1, 0)", 1:
        arguments = "const cfloat_t *z", "z[i]", "cfloat_mul(a, b)", neutral, "c8"
        product = one.reduction(*arguments, "#include <pyopencl-complex.h>")
        assert product(one.to_device(Z)).item() == Z.prod()


def test_arithmetic_that_is_not_complex_is_refused(one):
    for map, reduce, words in [
        ("z[i]", "a * b", "<reduce>:1:1.*multiply"),
        ("z[i]", "TIMES(a, b)", "<reduce>:1:1.*multiply"),
        ("2 * (z[i] * z[i])", "a + b", "<map>:1:6.*multiply"),
        ("1 / z[i]", "a + b", "divide"),
        ("z[i] + 1", "a + b", "both components"),
        ("i ? z[i] : 1", "a + b", "both components"),
        ("(float2)z[i].x", "a + b", "both components"),
        ("z[i]", "a.x + b.x", "both components"),
        ("exp(z[i])", "a + b", "exp would work on each"),
        ("z[i]", "a < b ? a : b", "compare"),
    ]:
        with pytest.raises(xb.ArgumentError, match=words):
            one.reduction("const float2 *z", map, reduce, 0, "c8", "#define TIMES(p, q) p * q")
    by_components = one.reduction("const float2 *z", "z[i] + 1", "a * b", 1, "float2")
    assert by_components(one.to_device(Z)).get().tolist() == [6, 8]


def test_values_that_the_accumulator_cannot_hold_are_refused(one):
    for map, neutral, dtype, words in [
        ("1", 2**63 - 1, "i4", "out of the range"),
        ("1", -1, "u4", "out of the range"),
        ("1", np.inf, "i4", "not an integer"),
        ("1", 1j, "f4", "not a real number"),
        ("1", (0, 300), "char2", "out of the range"),
        ("1", (0, 0, 0), "int2", "sequence of 2"),
        ("1", "LONG_MAX", "i4", "<neutral>:1:1: 9223372036854775807 is out of the range of int32"),
        ("1", "ULONG_MAX", "i8", "18446744073709551615 is out of the range"),
        ("1", "-INFINITY", "int4", "<neutral>.*floating-point"),
        ("{1, i}", "{0, INFINITY}", FIELDS, "<neutral>:1:5.*floating-point"),
        ("i ? 1 : 300", 0, "u1", "<map>:1:9: 300 is out of the range"),
        ("i * 0.5f", 0, "i4", r"<map>:1:1.*floating-point.*\n +i \* 0.5f"),
    ]:
        with pytest.raises(xb.ArgumentError, match=words):
            one.reduction("", map, "a", neutral, dtype)
    assert one.reduction("", "7", "a & b", "~0", "u4")(global_size=0).item() == 2**32 - 1
    assert one.reduction("", "{1, i}", "a", (-np.inf, 2**40), FIELDS)(global_size=0).item() == (
        -np.inf,
        2**40,
    )


def test_a_term_of_the_wrong_type_is_shown(one):
    with pytest.raises(xb.BuildError, match=r"(?s)<map>:1:.*x\[i\]"):
        one.reduction("const float2 *x", "x[i]", "a + b", 0, "f4")(one.zeros(4, "f4"))


def test_mistakes_in_a_call(one):
    product, x = dot(one, name="dot"), one.zeros(8, "f4")
    assert repr(product) == "<Reduction dot(x, y)>" and product is dot(one, name="dot")
    for arguments, options, words in [
        ((x,), {}, r"takes 2 arguments \(x, y\), not 1"),
        ((x, x[:7]), {}, "8 indices, but 'y' has only 7"),
        ((x, None), {}, "'y' has only 0"),
        ((x, x), {"global_size": 9}, "9 indices, but 'x' has only 8"),
        ((x, x), {"global_size": (2, 2)}, "one number"),
        ((x, x), {"global_size": -1}, "global_size"),
        ((x, x.view("f8")), {}, "parameter 'y'.*float64"),
        ((np.zeros(8, "f4"), x), {}, "parameter 'x'.*numpy"),
        ((x, x), {"out": x}, "gives one float32"),
        ((x, x), {"out": x.view("i4")[0]}, "gives one float32"),
        ((x, x), {"out": np.zeros((), "f4")}, "Buffer"),
    ]:
        with pytest.raises(xb.ArgumentError, match=f"'dot'.*{words}"):
            product(*arguments, **options)
    with pytest.raises(xb.ArgumentError, match="needs a global_size"):
        one.reduction("", "1", "a + b", 0, "i4")()


def test_mistakes_in_a_definition(one):
    good = {"params": "const float *x", "map": "x[i]", "reduce": "a + b", "neutral": "0", "dtype": "f4"}
    for change, words in [
        ({"map": None}, "map as OpenCL C"),
        ({"neutral": None}, "neutral"),
        ({"dtype": None}, "dtype"),
        ({"dtype": ("f4", 5)}, "a vector has"),
        ({"name": "two\nlines"}, "name"),
        ({"dtype": FIELDS, "neutral": "make(0, 0)", "preamble": BEST}, "its dtype does not describe"),
    ]:
        with pytest.raises(xb.ArgumentError, match=words):
            one.reduction(**good | change)
    for part in ("params", "map", "reduce", "neutral", "dtype"):
        with pytest.raises(xb.BuildError, match=rf"(?s)compile my sum.*<{part}>:1:.*oops") as caught:
            one.reduction(**good | {part: "oops *x" if part == "params" else "oops"}, name="my sum")(
                one.zeros(1, "f4")
            )
        assert caught.value.log.count(f"<{part}>:1:") == 1


def test_more_indices_than_an_int_holds(ctx):
    n = 2**32 + 5
    assert ctx.reduction("", "i ^ 1", "a + b", 0, "u8")(global_size=n).get() == n * (n - 1) // 2 + 1


@pytest.mark.one_device
def test_the_conjugate_gradient_example(selector, python):
    done = python([Path(__file__).parents[2] / "examples/conjugate_gradient.py"], XBACKEND=selector)
    assert "agree with numpy" in done.stdout, done.stderr


def test_strided_views_are_written_back(one):
    data = np.arange(3 * MANY, dtype="i4").reshape(MANY, 3) % 7
    x, out = one.to_device(data), one.zeros((2, 2), "i4")
    column = x[:, 1]
    step = one.reduction("const int *x, int *y", "(int2)(y[i] = x[i] + 1, 1)", "a + b", 0, "int2")
    assert step(column, column, out=out[:, 1]).shape == (2,)
    data[:, 1] += 1
    assert out.get().tolist() == [[0, data[:, 1].sum()], [0, MANY]]
    np.testing.assert_array_equal(x.get(), data)


@pytest.mark.shared_context(False)
def test_a_result_may_overwrite_its_input_and_is_traced_by_name(one, tmp_path):
    x = one.to_device(np.ones(MANY, "f4"))
    with xb.trace(tmp_path / "trace.json"):
        assert dot(one, name="inner product")(x, x, out=x[5]).item() == MANY
    assert "inner product" in (tmp_path / "trace.json").read_text()
    one.close()
    with pytest.raises(xb.ClosedError):
        dot(one)


@pytest.mark.shared_context(False)
def test_a_neutral_struct_need_not_be_a_constant_to_the_driver(one, monkeypatch):
    session = one._compiler._builder.session
    real, nvidias = session.build, "#undef INFINITY\n#define INFINITY as_float(0x7f800000) * fabs(1.f)\n"
    monkeypatch.setattr(session, "build", lambda text, options: real(nvidias + text, options))
    dtype = np.dtype(FIELDS, align=True)
    argmax = one.reduction("", "make(i, i)", LARGER, "(best){-INFINITY, -1}", dtype, BEST)
    assert argmax(global_size=3).item() == (2, 2)
