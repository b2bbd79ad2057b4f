"""What docs/debugging.md promises."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/debugging.md").read_text()
CODE = "".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S))


def test_printf(selector, python):
    assert python(CODE, XBACKEND=selector).stdout == "x[2] is 0\n"


@pytest.mark.parametrize("size", [4, 5])
def test_oclgrind_sees_an_overrun_of_one_element(tool, size):
    command = [tool("oclgrind"), "--data-races", sys.executable, "-c", CODE.replace("size=4", f"size={size}")]
    env = os.environ | {"XBACKEND": "opencl:oclgrind"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    found = re.search(
        r"(?s)Invalid read of size 4.*Kernel: shift.*At line 5 \(column 16\) of <source>", done.stderr
    )
    assert bool(found) == (size == 5), done.stderr
