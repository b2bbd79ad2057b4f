"""`specialize` and `elementwise`."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.one_device

CONVERT = (
    "kernel void convert(global const FROM *x, global TO *y) { y[get_global_id(0)] = x[get_global_id(0)]; }"
)
DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


def test_only_the_pairs_that_are_called_are_compiled_once_each(ctx):
    family = ctx.program(CONVERT)
    pairs = {
        (a, b): family.specialize(FROM=np.dtype(a), TO=np.dtype(b))
        for a, b in itertools.product(DTYPES, DTYPES)
    }
    assert ctx.build_stats == xb.BuildStats()
    for a, b in [("i1", "f8"), ("f4", "u2"), ("u8", "i4")] * 2:
        program = family.specialize(TO=np.dtype(b).type, FROM=xb.ctype(a))
        assert program is pairs[a, b]
        y = ctx.empty(5, b)
        program["convert"](ctx.to_device(np.arange(5, dtype=a)), y, global_size=5)
        assert y.get().tolist() == [0, 1, 2, 3, 4]
    assert (ctx.build_stats.builds, ctx.build_stats.parses) == (3, 3)


def test_later_defines_win_and_equal_programs_share_a_build(one, answer):
    source = "kernel void k(global int *out) { out[0] = 10 * A + self / 2 * 2; }"
    base = one.program(source, defines={"A": 1, "self": 0})
    assert answer(one, base.specialize(A=2).specialize(self=3)["k"])[0] == 22
    assert answer(one, one.program(source, defines={"self": 3, "A": 2})["k"])[0] == 22
    assert one.build_stats.builds == 1
    assert answer(one, base.specialize(A=2).specialize(self=3.0)["k"])[0] == 23


def test_a_family_lists_its_names_and_says_what_is_undefined(one):
    family = one.program(CONVERT)
    assert family.names == ("convert",)
    with pytest.raises(xb.BuildError, match="FROM"):
        family["convert"]


def test_elementwise(ctx):
    arguments = (
        "const float *x, /* a, b* */ float *y, constant int *at, float a // last",
        "y[i] = twice(a * x[at[i]]) - i",
    )
    preamble = "float twice(float v) { return 2 * v; } // no newline"
    kernel = ctx.elementwise(*arguments, preamble=preamble)
    assert kernel is ctx.elementwise(*arguments, preamble=preamble)
    assert [(p.space, p.access) for p in kernel.params[:3]] == [
        ("global", "r"),
        ("global", "rw"),
        ("constant", "r"),
    ]
    y = ctx.empty(3, "f4")
    kernel(ctx.to_device(np.arange(10, dtype="f4")), y, ctx.to_device(np.array([9, 0, 4], "i4")), 0.5)
    assert y.get().tolist() == [9, -1, 2]


def test_elementwise_errors_point_into_the_part_at_fault(one):
    with pytest.raises(xb.BuildError, match=r"(?s)<body>:2:.*y\[i\] \+= oops"):
        one.elementwise("int *y", "y[i] = 1;\ny[i] += oops;")(one.empty(1, "i4"))
    with pytest.raises(xb.BuildError, match=r"<params>:1:.*flaot"):
        one.elementwise("flaot *y", "y[i] = 1")
    with pytest.raises(xb.ArgumentError, match="params"):
        one.elementwise(["int *y"], "y[i] = 1")


def test_the_gather_example(selector, python):
    done = python([Path(__file__).parents[2] / "examples" / "gather.py"], XBACKEND=selector)
    assert (done.returncode, done.stderr) == (0, "")
    assert "with 4 kernels" in done.stdout
