"""What the plugins do to get around their bindings."""

import pytest


@pytest.mark.one_device_per_backend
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
