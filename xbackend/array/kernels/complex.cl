// Complex functions on T, whose parts are R, with the standard's results for zeros, infinities and NaNs.
// The inverse functions use the formulas of Kahan, "Branch cuts for complex elementary functions" (1987).

#include <xbackend/complex.h>

#define FUNCTION static inline __attribute__((unused))
#define RIGHT_ANGLE asin((R)1)

FUNCTION bool xp_is_finite(T z) { return isfinite(z.x) && isfinite(z.y); }
FUNCTION bool xp_is_huge(T z) { return fabs(z.x) > 1e9f || fabs(z.y) > 1e9f; }
FUNCTION R xp_log_of_twice(T z) { return log(hypot(z.x / 2, z.y / 2)) + log((R)4); }

FUNCTION T xp_sign(T z) {
    if (z.x == 0 && z.y == 0) return (T)(0, 0);
    if (xp_is_finite(z)) z = ldexp(z, -ilogb(fmax(fabs(z.x), fabs(z.y))));
    return z / xb_cabs(z);
}

FUNCTION T xp_exp(T z) {
    if (isinf(z.x) && !isfinite(z.y)) return z.x > 0 ? (T)(z.x, NAN) : (T)(0, 0);
    return z.x > 80 && z.y != 0 ? xb_cis(z.y) * exp(z.x / 2) * exp(z.x / 2) : xb_cexp(z);
}

FUNCTION T xp_expm1(T z) {
    if (z.y == 0) return (T)(z.x == 0 ? 0 : expm1(z.x), z.y);
    if (!xp_is_finite(z) || fabs(z.x) > 1) return xb_csub(xp_exp(z), (R)1);
    const R sine = sin(z.y / 2);
    return (T)(expm1(z.x) * cos(z.y) - 2 * sine * sine, exp(z.x) * sin(z.y));
}

FUNCTION T xp_log(T z) {
    return xp_is_huge(z) ? (T)(xp_log_of_twice(z) - log((R)2), xb_carg(z)) : xb_clog(z);
}

FUNCTION T xp_log1p(T z) {
    if (xb_cabs(z) < 0.5f) return (T)(log1p(z.x * (2 + z.x) + z.y * z.y) / 2, atan2(z.y, 1 + z.x));
    return xp_log((T)(1 + z.x, z.y));
}

FUNCTION T xp_sinh(T z) { return (z.x == 0 || isinf(z.x)) && !isfinite(z.y) ? (T)(z.x, NAN) : xb_csinh(z); }

FUNCTION T xp_cosh(T z) {
    if (isfinite(z.y)) return z.y == 0 ? (T)(cosh(z.x), z.y * copysign((R)1, z.x)) : xb_ccosh(z);
    return (T)(isinf(z.x) ? INFINITY : NAN, z.x == 0 ? 0 : NAN);
}

FUNCTION T xp_tanh(T z) {
    if (isinf(z.x)) return (T)(sign(z.x), copysign((R)0, z.y));
    if (!isfinite(z.y)) return (T)(z.x == 0 ? z.x : NAN, NAN);
    return z.y == 0 ? (T)(tanh(z.x), z.y) : xb_ctanh(z);
}

FUNCTION T xp_acos(T z) {
    if (xp_is_huge(z)) return (T)(atan2(fabs(z.y), z.x), -copysign(xp_log_of_twice(z), z.y));
    if (z.x == 0 && isnan(z.y)) return (T)(RIGHT_ANGLE, NAN);
    const T p = xb_csqrt((T)(1 - z.x, -z.y)), q = xb_csqrt((T)(1 + z.x, z.y));
    return (T)(2 * atan2(p.x, q.x), copysign(asinh(q.x * p.y - q.y * p.x), -z.y));
}

FUNCTION T xp_acosh(T z) {
    const T w = xp_acos(z);
    return (T)(fabs(w.y), copysign(w.x, z.y));
}

FUNCTION T xp_asin(T z) {
    if (xp_is_huge(z)) return (T)(atan2(z.x, fabs(z.y)), copysign(xp_log_of_twice(z), z.y));
    if (z.x == 0 && isnan(z.y)) return z;
    const T p = xb_csqrt((T)(1 - z.x, -z.y)), q = xb_csqrt((T)(1 + z.x, z.y));
    return (T)(atan2(z.x, p.x * q.x - p.y * q.y), copysign(asinh(p.x * q.y - p.y * q.x), z.y));
}

FUNCTION T xp_atanh(T z) {
    const R x = fabs(z.x), y = fabs(z.y), size = hypot(x, y);
    if (isnan(x) && isfinite(y)) return (T)(NAN, NAN);
    if (xp_is_huge(z)) return copysign((T)(isinf(size) ? 0 : x / size / size, isnan(y) ? y : RIGHT_ANGLE), z);
    if (x == 0) return (T)(z.x, atan(z.y));
    const R real = x == 1 ? log(hypot(2, y)) - log(y) : log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 2;
    return copysign((T)(real, atan2(2 * y, (1 - x) * (1 + x) - y * y)) / 2, z);
}
