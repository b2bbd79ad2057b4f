"""The driver-level checks on real drivers."""

import json
import re
import sys
from pathlib import Path

import pytest

from xbackend_conformance._check import all_checks
from xbackend_conformance._patterns import matches
from xbackend_conformance.report.expectations import SHIPPED, read_expectations
from xbackend_conformance.report.report import read_report

TABLE = (
    "driver.callback.registered_after_complete",
    "driver.callback.fires_on_termination",
    "driver.callback.termination_status",
    "driver.user_event.terminated_status_is_negative",
    "driver.user_event.already_failed_dependency",
)
# Each was confirmed from plain C.
VERDICTS = {
    ("opencl:intel", "2026.22."): ["pass", "pass", "pass", "fail", "pass"],
    ("opencl:pocl", "3."): ["pass", "fail", "inconclusive", "pass", "info"],
    ("sycl:intel", "2026.22."): ["pass"] + ["unsupported"] * 4,
}
NO_SYCL_MEANING = re.compile(
    r"""\.map\.|\[(un)?map\]  # USM has no maps
    |callback\..*\[(submitted|running)\]  # a host task waits only for completion
    |terminat|fail  # no command is terminated; see the area async_error
    |leak\..*\[(image|sampler|user_event)\]  # images are in software, and a user event is the plugin's own
    |tells_its_  # an event doesn't tell its origin
    |rejects_|set_only_once|unavailable_(while_pending|for_user_event)  # OpenCL's error codes""",
    re.VERBOSE,
)


def test_only_the_known_faults_are_found(suite, results, selector, devices_under_test, lacking):
    # The random programs have tests of their own. Measurements give no verdict, so one device takes them.
    options = ["--level", "driver", "--exclude", "driver.fuzz"]
    options += ["--exclude", "driver.measure"] * (selector != devices_under_test[0])
    done = suite("conformance", selector, *options, "--json", "report.json")
    found, device = results(), read_report(Path("report.json")).runs[0].device
    assert found["driver.compiler.works"]["outcome"] == "pass", done.text
    listed = [item.narrowing for item in read_expectations(SHIPPED) if "driver_version" in item.narrowing]
    if not any(
        all(matches(item[key], getattr(device, key)) for key in item.keys() & {"platform", "driver_version"})
        for item in listed
    ):
        lacking(f"a version of {device.platform} whose faults are known")
    assert done.code == 0, done.text
    assert "stale" not in done.text
    assert [
        id for id, result in found.items() if result["outcome"] == "inconclusive" and not result["expected"]
    ] == []
    for (name, version), verdicts in VERDICTS.items():
        if name == selector and device.driver_version.startswith(version):
            assert [found[id]["outcome"] for id in TABLE] == verdicts
    if selector.startswith("sycl"):
        unsupported = [id for id in found if found[id]["outcome"] == "unsupported"]
        assert [id for id in unsupported if not NO_SYCL_MEANING.search(id)] == []
        assert found["driver.wait_list.holds_back[copy]"]["outcome"] == "pass"


def test_driver_tests_that_library_alone_and_strict_ignores_its_known_faults(
    suite, devices_under_test, lacking
):
    if "sycl:intel" not in devices_under_test:
        lacking("Intel's runtime through SYCL")
    library = Path(sys.prefix, "lib", "libintelocl.so")
    done = suite(
        "conformance", "opencl", "sycl", "--driver", library, "-k", TABLE[3], "--strict", "--json", "r"
    )
    assert done.code == 1
    runs = json.loads(Path("r").read_text())["runs"]
    assert [run["device"]["selector"] for run in runs] == ["opencl:intel", "sycl:intel"]


def test_a_file_that_is_no_driver_is_an_error(suite):
    Path("fake.so").write_text("text")
    done = suite("conformance", "opencl", "--driver", "fake.so")
    assert done.code == 2
    assert "fake.so" in done.error


@pytest.mark.one_device
def test_a_library_check_gets_a_context(suite, results, selector):
    id = next(id for id in all_checks() if id.startswith("library.user_event."))
    assert suite("conformance", selector, "-k", id, "--json", "report.json").code == 0
    assert results()[id]["outcome"] == "pass"


def test_each_check_has_one_sentence_and_a_clause():
    checks = all_checks().values()
    assert all(check.rule.endswith(".") and ". " not in check.rule and check.clause for check in checks)
    behaviours = {check.id.partition("[")[0] for check in checks}
    assert len(behaviours) >= 100
    assert sum(id.startswith("driver.") for id in behaviours) >= 50
