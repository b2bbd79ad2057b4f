// Complex arithmetic on float2 and double2, which have the layout of numpy's complex64 and complex128.
#pragma once

#define XB_REAL float
#define XB_COMPLEX float2
#include "detail/complex_functions.h"

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define XB_REAL double
#define XB_COMPLEX double2
#include "detail/complex_functions.h"
#endif
