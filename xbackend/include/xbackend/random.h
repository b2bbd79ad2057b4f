// Counter-based random numbers. A result depends only on the arguments, so there is no state to store.
#pragma once

#define XB_FUNCTION static inline __attribute__((overloadable, unused))

// Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
static inline __attribute__((unused)) uint4 xb_philox(uint4 counter, uint2 key) {
#ifdef __SPIR__
    typedef ulong word;  // The upper half is ignored. On a CPU it saves shuffling vectors in each round.
#else
    typedef uint word;
#endif
    word a = counter.x, b = counter.y, c = counter.z, d = counter.w;
    uint low = key.x, high = key.y;
    #pragma unroll
    for (int turn = 0; turn < 10; turn++) {
        const ulong p = (ulong)(a & 0xFFFFFFFFu) * 0xD2511F53u, q = (ulong)(c & 0xFFFFFFFFu) * 0xCD9E8D57u;
        a = (word)(q >> 32) ^ b ^ low;
        b = (word)q;
        c = (word)(p >> 32) ^ d ^ high;
        d = (word)p;
        low += 0x9E3779B9u;
        high += 0xBB67AE85u;
    }
    return (uint4)((uint)a, (uint)b, (uint)c, (uint)d);
}

// Returns 128 random bits, which are independent for each seed, index and step.
XB_FUNCTION uint4 xb_random(ulong seed, ulong index, ulong step) {
    const uint4 counter = (uint4)((uint)index, (uint)(index >> 32), (uint)step, (uint)(step >> 32));
    return xb_philox(counter, (uint2)((uint)seed, (uint)(seed >> 32)));
}

// Returns two integers in [0, bound). The probability of each value is within 2^-64 of 1 / bound.
XB_FUNCTION ulong2 xb_integers(uint4 bits, ulong bound) {
    return (ulong2)(mul_hi(upsample(bits.y, bits.x), bound), mul_hi(upsample(bits.w, bits.z), bound));
}

// Returns four multiples of 2^-24 in [0, 1). Nothing is rounded, so all devices agree.
XB_FUNCTION float4 xb_uniform(uint4 bits) { return convert_float4(bits >> 8) * 0x1p-24f; }

// The Box-Muller transform. It is on scalars, which a CPU's compiler turns into wider vectors than pairs.
XB_FUNCTION float2 xb_box_muller(uint bits, float uniform) {
    // With relaxed maths, the logarithm of a number just below 1 may be above 0.
    const float radius = sqrt(fmax(-2 * log((float)bits * 0x1p-32f + 0x1p-33f), 0.0f));
    float cosine;
    const float sine = sincos(6.28318531f * uniform, &cosine);
    return radius * (float2)(cosine, sine);
}

// Returns four standard normal numbers.
XB_FUNCTION float4 xb_normal(uint4 bits) {
    const float4 uniform = xb_uniform(bits);
    return (float4)(xb_box_muller(bits.x, uniform.y), xb_box_muller(bits.z, uniform.w));
}

// OpenCL C would copy a scalar to all four lanes, and the results would not be random.
#define XB_REFUSED __attribute__((overloadable, unavailable("pass the uint4 from xb_random or xb_philox")))
XB_REFUSED ulong2 xb_integers(uint bits, ulong bound);
XB_REFUSED float4 xb_uniform(uint bits);
XB_REFUSED float4 xb_normal(uint bits);

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

// Returns two multiples of 2^-53 in [0, 1). Nothing is rounded, so all devices agree.
XB_FUNCTION double2 xb_uniform_double(uint4 bits) {
    return convert_double2(upsample(bits.odd, bits.even) >> 11) * 0x1p-53;
}

// Returns two standard normal numbers, by the Box-Muller transform.
XB_FUNCTION double2 xb_normal_double(uint4 bits) {
    const double2 uniform = xb_uniform_double(bits);
    const double radius = sqrt(-2 * log(1 - uniform.x)), angle = 2 * uniform.y;
    return radius * (double2)(cospi(angle), sinpi(angle));
}

XB_REFUSED double2 xb_uniform_double(uint bits);
XB_REFUSED double2 xb_normal_double(uint bits);
#endif

#undef XB_FUNCTION
#undef XB_REFUSED
