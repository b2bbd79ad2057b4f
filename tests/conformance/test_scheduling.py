"""Jobs, repeats, retries and time limits, with workers that follow a script."""

import itertools
import shlex
import threading
from pathlib import Path

import pytest

from xbackend.plugin import Capability
from xbackend_conformance.runner.activity import Activity
from xbackend_conformance.runner.limits import Deadline, Limits
from xbackend_conformance.runner.worker import Reply

VICTIM = "driver.user_event.set_only_once"
WORKS, WRITE = "driver.compiler.works", "driver.setup.write"


def only(victim, outcomes):
    """The victim has these outcomes in turn, and everything else passes."""
    outcomes = iter(outcomes)
    return lambda id, earlier: next(outcomes) if id == victim else "pass"


def options(result):
    return shlex.split(result["rerun"].partition("toy:0")[2])


def test_jobs_run_at_once_and_timed_checks_run_alone(scripted, results):
    arguments = ["-k", "driver.fill", "-k", "driver.marker", "-k", "driver.latency.finish"]
    meeting, order = threading.Barrier(2), []

    def script(id, earlier):
        if not earlier and "latency" not in id:
            meeting.wait(60)
        order.append(id)
        return "pass"

    done = scripted(script, *arguments, "--jobs", 2)
    assert (done.code, len(done.workers), order[-1]) == (0, 3, "driver.latency.finish")
    in_parallel = list(results())
    assert len(set(order)) == len(order) == len(in_parallel)
    scripted(lambda *_: "pass", *arguments)
    assert list(results()) == in_parallel


def test_an_error_in_one_job_ends_the_run(scripted):
    with pytest.raises(ZeroDivisionError):
        scripted(lambda id, earlier: 1 / 0, "-k", "driver.fill", "-k", "driver.marker", "-j", 2)


def test_repeat_finds_a_flaky_check_and_its_rerun_line_repeats(scripted, results):
    script = only(VICTIM, itertools.cycle(["pass"] * 4 + ["fail"]))
    assert scripted(script, "-k", VICTIM).code == 0
    done = scripted(script, "-k", "driver.user_event.completes", "-k", VICTIM, "--repeat", 20, "--junit", "j")
    result = results()[VICTIM]
    assert (done.code, result["outcome"], result["flaky"]) == (1, "fail", True)
    assert (result["red_attempts"], result["attempts"]) == (4, 20)
    assert "flaky: red in 4 of 20 runs" in done.text
    assert 'message="flaky fail' in Path("j").read_text()
    assert results()["driver.user_event.completes"].items() >= {"attempts": 20, "flaky": False}.items()
    assert scripted(script, *options(result)).code == 1


def test_a_crash_that_does_not_come_again_stays_red_and_says_so(scripted, results):
    script = only(VICTIM, itertools.chain(["crash"], itertools.repeat("pass")))
    assert scripted(script, "-k", "driver.user_event.completes", "-k", VICTIM).code == 1
    assert (results()[VICTIM]["outcome"], results()[VICTIM]["flaky"]) == ("crash", True)
    assert "this is a race" in results()[VICTIM]["note"]


def test_only_the_first_form_of_a_steady_fault_is_tried_again(scripted, results):
    done = scripted(lambda *_: "fail", "-k", "driver.fill.exact_range")
    assert [result["attempts"] for result in results().values()] == [3, 1, 1, 1, 1]
    assert options(results()["driver.fill.exact_range[1]"]) == ["-k", "driver.fill.exact_range[1]"]
    assert "5 unexpected results, from 1 cause." in done.text


@pytest.mark.parametrize(
    ("spoiled", "chosen"),
    [
        (lambda earlier: "driver.copy.last_byte[read_pinned]" in earlier, 2),
        (lambda earlier: len(set(earlier)) > 20, 1),
    ],
    ids=["one far back", "many"],
)
def test_the_rerun_line_of_a_check_that_needs_others_is_short_and_red(scripted, results, spoiled, chosen):
    victim = "driver.fill.large"

    def script(id, earlier):
        return "crash" if id == victim and spoiled(earlier) else "pass"

    everything = set(Capability) - {Capability.OPENCL_C, Capability.SPIRV}
    scripted(script, "-k", "driver.copy..driver.fill", capabilities=everything)
    result = results()[victim]
    assert (result["outcome"], result["flaky"], options(result).count("-k")) == ("crash", False, chosen)
    assert scripted(script, *options(result), capabilities=everything).code == 1


def test_a_failed_setup_is_reported_once_under_its_own_id(scripted, results):
    failed = Reply("fail", "expected: a\nhappened: b", symptom="data", culprit=WRITE)
    done = scripted(
        lambda id, earlier: "pass" if id == WRITE else failed, "-k", "driver.fill.large", "-k", WRITE
    )
    assert done.code == 1
    assert {id: result["outcome"] for id, result in results().items()} == {
        WRITE: "fail",
        "driver.fill.large": "inconclusive",
    }
    assert options(results()[WRITE]) == ["-k", "driver.fill.large"]
    assert "It left 1 other check inconclusive." in done.text


def test_a_library_check_is_not_blamed_for_a_broken_write(scripted, results):
    wrong = Reply("fail", "", symptom="data")
    scripted(
        lambda id, _: wrong if id.startswith((WRITE, "library")) else "pass", "-k", "library.kernel.views"
    )
    assert [(id, result["blocked_by"]) for id, result in results().items()] == [
        (WRITE, ""),
        ("library.kernel.views", WRITE),
    ]


def test_expectations_and_strict(scripted, results):
    Path("known.toml").write_text(
        f'format = 1\n[[expect]]\nid = "{VICTIM}"\noutcome = "fail"\nreason = "Bug 7"'
    )
    arguments = ["-k", VICTIM, "--expect", "known.toml"]
    done = scripted(lambda *_: "fail", *arguments, "--strict")
    assert (done.code, results()[VICTIM]["expected"]) == (0, True)
    assert "known fault  Bug 7" in done.text
    assert scripted(lambda *_: "crash", *arguments).code == 1
    done = scripted(lambda *_: "pass", *arguments)
    assert done.code == 0
    assert "stale expectation: known.toml, line 2" in done.text
    assert scripted(lambda *_: "pass", *arguments, "--strict").code == 1


def test_a_known_fault_is_waited_for_briefly_and_a_surprise_in_full(scripted):
    Path("e").write_text(f'format = 1\n[[expect]]\nid = "{VICTIM}"\noutcome = "fail"\nreason = "Bug 7"')
    assert scripted(lambda *_: "fail", "-k", VICTIM, "--expect", "e").limits[VICTIM].poll == 1
    done = scripted(only(VICTIM, ["hang", "pass"]), "-k", VICTIM, "--expect", "e")
    assert (done.code, done.limits[VICTIM].poll) == (0, 3)


def test_written_expectations_make_the_same_run_green_and_no_other(scripted):
    def script(flaky, last="hang"):
        outcomes = {
            "[1]": lambda: Reply("fail", 'expected: "x" \\ \x1b\udcff\nhappened: é\n[[expect]]'),
            "[2]": lambda: "inconclusive",
            "[4]": lambda: next(flaky),
            "[8]": lambda: last,
        }
        return lambda id, earlier: outcomes.get(id[-3:], lambda: "pass")()

    arguments = ["-k", "driver.fill.exact_range", "--strict"]
    assert (
        scripted(script(itertools.cycle(["crash", "pass"])), *arguments, "--write-expectations", "e").code
        == 1
    )
    for outcome in ("crash", "pass"):
        assert scripted(script(itertools.repeat(outcome)), *arguments, "--expect", "e").code == 0
    assert scripted(script(itertools.repeat("pass"), "crash"), *arguments, "--expect", "e").code == 1
    assert "would overwrite" in scripted(None, "--expect", "e", "--write-expectations", "e").error


def test_a_slow_first_compilation_lengthens_every_limit(scripted):
    def script(id, earlier):
        return Reply("pass", "", 50 if id == WORKS else 0, clean=True)

    limits = scripted(script, "-k", "driver.fill.large", capabilities=[Capability.OPENCL_C]).limits
    assert limits[WORKS].idle is None
    assert min(limits[WORKS].timeout, *limits["driver.fill.large"]) > 100


@pytest.mark.parametrize(
    ("state", "cpu", "faults", "ends_at", "why"),
    [
        ("asleep", 0, 0, 6, "every thread slept for 4 s"),
        ("polling", 0.01, 0, 30, "still running after 30 s"),
        ("runnable", 1, 0, 30, "still running after 30 s"),
        ("runnable", 0.25, 0, 117, "still running after 30 s"),  # it gets a quarter of a core
        ("runnable", 1, 500, 300, "still running after 300 s"),  # it compiles
    ],
)
def test_a_deadline_counts_neither_load_nor_compiling(state, cpu, faults, ends_at, why):
    deadline = Deadline(Limits.of(30))
    for second in itertools.count(1):
        if told := deadline.advance(
            1, Activity(state != "runnable", state == "runnable", cpu * second, faults * second)
        ):
            break
    assert (second, why in told) == (ends_at, True)
