// xb_atomic_add(pointer, value) adds to a number in global or local memory, and returns what was there before.
// It orders no other access to memory.
#pragma once

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
#ifdef cl_khr_int64_extended_atomics
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#endif

#define XB_FUNCTION static inline __attribute__((overloadable, unused))

// There are three ways to add floating-point numbers. The first works everywhere. It compares bits, since a
// NaN would never equal itself.
#define XB_BY_EXCHANGE(space, real, bits, as_real, as_bits, exchange) \
    XB_FUNCTION real xb_atomic_add(volatile space real *pointer, real value) { \
        volatile space bits *word = (volatile space bits *)pointer; \
        bits expected, found = *word; \
        do { \
            expected = found; \
            found = exchange(word, expected, as_bits(as_real(expected) + value)); \
        } while (found != expected); \
        return as_real(found); \
    }

// cl_ext_float_atomics
#define XB_BY_EXTENSION(space, real, atomic, scope) \
    XB_FUNCTION real xb_atomic_add(volatile space real *pointer, real value) { \
        volatile space atomic *object = (volatile space atomic *)pointer; \
        return atomic_fetch_add_explicit(object, value, memory_order_relaxed, scope); \
    }

// Compilers that make PTX have the instruction, and no function for it.
#define XB_BY_PTX(space, real, instruction, operand) \
    XB_FUNCTION real xb_atomic_add(volatile space real *pointer, real value) { \
        real old; \
        __asm__ volatile(instruction " %0, [%1], %2;" \
                         : "=" operand(old) : "l"((ulong)pointer), operand(value) : "memory"); \
        return old; \
    }

#if defined(__NV_CL_C_VERSION)
XB_BY_PTX(global, float, "atom.global.add.f32", "f")
#elif defined(__opencl_c_ext_fp32_global_atomic_add) && __OPENCL_C_VERSION__ >= 200
XB_BY_EXTENSION(global, float, atomic_float, memory_scope_device)
#else
XB_BY_EXCHANGE(global, float, uint, as_float, as_uint, atomic_cmpxchg)
#endif

#if defined(__NV_CL_C_VERSION)
XB_BY_PTX(local, float, "atom.shared.add.f32", "f")
#elif defined(__opencl_c_ext_fp32_local_atomic_add) && __OPENCL_C_VERSION__ >= 200
XB_BY_EXTENSION(local, float, atomic_float, memory_scope_work_group)
#else
XB_BY_EXCHANGE(local, float, uint, as_float, as_uint, atomic_cmpxchg)
#endif

#if defined(cl_khr_fp64) && defined(cl_khr_int64_base_atomics)
#if defined(__NV_CL_C_VERSION)
XB_BY_PTX(global, double, "atom.global.add.f64", "d")
#elif defined(__opencl_c_ext_fp64_global_atomic_add) && __OPENCL_C_VERSION__ >= 200
XB_BY_EXTENSION(global, double, atomic_double, memory_scope_device)
#else
XB_BY_EXCHANGE(global, double, ulong, as_double, as_ulong, atom_cmpxchg)
#endif

#if defined(__NV_CL_C_VERSION)
XB_BY_PTX(local, double, "atom.shared.add.f64", "d")
#elif defined(__opencl_c_ext_fp64_local_atomic_add) && __OPENCL_C_VERSION__ >= 200
XB_BY_EXTENSION(local, double, atomic_double, memory_scope_work_group)
#else
XB_BY_EXCHANGE(local, double, ulong, as_double, as_ulong, atom_cmpxchg)
#endif
#endif

#define XB_INTEGER(type, add) \
    XB_FUNCTION type xb_atomic_add(volatile global type *pointer, type value) { return add(pointer, value); } \
    XB_FUNCTION type xb_atomic_add(volatile local type *pointer, type value) { return add(pointer, value); }
XB_INTEGER(int, atomic_add)
XB_INTEGER(uint, atomic_add)
#ifdef cl_khr_int64_base_atomics
XB_INTEGER(long, atom_add)
XB_INTEGER(ulong, atom_add)
#endif

#define XB_SPACE global
#include "detail/atomic_overloads.h"
#define XB_SPACE local
#include "detail/atomic_overloads.h"

// From OpenCL C 2.0 on, a pointer with no address space may point to any.
#if defined(__opencl_c_generic_address_space) || __OPENCL_C_VERSION__ == 200
#define XB_GENERIC(type) \
    XB_FUNCTION type xb_atomic_add(volatile type *pointer, type value) { \
        type *plain = (type *)pointer; \
        if (to_global(plain)) return xb_atomic_add((global type *)to_global(plain), value); \
        if (to_local(plain)) return xb_atomic_add((local type *)to_local(plain), value); \
        const type old = *pointer; \
        *pointer = old + value; \
        return old; \
    }
XB_GENERIC(float)
XB_GENERIC(int)
XB_GENERIC(uint)
#ifdef cl_khr_int64_base_atomics
XB_GENERIC(long)
XB_GENERIC(ulong)
#ifdef cl_khr_fp64
XB_GENERIC(double)
#endif
#endif
#undef XB_GENERIC
#define XB_SPACE
#include "detail/atomic_overloads.h"
#endif

#undef XB_FUNCTION
#undef XB_BY_EXCHANGE
#undef XB_BY_EXTENSION
#undef XB_BY_PTX
#undef XB_INTEGER
