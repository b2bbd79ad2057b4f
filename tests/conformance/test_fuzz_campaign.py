"""What a run of random programs makes of its failures, with a worker that follows a script."""

import itertools
import types
from pathlib import Path

import pytest

from xbackend_conformance.fuzz import campaign, reduce
from xbackend_conformance.fuzz.api import Offer
from xbackend_conformance.fuzz.replay import Failure
from xbackend_conformance.fuzz.worker import Outcome
from xbackend_conformance.report.report import read_report

OFFER = Offer(False, frozenset(["write", "read", "fill"]), 1, 64, 16, {})


@pytest.fixture
def run(scripted, suite, monkeypatch):
    """Each run of a program takes a second of the campaign's clock, and gives the next of `failures`."""
    scripted(lambda *_: "pass", "-k", "driver.user_event.completes")  # which leaves a device to be found
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)

    def run(failures, *arguments):
        class Worker:
            is_new, close, restart = True, lambda _: None, lambda _: None

            def __init__(self, target):
                self.offer = lambda: OFFER

            def run(self, program, *limits):
                clock.now += 1
                return Outcome(next(failures, None), 1)

        monkeypatch.setattr(campaign, "Worker", Worker)
        for module in campaign, reduce:
            monkeypatch.setattr(module, "time", clock)
        done = suite(*arguments, "--seed", 0, "--json", "report.json")
        return done.code, read_report(Path("report.json")).results, clock.now

    return run


def test_two_errors_that_never_come_again_are_one_result(run):
    failures = [Failure("error", 0, "one code"), None, Failure("error", 0, "another code")]
    code, results, _ = run(iter(failures), "fuzz", "--seconds", 5, "--avoid", "fill")
    assert (code, [each.id for each in results[:-1]]) == (1, ["driver.fuzz.error[unreduced]"])
    assert results[-1].rerun.endswith("--avoid fill")


def test_a_plain_run_names_the_program_that_failed_once(run):
    code, results, _ = run(
        iter([None, Failure("crash", 0, "it was killed")]),
        "conformance",
        "-k",
        "driver.fuzz",
        "-k",
        "completes",
    )
    assert (code, results[-1].outcome) == (0, "info")
    assert "program 1 (it was killed) failed once and not again" in results[-1].message


def test_a_late_finding_is_reduced_for_a_limited_time(run, monkeypatch):
    def shrink_for_ever(reducer):
        while True:
            reducer._run(reducer._program, 1)

    monkeypatch.setattr(reduce.Reducer, "_shrink", shrink_for_ever)
    code, results, seconds = run(itertools.repeat(Failure("error", 0, "a code")), "fuzz", "--seconds", 1)
    assert (code, results[0].note) == (1, "Its reduction ran out of time.")
    assert 30 < seconds < 45
