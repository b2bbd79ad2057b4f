"""Checks that a plugin brings. A process imports them once, so each run here has its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def conformance(tmp_path):
    def run(module, *arguments):
        path = os.pathsep.join([str(HERE / "bringer"), str(HERE / "toy"), os.environ.get("PYTHONPATH", "")])
        command = [sys.executable, "-m", "xbackend", "conformance", *arguments, "--json", "report.json"]
        variables = {**os.environ, "PYTHONPATH": path, "BRING": module}
        return subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120
        )

    return run


def results_by_backend(folder):
    runs = json.loads((folder / "report.json").read_text())["runs"]
    return {run["device"]["backend"]: {result["id"]: result for result in run["results"]} for run in runs}


def test_a_plugins_checks_run_on_its_devices_alone(conformance, tmp_path):
    done = conformance("good_checks", "bringer", "toy", "-k", "driver.toys", "-k", "starts_submitted")
    assert done.returncode == 1, done.stderr
    found = results_by_backend(tmp_path)
    assert list(found["toy"]) == ["driver.user_event.starts_submitted"]
    assert [found["bringer"][f"driver.toys.status[{form}]"]["outcome"] for form in (2, 3)] == ["pass", "fail"]


def test_a_plugins_command_is_a_further_form(conformance):
    listed = conformance("good_checks", "--list", "-k", "wind_up").stdout
    for behaviour in ("user_event.holds_back", "wait_list.holds_back", "callback.fires_on_completion"):
        assert f"driver.{behaviour}[wind_up]" in listed


def test_checks_that_cant_be_imported_fail_only_their_own_backend(conformance, tmp_path):
    done = conformance(
        "clashing_checks", "bringer", "toy", "-k", "driver.plugin", "-k", "driver.user_event.completes"
    )
    assert done.returncode == 1, done.stderr
    found = results_by_backend(tmp_path)
    assert [result["outcome"] for result in found["toy"].values()] == ["pass"]
    assert found["bringer"]["driver.user_event.completes"]["outcome"] == "pass"
    assert "declared twice" in found["bringer"]["driver.plugin.checks_load[bringer]"]["message"]
