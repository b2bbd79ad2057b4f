"""`xbackend doctor` on healthy and broken machines."""

import os
import platform
import re
import subprocess
import sys
import types

import pytest

from xbackend_khronos import icd
from xbackend_khronos.icd import _diagnosis, _search

DRIVER = """
int newer(void);
static int platforms(unsigned room, void **found, unsigned *count) { *count = 0; BODY; return -1001; }
void *clGetExtensionFunctionAddress(const char *name) { return platforms; }
"""


@pytest.fixture
def vendors(tmp_path, monkeypatch):
    """An empty folder in place of the system's list of drivers."""
    (folder := tmp_path / "my vendors").mkdir()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(folder))
    monkeypatch.setenv("OCL_ICD_FILENAMES", "")
    return folder


@pytest.fixture
def library(tool, tmp_path):
    def build(name, source, *options):
        command = [tool("cc"), "-shared", "-fPIC", "-o", name, "-x", "c", "-", "-x", "none", *options]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
        return tmp_path / name

    return build


@pytest.fixture
def doctor(python, tmp_path):
    """Runs it. `modules` are put in front of the installed ones."""

    def run(modules=None, **variables):
        (shadow := tmp_path / "shadow").mkdir(exist_ok=True)
        for name, source in (modules or {}).items():
            (shadow / f"{name}.py").write_text(source)
        path = os.pathsep.join([str(shadow), os.environ.get("PYTHONPATH", "")])
        done = python(["-m", "xbackend", "doctor"], PYTHONPATH=path, **variables)
        assert done.stderr == ""
        return done

    return run


def problems(done):
    return re.findall(r"PROBLEM (.*)", done.stdout)


def finding_on(name):
    (finding,) = [each for each in icd.diagnose(binding="pyopencl") if name in each.text]
    return finding


def test_a_healthy_machine_has_no_problem(doctor, embedded_driver, devices_under_test):
    done = doctor()
    assert (done.returncode, problems(done)) == (0, []), done.stdout
    assert all(f"{selector} works" in done.stdout for selector in devices_under_test)
    assert "pip install" not in done.stdout or platform.machine() != "x86_64"


def test_what_is_absent_is_a_note(doctor, devices_under_test, lacking):
    """Here a binding, and the hardware of a real driver."""
    if "opencl:pocl" not in devices_under_test:
        lacking("PoCL")
    absent = "raise ModuleNotFoundError(\"No module named 'dpctl'\", name='dpctl')"
    done = doctor({"dpctl": absent}, POCL_DEVICES="nonesuch")
    assert (done.returncode, problems(done)) == (0, []), done.stdout
    assert re.search("pocl.*: no device, so its hardware is absent", done.stdout)
    assert re.findall(r"pip install (\S+)", done.stdout) == ["'.[sycl]'"]
    assert "mv " not in done.stdout


def test_what_is_installed_is_not_advised(doctor, embedded_driver, vendors):
    broken = "raise ImportError('libfoo.so.1: cannot open shared object file: No such file or directory')"
    done = doctor({"pyopencl": broken}, ONEAPI_DEVICE_SELECTOR="cuda:*", XBACKEND="opencl")
    assert done.returncode == 1
    assert "pyopencl is installed, but importing it fails: libfoo.so.1" in problems(done)[0]
    assert "fix: it needs libfoo.so.1" in done.stdout
    assert "unset ONEAPI_DEVICE_SELECTOR" in done.stdout
    assert problems(done)[-1] == "no device works"
    assert not re.search(r"install\b", done.stdout), done.stdout


def test_a_broken_driver_is_one_problem_with_its_cure(doctor, embedded_driver, vendors):
    (vendors / "gone.icd").write_text("/nowhere/libgone.so\n")
    done = doctor(XBACKEND="opencl:nonesuch")
    assert done.returncode == 1
    driver, selector = problems(done)
    assert "gone.icd names /nowhere/libgone.so: it can't be loaded" in driver
    assert "opencl:nonesuch" in selector
    assert f"fix: mv '{vendors}/gone.icd'" in done.stdout
    assert "unset XBACKEND" in done.stdout
    assert re.search(r"opencl:\w+ works", done.stdout)


def test_a_compiler_that_does_not_work_shows_its_log(python, devices_under_test, lacking, tmp_path):
    if "opencl:pocl" not in devices_under_test:
        lacking("PoCL")
    script = "from xbackend._tools.doctor import try_device; print(*try_device('opencl:pocl')[:2])"
    flags = "-D__attribute__=no_such_type"
    done = python(script, POCL_EXTRA_BUILD_FLAGS=flags, POCL_CACHE_DIR=tmp_path, XBACKEND_CACHE_DIR=tmp_path)
    assert re.fullmatch(r"(?s)opencl:pocl can't build a kernel.*error: .* True\n", done.stdout), done


def test_a_driver_is_loaded_after_numpy(python, library, vendors, tmp_path):
    """As with Intel's runtimes from conda-forge, which bring a newer libstdc++ than the one numpy loads."""
    (tmp_path / "versions").write_text("CXXABI_99 { newer; };")
    options = "-Wl,-soname,libstdc++.so.6,--version-script,versions"
    newer = library("libstdc++.so.6", "int newer(void) { return 0; }", options)
    driver = library("libnew.so", DRIVER.replace("BODY", "newer()"), newer, "-Wl,-rpath,$ORIGIN")
    assert python(f"import ctypes; ctypes.CDLL('{driver}')").returncode == 0
    (vendors / "new.icd").write_text(str(driver))
    text, problem, remedy = finding_on("libnew.so")
    assert problem
    assert "version `CXXABI_99' not found" in text
    assert remedy.startswith(f"export LD_PRELOAD={newer}")


@pytest.mark.parametrize(
    ("body", "fragment", "problem"),
    [
        ("", "no device, so its hardware is absent", False),
        ("__builtin_abort()", "crashes with signal 6", True),
        ("__builtin_exit(0)", "ends the process", True),
        (None, "which this machine does not have", False),
    ],
)
def test_the_systems_files_are_left_alone(library, body, fragment, problem):
    path = "libabsent.so.1" if body is None else library("libtoy.so", DRIVER.replace("BODY", body))
    finding, count = _diagnosis._try(_search.Driver(str(path), "/etc/OpenCL/vendors/toy.icd"), None)
    assert (fragment in finding.text, finding.problem, count) == (True, problem, 0), finding
    assert bool(finding.remedy) == problem
    assert "mv " not in finding.remedy


@pytest.mark.parametrize(
    ("system", "machine", "advice"),
    [
        ("linux", "x86_64", "pip install '.[cpu]'"),
        ("linux", "aarch64", "apt install pocl-opencl-icd"),
        ("win32", "AMD64", "Intel's CPU Runtime"),
        ("darwin", "arm64", "part of macOS"),
    ],
)
def test_with_no_driver_the_one_to_install_is_named(monkeypatch, vendors, system, machine, advice):
    monkeypatch.setattr(_search, "embedded", list)
    monkeypatch.setattr(_search, "SYSTEM_FOLDER", str(vendors))
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(_diagnosis, "sys", types.SimpleNamespace(platform=system, prefix=sys.prefix))
    (remedy,) = [finding.remedy for finding in icd.diagnose() if finding.problem]
    assert advice in remedy


def test_a_system_loader_that_has_devices_needs_no_advice(monkeypatch):
    """The way of Windows and macOS, tried with the loader that pyopencl is linked to."""
    import pyopencl

    monkeypatch.setitem(_diagnosis._SYSTEM_LOADERS, sys.platform, (pyopencl._cl.__file__, "install one"))
    ((text, problem, remedy),) = icd.diagnose()
    assert re.search(r": [1-9]\d* device", text)
    assert (problem, remedy) == (False, "")
