"""What the CUDA plugin says on a machine that lacks something, and its choices that need no GPU."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

import xbackend as xb
from xbackend._devices import listing
from xbackend_cuda import CudaBackend, _loading

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="this machine lacks Linux, for CUDA")

DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return atoi(getenv("RESULT")); }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuGetErrorString(int result, const char **text) { *text = "its own words"; return 0; }
int cuGetProcAddress_v2(const char *name, void **found, int version, unsigned long flags, void *status) {
    *found = !strcmp(name, "cuInit") ? (void *)cuInit
           : !strcmp(name, "cuDriverGetVersion") ? (void *)cuDriverGetVersion
           : !strcmp(name, "cuGetErrorString") ? (void *)cuGetErrorString : NULL;
    return 0;
}
"""


def test_without_the_binding_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(xb.BackendUnavailable, match=r"needs cuda-bindings.*\[cuda\]"):
        CudaBackend().devices()
    assert not _loading.initialise().problem


def test_without_a_driver_the_binding_is_not_imported(python):
    script = """
        import sys, xbackend as xb, xbackend_cuda._loading as loading
        loading.LIBRARY = "libabsent.so"
        try:
            xb.open("cuda")
        except xb.BackendUnavailable as error:
            print(error, loading.initialise().problem, "cuda.bindings" in sys.modules)
    """
    done = python(script)
    assert "finds no NVIDIA driver" in done.stdout and done.stdout.endswith("later False False\n"), done


@pytest.mark.parametrize(
    ("result", "visible", "text", "is_problem"),
    [
        (100, None, "NVIDIA's driver finds no GPU", False),
        (100, "", "no GPU with CUDA_VISIBLE_DEVICES=''", False),
        (803, None, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH (its own words)", True),
        (0, None, "has CUDA 12.4, and 13.0 is needed", True),
    ],
)
def test_a_driver_that_cannot_serve(python, tool, tmp_path, result, visible, text, is_problem):
    command = [tool("cc"), "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1", "-xc", "-"]
    subprocess.run(command, input=DRIVER, text=True, cwd=tmp_path, check=True)
    script = "from xbackend_cuda._loading import initialise; print(*initialise()[:2])"
    path = os.pathsep.join([str(tmp_path), os.environ.get("LD_LIBRARY_PATH", "")])
    done = python(script, LD_LIBRARY_PATH=path, RESULT=result, CUDA_VISIBLE_DEVICES=visible)
    assert f"{text} {is_problem}" in done.stdout, done


def test_doctor_only_notes_what_is_absent(python, tmp_path):
    (tmp_path / "cuda.py").touch()  # it hides the binding
    done = python("from xbackend._tools import doctor; doctor._examine('cuda', doctor._Report())")
    assert done.stdout.count("needs cuda-bindings") == 1 and "PROBLEM" not in done.stdout, done


@pytest.mark.one_device
@pytest.mark.backend("opencl", "sycl")
def test_a_program_that_names_no_backend_gets_cuda_last(selector, monkeypatch):
    (usual,) = xb.devices(selector)
    info = listing.resolve(usual)[1]
    monkeypatch.setattr(listing, "backend_names", lambda: ["cuda", usual.backend])
    monkeypatch.setattr(listing, "_listed", {usual.backend: [info]})
    monkeypatch.setattr(CudaBackend, "devices", lambda _: asked.append(1) or [info._replace(kind="gpu")])
    asked = []
    with xb.open() as ctx:
        assert (ctx.device.backend, xb.local_device().backend, asked) == (usual.backend, usual.backend, [])
    assert [device.backend for device in xb.devices()] == [usual.backend, "cuda"]
    listing._listed[usual.backend] = []
    assert xb.local_device().backend == "cuda"


def test_a_chosen_work_group_divides_the_size_and_fits():
    from xbackend_cuda._kernel import choose_group

    limits, random = (1024, 1024, 64), np.random.default_rng(0)
    for _ in range(200):
        size = tuple(random.choice([1, 2, 7, 96, 1000, 1021, 4096], random.integers(1, 4)).tolist())
        group = choose_group(size, most := int(random.choice([32, 384, 1024])), limits)
        assert len(group) == len(size) and math.prod(group) <= most
        assert all(n % each == 0 and each <= top for n, each, top in zip(size, group, limits, strict=False))
    sizes = [(1 << 20,), (1000,), (1021,), (1031,), (16, 4096), (1, 1, 4096)]
    wanted = [(256,), (250,), (1021,), (1,), (16, 16), (1, 1, 64)]
    assert [choose_group(size, 1024, limits) for size in sizes] == wanted
