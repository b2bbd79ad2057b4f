"""Counts the reproducers that show their fault, and that pass without it. From tests/conformance:

python -m icd planted DRIVER       the faults of faulty.c, planted in that library
python -m icd fuzz DRIVER [FAULT...]  the faults of sequences.c, which `xbackend fuzz` must find and reduce
python -m icd known DRIVER...      every red driver check of each library, tried on the others too
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from . import FAULTS, SEQUENCES, build_faulty_driver, build_program, run_program


def check(folder, driver, *arguments, **variables):
    """Each check's outcome, and for each red one its program or None."""
    folder.mkdir()
    command = [
        sys.executable,
        "-m",
        "xbackend",
        "conformance",
        "opencl",
        "--driver",
        driver,
        "--level",
        "driver",
    ]
    command += ["--reproduce", folder, "--json", folder / "report.json", *arguments]
    subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL)
    results = json.loads((folder / "report.json").read_text())["runs"][0]["results"]
    outcomes = {result["id"]: result["outcome"] for result in results}
    sources = {
        id: folder / f"{id}.c" for id, outcome in outcomes.items() if outcome in ("fail", "hang", "crash")
    }
    return outcomes, {id: build_program(path) if path.exists() else None for id, path in sources.items()}


def tell(what, verdicts):
    print(f"{what}: {sum(verdicts.values())} of {len(verdicts)}", flush=True)
    for name in (name for name, good in verdicts.items() if not good):
        print(f"    not {name}", flush=True)


def planted(folder, driver):
    faulty, shown, passed = build_faulty_driver(folder, driver), {}, {}
    for fault, pattern in FAULTS.items():
        programs = check(folder / fault, faulty, "-k", f"driver.{pattern}", PLANTED_FAULT=fault)[1]
        program = next(iter(programs.values()), None)
        shown[fault] = bool(program and run_program(program, faulty, PLANTED_FAULT=fault).returncode)
        passed[fault] = bool(program and not run_program(program, driver).returncode)
    tell("faults shown", shown)
    tell("programs that pass without the fault", passed)


def fuzz(folder, driver, *faults):
    faulty, report = build_faulty_driver(folder, driver), folder / "report.json"
    for fault in faults or SEQUENCES:
        variables = {"PLANTED_FAULT": fault, "PLANTED_SEQUENCES": "1"}
        command = [sys.executable, "-m", "xbackend", "fuzz", "opencl", "--driver", faulty, "--seed", "0"]
        command += ["--program", "0..9999", "--seconds", "120", "--json", report]
        subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL)
        *found, total = json.loads(report.read_text())["runs"][0]["results"]
        print(f"{fault}: {total['message'].partition(';')[0]} in {total['seconds']:.0f} s", flush=True)
        for result in found:
            (source := folder / f"{fault}.c").write_text(result["reproducer"])
            program, lines = build_program(source), source.read_text().partition("// The program\n")[2]
            codes = (
                run_program(program, faulty, **variables).returncode,
                run_program(program, driver).returncode,
            )
            print(f"    {result['id']}, in {result['red_attempts']} of {result['attempts']} runs")
            print(
                "    {} lines, which end with {} and without the fault with {}".format(
                    lines.count("\n"), *codes
                )
            )


def known(folder, *drivers):
    runs = {driver: check(folder / str(number), driver) for number, driver in enumerate(drivers)}
    for driver, (_, programs) in runs.items():
        shown = {
            id: bool(program and run_program(program, driver).returncode) for id, program in programs.items()
        }
        tell(f"{driver}: faults shown", shown)
        sound = {
            id: next((other for other in runs if runs[other][0].get(id) == "pass"), None) for id in programs
        }
        tried = {id: program for id, program in programs.items() if program and sound[id]}
        passed = {id: not run_program(program, sound[id]).returncode for id, program in tried.items()}
        tell(f"{driver}: programs that pass on a driver that passes their check", passed)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("planted", "fuzz", "known"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        {"planted": planted, "fuzz": fuzz, "known": known}[sys.argv[1]](Path(temporary), *sys.argv[2:])
