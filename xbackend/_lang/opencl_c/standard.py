"""The types and macros that the OpenCL C specification predefines, which libclang's wheel lacks.

They give declarations their meaning, as in `char bits[CHAR_BIT]`. Conditions never rest on them: drivers
differ even here, so those are answered by the driver.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator

DEFAULT_VERSION = 120
OF_THE_DEVICE = frozenset(
    {
        *("__OPENCL_VERSION__", "__OPENCL_C_VERSION__", "__ENDIAN_LITTLE__", "__IMAGE_SUPPORT__"),
        *("__FAST_RELAXED_MATH__", "__EMBEDDED_PROFILE__", "__ROUNDING_MODE__", "FP_ILOGB0", "FP_ILOGBNAN"),
        *("FP_FAST_FMA", "FP_FAST_FMAF", "FP_FAST_FMA_HALF", "CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE"),
    }
)
"""Macros whose values only the driver knows."""

FEATURES = {
    "__opencl_c_pipes": {"pipe", "reserve_id_t"},
    "__opencl_c_device_enqueue": {"queue_t", "clk_event_t"},
}
"""Optional parts of version 3.0, with the words that a source may use freely on a device without them."""

BARRIERS = frozenset(
    {"barrier", "sub_group_barrier", "wait_group_events"}
    | {f"work_group_{name}" for name in ("barrier", "all", "any", "broadcast")}
    | {
        f"work_group_{fold}_{operator}"
        for fold in ("reduce", "scan_inclusive", "scan_exclusive")
        for operator in ("add", "min", "max")
    }
)
"""The built-in functions at which work-items wait for each other."""

INTEGER_LIMITS = frozenset(
    {f"{name}_{end}" for name in ("CHAR", "SCHAR", "SHRT", "INT", "LONG") for end in ("MIN", "MAX")}
    | {"CHAR_BIT", "UCHAR_MAX", "USHRT_MAX", "UINT_MAX", "ULONG_MAX"}
)

_INTEGERS = ("char", "short", "int", "long")
_NUMBERS = (*_INTEGERS, *(f"u{name}" for name in _INTEGERS), "half", "float", "double")
_TYPES = (
    *(f"typedef unsigned {name} u{name};" for name in _INTEGERS),
    "typedef ulong size_t, uintptr_t; typedef long ptrdiff_t, intptr_t; typedef uint cl_mem_fence_flags;",
    *(
        f"typedef {name} {name}{lanes} __attribute__((ext_vector_type({lanes})));"
        for name in _NUMBERS
        for lanes in (2, 3, 4, 8, 16)
    ),
)
_ENUMS = {
    "memory_order": "relaxed, acquire = 2, release, acq_rel, seq_cst",
    "memory_scope": "work_item, work_group, device, all_svm_devices, all_devices = 3, sub_group",
}
_MEMORY_MODEL = {
    name: f"typedef enum {{ {name}_{constants.replace(', ', f', {name}_')} }} {name};"
    for name, constants in _ENUMS.items()
}
_ATOMICS = ("int", "uint", "long", "ulong", "float", "double", "size_t", "intptr_t", "uintptr_t", "ptrdiff_t")
_ATOMIC_TYPES = {
    **{f"atomic_{name}": f"typedef {name} atomic_{name};" for name in _ATOMICS},
    "atomic_flag": "typedef int atomic_flag;",
}
_ENQUEUE_TYPES = {
    "kernel_enqueue_flags_t": "typedef int kernel_enqueue_flags_t;",
    "clk_profiling_info": "typedef int clk_profiling_info;",
    "ndrange_t": "typedef struct xb_ndrange ndrange_t;",
}

_WITH_FUNCTIONS = [
    *(
        f"cl_khr_{name}"
        for name in """fp16 fp64 3d_image_writes depth_images int64_base_atomics int64_extended_atomics
        global_int32_base_atomics global_int32_extended_atomics local_int32_base_atomics
        local_int32_extended_atomics subgroups subgroup_extended_types subgroup_non_uniform_vote
        subgroup_ballot subgroup_non_uniform_arithmetic subgroup_shuffle subgroup_shuffle_relative
        subgroup_clustered_reduce subgroup_rotate extended_bit_ops""".split()  # noqa: SIM905
    ),
    *(
        f"__opencl_c_{name}"
        for name in """named_address_space_builtins work_group_collective_functions images read_write_images
        subgroups atomic_order_seq_cst atomic_scope_device""".split()  # noqa: SIM905
    ),
    "__opencl_subgroup_builtins",
]

_MATHS = {
    "E": math.e,
    "LOG2E": math.log2(math.e),
    "LOG10E": math.log10(math.e),
    "LN2": math.log(2),
    "LN10": math.log(10),
    "PI": math.pi,
    "PI_2": math.pi / 2,
    "PI_4": math.pi / 4,
    "1_PI": 1 / math.pi,
    "2_PI": 2 / math.pi,
    "2_SQRTPI": 2 / math.sqrt(math.pi),
    "SQRT2": math.sqrt(2),
    "SQRT1_2": math.sqrt(0.5),
}
# The prefix of the limits, the suffixes of constants and of literals, the digits, and the largest exponent.
_FLOATS = (("HALF", "_H", "h", 11, 16), ("FLT", "_F", "f", 24, 128), ("DBL", "", "", 53, 1024))
# The values of `CLK_` macros are the driver's choice. These are SPIR's, or those of the host's names.
_MACROS = """
    CHAR_BIT=8 SCHAR_MAX=127 SCHAR_MIN=(-127-1) CHAR_MAX=SCHAR_MAX CHAR_MIN=SCHAR_MIN UCHAR_MAX=255
    SHRT_MAX=32767 SHRT_MIN=(-32767-1) USHRT_MAX=65535 INT_MAX=2147483647 INT_MIN=(-2147483647-1)
    UINT_MAX=0xffffffff LONG_MAX=0x7fffffffffffffffL LONG_MIN=(-0x7fffffffffffffffL-1)
    ULONG_MAX=0xffffffffffffffffUL MAXFLOAT=FLT_MAX HUGE_VALF=(__builtin_huge_valf())
    HUGE_VAL=(__builtin_huge_val()) INFINITY=(__builtin_inff()) NAN=(__builtin_nanf(""))
    CL_VERSION_1_0=100 CL_VERSION_1_1=110 CL_VERSION_1_2=120 CLK_LOCAL_MEM_FENCE=1 CLK_GLOBAL_MEM_FENCE=2
    CLK_NORMALIZED_COORDS_FALSE=0 CLK_NORMALIZED_COORDS_TRUE=1 CLK_FILTER_NEAREST=16 CLK_FILTER_LINEAR=32
    CLK_ADDRESS_NONE=0 CLK_ADDRESS_CLAMP_TO_EDGE=2 CLK_ADDRESS_CLAMP=4 CLK_ADDRESS_REPEAT=6
    CLK_ADDRESS_MIRRORED_REPEAT=8
"""
_NEWER_MACROS = """
    NULL=((void*)0) CL_VERSION_2_0=200 CLK_IMAGE_MEM_FENCE=4 ATOMIC_VAR_INIT(x)=(x) ATOMIC_FLAG_INIT=0
    CLK_DEPTH=0x10BD CLK_sRGB=0x10BF CLK_sRGBx=0x10C0 CLK_sRGBA=0x10C1 CLK_sBGRA=0x10C2 CLK_ABGR=0x10C3
    CLK_UNORM_INT_101010_2=0x10E0 CL_COMPLETE=0 CL_SUBMITTED=2 CLK_SUCCESS=0 CLK_OUT_OF_RESOURCES=-5
    CLK_INVALID_ARG_SIZE=-51 CLK_INVALID_EVENT_WAIT_LIST=-57 CLK_EVENT_ALLOCATION_FAILURE=-100
    CLK_ENQUEUE_FAILURE=-101 CLK_INVALID_QUEUE=-102 CLK_INVALID_NDRANGE=-160 CLK_DEVICE_QUEUE_FULL=-161
    CLK_ENQUEUE_FLAGS_NO_WAIT=0 CLK_ENQUEUE_FLAGS_WAIT_KERNEL=1 CLK_ENQUEUE_FLAGS_WAIT_WORK_GROUP=2
    CLK_PROFILING_COMMAND_EXEC_TIME=1 CLK_NULL_QUEUE=0 CLK_NULL_EVENT=0 CLK_NULL_RESERVE_ID=0
"""
_CHANNELS = {
    0x10B0: "R A RG RA RGB RGBA BGRA ARGB INTENSITY LUMINANCE Rx RGx RGBx",
    0x10D0: """SNORM_INT8 SNORM_INT16 UNORM_INT8 UNORM_INT16 UNORM_SHORT_565 UNORM_SHORT_555 UNORM_INT_101010
        SIGNED_INT8 SIGNED_INT16 SIGNED_INT32 UNSIGNED_INT8 UNSIGNED_INT16 UNSIGNED_INT32 HALF_FLOAT FLOAT""",
}


def version(options: Iterable[str]) -> int:
    """Return the language version that the options ask for, as in `__OPENCL_C_VERSION__`."""
    asked = [each[10:] for each in map(str.upper, options) if each.startswith("-CL-STD=CL")]
    known = [each for each in asked if each[:2] in ("1.", "2.", "3.") and each[2:].isdecimal()]
    return round(float(known[-1]) * 100) if known else DEFAULT_VERSION


def may_be_predefined(name: str) -> bool:
    """Return whether a name is of a kind that drivers define and that libclang is not told about."""
    return name.startswith(("as_", "CL_", "CLK_", "FP_", "__", "memory_", "NULL"))


def types(version: int) -> str:
    """Return the declarations of the built-in types. Clang itself declares the atomic ones from 2.0 on."""
    declarations = [*_TYPES, *(_MEMORY_MODEL.values() if version >= 200 else ())]
    return f"#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n{''.join(declarations)}\n"


def optional_types(version: int) -> dict[str, str]:
    """Return the types that the driver may or may not have. Some use version 3.0 unless told otherwise."""
    return _ENQUEUE_TYPES if version >= 200 else _ENQUEUE_TYPES | _MEMORY_MODEL | _ATOMIC_TYPES


def left_open(words: set[str], version: int) -> set[str]:
    """Return the macros to ask the driver about, for a source that has these words anywhere."""
    of_half = {name for name in words & macro_names() if name.startswith("HALF_") or name.endswith("_H")}
    features = {feature for feature, names in FEATURES.items() if version >= 300 and names & words}
    return (words & OF_THE_DEVICE) | of_half | features


@functools.cache
def definitions(version: int) -> str:
    return "".join(f"#define {name} {value}\n" for name, value in _macros(version))


@functools.cache
def built_in_functions() -> str:
    """Return what clang needs to know every built-in function, whichever of them the driver has.

    It declares most of them itself, but only those whose extension or feature is defined as a macro.
    """
    macros = "".join(f"#define {name} 1\n" for name in _WITH_FUNCTIONS)
    casts = "".join(
        f"#define as_{name}{lanes}(x) __builtin_astype((x), {name}{lanes})\n"
        for name in _NUMBERS
        for lanes in ("", 2, 3, 4, 8, 16)
    )
    return f"{macros}{casts}int printf(constant char *, ...);\n"


@functools.cache
def macro_names() -> frozenset[str]:
    """Return the names of the specification's macros, in any version."""
    return OF_THE_DEVICE | {name.partition("(")[0] for name, _ in _macros(310)}


def _macros(version: int) -> Iterator[tuple[str, object]]:
    for definition in (_MACROS + _NEWER_MACROS * (version >= 200)).split():
        name, value = definition.split("=")
        yield name, value
    yield from (
        (f"CL_VERSION_3_{minor}", 300 + 10 * minor) for minor in (0, 1) if version >= 300 + 10 * minor
    )
    for first, names in _CHANNELS.items():
        yield from ((f"CLK_{name}", value) for value, name in enumerate(names.split(), first))
    for floats in _FLOATS:
        yield from _float_macros(*floats)
    hints = "__attribute__((work_group_size_hint(n, 1, 1))) __attribute__((vec_type_hint(type)))"
    yield from ((f"{name}(n, type)", f"__kernel {hints}") for name in ("__kernel_exec", "kernel_exec"))


def _float_macros(prefix: str, tag: str, suffix: str, digits: int, top: int) -> Iterator[tuple[str, object]]:
    epsilon, least = 2.0 ** (1 - digits), 2.0 ** (2 - top)
    most = math.ldexp(2 - epsilon, top - 1)
    limits = {
        "RADIX": 2,
        "MANT_DIG": digits,
        "DIG": math.floor(-math.log10(epsilon)),
        "MAX_EXP": top,
        "MIN_EXP": 3 - top,
        "MAX_10_EXP": math.floor(math.log10(most)),
        "MIN_10_EXP": math.ceil(math.log10(least)),
        "MAX": most.hex() + suffix,
        "MIN": least.hex() + suffix,
        "EPSILON": epsilon.hex() + suffix,
    }
    yield from ((f"{prefix}_{name}", value) for name, value in limits.items())
    yield from ((f"M_{name}{tag}", f"{value!r}{suffix}") for name, value in _MATHS.items())
