import functools
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def _libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sycl")

    @functools.cache
    def build(compiler, source, name):
        include = f"-I{sys.prefix}/include"  # the runtime's wheel has OpenCL's headers
        command = [compiler, "-shared", "-fPIC", include, f"-Wl,-soname,{name}", "-o", folder / name]
        subprocess.run([*command, HERE / source], check=True)
        return folder / name

    return build


@pytest.fixture
def library(tool, _libraries):
    """Compiles a C file of this folder."""
    return functools.partial(_libraries, tool("cc"))


@pytest.fixture
def layered(selector, python, library):
    """Runs a function of scenarios.py in a new process, whose driver is behind layer.c."""

    def run(scenario, **variables):
        layer = library("layer.c", "layer.so")
        done = python(
            [HERE / "scenarios.py", scenario], 90, XBACKEND=selector, OPENCL_LAYERS=layer, **variables
        )
        assert (done.returncode, done.stdout, done.stderr) == (0, "ok\n", ""), done.stderr

    return run
