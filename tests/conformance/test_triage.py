"""Whole runs on Intel's runtime, with faults planted below the ICD loader."""

import shlex

import pytest

from xbackend import BackendUnavailable
from xbackend_conformance.runner.execute import Executor

FORMS = ("write_pinned", "read_pinned", "device_to_device")


@pytest.fixture
def conformance(suite, faulty):
    def run(fault, *arguments, report="report.json"):
        return suite(
            "conformance", "opencl", "--driver", faulty, *arguments, "--json", report, PLANTED_FAULT=fault
        )

    return run


@pytest.mark.parametrize("command", ["write", "read"])
def test_a_faulty_transfer_turns_no_check_of_another_command_red(conformance, results, command):
    ids = [f"driver.copy.last_byte[{form}]" for form in FORMS]
    done = conformance(f"{command}s_skip_an_odd_byte", *(f"-k{id}" for id in ids))
    assert {id: result["outcome"] for id, result in results().items()} == {
        f"driver.setup.{command}": "fail",
        **{id: "fail" if f"[{command}" in id else "inconclusive" for id in ids},
    }
    assert f"1. WRONG DATA   With {command} commands" in done.text
    assert "2 unexpected results, from 1 cause." in done.text
    setup = results()[f"driver.setup.{command}"]
    assert shlex.split(setup["rerun"])[-1] in ids
    assert setup["reproducer_suffix"] == ".c"


def test_a_slow_first_launch_is_no_hang(conformance):
    done = conformance("first_launch_is_slow", "--timeout", 1, "-k", "driver.wait_list.diamond")
    assert done.code == 0, done.text


def test_compare_finds_waits_that_have_become_slow(conformance, suite):
    for fault in ("none", "waits_poll_slowly"):
        assert conformance(fault, "-k", "driver.measure.wait_latency", report=fault).code == 0
    slower = suite("compare", "none", "waits_poll_slowly")
    assert (slower.code, "slowdown" in slower.text) == (1, True)
    assert suite("compare", "waits_poll_slowly", "none").code == 0


def test_a_function_that_a_runtime_lacks_is_unsupported():
    executor = Executor(None, object(), None, seed=0)
    assert executor._verdict(BackendUnavailable("it lacks a symbol"), None).outcome == "unsupported"
