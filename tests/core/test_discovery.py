"""Loading plugins and drivers, and the commands that explain it. Each test is a new process."""

import json
import os
import re
from pathlib import Path

import pytest

import xbackend as xb
from xbackend_opencl import _loading

PLUGINS = {
    "unimportable": "import a_missing_binding",
    "crashing": "class B(Base):\n    def devices(self): os.abort()",
    "raising": "class B(Base):\n    def devices(self): raise RuntimeError('bad \\x1b[2J driver')",
    "old": "class B(Backend):\n    interface_version = 1",
    "old_import": "from xbackend.plugin import provides",
    "old_module": "from xbackend.plugin.icd import diagnose",
    "old_member": "from xbackend import plugin\nadopt = plugin.Session.adopt",
    "old_capability": "from xbackend.plugin import Capability\nCapability.WAIT_HELPS",
    "future": "class B(Base):\n    interface_version = 99",
}
BASE = """
import os
from xbackend.plugin import Backend
class Base(Backend):
    interface_version = 2
    def open(self, device): ...
"""


@pytest.fixture
def with_plugins(tmp_path):
    def install(*names):
        metadata = tmp_path / "site" / "broken-1.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
        entries = "".join(f"{name} = plugin_{name}:B\n" for name in names)
        (metadata / "entry_points.txt").write_text(f"[xbackend.backends]\n{entries}")
        for name in names:
            (metadata.parent / f"plugin_{name}.py").write_text(BASE + PLUGINS[name])
        return os.pathsep.join([str(metadata.parent), os.environ.get("PYTHONPATH", "")])

    return install


@pytest.mark.one_device_per_backend
def test_only_the_selected_backend_is_imported(python, selector):
    script = """
        import sys, xbackend as xb
        loaded = lambda *names: [name for name in names if name in sys.modules]
        print(loaded("pyopencl", "dpctl", "stevedore", "clang", "xbackend_opencl", "xbackend_sycl"))
        ctx = xb.open()
        ctx.elementwise("int *x", "x[i] = i;")(x := ctx.empty(3, "i4"))
        plugins = "xbackend_opencl", "xbackend_sycl", "xbackend_cuda"
        print(x.get(), loaded("pyopencl", "dpctl", "cuda", *plugins))
    """
    backend = selector.partition(":")[0]
    wanted = [{"opencl": "pyopencl", "sycl": "dpctl", "cuda": "cuda"}[backend], f"xbackend_{backend}"]
    done = python(script, XBACKEND=selector)
    assert (done.stdout, done.stderr) == (f"[]\n[0 1 2] {wanted}\n", "")


def test_broken_plugins_leave_the_others(python, with_plugins):
    script = "import xbackend as xb; xb.open(); print(*xb.backends(), sep='\\n')"
    done = python(script, PYTHONPATH=with_plugins("unimportable", "raising", "future"))
    for fragment in ("name='opencl', available=True", "a_missing_binding", "RuntimeError: bad", "version 99"):
        assert fragment in done.stdout, done


def test_a_plugin_for_interface_1_is_pointed_to_the_upgrade_step(python, with_plugins):
    names = [name for name in PLUGINS if name.startswith("old")]
    script = f"""
        import xbackend as xb
        for name in {names}:
            try:
                xb.open(name)
            except xb.BackendUnavailable as error:
                print(error)
    """
    lines = python(script, PYTHONPATH=with_plugins(*names)).stdout.splitlines()
    assert ["`interface_version` in xbackend's CHANGELOG.md" in line for line in lines] == [True] * len(names)
    assert "version 1, and this xbackend has version 2" in lines[0]
    assert "`interface_version = 2`" in (Path(__file__).parents[2] / "CHANGELOG.md").read_text()


def test_a_mistaken_selector_loads_no_driver_here(python, with_plugins):
    script = """
        import sys, xbackend as xb
        try:
            xb.open("cpu")
        except xb.BackendUnavailable as error:
            print(error, "pyopencl" in sys.modules)
    """
    done = python(script, PYTHONPATH=with_plugins("crashing"))
    assert re.search(r"Did you mean 'opencl:cpu'.*\? False$", done.stdout), done
    assert "crashing:cpu" not in done.stdout


def test_devices_survives_a_crash_and_prints_text_as_text(python, with_plugins):
    done = python(["-m", "xbackend", "devices", "--json"], PYTHONPATH=with_plugins("crashing", "raising"))
    listed = [device["selector"] for device in json.loads(done.stdout)]
    assert sorted(listed) == sorted(device.selector for device in xb.devices())
    assert "crashing crashed: it was killed by SIGABRT" in done.stderr
    assert "bad \\x1b[2J driver" in done.stderr


@pytest.mark.parametrize("command", ["devices", "conformance"])
def test_one_clear_error(python, tmp_path, command):
    (shadow := tmp_path / "shadow").mkdir()
    (shadow / "pyopencl.py").write_text("raise ImportError('no pyopencl here')")
    for selector, path, fragment in (
        ("opencl:nonesuch", None, "Candidates"),
        ("nonesuch", None, "no backend 'nonesuch'"),
        ("opencl", shadow, "pip install '.[opencl,cpu]'"),
    ):
        search = os.pathsep.join([str(path or "/nowhere"), os.environ.get("PYTHONPATH", "")])
        done = python(["-P", "-m", "xbackend", command], XBACKEND=selector, PYTHONPATH=search)
        assert done.returncode == 2
        assert fragment in done.stderr
        assert "Traceback" not in done.stderr


def test_embedded_drivers_are_added_to_the_users_own(tmp_path, monkeypatch):
    from xbackend_khronos import icd

    (tmp_path / "etc/OpenCL/vendors").mkdir(parents=True)
    (tmp_path / "etc/OpenCL/vendors/a.icd").write_text("/wrong/folder/liba.so\n")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/liba.so").touch()
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    monkeypatch.setattr("sys.path", [])
    monkeypatch.setenv("OCL_ICD_FILENAMES", "mine.so")
    monkeypatch.setenv("OCL_ICD_VENDORS", "/only/libthis.so")
    icd.expose_embedded_drivers()
    assert os.environ["OCL_ICD_FILENAMES"] == "mine.so"
    monkeypatch.delenv("OCL_ICD_VENDORS")
    for _ in range(2):
        icd.expose_embedded_drivers()
        assert os.environ["OCL_ICD_FILENAMES"] == f"mine.so:{tmp_path}/lib/liba.so"


@pytest.fixture
def distribution_loader(lacking):
    """The path of a distribution's ICD loader, which ignores `OCL_ICD_FILENAMES`."""
    for path in (
        Path("/usr", folder, "libOpenCL.so.1") for folder in ("lib/x86_64-linux-gnu", "lib64", "lib")
    ):
        if path.exists() and b"OCL_ICD_FILENAMES" not in path.read_bytes():
            return path
    return lacking("an ICD loader that ignores OCL_ICD_FILENAMES")


@pytest.mark.parametrize("variable", ["LD_PRELOAD", "LD_LIBRARY_PATH"])
def test_a_distributions_loader_finds_every_driver(
    python, embedded_driver, distribution_loader, variable, tmp_path
):
    script = """
        import os, xbackend as xb
        before = os.environ.get("OCL_ICD_VENDORS")
        print(*sorted(device.selector for device in xb.devices()))
        assert os.environ.get("OCL_ICD_VENDORS") == before
        assert "/usr/lib" in next(line for line in open("/proc/self/maps") if "libOpenCL.so.1" in line)
        with xb.open() as ctx:
            assert ctx.zeros(1, "u1").get() == 0
    """
    (scratch := tmp_path / "scratch").mkdir()
    value = distribution_loader if variable == "LD_PRELOAD" else distribution_loader.parent
    done = python(script, OCL_ICD_FILENAMES=None, TMPDIR=scratch, **{variable: value})
    assert (done.returncode, done.stdout.split()) == (0, sorted(d.selector for d in xb.devices())), done
    assert not list(scratch.glob("xbackend-icd-*"))


@pytest.mark.parametrize(
    ("change", "refused"),
    [
        ("del _cl._enqueue_copy_buffer", True),
        ("alter('src_offset: int = 0, dst_offset', 'dst_offset: int = 0, src_offset')", True),
        ("alter('= None)', '= None, *, flags: int)')", True),
        ("alter('= None)', '= None, flags: int = 0)')", False),
    ],
)
def test_a_pyopencl_that_changed_a_private_function(python, change, refused):
    script = f"""
        import xbackend as xb
        from pyopencl import _cl
        def alter(old, new, real=_cl._enqueue_copy_buffer):
            assert old in real.__doc__
            _cl._enqueue_copy_buffer = lambda *arguments: real(*arguments)
            _cl._enqueue_copy_buffer.__doc__ = real.__doc__.replace(old, new)
        {change}
        xb.devices("opencl")
    """
    done = python(script)
    assert done.returncode == refused
    assert bool(re.search("BackendUnavailable: .* _enqueue_copy_buffer.*pyopencl==", done.stderr)) == refused


def test_every_private_function_that_we_call_is_checked():
    source = "".join(
        path.read_text() for path in Path(_loading.__file__).parent.glob("*.py") if path.stem != "_loading"
    )
    called = set(re.findall(r"(?<=[.\"])_(?:enqueue|set_arg|create_program)_\w+", source))
    assert called and called <= {name.rpartition(".")[2] for name in _loading.PARAMETERS}
