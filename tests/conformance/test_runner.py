"""The runner and its command line, on a toy plugin that misbehaves to order."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from xbackend_conformance._verdicts import eventually

BEFORE, VICTIM, AFTER = (
    f"driver.user_event.{name}" for name in ("completes", "set_only_once", "rejects_other_status")
)
THREE = ["conformance", "toy", "-k", BEFORE, "-k", VICTIM, "-k", AFTER, "--json", "report.json"]


def test_the_device_of_xbackend_passes_and_the_runner_lists_no_device_itself(suite, tmp_path):
    without_selector = [word for word in THREE if word != "toy"]
    done = suite(*without_selector, "--seed", 7, TOY_LOG=tmp_path / "log", XBACKEND="absent,TOY:cpu")
    assert (done.code, done.error) == (0, "")
    assert "3 pass" in done.text
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["format"], report["seed"], report["interrupted"]) == (1, 7, False)
    assert (
        report["runs"][0]["device"].items() >= {"backend": "toy", "selector": "toy:0", "name": "Toy"}.items()
    )
    assert report["runs"][0]["results"][0].keys() >= {
        "id",
        "level",
        "outcome",
        "expected",
        "message",
        "seconds",
    }
    listers = (tmp_path / "log").read_text().split()
    assert len(listers) == 2  # one to list, and one for all three checks
    assert str(os.getpid()) not in listers


@pytest.mark.parametrize(
    ("mode", "outcome", "told"),
    [
        ("wrong", "fail", "the call succeeded"),
        ("crash", "crash", "SIGSEGV"),
        ("exit", "crash", "exited with code 0"),
        ("spin", "hang", "still running after 1 s"),
    ],
)
def test_trouble_costs_one_check(suite, results, mode, outcome, told):
    done = suite(*THREE, "--timeout", 1, TOY=mode)
    assert done.code == 1
    assert [result["outcome"] for result in results().values()] == ["pass", outcome, "pass"]
    assert told in results()[VICTIM]["message"]
    assert [id for id, result in results().items() if "last words" in result["output"]] == [VICTIM]
    for part in (told, "expected", "clSetUserEventStatus", "last words", f"-k {VICTIM}"):
        assert part in done.text
    if mode in ("crash", "spin"):
        assert "in misbehave" in results()[VICTIM]["output"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_deadlock_is_found_before_the_deadline_and_its_calls_are_kept(suite, results):
    arguments = ["-k", VICTIM, "--json", "report.json", "--reproduce", "a/b", "--timeout", 5]
    done = suite("conformance", "toy", *arguments, TOY="sleep")
    assert results()[VICTIM]["outcome"] == "hang"
    assert "every thread slept" in results()[VICTIM]["message"]
    assert results()[VICTIM]["calls"][-3:] == [
        "set_user_event(session_1, user_event_1, 0) -> ok",
        "set_user_event(session_1, user_event_1, 0) -> did not return",
        "afterwards, user_event_1 is 0 (complete)",
    ]
    assert "1. HANG         set_user_event never returns" in done.text
    assert "OpenCL_API.html#clSetUserEventStatus" in done.text
    assert "no program, because this backend's plugin writes none" in done.text
    assert "user_event(session_1) -> ok, user_event_1" in Path("a/b", f"{VICTIM}.txt").read_text()


def rerun(result, tmp_path):
    """Paste the line into a new shell, in another folder."""
    (tmp_path / "elsewhere").mkdir()
    command = ["/bin/sh", "-c", f"{result['rerun']} --json ../again.json"]
    return subprocess.run(command, env={}, cwd=tmp_path / "elsewhere", capture_output=True, text=True)


def test_the_rerun_line_has_the_drivers_variables_and_no_others(suite, results, tmp_path):
    library = tmp_path / "my $(driver) 'x'.so"
    library.write_bytes(b"\0ACME_MODE\0ACME_TOKEN\0HOME\0")
    needed = {"TOY": "wrong", "TOY_SET_PATH": ".", "ACME_MODE": "a 'b' $c", "NAMED": "1"}
    others = {"ACME_TOKEN": "hush", "TOY_SET_PASSWORD": "hush", "UNRELATED_THING": "hush"}
    suite(*THREE, "--driver", library.name, "--seed", 3, "--env", "NAMED", **needed, **others)
    assert "hush" not in Path("report.json").read_text()
    assert "HOME" not in results()[VICTIM]["rerun"]
    done = rerun(results()[VICTIM], tmp_path)
    assert done.returncode == 1, done.stderr
    again = json.loads((tmp_path / "again.json").read_text())
    assert (again["seed"], again["runs"][0]["device"]["driver_version"]) == (3, str(library))
    assert list(results("again.json")) == [VICTIM]
    words = shlex.split(results()[VICTIM]["rerun"])
    assert {"TOY=wrong", f"TOY_SET_PATH={tmp_path}", "ACME_MODE=a 'b' $c", "NAMED=1"} <= set(words)


def test_the_rerun_line_finds_what_the_plugin_imports(suite, results, tmp_path, monkeypatch):
    (tmp_path / "binding").mkdir()
    (tmp_path / "binding/acme.py").touch()
    monkeypatch.setenv("PYTHONPATH", "binding", prepend=os.pathsep)
    suite(*THREE, TOY="wrong")
    setting = next(word for word in shlex.split(results()[VICTIM]["rerun"]) if word.startswith("PYTHONPATH="))
    command = ["env", "-i", setting, sys.executable, "-c", "import acme"]
    assert subprocess.run(command, cwd="/").returncode == 0


def test_a_crash_that_needs_an_earlier_check_names_it(suite, results, tmp_path):
    done = suite(*THREE, TOY="poison")
    assert [result["outcome"] for result in results().values()] == ["pass", "pass", "crash"]
    assert f"It passes alone, and is red after {VICTIM} " in done.text
    assert rerun(results()[AFTER], tmp_path).returncode == 1
    assert {id: r["outcome"] for id, r in results("again.json").items()} == {VICTIM: "pass", AFTER: "crash"}


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


@pytest.mark.parametrize(
    ("number", "jobs"), [(signal.SIGINT, []), (signal.SIGTERM, ["-j2", "-k", "driver.callback.exactly_once"])]
)
def test_an_interrupt_keeps_the_partial_report_and_leaves_no_process(suite, results, tmp_path, number, jobs):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen(
        [
            sys.executable,
            "-m",
            "xbackend_conformance",
            *THREE,
            "--html",
            "report.html",
            "--timeout",
            "200",
            *jobs,
        ],
        env=os.environ | {"TOY": "announce", "TOY_PIPE": str(pipe)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as runner:
        pids = pipe.read_text().split()
        assert all(map(alive, pids))
        runner.send_signal(number)
        text = runner.communicate(timeout=60)[0]
    assert runner.returncode == 130
    assert "Interrupted" in text
    assert "Traceback" not in text
    assert [id for id in results() if "user_event" in id] == [BEFORE]
    assert "interrupted" in (tmp_path / "report.html").read_text()
    assert eventually(lambda: not any(map(alive, pids)))


def test_a_run_in_which_nothing_was_decided_is_an_error(scripted):
    done = scripted(None, "-k", "driver.callback.exactly_once")
    assert done.code == 2
    assert "3 unsupported" in done.text


def test_a_driver_that_crashes_while_listing_is_named(suite):
    done = suite("conformance", "toy", TOY="unlistable")
    assert done.code == 2
    assert "SIGABRT" in done.error


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ("toy:gpu", "no device matches"),
        ("absent", "there is no backend 'absent'"),
        ("toy::", "empty part"),
        ("toy --driver ./absent.so", "does not exist"),
        ("toy --driver .", "is a folder"),
        ("toy -k absent", "no check matches 'absent'"),
        ("toy --level library -k driver.copy", "no library check matches"),
        ("toy --exclude absent", "no check matches 'absent'"),
        ("toy -k driver.copy --exclude copy", "leaves no check"),
        ("toy -k driver.fill..driver.copy", "no check matches"),
        ("toy --jobs 0", "one or more"),
        ("toy --repeat x", "one or more"),
        ("toy --level kernel", "invalid choice"),
        ("toy --timeout 0", "positive"),
        ("toy --timeout nan", "positive"),
        ("toy --seed -1", "whole number"),
        ("toy --expect absent.toml", "can't read the expectations file absent.toml"),
        ("toy --json absent/report.json", "there is no folder absent"),
        ("toy --html .", "can't write --html"),
        ("toy --reproduce /dev/null", "it is not a folder"),
        ("toy --json same --junit ./same", "would overwrite --json"),
    ],
)
def test_bad_usage_is_named_before_any_check_runs(suite, tmp_path, arguments, told):
    done = suite("conformance", *arguments.split())
    assert (done.code, done.text, list(tmp_path.iterdir())) == (2, "", [])
    assert told in done.error


def test_a_missing_device_leaves_an_old_report_alone(suite):
    Path("report.json").write_text("old")
    assert suite("conformance", "absent", "--json", "report.json").code == 2
    assert Path("report.json").read_text() == "old"


@pytest.mark.parametrize(
    ("pattern", "count"),
    [
        ("driver.fill.exact_range", 5),
        ("driver.fill.exact_range[1]", 1),
        ("exact_range[1", 2),
        ("driver.f*[16]", 1),
        ("driver.threads.build", 1),
        ("driver.fill.exact_range[4]..driver.fill.large", 4),
        ("driver.fill.exact_range --exclude [1] --exclude driver.fill.exact_range[2]", 3),
    ],
)
def test_patterns(suite, pattern, count):
    assert len(suite("conformance", "--list", "-k", *pattern.split()).text.splitlines()) == count
