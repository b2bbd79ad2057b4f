"""The compiled core is the same source, and is used only while it is."""

import os
import shutil
from pathlib import Path

import pytest

import xbackend as xb
from xbackend._base import compiled

REPORT = """
    import inspect, xbackend as xb
    from xbackend._engine import scheduler
    with xb.open() as ctx:
        print("Python" if inspect.isfunction(scheduler.run) else "compiled", ctx.to_device([4, 5])[1].item())
"""


@pytest.fixture
def copy(tmp_path, lacking):
    if not compiled.is_current():
        lacking("a compiled core (python hatch_build.py makes it, with a C compiler)")
    return Path(shutil.copytree(Path(xb.__file__).parent, tmp_path / "xbackend"))


def test_an_edit_or_the_variable_brings_python_back(python, copy, devices_under_test):
    def run(pure=None):
        path = os.pathsep.join([str(copy.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
        return python(REPORT, XBACKEND=devices_under_test[0], XBACKEND_PURE=pure, PYTHONPATH=path).stdout

    assert (run(), run(pure=1)) == ("compiled 5\n", "Python 5\n")
    with open(copy / "_ops/launch.py", "a") as file:
        file.write("# edited\n")
    assert run() == "Python 5\n"
