"""What the generated sources of test_differential.py don't reach."""

import pytest

import xbackend as xb

KERNEL = "\nkernel void k(global T *out) { *out = sizeof(T); }"


def size_of_t(ctx, source, **arguments):
    """As the signature has it, once the device has agreed."""
    kernel = ctx.program(source + KERNEL, **arguments)["k"]
    out = ctx.zeros(1, kernel.params[0].dtype)
    kernel(out, global_size=1)
    assert out.get()[0] == out.dtype.itemsize
    return out.dtype.itemsize


def test_the_driver_gets_no_condition_and_no_dead_branch(one, watch):
    driver = watch(one)
    source = "#ifndef DBL_MAX\n#define DBL_MAX 1\ntypedef float T; // DEAD\n#else\ntypedef double T;\n#endif"
    assert size_of_t(one, source) == 8
    assert not any(word in driver.sources[-1] for word in ("#if", "#else", "DEAD"))


def test_a_macro_of_the_drivers_comes_back_when_it_is_popped(one):
    source = """
        #pragma push_macro("__clang__")
        #undef __clang__
        #pragma pop_macro("__clang__")
        #ifdef __clang__
        typedef long T;
        #endif"""
    assert size_of_t(one, source) == 8


@pytest.fixture
def predefine(one, monkeypatch):
    """Makes the driver one with other macros."""
    session = one._compiler._builder.session
    real = session.build

    def change(**macros):
        head = "".join(f"#undef {name}\n#define {name} {value}\n" for name, value in macros.items())
        monkeypatch.setattr(session, "build", lambda text, options: real(head + text, options))

    return change


def test_a_limit_that_the_driver_writes_with_a_cast_works_in_a_condition(one, predefine):
    predefine(LONG_MIN="((long)0x8000000000000000L)", UINT_MAX="0xffffffffU")
    # The driver's own spelling counts where it can: as that is unsigned, so is the comparison.
    assert size_of_t(one, "#if LONG_MIN < -INT_MAX && -1 > UINT_MAX\ntypedef short T;\n#endif") == 2


def test_a_default_never_replaces_a_macro_of_the_drivers(one, predefine):
    predefine(lanes="4", POCL_LANES="4", LANES="4")
    source = "#ifndef {0}\n#define {0} 2\n#endif\ntypedef char T __attribute__((ext_vector_type({0})));"
    for name in ("lanes", "POCL_LANES"):
        assert one.program(source.format(name) + KERNEL)["k"].params[0].lanes == 4
    with pytest.raises(xb.BuildError, match="the driver defines LANES too"):
        one.program(source.format("LANES") + KERNEL).build().wait()
    assert size_of_t(one, "#undef LANES\n#ifndef LANES\n#define LANES int\n#endif\ntypedef LANES T;") == 4


def test_a_later_versions_macro_that_the_driver_has_anyway(one, predefine):
    predefine(ATOMIC_VAR_INIT="ATOMIC_VAR_INIT")  # what a probe sees of one that takes arguments
    assert size_of_t(one, "#ifdef ATOMIC_VAR_INIT\ntypedef short T;\n#endif", options="-cl-std=CL1.2") == 2


def test_a_later_versions_names_are_free_in_an_earlier_one(ctx):
    source = "typedef short memory_order; typedef memory_order atomic_int; typedef atomic_int T;"
    assert size_of_t(ctx, source, options="-cl-std=CL1.2") == 2


def test_an_optional_features_names_are_free_on_a_device_without_it(ctx):
    if "CUDA" in ctx.device.platform:
        pytest.skip("this driver's own header declares these types, though it lacks the features")
    source = """
        #if !defined(__opencl_c_device_enqueue) && !defined(__opencl_c_pipes) && !defined(cl_khr_fp16)
        typedef short queue_t, HALF_MAX; typedef queue_t ndrange_t; typedef ndrange_t T;
        #else
        typedef short T;
        #endif"""
    assert size_of_t(ctx, source, options="-cl-std=CL3.0") == 2


def test_the_types_of_version_2(one):
    source = "kernel void k(global atomic_uint *n, memory_scope scope, local atomic_flag *flag) {}"
    for options in ("-cl-std=CL2.0", "-cl-std=CL3.0", ""):
        assert [p.dtype for p in one.program(source, options=options)["k"].params] == ["u4", "i4", "i4"]


def test_a_macro_that_only_the_driver_has_may_shape_a_type(ctx):
    source = """
        enum { WORD = __SIZEOF_POINTER__ };
        typedef struct { char c[WORD + 1]; } __attribute__((aligned(__SIZEOF_INT__))) S;
        kernel void k(global S *s) {}"""
    assert ctx.program(source)["k"].params[0].dtype.itemsize == 12


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#if 1 +\n#endif", "1:8: .*expected value"),
        ("\n#if 1 / 0\n#endif", "2:7: .*division by zero"),
        ("#if 1\n", "1:2: .*unterminated conditional"),
        ("#if 0\n", "1:2: .*unterminated conditional"),
        ("#else\n", "1:2: .*without #if"),
        ("#endif\n", "1:2: .*without #if"),
        ("#if 0\n#else\n#else\n#endif", "3:2: .*after #else"),
        ("#ifdef\n#endif", "1:7: .*name missing"),
        ("#if UNKNOWN(1)\n#endif", "1:5: .*UNKNOWN"),
        ("#include\n", "1:9: .*FILENAME"),
        ("/* open", r"1:1: .*unterminated /\*"),
    ],
)
def test_an_error_in_a_directive_is_not_lost_with_it(one, tmp_path, text, cause):
    (tmp_path / "a.h").write_text(text)
    for source, name in ((text, "<source>"), ('#include "a.h"', r"a\.h")):
        with pytest.raises(xb.BuildError, match=f"{name}:{cause}"):
            one.program(f"{source}\ntypedef int T;{KERNEL}", include_dirs=[tmp_path])["k"]


@pytest.mark.parametrize(
    "text", ["#if __COUNTER__\n#endif\nenum { N = __COUNTER__ };", "enum { N = __INCLUDE_LEVEL__ };"]
)
def test_a_macro_that_the_driver_would_expand_otherwise_is_refused(one, tmp_path, text):
    (tmp_path / "a.h").write_text(text)
    with pytest.raises(xb.BuildError, match=r"__INCLUDE_LEVEL__.*__COUNTER__"):
        one.program(f'#include "a.h"\ntypedef int T;{KERNEL}', include_dirs=[tmp_path])["k"]


def test_a_header_that_appears_changes_a_computed_has_include(opencl, tmp_path):
    source = """
        #define TEXT(x) #x
        #define HAS(name) __has_include(TEXT(name.h))
        #if HAS(wide)
        typedef long T;
        #else
        typedef short T;
        #endif"""
    for expected in (2, 8):
        with xb.open(opencl) as ctx:
            assert size_of_t(ctx, source, include_dirs=[tmp_path]) == expected
        (tmp_path / "wide.h").touch()


def test_another_libclang_is_refused_before_it_is_used(python):
    done = python("""
        import xbackend as xb
        from xbackend._lang.opencl_c import libclang as _libclang
        _libclang.MAJOR_VERSION = 17
        try:
            _libclang.index()
        except xb.BuildError as error:
            print(error)
    """)
    assert "clang version 18" in done.stdout
    assert "libclang==17.*" in done.stdout
