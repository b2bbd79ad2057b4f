"""Runs checks on one device, and gives each its result."""

from __future__ import annotations

import itertools
import shlex
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xbackend.plugin import Capability

from .._check import Check, all_checks
from ..checks.driver.compiler import WORKS
from ..checks.driver.setup import KERNEL, READ, WRITE
from ..record.steps import Call
from ..report import expectations
from ..report.links import links
from ..report.report import DeviceRecord, Result, Run, area
from . import evidence, rerun
from .job import Attempt, DeviceState, Job, share_out
from .limits import DEFAULT_TIMEOUT, Limits
from .no_compiler import REASON
from .retry import Finding, Retries, summarize
from .targets import Target
from .worker import Reply

_REDUCING_SECONDS = 10.0
_SETUP_CHECKS = (WRITE, READ, KERNEL)
"""Nearly every other check rests on what these test."""


class Settings(NamedTuple):
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT
    jobs: int = 1
    repeat: int = 1
    expectations: Sequence[expectations.Expectation] = ()
    reproduce: bool = False


def is_setup(id: str) -> bool:
    return id == WORKS or area(id) == area(WRITE)


def device_record(target: Target) -> DeviceRecord:
    fields = ("backend", "name", "platform", "driver_version", "selector", "platform_version")
    described = {field: target.device[field] for field in fields}
    return DeviceRecord(**described, driver=target.driver, variables=rerun.assignments(target.variables))


class Runner:
    def __init__(self, target: Target, settings: Settings, run: Run) -> None:
        self._target, self._settings, self._run = target, settings, run
        self._known = all_checks([target.device["backend"]])
        self._state = DeviceState(Limits.of(settings.timeout))
        self._retries = Retries()
        self._command = rerun.command_line(target, "conformance", timeout=settings.timeout)
        self._writer, self._reducing_seconds = evidence.Writer(target, run.device, settings.timeout), 0.0
        self._shipped = expectations.read_expectations(expectations.SHIPPED)
        self._results: dict[str, Result] = {}
        """These include the set-up checks that were not chosen, and that ran to explain others."""
        self._setup_lock = threading.RLock()

    def run(self, checks: Sequence[Check], starting: Callable[[int, str], None]) -> None:
        """Add the checks' results to the run, also after an interrupt.

        `starting` is told how many checks have ended, and the id of the next.
        """
        chosen = {check.id for check in checks}

        def decide(job: Job, check: Check) -> None:
            starting(len(chosen.intersection(self._results.copy())), check.id)
            if is_setup(check.id):
                self._setup_result(job, check.id)
            elif check.id not in self._results:
                self._store(self._decide(job, check))

        first = [check for check in checks if area(check.id) == area(WRITE)]
        shared = [check for check in checks if not check.exclusive]
        areas = [list(group) for _, group in itertools.groupby(shared, key=lambda check: area(check.id))]
        count = max(1, min(self._settings.jobs, len(areas)))
        jobs = [Job(self._target, self._settings.seed, self._state) for _ in range(count)]
        try:
            share_out(jobs[:1], [[self._known[WORKS], *first]], decide)
            if len(jobs) == 1:
                share_out(jobs, [checks], decide)
            else:
                share_out(jobs, areas, decide)
                for job in jobs:
                    job.close()
                share_out(jobs[:1], [[check for check in checks if check.exclusive]], decide)
        finally:
            for job in jobs:
                job.close()
            results = self._results.copy()
            chosen |= {result.blocked_by for result in results.values() if result.id in chosen}
            self._run.results += [results[id] for id in self._known if id in chosen and id in results]

    def _decide(self, job: Job, check: Check) -> Result:
        repeat = 1 if check.id == WORKS else self._settings.repeat
        attempts = [self._attempt(job, check) for _ in range(repeat)]
        finding = summarize(attempts)
        if not finding.attempt.red:
            return self._result(check, finding)
        if not finding.attempt.reply.culprit:
            if self._result(check, finding, detailed=False).expected or check.id == WORKS:
                return self._result(check, finding)
            if culprit := self._broken_setup(job, check, finding):
                return self._blocked(check, finding, culprit)
        finding = self._retries.examine(job, check, attempts)
        if (culprit := finding.attempt.reply.culprit) in self._known:
            self._store(self._result(self._known[culprit], finding, rerun_of=check))
            self._state.broken.add(culprit)
            return self._blocked(check, finding, culprit)
        return self._result(check, finding)

    def _store(self, result: Result) -> None:
        """A set-up check stays red once another check's set-up has failed, though it may pass by itself."""
        if result.id not in self._state.broken or result.id not in self._results:
            self._results[result.id] = result

    def _attempt(self, job: Job, check: Check) -> Attempt:
        capabilities, broken = self._target.device["capabilities"], self._state.broken
        if missing := sorted(check.needs.difference(capabilities)):
            return Attempt(Reply("unsupported", f"the device does not declare {' or '.join(missing)}"))
        if check.id == WORKS and {Capability.OPENCL_C, Capability.SPIRV}.isdisjoint(capabilities):
            return Attempt(Reply("unsupported", "the device takes neither OpenCL C nor SPIR-V"))
        no_compiler = Attempt(Reply("inconclusive", REASON, culprit=WORKS))
        if WORKS in broken and Capability.OPENCL_C in check.needs:
            return no_compiler
        attempt = self._attempt_known_fault(job, check) or job.attempt(check)
        if check.id != WORKS:
            return no_compiler if WORKS in broken and attempt.red and _has_built(attempt) else attempt
        if not attempt.red:
            limits = Limits.of(self._settings.timeout, attempt.reply.seconds)
            self._state.limits = max(self._state.limits, limits)
        elif _has_built(attempt):
            broken.add(WORKS)
        return attempt

    def _attempt_known_fault(self, job: Job, check: Check) -> Attempt | None:
        """Try a check that is expected to go wrong with shorter limits, which decide nothing unexpected."""
        known = self._settings.expectations
        outcomes = {
            one for item in known if item.concerns(self._run.device, check.id) for one in item.outcomes
        }
        if not outcomes or is_setup(check.id):
            return None
        attempt = job.attempt(check, known_fault=True)
        reply = attempt.reply
        may_need_time = reply.outcome in ("hang", "inconclusive", "info") or reply.symptom == "hang"
        return None if may_need_time and reply.outcome not in outcomes else attempt

    def _setup_result(self, job: Job, id: str) -> Result:
        """Run one of the checks that others rest on, unless it has been run."""
        with self._setup_lock:
            if id not in self._results:
                self._store(result := self._decide(job, self._known[id]))
                if result.red and id != WORKS:
                    self._state.broken.add(id)
            return self._results[id]

    def _broken_setup(self, job: Job, check: Check, finding: Finding) -> str:
        """Return the id of a red set-up check whose fault is enough to make this check red, if any."""
        attempt = finding.attempt
        if area(check.id) == area(WRITE):
            return ""
        shown = attempt.reply.symptom or attempt.reply.outcome
        if check.level == "library" and shown == "data":  # each of them uploads its data and downloads it
            for result in self._results.copy().values():
                if result.symptom == "data" and result.commands in (["write"], ["read"]):
                    return result.id
        suspects: Sequence[str] = ()
        if check.level == "library" or (attempt.reply.outcome != "fail" and not attempt.commands):
            suspects = _SETUP_CHECKS  # it has no record, or ended before it enqueued a command of its own
        elif shown == "data" and "kernel" in attempt.commands and area(check.id) != "driver.kernel":
            suspects = [KERNEL]  # it uses a kernel only to show the order, and has verified its transfers
        return next((id for id in suspects if self._setup_result(job, id).symptom == shown), "")

    def _blocked(self, check: Check, finding: Finding, culprit: str) -> Result:
        reply = Reply("inconclusive", f"its set-up failed: see {culprit}", finding.attempt.reply.seconds)
        return self._result(check, Finding(Attempt(reply._replace(culprit=culprit))))

    def _result(
        self, check: Check, finding: Finding, *, detailed: bool = True, rerun_of: Check | None = None
    ) -> Result:
        attempt, reply = finding.attempt, finding.attempt.reply
        result = Result(
            check.id,
            check.level,
            reply.outcome,
            message=reply.message,
            seconds=round(reply.seconds, 4),
            rule=check.rule,
            clause=check.clause,
            output=attempt.output,
            note=finding.note,
            symptom=(reply.symptom or reply.outcome) if attempt.red else "",
            commands=list(attempt.commands),
            blocked_by="" if attempt.red else reply.culprit,
            attempts=finding.attempts,
            red_attempts=finding.red_attempts,
            flaky=finding.flaky,
            measurements=dict(reply.measurements),
        )
        expectations.apply(self._settings.expectations, self._run.device, result)
        if detailed:
            result.rerun = self._rerun(rerun_of or check, finding, result)
            result.links = links(check.clause) if attempt.red else []
        if detailed and attempt.evidence is not None:
            self._attach(result, attempt.evidence)
        return result

    def _attach(self, result: Result, record: evidence.Evidence) -> None:
        """Unless reproducers were asked for, only those of the first unexpected results are reduced."""
        start = time.monotonic()
        has_time = not result.expected and self._reducing_seconds < _REDUCING_SECONDS
        self._writer.attach(result, record, reduce=self._settings.reproduce or has_time)
        self._reducing_seconds += time.monotonic() - start

    def _rerun(self, check: Check, finding: Finding, result: Result) -> str:
        settings = self._settings
        options = ["--seed", str(settings.seed)] if settings.seed else []
        if finding.flaky:
            options += ["--repeat", str(rerun.repeats(finding.red_attempts, finding.attempts))]
        if result.red and any(known.concerns(self._run.device, result.id) for known in self._shipped):
            options.append("--strict")  # or the rerun would excuse its own fault
        ids = [other.id for other in (*finding.needs, check)]
        options += rerun.selection(ids, list(self._known) if finding.needs else ids)
        return f"{self._command} {shlex.join(options)}"


def _has_built(attempt: Attempt) -> bool:
    """Whether a check may have used the compiler. A library check has no record that could deny it."""
    if attempt.evidence is None:
        return True
    calls = (step.name.lower() for _, step in attempt.evidence.entries if isinstance(step, Call))
    return any("build" in name or "compile" in name for name in calls)
