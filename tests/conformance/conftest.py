import functools
import json
import subprocess
import types
from pathlib import Path

import pytest
from icd import INTEL, build_faulty_driver

import xbackend as xb
from xbackend.plugin import Capability
from xbackend_conformance import cli
from xbackend_conformance.cli import main
from xbackend_conformance.runner import job
from xbackend_conformance.runner.targets import Target
from xbackend_conformance.runner.worker import Reply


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
def scripted(suite, monkeypatch):
    """Runs `conformance` with no process. `script(id, earlier)` gives a check's outcome, or its `Reply`.

    `earlier` has the ids that the same worker has run. The run's `workers` has that list for each worker.
    """

    def run(script, *arguments, capabilities=(Capability.USER_EVENTS,)):
        workers = []

        class Worker:
            close = kill = wait_started = evidence = lambda *_: None
            output, commands = str, list

            def __init__(self, target, seed):
                self.earlier = []

            def run(self, id, limits, broken, one_record):
                if not self.earlier:
                    workers.append(self.earlier)
                reply = script(id, self.earlier)
                self.earlier.append(id)
                done.limits[id] = limits
                return reply if isinstance(reply, Reply) else Reply(reply, "", clean=reply == "pass")

        names = dict.fromkeys(("name", "platform", "driver_version", "platform_version"), "x")
        device = {"backend": "toy", "selector": "toy:0", "capabilities": frozenset(capabilities), **names}
        monkeypatch.setattr(job, "WorkerProcess", Worker)
        monkeypatch.setattr(cli, "find_targets", lambda *_: [Target(device, "", {}, {})])
        done = types.SimpleNamespace(workers=workers, limits={})
        vars(done).update(vars(suite("conformance", *arguments, "--json", "report.json")))
        return done

    return run


@functools.cache
def has_opencl_headers(compiler):
    probe, program = (
        [compiler, "-xc", "-", "-o", "/dev/null", "-lOpenCL"],
        b"#include <CL/cl_icd.h>\nint main(void) {}",
    )
    return subprocess.run(probe, input=program, capture_output=True).returncode == 0


@pytest.fixture
def cc(tool, lacking):
    if not has_opencl_headers(tool("cc")):
        lacking("OpenCL's headers and loader (ocl-icd-opencl-dev)")


@pytest.fixture
def faulty(cc, lacking, devices_under_test, tmp_path_factory):
    """The path of Intel's runtime with the faults that PLANTED_FAULT names. It is built once."""
    if "opencl:intel" not in devices_under_test or not INTEL.exists():
        lacking("Intel's runtime")
    library = tmp_path_factory.getbasetemp() / "libfaulty.so"
    return library if library.exists() else build_faulty_driver(library.parent, INTEL)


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
