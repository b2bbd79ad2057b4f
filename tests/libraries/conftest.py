"""Tests against libraries that are too heavy for the extra `dev`. Each module is named after its package."""

import re
from pathlib import Path

import pytest


@pytest.fixture
def manual(python, selector):
    """Runs the blocks of docs/interop.md that import a library."""

    def run(library):
        page = (Path(__file__).parents[2] / "docs" / "interop.md").read_text()
        first, *blocks = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
        blocks = [block for block in blocks if re.search(rf"^import {library}\b", block, re.M)]
        done = python("\n".join([first, *blocks]), XBACKEND=selector)
        assert blocks and done.returncode == 0, done.stderr

    return run
