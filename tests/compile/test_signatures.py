"""Signatures, and their agreement with the driver's compiler."""

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

TYPES = """
typedef float real;
typedef const real fixed;
typedef struct { char tag; float4 v; short s[3]; } Wide;
typedef struct __attribute__((packed)) { char tag; int n; } Tight;
typedef enum { LOW, HIGH } Level;
struct Hidden;
#define IN(type) __global const type *restrict
kernel void every(IN(real) a, global fixed *b, global float3 *const c, constant uchar *d, local long2 *e,
                global void *f, global Wide *g, Tight h, const ushort4 j, Level k, global half *l,
                global float m[], global const short (*n)[4], volatile global uint *o,
                global struct Hidden *p, signed char q, global bool *r) {}
"""
WIDE = np.dtype(
    {"names": ["tag", "v", "s"], "formats": ["i1", "4f4", "3i2"], "offsets": [0, 16, 32], "itemsize": 48}
)


@pytest.mark.shared_context(False)
def test_types_spaces_and_accesses(ctx):
    found = [(p.name, p.space, p.dtype, p.lanes, p.access) for p in ctx.program(TYPES)["every"].params]
    assert found == [
        ("a", "global", "f4", 1, "r"),
        ("b", "global", "f4", 1, "r"),
        ("c", "global", "f4", 3, "rw"),
        ("d", "constant", "u1", 1, "r"),
        ("e", "local", "i8", 2, "rw"),
        ("f", "global", None, 1, "rw"),
        ("g", "global", WIDE, 1, "rw"),
        ("h", "private", [("tag", "i1"), ("n", "i4")], 1, "r"),
        ("j", "private", "u2", 4, "r"),
        ("k", "private", "i4", 1, "r"),
        ("l", "global", "f2", 1, "rw"),
        ("m", "global", "f4", 1, "rw"),
        ("n", "global", "i2", 1, "r"),
        ("o", "global", "u4", 1, "rw"),
        ("p", "global", None, 1, "rw"),
        ("q", "private", "i1", 1, "r"),
        ("r", "global", "?", 1, "rw"),
    ]
    assert ctx.build_stats.builds == 0


def test_names_and_spaces_agree_with_the_drivers_argument_info(one):
    import pyopencl as cl

    native = cl.Kernel(one._engine.session.build(TYPES, ["-cl-kernel-arg-info", "-w"]), "every")
    info, spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    assert [(p.name, p.space) for p in one.program(TYPES)["every"].params] == [
        (
            native.get_arg_info(i, info.NAME),
            spaces.to_string(native.get_arg_info(i, info.ADDRESS_QUALIFIER)).lower(),
        )
        for i in range(native.num_args)
    ]


def test_struct_sizes_agree_with_the_device(ctx, answer):
    program = ctx.program(
        TYPES + "kernel void sizes(global int *out) { out[0] = sizeof(Wide); out[1] = sizeof(Tight); }"
    )
    sizes = {p.name: p.dtype.itemsize for p in program["every"].params if p.name in "gh"}
    assert answer(ctx, program["sizes"])[:2] == [sizes["g"], sizes["h"]]


@pytest.mark.parametrize("options", [(), ("-cl-std=CL1.2", "-cl-fast-relaxed-math")])
def test_conditions_on_the_drivers_macros(ctx, options):
    conditions = [
        "defined(cl_khr_fp64)",
        "defined(cl_intel_subgroups)",
        "defined(POCL_DEVICE_ADDRESS_BITS)",
        "defined(__x86_64__)",
        "defined(__SPIR__)",
        "__FAST_RELAXED_MATH__",
        "VERSION >= 200",
        "__OPENCL_C_VERSION__ > CL_VERSION_1_2",
        "defined(NEVER_DEFINED)",
    ]
    source = "#define VERSION __OPENCL_VERSION__\n"
    for i, condition in enumerate(conditions):
        source += f"#if {condition}\ntypedef long T{i};\n#else\ntypedef short T{i};\n#endif\n"
    indices = range(len(conditions))
    source += f"kernel void k(global int *out, {', '.join(f'T{i} a{i}' for i in indices)}) {{"
    source += "".join(f"out[{i}] = sizeof(a{i});" for i in indices) + "}"
    kernel, out = ctx.program(source, options=options)["k"], ctx.zeros(len(conditions), "i4")
    kernel(out, *indices, global_size=1)
    assert out.get().tolist() == [param.dtype.itemsize for param in kernel.params[1:]]
    assert set(out.get()) == {2, 8}


@pytest.mark.shared_context(False)
def test_the_driver_is_asked_only_about_macros_that_it_may_define(one):
    assert one.program(
        "#ifndef N\n#define N 4\n#endif\n#if M\nkernel void k() {}\n#endif", defines={"M": 1}
    ).names
    assert one.build_stats.probes == 0
    for macro in ("cl_khr_fp64", "__OPENCL_VERSION__"):
        assert one.program(f"#ifdef {macro}\nkernel void k() {{}}\n#endif").names == ("k",)
    assert one.build_stats.probes == 1


def test_names_are_those_of_real_definitions_in_order(one):
    program = one.program("""
        // kernel void comment() {}
        constant char text[] = "kernel void string() {}";
        #if 0
        kernel void inactive() { it's not even C
        #endif
        kernel void declared(global int *x);
        void helper(global int *kernel_data) {}
        /* größe → */ __kernel void z(global int *größe) {}
        void kernel a(void) {}
    """)
    assert program.names == tuple(program) == ("z", "a")
    assert program["z"] is program["z"]
    assert program["z"].params[0].name == "größe"


@pytest.mark.one_device
def test_required_size_from_a_macro_or_a_prototype(ctx, answer):
    program = ctx.program("""
        #define SIZE (1 << 1)
        kernel __attribute__((reqd_work_group_size(SIZE, 1, 1))) void k(global int *out);
        kernel void k(global int *out) { out[get_global_id(0)] = get_local_size(0); }
    """)
    assert answer(ctx, program["k"]) == [2] * 4


@pytest.mark.one_device
def test_an_image_array_kernel_is_unsupported_and_its_neighbour_works(ctx, answer):
    program = ctx.program("""
        kernel void look(read_only image2d_array_t picture, sampler_t how) {}
        kernel void plain(global int *out) { out[get_global_id(0)] = 5; }
    """)
    with pytest.raises(xb.Unsupported, match=r"look.*picture"):
        program["look"](None, None, global_size=1)
    assert answer(ctx, program["plain"]) == [5] * 4


def test_an_unknown_name_lists_the_kernels(one):
    program = one.program("kernel void scale() {} kernel void shift() {}")
    for use in (program.__getitem__, program.build):
        with pytest.raises(KeyError, match=r"did you mean 'scale'.*scale, shift") as caught:
            use("scael")
        assert isinstance(caught.value, xb.Error)
    with pytest.raises(xb.ArgumentError, match="str"):
        program[0]


def test_ctype():
    assert [xb.ctype(t) for t in ("i1", np.uint64, float, "c8", "f2")] == [
        "char",
        "ulong",
        "double",
        "float2",
        "half",
    ]
    for wrong in (None, "U3", "no such type", np.dtype("i4").newbyteorder(), [("a", "i4")]):
        with pytest.raises(xb.ArgumentError):
            xb.ctype(wrong)
