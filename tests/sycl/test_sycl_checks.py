"""The checks that the SYCL plugin brings: each passes on a sound runtime, and catches a planted fault."""

import json

import pytest
import sycl_faults
from sycl_faults import CHECKS, FAULTS

MEANINGLESS = "driver.event.tells_its_command["


def test_every_check_has_a_fault():
    covered = {check.id for fault in FAULTS.values() for check in fault.checks}
    assert [check.id for check in CHECKS if check.id not in covered and MEANINGLESS not in check.id] == []


@pytest.mark.backend("sycl")
def test_each_fault_turns_its_checks_red(selector, python):
    done = python([sycl_faults.__file__], 280, XBACKEND=selector)
    assert done.returncode == 0, done.stderr
    verdicts = json.loads(done.stdout)
    sound = verdicts.pop("Sound")
    assert {
        id: verdict for id, verdict in sound.items() if verdict[0] != "pass" and MEANINGLESS not in id
    } == {}
    assert set(verdicts) == set(FAULTS)
    missed = {
        (name, id): verdict
        for name in FAULTS
        for id, verdict in verdicts[name].items()
        if verdict[0] != "fail"
    }
    assert missed == {}
    assert [
        verdict for found in verdicts.values() for verdict in found.values() if "no error" in verdict[1]
    ] == []
