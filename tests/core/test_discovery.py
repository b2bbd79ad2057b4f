"""Loading plugins and drivers, and the commands that explain it. Each test is a new process."""

import json
import os

import pytest

import xbackend as xb

PLUGINS = {
    "unimportable": "import a_missing_binding",
    "crashing": "class B(Base):\n    def devices(self): os.abort()",
    "raising": "class B(Base):\n    def devices(self): raise RuntimeError('bad \\x1b[2J driver')",
    "future": "class B(Base):\n    interface_version = 99",
}
BASE = """
import os
from xbackend.plugin import Backend
class Base(Backend):
    interface_version = 1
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


def test_only_the_selected_backend_is_imported(python, selector):
    script = """
        import sys, xbackend as xb
        loaded = lambda *names: [name for name in names if name in sys.modules]
        print(loaded("pyopencl", "dpctl", "stevedore", "clang", "xbackend_opencl", "xbackend_sycl"))
        ctx = xb.open()
        ctx.elementwise("int *x", "x[i] = i;")(x := ctx.empty(3, "i4"))
        print(x.get(), loaded("pyopencl", "xbackend_opencl", "dpctl", "xbackend_sycl"))
    """
    wanted = ["pyopencl", "xbackend_opencl"] if selector.startswith("opencl") else ["dpctl", "xbackend_sycl"]
    done = python(script, XBACKEND=selector)
    assert (done.stdout, done.stderr) == (f"[]\n[0 1 2] {wanted}\n", "")


def test_broken_plugins_leave_the_others(python, with_plugins):
    script = "import xbackend as xb; xb.open(); print(*xb.backends(), sep='\\n')"
    done = python(script, PYTHONPATH=with_plugins("unimportable", "raising", "future"))
    for fragment in ("name='opencl', available=True", "a_missing_binding", "RuntimeError: bad", "version 99"):
        assert fragment in done.stdout, done


def test_devices_survives_a_crash_and_prints_text_as_text(python, with_plugins):
    done = python(["-m", "xbackend", "devices", "--json"], PYTHONPATH=with_plugins("crashing", "raising"))
    assert [device["selector"] for device in json.loads(done.stdout)] == [d.selector for d in xb.devices()]
    assert "crashing crashed with signal 6" in done.stderr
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


def test_doctor_names_the_cause_and_the_cure(python, tmp_path):
    (vendors := tmp_path / "my vendors").mkdir()
    (vendors / "gone.icd").write_text("/nowhere/libgone.so\n")
    done = python(["-m", "xbackend", "doctor"], OCL_ICD_VENDORS=vendors, XBACKEND="opencl:nonesuch")
    assert done.returncode == 1
    assert "gone.icd names /nowhere/libgone.so: it can't be loaded" in done.stdout
    assert f"mv '{vendors}/gone.icd'" in done.stdout
    assert "opencl:intel works" in done.stdout
    assert "unset XBACKEND" in done.stdout


def test_embedded_drivers_are_added_to_the_users_own(tmp_path, monkeypatch):
    from xbackend.plugin import icd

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


def test_pyopencl_without_its_private_functions(python):
    script = """
        import numpy as np, pyopencl as cl, xbackend as xb
        xb.devices("opencl")
        from xbackend_opencl import _session
        del cl.Kernel._set_arg_buf
        _session._write, _session._read = _session._public_write, _session._public_read
        ctx = xb.open("opencl")
        x = ctx.to_device(np.arange(4, dtype="i4"))
        x[1:3].set(np.array([7, 8], "i4"))
        kernel = ctx.elementwise("int *x, int k", "x[i] += k;")
        kernel(x, 10), kernel(x, 100)
        print(x[1:].get())
    """
    assert python(script).stdout == "[117 118 113]\n"
