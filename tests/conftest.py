"""Real devices for the tests.

`XBACKEND_TEST_DEVICES` names them, and a missing one fails its tests. Without it they are Intel's runtime
through both backends, which is required on x86-64 Linux, and PoCL if it works. What is not run for lack of a
driver or a tool is listed in red at the end. With `XBACKEND_TEST_EVERYTHING=1`, as in CI, it fails.
"""

import collections
import gc
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

import xbackend as xb
from xbackend._tools.doctor import try_device

HAS_INTEL = (sys.platform, platform.machine()) == ("linux", "x86_64")
EVERYTHING = os.environ.get("XBACKEND_TEST_EVERYTHING") == "1"
SELECTORS = []
NOT_RUN = []
LACKING = collections.Counter()


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    config.addinivalue_line("markers", "backend(name): the test is about this backend's devices only")
    scratch = tempfile.TemporaryDirectory(prefix="xbackend-tests-")
    config.add_cleanup(scratch.cleanup)
    (vendors := Path(scratch.name, "vendors")).mkdir()
    os.environ["XBACKEND_CACHE_DIR"] = os.path.join(scratch.name, "cache")
    os.environ.pop("XBACKEND", None)
    os.environ.pop("XBACKEND_TRACE", None)
    SELECTORS.extend(os.environ.get("XBACKEND_TEST_DEVICES", "").split() or default_devices(vendors))
    if not any(selector.startswith("sycl") for selector in SELECTORS):
        NOT_RUN.append(("SYCL", "the devices were " + ", ".join(SELECTORS)))


def default_devices(vendors):
    if not HAS_INTEL:
        try:
            return [xb.local_device("opencl:pocl,opencl").selector]
        except xb.Error as error:
            raise pytest.UsageError(f"the tests need a device: {error}") from None
    pocl = ["opencl:pocl"] if keep_only_pocl(vendors) or EVERYTHING else []
    return ["opencl:intel", *pocl, "sycl:intel"]


def keep_only_pocl(vendors):
    """Hide the system's drivers, but for one PoCL that works. A GPU would change what selectors match."""
    files = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors").glob("*pocl*.icd")
    os.environ["OCL_ICD_VENDORS"] = str(vendors)
    faults = []
    for file in sorted(files):
        shutil.copy(file, vendors)
        if not (trial := try_device("opencl:pocl")).problem:
            return True
        faults.append(f"{file}: {trial.text}")
        (vendors / file.name).unlink()
    NOT_RUN.append(("PoCL", "\n".join(faults) or "For a second driver: apt install pocl-opencl-icd"))
    return False


def pytest_report_header():
    return "devices: " + ", ".join(SELECTORS)


def pytest_terminal_summary(terminalreporter):
    for what, why in NOT_RUN:
        terminalreporter.write_sep("!", f"{what} WAS NOT RUN", red=True)
        terminalreporter.write_line(why)
    for what, count in LACKING.items():
        terminalreporter.write_sep("!", f"{count} TEST(S) NOT RUN for lack of {what}", red=True)


def pytest_generate_tests(metafunc):
    if "selector" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("backend")
        metafunc.parametrize("selector", [s for s in SELECTORS if only is None or s.startswith(only.args)])


@pytest.fixture(scope="session")
def devices_under_test():
    return SELECTORS


@pytest.fixture
def lacking():
    """`lacking("Oclgrind")` ends a test that can't run on this machine: a loud skip, or a failure in CI."""

    def stop(what):
        if EVERYTHING:
            pytest.fail(f"this machine lacks {what}", pytrace=False)
        LACKING[what] += 1
        pytest.skip(f"this machine lacks {what}")

    return stop


@pytest.fixture
def embedded_driver(lacking):
    """For a test of the driver that the extra `cpu` installs."""
    if not any(selector.endswith(":intel") for selector in SELECTORS):
        lacking("Intel's CPU runtime among the devices under test")


@pytest.fixture
def tool(lacking):
    """`tool("cc")` is the path of a program that the test can't do without."""
    return lambda name: shutil.which(name) or lacking(f"the program {name}")


@pytest.fixture
def no_collections():
    """For a test that interrupts a call: Python drops a Ctrl-C that lands in other garbage's finalizers."""
    gc.disable()
    yield
    gc.enable()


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
