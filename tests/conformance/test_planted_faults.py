"""The suite is itself tested: it must catch each fault that is planted in a wrapper around a real plugin."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from planted.faults import CHECKS, FAULTS, GATED

from xbackend_conformance.checks.driver._graphs import generate, shrink
from xbackend_conformance.checks.driver.graph import STEPS

ONLY_INFO = re.compile(
    r"measure\.|order_and_thread|when_source_is|overtaking|without_flush|work_after_termination"
)
HOLD_NO_COMMAND = """
    callback.on_user_event callback.on_failed_user_event callback.registered_after_failure
    profiling.unavailable_for_user_event user_event.tells_its_origin user_event.starts_submitted
    user_event.completes user_event.set_only_once user_event.rejects_other_status
    user_event.rejects_command_event user_event.already_complete user_event.wakes_every_waiter
    user_event.keeps_failure_status user_event.failure_wakes_waiter
"""


@functools.cache
def verdicts(base):
    command = [sys.executable, "-m", "planted.hunt", base]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    return {(name, id): verdict for name, id, *verdict in map(json.loads, done.stdout.splitlines())}


@pytest.fixture
def hunt(devices_under_test, lacking):
    def hunt(base):
        if base not in devices_under_test:
            (pytest.skip if os.environ.get("XBACKEND_TEST_DEVICES") else lacking)(base)
        return verdicts(base)

    return hunt


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_turns_its_checks_red(hunt, name, lacking):
    if name == "DropsWaitListsOfSeveralDevices" and len(os.sched_getaffinity(0)) < 2:
        lacking("two cores, to partition a device")
    found = hunt(FAULTS[name].base)
    for check in FAULTS[name].checks:
        assert found[FAULTS[name].faultless().__name__, check.id] == ["pass", ""], check.id
        assert found[name, check.id][0] == "fail", check.id


def test_every_form_of_every_check_that_can_fail_has_a_fault():
    covered = {check.id for fault in FAULTS.values() for check in fault.checks}
    # tests/sycl and tests/cuda plant the faults for the checks that those plugins bring.
    ids = {check.id for check in CHECKS if check.level == "driver" and not check.backends & {"sycl", "cuda"}}
    covered.add("driver.fuzz.programs")  # icd/sequences.c has its faults
    assert ids - covered == set(filter(ONLY_INFO.search, ids))


def test_no_check_passes_behind_a_gate_that_holds_nothing(hunt):
    found = hunt("opencl:intel")
    passed = {check.id.partition("[")[0] for check in GATED if found["IgnoresGates", check.id][0] == "pass"}
    assert passed == {f"driver.{id}" for id in HOLD_NO_COMMAND.split()}


@pytest.mark.parametrize("form", ["in_order", "out_of_order", "mixed"])
def test_a_failing_graph_is_shrunk(hunt, form):
    message = hunt("opencl:intel")["IgnoresEventsOfOtherQueues", f"driver.graph.matches_model[{form}]"][1]
    # With only out-of-order queues the fault is a race, so how far the graph shrinks varies.
    most = STEPS // 2 if form == "out_of_order" else 6
    assert 2 <= len(re.findall(r"^  #\d+ queue", message, re.MULTILINE)) <= most, message


@pytest.mark.parametrize("needed", [[0], [3, 39], [5, 6, 21]])
def test_shrinking_leaves_only_what_a_steady_fault_needs(needed):
    steps = generate(np.random.default_rng(1), STEPS)
    keys = {steps[number].key for number in needed}
    left = shrink(steps, lambda candidate: keys <= {step.key for step in candidate})
    assert left == [steps[number]._replace(link="list", gate=None) for number in needed]
