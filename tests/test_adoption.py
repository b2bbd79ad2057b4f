"""The package as others meet it: installed from a wheel, extended by a plugin, used from pytest."""

import json
import os
import platform
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def install(python, tmp_path):
    def install(project):
        site = tmp_path / "site"
        done = python(
            ["-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "-t", site, project]
        )
        assert done.returncode == 0, done.stderr
        return site, os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])

    return install


def outcomes(path):
    (run,) = json.loads(path.read_text())["runs"]
    return run["device"], {result["id"]: result["outcome"] for result in run["results"]}


def test_every_library_check_passes(python, selector, tmp_path):
    done = python(["-m", "xbackend", "conformance", selector, "--level", "library", "--json", "r.json"], 280)
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(outcomes(tmp_path / "r.json")[1].values()) == {"pass"}


def test_the_wheel_is_whole(python, install):
    site, path = install(ROOT)
    for package in ROOT.glob("**/py.typed"):
        if ".venv" not in package.parts and not package.parent.parent.name.startswith("."):
            shipped = [p for p in package.parent.rglob("*") if p.is_file() and "__pycache__" not in p.parts]
            assert all((site / p.relative_to(package.parent.parent)).exists() for p in shipped)
    assert python("import xbackend; print(xbackend.__file__)", PYTHONPATH=path).stdout.startswith(str(site))
    done = python(
        [site / "bin/xbackend", "conformance", "opencl:0", "-k", "copy.overlap", "--html", "r"],
        PYTHONPATH=path,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_plugin_written_outside(python, install, tmp_path, devices_under_test):
    backend, _, terms = devices_under_test[0].partition(":")
    variables = {"PYTHONPATH": install(ROOT / "examples/shuffle_plugin")[1], "SHUFFLE_BACKEND": backend}
    variables |= {"XBACKEND": f"shuffle:{terms}", "SHUFFLE_SEED": 1}
    # These checks are slow, and are not about the order of commands. The real devices run them.
    slow = ["driver.measure", "driver.latency", "driver.leak", "driver.copy.large", "driver.fuzz"]
    slow += ["library.image", "library.build", "library.process", "library.kernel"]
    options = [f"--exclude={pattern}" for pattern in slow]
    done = python(["-m", "xbackend", "conformance", *options, "--json", "r.json"], 280, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    device, found = outcomes(tmp_path / "r.json")
    assert device["backend"] == "shuffle"
    assert found["library.order.chain_across_queues[out_of_order]"] == "pass"

    # The false promise removes the order between the two launches.
    lying = """
        import xbackend as xb
        ctx = xb.open()
        queue, x = ctx.create_queue(out_of_order=True), ctx.zeros(40, "i4")
        put = ctx.elementwise("int *x, int at, int k", "x[at] = k;")
        for kernel in (put, put.with_access(x="r")):
            for at in range(40):
                for k in (1, 2):
                    kernel(x, at, k, global_size=1, queue=queue)
            queue.finish()
            print(sorted(set(x.get().tolist())))
    """
    assert python(lying, **variables).stdout == "[2]\n[1, 2]\n"


DOWNSTREAM = """
import sys

def test_without_a_device():
    assert not {"pyopencl", "dpctl"} & set(sys.modules)
"""


def test_the_pytest_plugin(python, tmp_path, devices_under_test):
    (tmp_path / "test_plain.py").write_text(DOWNSTREAM)
    (tmp_path / "test_device.py").write_text(
        "def test_it(xb_context): assert xb_context.zeros(1, 'u1').get() == 0"
    )
    assert "1 passed" in python(["-m", "pytest", "test_plain.py"]).stdout
    chosen = [f"--xbackend={selector}" for selector in devices_under_test]
    done = python(["-m", "pytest", "-v", "test_device.py", *chosen], XBACKEND="nonesuch")
    assert all(f"test_it[{selector}] PASSED" in done.stdout for selector in devices_under_test), done.stdout
    done = python(["-m", "pytest"], XBACKEND="nonesuch")
    assert "1 passed, 1 error" in done.stdout
    assert "no backend 'nonesuch'" in done.stdout


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform != "linux", reason="no driver is embedded")
def test_with_no_system_driver(python, embedded_driver, tmp_path):
    """The README's commands run on Intel's runtime. The tests say that they had no PoCL, or fail in CI."""
    (tmp_path / "vendors").mkdir()
    bare = {"OCL_ICD_VENDORS": tmp_path / "vendors", "OCL_ICD_FILENAMES": None, "XBACKEND_TEST_DEVICES": None}
    bare["CUDA_VISIBLE_DEVICES"] = ""
    done = python(["-m", "xbackend", "conformance", "-k", "library.copy.overlap", "--json", "r.json"], **bare)
    runs = json.loads((tmp_path / "r.json").read_text())["runs"]
    assert (done.returncode, [run["device"]["selector"] for run in runs]) == (
        0,
        ["opencl:intel", "sycl:intel"],
    )

    one_test = f"{ROOT}/tests/core/test_selectors.py::test_a_miss_lists_the_candidates"
    command = ["-m", "pytest", "-p", "no:cacheprovider", one_test]
    done = python(command, XBACKEND_TEST_EVERYTHING=None, **bare)
    assert done.returncode == 0, done.stdout
    assert "PoCL WAS NOT RUN" in done.stdout
    assert "2 passed" in done.stdout
    assert "1 failed, 2 passed" in python(command, XBACKEND_TEST_EVERYTHING=1, **bare).stdout
