"""`xbackend fuzz` on real drivers, with faults planted below the ICD loader and in a plugin."""

import shlex
from pathlib import Path

import pytest
from icd import INTEL, build_program, run_program

from xbackend_conformance.opencl.reproducer import CReproducer
from xbackend_conformance.report.report import read_report

QUICK = [word for feature in ("launch", "spin", "loop", "large") for word in ("--avoid", feature)]
UNTIL_FOUND = ["--seed", 0, "--program", "0..200", "--seconds", 250]
"""These end at the first finding, so the time is only a bound."""


def findings(name="report.json"):
    *found, total = read_report(Path(name)).results
    assert total.id == "driver.fuzz.programs"
    return found


@pytest.fixture
def wrapped(suite, faulty, monkeypatch):
    folder = str(Path(__file__).with_name("wrapped"))
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", folder, prepend=":")


def test_a_plain_run_has_a_share_that_real_drivers_pass(suite, results, devices_under_test):
    done = suite("conformance", *devices_under_test, "-k", "driver.fuzz", "--json", "report.json")
    assert done.code == 0, done.text
    assert [result.outcome for result in read_report(Path("report.json")).results] == ["pass"] * len(
        devices_under_test
    ), done.text


def test_a_planted_fault_is_reduced_to_a_program_that_shows_it_and_is_then_avoided(suite, faulty):
    variables = {"PLANTED_FAULT": "a_repeated_fill_is_dropped", "PLANTED_SEQUENCES": "1"}
    command = ["fuzz", "opencl", "--driver", faulty, "--json", "report.json"]
    done = suite(*command, *UNTIL_FOUND, *QUICK, "--reproduce", "out", **variables)
    assert done.code == 1, done.text
    (found,) = findings()
    assert found.id == "driver.fuzz.wrong_data[fill]"
    assert found.summary in done.text
    assert (found.flaky, found.note) == (False, "Its C program shows it too.")
    assert CReproducer().length(found.reproducer) < 50
    program = build_program(Path("out", f"{found.id}.c"), "-std=c11", "-Wall", "-Werror")
    assert run_program(program, faulty, **variables).returncode == 1
    assert run_program(program, INTEL).returncode == 0

    Path("known.toml").write_text(
        'format = 1\n[[expect]]\nid = "driver.fuzz.*[fill]"\noutcome = "fail"\nreason = "known"\n'
    )
    rerun = shlex.split(found.rerun.partition(" fuzz ")[2])
    again = suite("fuzz", *rerun, "--expect", "known.toml", "--seconds", 0.1, **variables)
    assert again.code == 0, again.text


def test_a_crash_in_a_plugin_is_survived_and_reduced(suite, wrapped):
    arguments = ["wrapped", *UNTIL_FOUND, *QUICK, "--json", "report.json"]
    assert suite("fuzz", *arguments, WRAPPED="rect_after_write_crashes").code == 1
    (found,) = findings()
    assert (found.id, found.outcome) == ("driver.fuzz.crash[copy_rect]", "crash")
    assert found.stuck_call == "clEnqueueCopyBufferRect"
    assert CReproducer().length(found.reproducer) < 40
    Path("found.c").write_text(found.reproducer)
    assert run_program(build_program(Path("found.c")), INTEL).returncode == 0


def test_a_plugin_with_no_fault_passes(suite, wrapped):
    done = suite("fuzz", "wrapped", "--seed", 0, "--program", "0..99", "--seconds", 3)
    assert done.code == 0, done.text


def test_a_device_that_does_not_open_tests_nothing(suite):
    done = suite("fuzz", "toy", "--seconds", 1)
    assert done.code == 2
    assert "while opening the device" in done.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--avoid", "copy.teleport"], "'teleport' is no feature"),
        (["--program", "9..3"], "ends before it starts"),
        (["--seconds", "0"], "not a positive number"),
    ],
)
def test_bad_options_are_named(suite, arguments, message):
    done = suite("fuzz", "toy", *arguments)
    assert done.code == 2
    assert message in done.error
