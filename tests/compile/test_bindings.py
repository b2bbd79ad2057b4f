"""What the plugins do to get around their bindings."""

from pathlib import Path

import pytest

import xbackend as xb


def test_pyopencls_private_functions_are_there_and_can_be_done_without(opencl, answer, monkeypatch):
    with xb.open(opencl) as ctx:
        from xbackend_opencl import _programs

        assert _programs._Program is not None
        monkeypatch.setattr(_programs, "_Program", None)
        source = "kernel void k(global int *x) { *x = 8; }"
        assert answer(ctx, ctx.program(source)["k"])[0] == 8
        with pytest.raises(xb.BuildError, match=r"<source>:1:.*oops"):
            ctx.program(source.replace("8", "oops")).build().wait()
        if "spirv" in ctx.device.capabilities:
            assert ctx.program_from_spirv(Path(__file__).parent / "spirv" / "bare.spv")[
                "scale"
            ].max_local_size
    with xb.open(ctx.device) as again:
        assert answer(again, again.program(source)["k"])[0] == 8
        assert again.build_stats.cache_hits == ("binaries" in again.device.capabilities)


def test_each_backend_compiles_without_the_others_binding(selector, python):
    other = "pyopencl" if selector.startswith("sycl") else "dpctl"
    done = python(
        f"""
        import sys
        sys.modules[{other!r}] = None
        import xbackend as xb
        assert not {{"clang", "xbackend._build"}} & set(sys.modules)
        with xb.open() as ctx:
            program = ctx.program("int absent(void); kernel void k(global int *x) {{ *x = absent(); }}")
            try:
                program.build().wait()
            except xb.BuildError as error:
                print(error.log)
        """,
        XBACKEND=selector,
    )
    assert "absent" in done.stdout, done.stderr
