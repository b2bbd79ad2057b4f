"""OpenCL C on a device that takes only SPIR-V, through each real translator."""

import os
import signal
import threading

import numpy as np
import pytest

import xbackend as xb
from xbackend._build import builder
from xbackend_khronos import translators

ONE = "kernel void k(global int *out) { out[0] = 1; }"


@pytest.fixture
def spirv_only(monkeypatch, devices_under_test, lacking):
    """Opens Intel's CPU device as one with no compiler, and without the capabilities that are named."""
    selector = next((each for each in devices_under_test[::-1] if "intel" in each), None)
    described = xb.Context.device

    def open_(*without):
        def device(context):
            real = described.fget(context)
            return real._replace(capabilities=real.capabilities - {"opencl_c", "binaries", *without})

        monkeypatch.setattr(xb.Context, "device", property(device))
        context = xb.open(selector or lacking("Intel's runtime"))
        monkeypatch.setattr(context._engine.session, "build", None)
        return context

    monkeypatch.delenv(translators.VARIABLE, raising=False)
    return open_


@pytest.fixture(params=["opencl-clang", "ocloc"])
def translator(request, spirv_only, monkeypatch, tool):
    if request.param == "ocloc":
        tool("ocloc")
    monkeypatch.setenv(translators.VARIABLE, request.param)
    return request.param


def test_a_file_runs_with_its_signatures_views_and_errors(spirv_only, translator, tmp_path):
    (tmp_path / "a.h").write_text("typedef struct { char c; double d; } S;\nint bad(void) { return oops; }\n")
    (main := tmp_path / "my kernels.cl").write_text(
        '#include "a.h"\n'
        "kernel void k(global double *y, const global uint *x, S s) {\n"
        "    y[get_global_id(0)] = sqrt((double)x[get_global_id(0)]) * GAIN + s.d; }\n"
        "kernel void broken(global int *x) { *x = bad(); }\n"
    )
    with spirv_only() as ctx:
        program, y = ctx.program(main, defines={"GAIN": 3}), ctx.empty(2, "f8")
        assert [(p.name, p.access) for p in program["k"].params[:2]] == [("y", "rw"), ("x", "r")]
        s = np.array((1, 0.5), np.dtype([("c", "i1"), ("d", "f8")], align=True))[()]
        program["k"](y, ctx.to_device(np.array([1, 4, 9], "u4"))[1:], s, global_size=2)
        assert y.get().tolist() == [6.5, 9.5]
        with pytest.raises(xb.BuildError, match=r"(?s)a\.h:2:24: error.*return oops;"):
            program.build("broken").wait()


@pytest.mark.parametrize("version", ["2.0", "3.0"])
def test_newer_versions_of_the_language(spirv_only, translator, answer, version):
    source = "kernel void k(global int *out) { out[get_global_id(0)] = work_group_reduce_max(7); }"
    with spirv_only() as ctx:
        assert answer(ctx, ctx.program(source, options=f"-cl-std=CL{version} -cl-mad-enable")["k"]) == [7] * 4


def test_macros_and_types_are_the_devices(spirv_only, translator, answer):
    source = """kernel void k(global int *out) {
        #ifdef cl_khr_fp64
            out[0] = 1;
        #endif
        #ifdef cl_khr_fp16
            out[1] = 1;
        #endif
    }"""
    with spirv_only("fp16") as ctx:
        assert answer(ctx, ctx.program(source)["k"]) == [1, 0, 0, 0]
    with spirv_only("fp64") as ctx:
        assert answer(ctx, ctx.program(source)["k"]) == [0, 1, 0, 0]


def test_warnings(spirv_only, translator):
    with spirv_only() as ctx:
        assert "<source>:2:2: warning: noisy" in ctx.program(f"{ONE}\n#warning noisy").build_log


def test_modules_are_cached(spirv_only, answer, cache_dir):
    def use():
        with spirv_only() as ctx:
            assert answer(ctx, ctx.program(ONE)["k"])[0] == 1
            return ctx.build_stats.translations, ctx.build_stats.translation_hits

    assert [use(), use()] == [(1, 0), (0, 1)]


def test_builds_ahead_are_translated_at_once(spirv_only, monkeypatch):
    both, translate = threading.Barrier(2), translators.OpenCLClang.translate
    monkeypatch.setattr(builder, "cores", lambda: 2)
    monkeypatch.setattr(translators.OpenCLClang, "translate", lambda *a: (both.wait(60), translate(*a))[1])
    with spirv_only() as ctx:
        xb.wait_all([ctx.program(ONE, defines={"N": n}).build() for n in range(2)])
        servers = list(ctx._compiler._builder.session.compiler._idle)
    assert [server._popen.returncode for server in servers] == [-signal.SIGKILL] * 2


def test_a_translator_that_crashes_or_has_ended_is_replaced(spirv_only, answer):
    with spirv_only() as ctx:
        with pytest.raises(xb.BuildError, match=r"(?s)opencl-clang stopped.*bit width"):
            answer(ctx, ctx.program("kernel void k(global int *x) { _BitInt(7) a = *x; *x = a * a; }")["k"])
        assert answer(ctx, ctx.program(ONE)["k"])[0] == 1
        (server,) = ctx._compiler._builder.session.compiler._idle
        server.kill()
        assert answer(ctx, ctx.program(ONE.replace("1", "2"))["k"])[0] == 2


def test_a_bad_option_is_named(spirv_only, answer):
    with spirv_only() as ctx:
        for option in ("-cl-no-such-option", "-cl-std=CL9"):
            with pytest.raises(xb.BuildError, match=option):
                answer(ctx, ctx.program(ONE, options=option)["k"])


def test_a_missing_or_broken_translator_is_named_with_its_remedy(spirv_only, answer, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(translators.OpenCLClang, "locate", lambda: None)
    with spirv_only() as ctx, pytest.raises(xb.Unsupported, match=r"only SPIR-V.*\[cpu\].*intel-ocloc"):
        ctx.elementwise("int *x", "x[i] = 1")
    (tmp_path / "ocloc").write_text("#!/bin/sh\necho no libocloc.so; exit 127")
    (tmp_path / "ocloc").chmod(0o700)
    with spirv_only() as ctx, pytest.raises(xb.Unsupported, match=r"no libocloc\.so.*intel-ocloc"):
        answer(ctx, ctx.program(ONE)["k"])
    monkeypatch.setattr(translators.OpenCLClang, "locate", lambda: str(tmp_path / "ocloc"))
    with spirv_only() as ctx, pytest.raises(xb.Unsupported, match=r"can't be loaded.*\[cpu\]"):
        answer(ctx, ctx.program(ONE)["k"])
    monkeypatch.setenv(translators.VARIABLE, "gcc")
    with spirv_only() as ctx, pytest.raises(xb.ArgumentError, match="XBACKEND_TRANSLATOR=gcc"):
        ctx.program(ONE)


@pytest.mark.one_device_per_backend
@pytest.mark.backend("sycl")
def test_doctor_names_the_translator_or_what_to_install(selector, python):
    script = f"from xbackend._tools.doctor import try_device; print(try_device({selector!r}))"
    found = python(script, XBACKEND_SYCL_SOURCE="spirv").stdout
    assert "works" in found and "translated by opencl-clang" in found
    found = python(script, XBACKEND_SYCL_SOURCE="spirv", XBACKEND_TRANSLATOR="ocloc", PATH=os.devnull).stdout
    assert "problem=True" in found and "intel-ocloc" in found
