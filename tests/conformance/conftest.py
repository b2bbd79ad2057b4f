import json
import types
from pathlib import Path

import pytest

import xbackend as xb
from xbackend_conformance.cli import main


@pytest.fixture
def suite(tmp_path, monkeypatch, capsys):
    """Runs a command of the suite in an empty folder, with the plugin `toy` installed."""
    toy = str(Path(__file__).with_name("toy"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(toy)
    monkeypatch.setenv("PYTHONPATH", toy, prepend=":")

    def run(*arguments, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, str(value))
            try:
                code, error = main(list(map(str, arguments))), ""
            except xb.Error as raised:
                code, error = 2, str(raised)
        printed = capsys.readouterr()
        return types.SimpleNamespace(code=code, text=printed.out, error=error + printed.err)

    return run


@pytest.fixture
def results(tmp_path):
    """Reads the results of a report's only run, by id."""

    def read(name="report.json"):
        (run,) = json.loads((tmp_path / name).read_text())["runs"]
        return {result["id"]: result for result in run["results"]}

    return read


@pytest.fixture
def write_report(tmp_path):
    """Writes a report with only the required keys. Each run is (device fields, {id: outcome})."""

    def write(name, *runs):
        device = dict.fromkeys(("backend", "name", "platform", "driver_version", "selector"), "x")
        data = [
            {
                "device": device | fields,
                "results": [{"id": id, "level": "driver", "outcome": outcome} for id, outcome in ids.items()],
            }
            for fields, ids in runs
        ]
        (tmp_path / name).write_text(json.dumps({"format": 1, "seed": 0, "runs": data}))
        return name

    return write
