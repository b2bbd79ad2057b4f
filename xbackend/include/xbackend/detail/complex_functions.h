// The functions of <xbackend/complex.h>, which includes this file once for each XB_REAL and XB_COMPLEX.
//
// Each function also has a form for a real argument. Without it OpenCL C would turn the number 2 into 2 + 2i.

#define XB_FUNCTION static inline __attribute__((overloadable, unused))
#define XB_OF_A_REAL(type, name) XB_FUNCTION type name(XB_REAL x) { return name((XB_COMPLEX)(x, 0)); }

XB_FUNCTION XB_COMPLEX xb_cadd(XB_COMPLEX a, XB_COMPLEX b) { return a + b; }
XB_FUNCTION XB_COMPLEX xb_cadd(XB_COMPLEX a, XB_REAL b) { return (XB_COMPLEX)(a.x + b, a.y); }
XB_FUNCTION XB_COMPLEX xb_cadd(XB_REAL a, XB_COMPLEX b) { return (XB_COMPLEX)(a + b.x, b.y); }

XB_FUNCTION XB_COMPLEX xb_csub(XB_COMPLEX a, XB_COMPLEX b) { return a - b; }
XB_FUNCTION XB_COMPLEX xb_csub(XB_COMPLEX a, XB_REAL b) { return (XB_COMPLEX)(a.x - b, a.y); }
XB_FUNCTION XB_COMPLEX xb_csub(XB_REAL a, XB_COMPLEX b) { return (XB_COMPLEX)(a, 0) - b; }

XB_FUNCTION XB_COMPLEX xb_cmul(XB_COMPLEX a, XB_COMPLEX b) {
    return (XB_COMPLEX)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}
XB_FUNCTION XB_COMPLEX xb_cmul(XB_COMPLEX a, XB_REAL b) { return a * b; }
XB_FUNCTION XB_COMPLEX xb_cmul(XB_REAL a, XB_COMPLEX b) { return a * b; }

// Smith's method, which never squares the divisor and so doesn't overflow for a large one.
XB_FUNCTION XB_COMPLEX xb_cdiv(XB_COMPLEX a, XB_COMPLEX b) {
    if (b.y == 0) return a / b.x;
    if (fabs(b.x) >= fabs(b.y)) {
        const XB_REAL ratio = b.y / b.x;
        return (XB_COMPLEX)(a.x + a.y * ratio, a.y - a.x * ratio) / (b.x + b.y * ratio);
    }
    const XB_REAL ratio = b.x / b.y;
    return (XB_COMPLEX)(a.x * ratio + a.y, a.y * ratio - a.x) / (b.x * ratio + b.y);
}
XB_FUNCTION XB_COMPLEX xb_cdiv(XB_COMPLEX a, XB_REAL b) { return a / b; }
XB_FUNCTION XB_COMPLEX xb_cdiv(XB_REAL a, XB_COMPLEX b) { return xb_cdiv((XB_COMPLEX)(a, 0), b); }

XB_FUNCTION XB_COMPLEX xb_conj(XB_COMPLEX z) { return (XB_COMPLEX)(z.x, -z.y); }
XB_OF_A_REAL(XB_COMPLEX, xb_conj)

XB_FUNCTION XB_REAL xb_cabs(XB_COMPLEX z) { return hypot(z.x, z.y); }
XB_OF_A_REAL(XB_REAL, xb_cabs)

XB_FUNCTION XB_REAL xb_cabs2(XB_COMPLEX z) { return z.x * z.x + z.y * z.y; }
XB_OF_A_REAL(XB_REAL, xb_cabs2)

XB_FUNCTION XB_REAL xb_carg(XB_COMPLEX z) { return atan2(z.y, z.x); }
XB_OF_A_REAL(XB_REAL, xb_carg)

// Returns e^(i angle).
XB_FUNCTION XB_COMPLEX xb_cis(XB_REAL angle) { return (XB_COMPLEX)(cos(angle), sin(angle)); }

XB_FUNCTION XB_COMPLEX xb_cexp(XB_COMPLEX z) {
    return z.y == 0 ? (XB_COMPLEX)(exp(z.x), z.y) : exp(z.x) * xb_cis(z.y);
}
XB_OF_A_REAL(XB_COMPLEX, xb_cexp)

XB_FUNCTION XB_COMPLEX xb_clog(XB_COMPLEX z) {
    const XB_REAL large = fmax(fabs(z.x), fabs(z.y)), small = fmin(fabs(z.x), fabs(z.y)), size = xb_cabs(z);
    // Near the unit circle, rounding the modulus would lose most digits of its logarithm.
    const bool near_one = size > 0.75f && size < 1.5f;
    const XB_REAL real = near_one ? log1p((large - 1) * (large + 1) + small * small) / 2 : log(size);
    return (XB_COMPLEX)(real, xb_carg(z));
}
XB_OF_A_REAL(XB_COMPLEX, xb_clog)

XB_FUNCTION XB_COMPLEX xb_csqrt(XB_COMPLEX z) {
    if (z.x == 0 && z.y == 0) return (XB_COMPLEX)(0, z.y);
    if (isinf(z.y)) return (XB_COMPLEX)(fabs(z.y), z.y);
    // The scale keeps the sum from overflowing, and its half from underflowing.
    const XB_REAL scale = fmax(fabs(z.x), fabs(z.y)) > 1 ? 0.5f : 2;
    const XB_COMPLEX scaled = z * (scale * scale);
    const XB_REAL large = sqrt((fabs(scaled.x) + xb_cabs(scaled)) / 2) / scale, small = z.y / (2 * large);
    return z.x >= 0 ? (XB_COMPLEX)(large, small) : (XB_COMPLEX)(fabs(small), copysign(large, z.y));
}
XB_OF_A_REAL(XB_COMPLEX, xb_csqrt)

XB_FUNCTION XB_COMPLEX xb_cpow(XB_COMPLEX a, XB_COMPLEX b) {
    if (b.x == 0 && b.y == 0) return (XB_COMPLEX)(1, 0);
    if (a.x == 0 && a.y == 0) return (XB_COMPLEX)(b.x > 0 ? 0 : NAN);
    if (b.y != 0 || b.x != trunc(b.x) || fabs(b.x) >= 100) return xb_cexp(xb_cmul(b, xb_clog(a)));
    // Small whole powers are products, as in numpy, so that i squared is exactly -1.
    XB_COMPLEX power = (XB_COMPLEX)(1, 0);
    for (int left = (int)fabs(b.x); left; left >>= 1, a = xb_cmul(a, a))
        if (left & 1) power = xb_cmul(power, a);
    return b.x > 0 ? power : xb_cdiv((XB_COMPLEX)(1, 0), power);
}
XB_FUNCTION XB_COMPLEX xb_cpow(XB_COMPLEX a, XB_REAL b) { return xb_cpow(a, (XB_COMPLEX)(b, 0)); }
XB_FUNCTION XB_COMPLEX xb_cpow(XB_REAL a, XB_COMPLEX b) { return xb_cpow((XB_COMPLEX)(a, 0), b); }

XB_FUNCTION XB_COMPLEX xb_csinh(XB_COMPLEX z) {
    return (XB_COMPLEX)(sinh(z.x) * cos(z.y), z.y == 0 ? z.y : cosh(z.x) * sin(z.y));
}
XB_OF_A_REAL(XB_COMPLEX, xb_csinh)

XB_FUNCTION XB_COMPLEX xb_ccosh(XB_COMPLEX z) {
    return (XB_COMPLEX)(cosh(z.x) * cos(z.y), z.y == 0 ? z.y * sign(z.x) : sinh(z.x) * sin(z.y));
}
XB_OF_A_REAL(XB_COMPLEX, xb_ccosh)

// Kahan's form, which stays accurate near the poles. Beyond 20 the real part rounds to 1 in either precision.
XB_FUNCTION XB_COMPLEX xb_ctanh(XB_COMPLEX z) {
    if (fabs(z.x) > 20) return (XB_COMPLEX)(sign(z.x), 4 * sin(z.y) * cos(z.y) * exp(-2 * fabs(z.x)));
    const XB_REAL t = tan(z.y), s = sinh(z.x), secant2 = 1 + t * t;
    return (XB_COMPLEX)(secant2 * cosh(z.x) * s, t) / (1 + secant2 * s * s);
}
XB_OF_A_REAL(XB_COMPLEX, xb_ctanh)

XB_FUNCTION XB_COMPLEX xb_csin(XB_COMPLEX z) { return xb_csinh(z.yx).yx; }
XB_OF_A_REAL(XB_COMPLEX, xb_csin)

XB_FUNCTION XB_COMPLEX xb_ccos(XB_COMPLEX z) { return xb_ccosh((XB_COMPLEX)(-z.y, z.x)); }
XB_OF_A_REAL(XB_COMPLEX, xb_ccos)

XB_FUNCTION XB_COMPLEX xb_ctan(XB_COMPLEX z) { return xb_ctanh(z.yx).yx; }
XB_OF_A_REAL(XB_COMPLEX, xb_ctan)

#undef XB_FUNCTION
#undef XB_OF_A_REAL
#undef XB_REAL
#undef XB_COMPLEX
