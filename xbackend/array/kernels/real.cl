// Floating-point functions on T that OpenCL C lacks, or has with other special cases or less accuracy.

#define FUNCTION static inline __attribute__((unused))

// OpenCL allows these two an error of some last places in single precision, and none in double.
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
FUNCTION T xp_divide(T a, T b) { return (double)a / (double)b; }
FUNCTION T xp_sqrt(T a) { return sqrt((double)a); }
#else
FUNCTION T xp_divide(T a, T b) { return a / b; }
FUNCTION T xp_sqrt(T a) { return sqrt(a); }
#endif

FUNCTION T xp_remainder(T a, T b) {
    const T rest = fmod(a, b);
    return rest == 0 ? copysign((T)0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// As in Python, it agrees with the remainder: 1 // 0.1 is 9. Infinite operands follow the standard.
FUNCTION T xp_floor_divide(T a, T b) {
    if (b == 0 || !isfinite(a) || !isfinite(b)) return a / b;
    const T rest = fmod(a, b), whole = rint(xp_divide(a - rest, b)) - (rest != 0 && (rest < 0) != (b < 0));
    return whole == 0 ? copysign((T)0, a) * copysign((T)1, b) : whole;
}

FUNCTION T xp_logaddexp(T a, T b) {
    return a == b ? a + log((T)2) : (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}
