"""The commands `conformance`, `compare` and `merge`."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import xbackend

from ._check import LEVELS, Check, all_checks
from ._patterns import select
from .report import expectations as _expectations
from .report.compare import pair_runs
from .report.expectations import Expectation
from .report.outputs import FORMATS, Outputs, Reproducers
from .report.report import RED, Report, Run, read_report
from .report.terminal import Terminal
from .runner.crew import DEFAULT_TIMEOUT, Settings
from .runner.process import require_posix
from .runner.runner import Runner, device_record
from .runner.targets import Target, find_targets

__all__ = ["main"]

_INTERRUPTED = 130


def main(argv: list[str]) -> int:
    """Run the command that `argv` starts with, and return its exit code. Bad input raises `xb.Error`."""
    try:
        arguments = _parser().parse_args(argv)
    except SystemExit as exit:
        return int(exit.code or 0)
    try:
        with _termination_as_interrupt():
            return int(arguments.command(arguments, Terminal()))
    except KeyboardInterrupt:
        return _INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="xbackend")
    commands = parser.add_subparsers(required=True, metavar="conformance|compare|merge")

    run = commands.add_parser(
        "conformance",
        description="Check drivers, and the library on them.",
        epilog="Exit 0: nothing unexpected. 1: an unexpected fail, hang or crash. "
        "2: bad usage, a missing device or driver, or no check passed or failed.",
    )
    run.set_defaults(command=_conformance)
    add = run.add_argument
    add("selectors", nargs="*", metavar="SELECTOR", help="the devices (default: XBACKEND, else all)")
    add("--driver", action="append", default=[], metavar="LIBRARY", help="test only this OpenCL library")
    env_help = "a variable of the driver's, to keep in reports and rerun commands; * is a wildcard"
    add("--env", action="append", default=[], metavar="NAME", help=env_help)
    add("--level", choices=LEVELS, help="run only the checks of this level")
    add("-k", action="append", default=[], metavar="PATTERN", help="an id or a part of one; * is a wildcard")
    add("--list", action="store_true", help="print the checks, and run nothing")
    add("--seed", type=_seed, default=0, metavar="N", help="for random data and graphs (default: 0)")
    timeout_help = f"seconds for each check (default: {DEFAULT_TIMEOUT:g})"
    add("--timeout", type=_seconds, default=DEFAULT_TIMEOUT, metavar="S", help=timeout_help)
    add(
        "--expect", action="append", default=[], type=Path, metavar="FILE", help="a file of expected outcomes"
    )
    strict_help = "ignore the shipped known faults; exit 1 on an inconclusive check or a stale expectation"
    add("--strict", action="store_true", help=strict_help)

    compare = commands.add_parser(
        "compare", description="Show what changed between two JSON reports.", epilog="Exit 1 on a regression."
    )
    compare.set_defaults(command=_compare)
    compare.add_argument("old", type=Path, metavar="OLD.json")
    compare.add_argument("new", type=Path, metavar="NEW.json")

    merge = commands.add_parser("merge", description="Join JSON reports into one matrix.")
    merge.set_defaults(command=_merge)
    merge.add_argument("reports", nargs="+", type=Path, metavar="REPORT.json")

    for command in (run, merge):
        for name, purpose in FORMATS.items():
            command.add_argument(f"--{name}", type=Path, metavar="FILE", help=f"write {purpose}")
        reproduce_help = "write a program that shows the fault, for each red driver check"
        command.add_argument("--reproduce", type=Path, metavar="DIR", help=reproduce_help)
    return parser


def _seed(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, zero or more")
    return int(text)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


@contextlib.contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """A CI service cancels a job with SIGTERM, which should keep the partial report too."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(
                signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
            )
        yield


def _outputs(arguments: argparse.Namespace, inputs: Sequence[Path]) -> Outputs:
    return Outputs({name: getattr(arguments, name) for name in FORMATS}, inputs)


def _conformance(arguments: argparse.Namespace, terminal: Terminal) -> int:
    known = all_checks()
    checks = select(known.values(), arguments.level, arguments.k)
    if arguments.list:
        terminal.list_checks(checks)
        return 0
    require_posix()
    files = arguments.expect + [_expectations.SHIPPED] * (not arguments.strict)
    expectations = [item for path in files for item in _expectations.read_expectations(path)]
    outputs = _outputs(arguments, files)
    settings = Settings(arguments.seed, arguments.timeout)
    report = Report(settings.seed, [], interrupted=True, xbackend_version=xbackend.__version__)
    targets = find_targets(
        arguments.selectors, arguments.driver, arguments.env, settings.timeout, terminal.line
    )
    reproducers = arguments.reproduce and Reproducers(arguments.reproduce)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            for target in targets:
                _run_device(target, checks, settings, expectations, report, terminal)
            report.stale_expectations = _expectations.stale(
                expectations, report, known, lambda id, backend: known[id].runs_on(backend)
            )
            report.interrupted = False
    finally:
        outputs.write(report, arguments.strict)
    _write(reproducers, report, terminal)
    code, conclusion = _conclude(report, arguments.strict)
    terminal.summary(report, conclusion, good=code == 0)
    return code


def _write(reproducers: Reproducers | None, report: Report, terminal: Terminal) -> None:
    if reproducers:
        terminal.line()
        for line in list(reproducers.write(report)) or ["no driver check is red, so there is no reproducer"]:
            terminal.line(line)


def _run_device(
    target: Target,
    checks: Sequence[Check],
    settings: Settings,
    expectations: Sequence[Expectation],
    report: Report,
    terminal: Terminal,
) -> None:
    checks = [check for check in checks if check.runs_on(target.device["backend"])]
    run = Run(device_record(target))
    expect = functools.partial(_expectations.apply, expectations, run.device)
    report.runs.append(run)
    start = time.monotonic()
    try:
        with (
            contextlib.closing(Runner(target, settings, expect)) as runner,
            terminal.progress(run, len(checks)) as starting,
        ):
            for result in runner.results(checks, starting):
                run.results.append(result)
    finally:
        run.seconds = round(time.monotonic() - start, 2)
        terminal.findings(run)


def _conclude(report: Report, strict: bool) -> tuple[int, str]:
    results = report.results
    if report.interrupted:
        return _INTERRUPTED, "Interrupted: these results are partial."
    if count := sum(result.unexpected for result in results):
        return 1, f"{count} unexpected result{'s' * (count > 1)}."
    if not any(result.outcome in ("pass", *RED) for result in results):
        return 2, "No check passed or failed, so nothing was tested."
    if strict and any(result.outcome == "inconclusive" and not result.expected for result in results):
        return 1, "A check was inconclusive, which --strict does not allow."
    if strict and report.stale_expectations:
        return 1, "An expectation is stale, which --strict does not allow."
    return 0, "Nothing unexpected."


def _compare(arguments: argparse.Namespace, terminal: Terminal) -> int:
    old, new = read_report(arguments.old), read_report(arguments.new)
    pairs, only_old, only_new = pair_runs(old, new)
    regressed = False
    for pair in pairs:
        changes = pair.changes()
        terminal.comparison(pair, changes)
        regressed |= any(change.kind == "regression" for change in changes)
    for path, report, unpaired in ((arguments.old, old, only_old), (arguments.new, new, only_new)):
        for run in unpaired:
            terminal.line(f"only in {path}: {run.device}")
        if report.interrupted:
            terminal.line(f"{path} is from an interrupted run")
    return int(regressed)


def _merge(arguments: argparse.Namespace, terminal: Terminal) -> int:
    if not any(getattr(arguments, name) for name in (*FORMATS, "reproduce")):
        raise xbackend.ArgumentError(f"name what to write with one of --{', --'.join(FORMATS)}, --reproduce")
    reports = [read_report(path) for path in arguments.reports]
    if len(seeds := {report.seed for report in reports}) > 1:
        raise xbackend.ArgumentError(f"the reports have different seeds: {sorted(seeds)}")
    merged = dataclasses.replace(
        reports[0],
        runs=[run for report in reports for run in report.runs],
        interrupted=any(report.interrupted for report in reports),
        stale_expectations=[text for report in reports for text in report.stale_expectations],
    )
    _outputs(arguments, arguments.reports).write(merged)
    _write(arguments.reproduce and Reproducers(arguments.reproduce), merged, terminal)
    return 0
