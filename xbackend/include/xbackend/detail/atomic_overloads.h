// Further forms of xb_atomic_add. <xbackend/atomic.h> includes this file once for each address space XB_SPACE.

// The parts of a complex number are added one after the other, so there is no old value to return.
#define XB_PAIR(pair, real) \
    XB_FUNCTION void xb_atomic_add(volatile XB_SPACE pair *pointer, pair value) { \
        xb_atomic_add((volatile XB_SPACE real *)pointer, value.x); \
        xb_atomic_add((volatile XB_SPACE real *)pointer + 1, value.y); \
    } \
    __attribute__((overloadable, unavailable("add a vector of two, or pass a pointer to one part"))) \
    void xb_atomic_add(volatile XB_SPACE pair *pointer, real value);
XB_PAIR(float2, float)
#if defined(cl_khr_fp64) && defined(cl_khr_int64_base_atomics)
XB_PAIR(double2, double)
#endif

// C converts between pointers to different types with a mere warning. These forms match better than such a
// conversion and worse than any form above, so a pointer to const or to another type is an error.
#define XB_REFUSED(type) \
    __attribute__((overloadable, unavailable("the pointer is const, or its type has no atomic addition"))) \
    void xb_atomic_add(const volatile XB_SPACE void *pointer, type value);
XB_REFUSED(float2)
#ifdef cl_khr_fp64
XB_REFUSED(double2)
#endif

#undef XB_PAIR
#undef XB_REFUSED
#undef XB_SPACE
