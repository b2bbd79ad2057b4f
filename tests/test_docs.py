"""Runs the code in the manual, and the examples."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.one_device

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These pages choose their own devices, and the suite's page quotes a check.
OWN_DEVICES = {"interop.md", "plugins.md"}
QUOTED = "conformance.md"
NEEDS_A_GPU = "cuda.md"  # tests/cuda runs it


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


def run(python, tmp_path, code, **variables):
    (tmp_path / "main.py").write_text("\n".join(code))
    done = python(["main.py"], **variables)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if blocks(p) and p.name not in {*OWN_DEVICES, QUOTED, NEEDS_A_GPU}],
    ids=lambda p: p.name,
)
def test_page(python, tmp_path, page, selector):
    run(python, tmp_path, blocks(page), XBACKEND=selector)


@pytest.mark.parametrize("name", sorted(OWN_DEVICES))
def test_page_with_its_own_devices(python, tmp_path, name, devices_under_test):
    has_sycl = any(selector.startswith("sycl") for selector in devices_under_test)
    # tests/libraries runs those that need a library which `dev` doesn't install.
    ours = [
        b for b in blocks(ROOT / "docs" / name) if not re.search(r"^import (dpnp|pyvkfft|torch)\b", b, re.M)
    ]
    run(python, tmp_path, [b for b in ours if has_sycl or "dpctl" not in b])


def test_the_quoted_check_is_real():
    sources = "".join(path.read_text() for path in ROOT.glob("conformance/*/checks/driver/*.py"))
    (quoted,) = blocks(ROOT / "docs" / QUOTED)
    assert quoted in sources


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_async_loop(python, selector):
    done = python([ROOT / "examples/async_loop.py"], XBACKEND=selector)
    assert f"9975 rounds on {selector}, all correct" in done.stdout, done.stderr
    ticks, growth = re.search(r"(\d+) ticks, memory grew by (\S+) MiB", done.stdout).groups()
    assert int(ticks) > 10
    assert float(growth) < 16


def test_pipeline(python, selector):
    done = python([ROOT / "examples/pipeline.py", 4], XBACKEND=selector)
    assert done.stdout.count("correct") == 2, done.stderr


def test_heat(python, selector, tmp_path):
    done = python([ROOT / "examples/heat.py"], XBACKEND=selector)
    assert "agree with numpy" in done.stdout, done.stderr
    assert (tmp_path / "heat.png").read_bytes().startswith(b"\x89PNG")


def test_dask_workers_share_the_cache(python, devices_under_test, tmp_path):
    done = python(
        [ROOT / "examples/dask_cluster.py"],
        XBACKEND=devices_under_test[0],
        XBACKEND_CACHE_DIR=tmp_path / "cache",
    )
    assert "230631 takes the most steps: 442" in done.stdout, done.stderr
    first, second = re.findall(r"parses=(\d+), signature_hits=(\d+)", done.stdout)
    assert int(first[0]) > 0 and (first[1], second) == ("0", ("0", first[0]))
    if devices_under_test[0] == "opencl:intel":
        assert re.findall(r"cache_hits=(\d)", done.stdout) == ["0", "1"]
