"""The elementwise functions as a table of OpenCL C. The operands are `a`, `b` and `c`, of the type `T`."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Formula(NamedTuple):
    result: Literal["same", "bool", "real"]
    code: dict[str, str]
    """An expression for each of numpy's kinds of dtype."""
    converts_integers: bool = False


def _by_kind(codes: dict[str, str]) -> dict[str, str]:
    return {kind: code for kinds, code in codes.items() for kind in kinds}


def _same(**codes: str) -> Formula:
    return Formula("same", _by_kind(codes))


def _test(**codes: str) -> Formula:
    return Formula("bool", _by_kind(codes))


def _floating(**codes: str) -> Formula:
    return Formula("same", _by_kind(codes), True)


_SHIFT_FITS = "(ulong)b < BITS"

FORMULAS = {
    "abs": Formula(
        "real", _by_kind({"bu": "a", "i": "a < 0 ? -(U)a : a", "f": "fabs(a)", "c": "hypot(a.x, a.y)"})
    ),
    "acos": _floating(f="acos(a)", c="xp_acos(a)"),
    "acosh": _floating(f="acosh(a)", c="xp_acosh(a)"),
    "add": _same(b="a | b", iu="(U)a + (U)b", fc="a + b"),
    "asin": _floating(f="asin(a)", c="xp_asin(a)"),
    "asinh": _floating(f="asinh(a)", c="xp_asin(a.yx).yx"),
    "atan": _floating(f="atan(a)", c="xp_atanh(a.yx).yx"),
    "atan2": _floating(f="atan2(a, b)"),
    "atanh": _floating(f="atanh(a)", c="xp_atanh(a)"),
    "bitwise_and": _same(biu="a & b"),
    "bitwise_invert": _same(b="!a", iu="~a"),
    "bitwise_left_shift": _same(iu=f"{_SHIFT_FITS} ? (U)a << b : 0"),
    "bitwise_or": _same(biu="a | b"),
    "bitwise_right_shift": _same(iu=f"{_SHIFT_FITS} ? a >> b : -(a < 0)"),
    "bitwise_xor": _same(biu="a ^ b"),
    "ceil": _same(biu="a", f="ceil(a)"),
    "clip": _same(
        biu="min(max(a, b), c)",
        f="isnan(a) ? a : isnan(b) ? b : isnan(c) || a > c || b > c ? c : a < b ? b : a",
    ),
    "conj": _same(biuf="a", c="(T)(a.x, -a.y)"),
    "copysign": _floating(f="copysign(a, b)"),
    "cos": _floating(f="cos(a)", c="xp_cosh((T)(-a.y, a.x))"),
    "cosh": _floating(f="cosh(a)", c="xp_cosh(a)"),
    "divide": _floating(f="xp_divide(a, b)", c="xb_cdiv(a, b)"),
    "equal": _test(biuf="a == b", c="a.x == b.x && a.y == b.y"),
    "exp": _floating(f="exp(a)", c="xp_exp(a)"),
    "expm1": _floating(f="expm1(a)", c="xp_expm1(a)"),
    "floor": _same(biu="a", f="floor(a)"),
    "floor_divide": _same(iuf="xp_floor_divide(a, b)"),
    "greater": _test(biuf="a > b"),
    "greater_equal": _test(biuf="a >= b"),
    "hypot": _floating(f="hypot(a, b)"),
    "isfinite": _test(biu="1", f="isfinite(a)", c="isfinite(a.x) && isfinite(a.y)"),
    "isinf": _test(biu="0", f="isinf(a)", c="isinf(a.x) || isinf(a.y)"),
    "isnan": _test(biu="0", f="isnan(a)", c="isnan(a.x) || isnan(a.y)"),
    "less": _test(biuf="a < b"),
    "less_equal": _test(biuf="a <= b"),
    "log": _floating(f="log(a)", c="xp_log(a)"),
    "log10": _floating(f="log10(a)", c="xp_log(a) / log((R)10)"),
    "log1p": _floating(f="log1p(a)", c="xp_log1p(a)"),
    "log2": _floating(f="log2(a)", c="xp_log(a) / log((R)2)"),
    "logaddexp": _floating(f="xp_logaddexp(a, b)"),
    # The operands of these four are converted to bool.
    "logical_and": _test(b="a & b"),
    "logical_not": _test(b="!a"),
    "logical_or": _test(b="a | b"),
    "logical_xor": _test(b="a ^ b"),
    "maximum": _same(biu="max(a, b)", f="a > b || isnan(a) ? a : b"),
    "minimum": _same(biu="min(a, b)", f="a < b || isnan(a) ? a : b"),
    "multiply": _same(b="a & b", iu="(U)a * (U)b", f="a * b", c="xb_cmul(a, b)"),
    "negative": _same(iu="-(U)a", fc="-a"),
    "nextafter": _floating(f="nextafter(a, b)"),
    "not_equal": _test(biuf="a != b", c="a.x != b.x || a.y != b.y"),
    "positive": _same(iufc="a"),
    # A product is exact where a driver's pow is not.
    "pow": _same(
        iu="xp_pow(a, b)",
        f="b == 2 ? a * a : pow(a, b)",
        c="b.x == 2 && b.y == 0 ? xb_cmul(a, a) : xb_cpow(a, b)",
    ),
    "reciprocal": _floating(f="xp_divide(1, a)", c="xb_cdiv((R)1, a)"),
    "remainder": _same(iuf="xp_remainder(a, b)"),
    "round": _same(biu="a", fc="rint(a)"),
    "sign": _same(iu="(a > 0) - (a < 0)", f="isnan(a) ? a : (a > 0) - (a < 0)", c="xp_sign(a)"),
    "signbit": _test(biu="a < 0", f="signbit(a) != 0"),
    "sin": _floating(f="sin(a)", c="xp_sinh(a.yx).yx"),
    "sinh": _floating(f="sinh(a)", c="xp_sinh(a)"),
    "sqrt": _floating(f="xp_sqrt(a)", c="xb_csqrt(a)"),
    "square": _same(biu="(U)a * (U)a", f="a * a", c="xb_cmul(a, a)"),
    "subtract": _same(iu="(U)a - (U)b", fc="a - b"),
    "tan": _floating(f="tan(a)", c="xp_tanh(a.yx).yx"),
    "tanh": _floating(f="tanh(a)", c="xp_tanh(a)"),
    "trunc": _same(biu="a", f="trunc(a)"),
    # The first operand is the condition. It is converted to bool, and takes no part in the promotion.
    "where": _same(biufc="a ? b : c"),
}


def precedes(kind: str, a: str, b: str) -> str:
    """Return a test of whether `a` sorts before `b`. NaNs are last, and real parts count first."""
    if kind == "c":
        less, more = precedes("f", f"{a}.x", f"{b}.x"), precedes("f", f"{b}.x", f"{a}.x")
        return f"({less} || (!{more} && {precedes('f', f'{a}.y', f'{b}.y')}))"
    return f"({a} < {b} || (isnan({b}) && !isnan({a})))" if kind == "f" else f"({a} < {b})"
