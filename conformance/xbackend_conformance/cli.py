"""The commands `conformance`, `fuzz`, `compare` and `merge`."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import random
import signal
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import xbackend

from ._arguments import parser
from ._check import all_checks
from ._patterns import select
from .fuzz import PROGRAMS_ID, SHARE, Budget, combination, fuzz
from .fuzz import Settings as FuzzSettings
from .report.causes import causes, counted
from .report.compare import pair_runs
from .report.expectations import SHIPPED, Expectation, read_expectations, stale
from .report.outputs import FORMATS, Outputs, Reproducers
from .report.report import RED, Report, Result, Run, read_report
from .report.terminal import Terminal
from .runner.process import require_posix
from .runner.runner import Runner, Settings, device_record, is_setup
from .runner.targets import Target, find_targets

__all__ = ["main"]

_INTERRUPTED = 130


def main(argv: list[str]) -> int:
    """Run the command that `argv` starts with, and return its exit code. Bad input raises `xb.Error`."""
    try:
        arguments = parser().parse_args(argv)
    except SystemExit as exit:
        return int(exit.code or 0)
    commands = {"conformance": _conformance, "fuzz": _fuzz, "compare": _compare, "merge": _merge}
    try:
        with _termination_as_interrupt():
            return commands[arguments.command](arguments, Terminal())
    except KeyboardInterrupt:
        return _INTERRUPTED


@contextlib.contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """A CI service cancels a job with SIGTERM, which should keep the partial report too."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(
                signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
            )
        yield


def _conformance(arguments: Namespace, terminal: Terminal) -> int:
    chosen = select(all_checks().values(), arguments.level, arguments.k, arguments.exclude)
    if arguments.list:
        terminal.list_checks(chosen)
        return 0

    def test(target: Target, expectations: Sequence[Expectation], run: Run) -> None:
        options = arguments.seed, arguments.timeout, arguments.jobs, arguments.repeat
        settings = Settings(*options, expectations, reproduce=bool(arguments.reproduce))
        checks = [check for check in chosen if check.runs_on(run.device.backend)]
        ordinary = [check for check in checks if check.id != PROGRAMS_ID]
        with terminal.progress(len(checks)) as show:
            if ordinary:
                Runner(target, settings, run).run(ordinary, show)
            if len(ordinary) < len(checks):
                show(len(ordinary), PROGRAMS_ID)
                _add_share(target, _fuzz_settings(arguments, expectations), run)

    return _test_devices(arguments, terminal, test)


def _add_share(target: Target, settings: FuzzSettings, run: Run) -> None:
    """Random programs would only find again what makes every check's set-up fail."""
    if broken := next((one.id for one in run.results if one.red and is_setup(one.id)), ""):
        message = f"its set-up failed: see {broken}"
        run.results.append(Result(PROGRAMS_ID, "driver", "inconclusive", message=message, blocked_by=broken))
        return
    for result in fuzz(target, SHARE, settings):
        run.results.append(result)


def _fuzz(arguments: Namespace, terminal: Terminal) -> int:
    if arguments.seed is None:
        arguments.seed = random.randrange(1_000_000)
    avoided = [combination(text) for text in arguments.avoid]
    budget = Budget(arguments.seconds)
    if arguments.program:
        budget = budget._replace(programs=arguments.program, repeat=True, findings=1)

    def test(target: Target, expectations: Sequence[Expectation], run: Run) -> None:
        settings, total = (
            _fuzz_settings(arguments, expectations)._replace(avoided=avoided),
            math.ceil(budget.seconds),
        )
        terminal.line((f"  seed {arguments.seed}, for {budget.seconds:g} s", "dim"))
        with terminal.progress(total, "s") as show:
            for result in fuzz(
                target, budget, settings, lambda seconds, text: show(min(int(seconds), total), text)
            ):
                run.results.append(result)
        if (last := run.results[-1]).outcome == "pass":
            terminal.line(f"  {last.message}")

    return _test_devices(arguments, terminal, test)


def _fuzz_settings(arguments: Namespace, expectations: Sequence[Expectation]) -> FuzzSettings:
    options = ["--strict"] * arguments.strict
    options += [word for path in arguments.expect for word in ("--expect", str(path.absolute()))]
    return FuzzSettings(arguments.seed, arguments.timeout, expectations, options)


def _test_devices(
    arguments: Namespace, terminal: Terminal, test: Callable[[Target, Sequence[Expectation], Run], None]
) -> int:
    """Have `test` fill in a run for each device, then write the reports and return the exit code."""
    require_posix()
    files = arguments.expect + [SHIPPED] * (not arguments.strict)
    expectations = [item for path in files for item in read_expectations(path)]
    outputs = _outputs(arguments, files)
    report = Report(arguments.seed, [], interrupted=True, xbackend_version=xbackend.__version__)
    targets = find_targets(
        arguments.selectors, arguments.driver, arguments.env, arguments.timeout, terminal.line
    )
    reproducers = arguments.reproduce and Reproducers(arguments.reproduce)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            for target in targets:
                report.runs.append(run := Run(device_record(target)))
                terminal.device(run.device)
                start = time.monotonic()
                try:
                    test(target, expectations, run)
                finally:
                    run.seconds = round(time.monotonic() - start, 2)
                    terminal.findings(run, arguments.verbose)
            known = all_checks()
            report.stale_expectations = stale(
                expectations, report, known, lambda id, on: known[id].runs_on(on)
            )
            report.interrupted = False
    finally:
        outputs.write(report, arguments.strict)
    _write(reproducers, report, terminal)
    code, conclusion = _conclude(report, arguments.strict)
    terminal.summary(report, conclusion, good=code == 0)
    return code


def _outputs(arguments: Namespace, inputs: Sequence[Path]) -> Outputs:
    return Outputs({name: getattr(arguments, name) for name in FORMATS}, inputs)


def _write(reproducers: Reproducers | None, report: Report, terminal: Terminal) -> None:
    if reproducers:
        terminal.line()
        for line in list(reproducers.write(report)) or ["no driver check is red, so there is no reproducer"]:
            terminal.line(line)


def _conclude(report: Report, strict: bool) -> tuple[int, str]:
    results = report.results
    if report.interrupted:
        return _INTERRUPTED, "Interrupted: these results are partial."
    if count := sum(result.unexpected for result in results):
        found = sum(not cause.known for run in report.runs for cause in causes(run))
        return 1, f"{counted(count, 'unexpected result')}, from {counted(found, 'cause')}."
    if not any(result.outcome in ("pass", *RED) or result.measurements for result in results):
        return 2, "No check passed or failed, so nothing was tested."
    if strict and any(result.outcome == "inconclusive" and not result.expected for result in results):
        return 1, "A check was inconclusive, which --strict does not allow."
    if strict and report.stale_expectations:
        return 1, "An expectation is stale, which --strict does not allow."
    return 0, "Nothing unexpected."


def _compare(arguments: Namespace, terminal: Terminal) -> int:
    old, new = read_report(arguments.old), read_report(arguments.new)
    pairs, only_old, only_new = pair_runs(old, new)
    for pair in pairs:
        terminal.comparison(pair)
    for path, report, unpaired in ((arguments.old, old, only_old), (arguments.new, new, only_new)):
        for run in unpaired:
            terminal.line(f"only in {path}: {run.device}")
        if report.interrupted:
            terminal.line(f"{path} is from an interrupted run")
    return int(any(change.kind in ("regression", "slowdown") for pair in pairs for change in pair.changes()))


def _merge(arguments: Namespace, terminal: Terminal) -> int:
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
