"""Real devices for the tests. A missing one fails them."""

import os
import platform
import subprocess
import sys
import tempfile
import textwrap

import pytest

import xbackend as xb

HAS_SYCL = (sys.platform, platform.machine()) == ("linux", "x86_64")
DEFAULT = "opencl:intel opencl:pocl sycl:intel" if HAS_SYCL else "opencl:pocl"
SELECTORS = os.environ.get("XBACKEND_TEST_DEVICES", DEFAULT).split()


def pytest_configure(config):
    config.addinivalue_line("markers", "backend(name): the test is about this backend's devices only")
    cache = tempfile.TemporaryDirectory(prefix="xbackend-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ["XBACKEND_CACHE_DIR"] = cache.name
    os.environ.pop("XBACKEND", None)
    os.environ.pop("XBACKEND_TRACE", None)


def pytest_terminal_summary(terminalreporter):
    if not any(selector.startswith("sycl") for selector in SELECTORS):
        terminalreporter.write_sep(
            "!", "SYCL WAS NOT RUN: the devices were " + ", ".join(SELECTORS), red=True
        )


def pytest_generate_tests(metafunc):
    if "selector" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("backend")
        metafunc.parametrize("selector", [s for s in SELECTORS if only is None or s.startswith(only.args)])


@pytest.fixture(scope="session")
def devices_under_test():
    return SELECTORS


@pytest.fixture
def ctx(selector):
    with xb.open(selector) as context:
        yield context


@pytest.fixture
def python(tmp_path):
    """Runs a script, or Python with a list of arguments, in a new process and an empty folder."""

    def run(script, timeout=120, **variables):
        arguments = ["-c", textwrap.dedent(script)] if isinstance(script, str) else list(map(str, script))
        env = {name: str(value) for name, value in (os.environ | variables).items() if value is not None}
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=timeout)

    return run
