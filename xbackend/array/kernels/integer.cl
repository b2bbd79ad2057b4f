// Integer functions on T, with numpy's results where C's are undefined.

#define FUNCTION static inline __attribute__((unused))

// Dividing the least integer by -1 traps on some processors, as dividing by 0 does.
FUNCTION bool xp_traps(T b) { return b == 0 || (b < 0 && b == (T)-1); }

FUNCTION T xp_floor_divide(T a, T b) {
    const T divisor = xp_traps(b) ? 1 : b, quotient = a / divisor - (a % divisor != 0 && (a < 0) != (b < 0));
    return xp_traps(b) ? (T)((U)a * (U)b) : quotient;
}

FUNCTION T xp_remainder(T a, T b) {
    const T rest = a % (xp_traps(b) ? 1 : b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// A negative power is rounded towards zero.
FUNCTION T xp_pow(T a, T b) {
    if (b < 0) return a == 1 || a == (T)-1 ? (b & 1 ? a : 1) : 0;
    U power = 1;
    for (U base = a, left = b; left; left >>= 1, base *= base)
        if (left & 1) power *= base;
    return power;
}
