"""Real devices for the tests, and how a run is organised.

`XBACKEND_TEST_DEVICES` names the devices, and a missing one fails its tests. Without it they are Intel's
runtime through both backends, which is required on x86-64 Linux, and PoCL if it works. What is not run for
lack of a driver or a tool is listed in red at the end. With `XBACKEND_TEST_EVERYTHING=1`, as in CI, it fails.
"""

import collections
import gc
import importlib.util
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
from xbackend._devices.isolation import in_child
from xbackend._devices.listing import best_first
from xbackend._tools.doctor import try_device

HAS_INTEL = (sys.platform, platform.machine()) == ("linux", "x86_64")
EVERYTHING = os.environ.get("XBACKEND_TEST_EVERYTHING") == "1"
NAMED = os.environ.get("XBACKEND_TEST_DEVICES", "").split()
SELECTORS = []
NOT_RUN = []
TIME_LIMIT = pytest.StashKey()
LACKS = "this machine lacks "
# These libraries are too large for the extra `dev`.
ABSENT = [name for name in ("dpnp", "pyvkfft", "torch") if importlib.util.find_spec(name) is None]
collect_ignore = [f"libraries/test_{name}.py" for name in ABSENT]
# These start first. Then the workers end together, and don't both make the run that the first file shares.
LONG_FILES = ["test_planted_faults.py", "test_real_drivers.py", "test_adoption.py"]


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Run whole folders on two workers, unless `-n` or `--pdb` is given."""
    option = config.option
    if not config.pluginmanager.hasplugin("xdist") or hasattr(config, "workerinput"):
        return
    if option.numprocesses is None and not option.usepdb and all(map(os.path.isdir, config.args)):
        option.numprocesses = 2
    if option.numprocesses and option.dist == "no":
        option.dist = "worksteal"  # it keeps neighbours together, and doesn't repeat a test that crashed


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    if hasattr(config, "workerinput"):  # a worker has inherited the environment that is prepared below
        SELECTORS.extend(config.workerinput["selectors"])
        return
    scratch = tempfile.TemporaryDirectory(prefix="xbackend-tests-")
    config.add_cleanup(scratch.cleanup)
    prepare_environment(Path(scratch.name))
    (vendors := Path(scratch.name, "vendors")).mkdir()
    SELECTORS.extend(map(own_selector, NAMED) if NAMED else default_devices(vendors))
    for backend in ("sycl", "cuda"):
        if not any(selector.startswith(backend) for selector in SELECTORS):
            NOT_RUN.append((backend.upper(), "the devices were " + ", ".join(SELECTORS)))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["selectors"] = SELECTORS


def prepare_environment(scratch):
    """Give the workers, and the hundreds of processes that tests start, one cache of kernels."""
    os.environ.pop("XBACKEND", None)
    os.environ.pop("XBACKEND_TRACE", None)
    os.environ["XBACKEND_CACHE_DIR"] = str(scratch / "cache")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or importing numpy starts threads that spin
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each would compile the library again


def own_selector(name):
    """Tests expect a device's own selector, such as `cuda:0` for `cuda`. A missing device keeps its name."""
    try:
        return best_first(in_child(xb.devices, name))[0].selector
    except xb.Error:
        return name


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
    reasons = (report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for what, count in collections.Counter(r.partition(LACKS)[2] for r in reasons if LACKS in r).items():
        terminalreporter.write_sep("!", f"{count} TEST(S) NOT RUN for lack of {what}", red=True)
    for name in ABSENT:
        title = f"THE TESTS AGAINST {name} WERE NOT RUN: pip install {name}"
        terminalreporter.write_sep("!", title, yellow=True)


def selectors_of(test):
    """Return the devices that a test runs on. pyproject.toml describes the markers."""
    backend = test.get_closest_marker("backend")
    selectors = [each for each in SELECTORS if backend is None or each.startswith(backend.args)]
    spreads = ("one_device", "one_device_per_backend", "every_device")
    nearest = next((marker.name for marker in test.iter_markers() if marker.name in spreads), "every_device")
    if NAMED or nearest == "every_device":
        return selectors
    firsts = {}
    for each in selectors:
        firsts.setdefault(each.partition(":")[0], each)
    return selectors[:1] if nearest == "one_device" else list(firsts.values())


def pytest_generate_tests(metafunc):
    if "selector" in metafunc.fixturenames:
        metafunc.parametrize("selector", selectors_of(metafunc.definition))


def pytest_collection_modifyitems(config, items):
    """Deselect the tests of backends that are not under test, and put the longest files first."""
    unwanted = {item for item in items if "selector" in item.fixturenames and not selectors_of(item)}
    config.hook.pytest_deselected(items=list(unwanted))
    items[:] = [item for item in items if item not in unwanted]
    ranks = {name: rank for rank, name in enumerate(LONG_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))


def pytest_collection_finish():
    """Many tests call `gc.collect()`, which would otherwise look through all that pytest has loaded."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_timeout_set_timer(item, settings):
    item.stash[TIME_LIMIT] = settings


@pytest.hookimpl(wrapper=True)
def pytest_exception_interact(node):
    """pytest-timeout stops its clock when a test fails, which is just when a teardown is likely to hang."""
    result = yield
    if TIME_LIMIT in node.stash:
        node.config.hook.pytest_timeout_set_timer(item=node, settings=node.stash[TIME_LIMIT])
    return result


@pytest.fixture(scope="session")
def devices_under_test():
    return SELECTORS


@pytest.fixture
def lacking():
    """`lacking("Oclgrind")` ends a test that can't run on this machine: a loud skip, or a failure in CI."""

    def stop(what):
        if EVERYTHING:
            pytest.fail(LACKS + what, pytrace=False)
        pytest.skip(LACKS + what)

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
    """Keeps other tests' garbage out of a test. Python drops a Ctrl-C that lands in a finalizer."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="module")
def contexts_of_the_file():
    contexts = {}
    yield contexts
    for context in contexts.values():
        context.close()


@pytest.fixture
def open_context(request, contexts_of_the_file):
    """Opens a context for this test. With the marker `shared_context`, a file has one for each `purpose`."""
    marker, own = request.node.get_closest_marker("shared_context"), {}
    contexts = contexts_of_the_file if marker and all(marker.args) else own

    def context(selector, purpose=""):
        if (selector, purpose) not in contexts:
            contexts[selector, purpose] = xb.open(selector)
        return contexts[selector, purpose]

    yield context
    for each in reversed(own.values()):
        each.close()


@pytest.fixture
def ctx(selector, open_context):
    return open_context(selector)


@pytest.fixture
def python(tmp_path):
    """Runs a script, or Python with a list of arguments, in a new process and an empty folder."""

    def run(script, timeout=120, **variables):
        arguments = ["-c", textwrap.dedent(script)] if isinstance(script, str) else list(map(str, script))
        env = {name: str(value) for name, value in (os.environ | variables).items() if value is not None}
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=timeout)

    return run
