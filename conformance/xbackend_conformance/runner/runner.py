"""Gives each check on one device its verdict, and a red one what a reader needs to see it again."""

from __future__ import annotations

import os
import shlex
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence

from xbackend.plugin import Capability, load_backend

from .._check import Check, all_checks
from ..checks.driver.compiler import WORKS
from ..record import Reproducer
from ..record.steps import Call
from ..report.links import links
from ..report.report import DeviceRecord, Result
from . import evidence as _evidence
from .blame import Finding, Inquiry
from .crew import DEFAULT_TIMEOUT, Attempt, Crew, Settings
from .no_compiler import REASON
from .targets import Target
from .variables import import_path


class Runner:
    def __init__(self, target: Target, settings: Settings, expect: Callable[[Result], None]) -> None:
        """`expect` marks a result that an expectation covers."""
        self._target, self._settings, self._expect = target, settings, expect
        self._backend = load_backend(target.device["backend"])
        self._crew = Crew(target, settings)
        self._inquiry = Inquiry(self._crew)
        self._compiler: Check | None = all_checks([])[WORKS]
        """Until it has been run."""
        if {Capability.OPENCL_C, Capability.SPIRV}.isdisjoint(target.device["capabilities"]):
            self._compiler = None
        self._command = _command(target, settings, import_path(self._backend))

    def results(self, checks: Sequence[Check], starting: Callable[[Check], None]) -> Iterator[Result]:
        """The compiler's check comes first. If it was not chosen, it is there when it explains another."""
        for check in sorted(checks, key=lambda check: check.id != WORKS):
            starting(check)
            attempt = self._attempt(check)
            if attempt.red and self._compiler and not self._result(check, attempt).expected:
                compiler = self._compiler
                if (compiled := self._attempt(compiler)).red:
                    yield self._reported(compiler, Finding(compiled))
                    starting(check)
                    attempt = self._attempt(check)
            if attempt.red and not self._result(check, attempt).expected:
                yield self._reported(check, self._inquiry.examine(check, attempt))
            else:
                yield self._reported(check, Finding(attempt))

    def close(self) -> None:
        self._crew.close()

    def _attempt(self, check: Check) -> Attempt:
        crew = self._crew
        if check.id == WORKS:
            self._compiler = None
        if missing := sorted(check.needs.difference(self._target.device["capabilities"])):
            return Attempt("unsupported", f"the device does not declare {' or '.join(missing)}")
        if not crew.compiler_works and Capability.OPENCL_C in check.needs:
            return Attempt("inconclusive", REASON)
        attempt = crew.attempt(check)
        if attempt.red and check.id == WORKS:
            crew.compiler_works = not _has_built(attempt)
        elif attempt.red and not crew.compiler_works and _has_built(attempt):
            return Attempt("inconclusive", REASON, attempt.seconds)
        return attempt

    def _result(self, check: Check, attempt: Attempt) -> Result:
        result = Result(
            check.id, check.level, attempt.outcome, message=attempt.message, output=attempt.output
        )
        result.seconds, result.rule, result.clause = round(attempt.seconds, 4), check.rule, check.clause
        self._expect(result)
        return result

    def _reported(self, check: Check, finding: Finding) -> Result:
        result = self._result(check, finding.attempt)
        chosen = [word for other in (*finding.needs, check) for word in ("-k", other.id)]
        result.rerun, result.note = f"{self._command} {shlex.join(chosen)}", finding.note
        if finding.attempt.red:
            result.links = links(check.clause)
        if (evidence := finding.attempt.evidence) is not None:
            offered = self._backend.reproducer()
            reproducer = offered if isinstance(offered, Reproducer) else None
            _evidence.attach(
                result, evidence, reproducer, str(device_record(self._target)), self._settings.timeout
            )
        return result


def device_record(target: Target) -> DeviceRecord:
    fields = ("backend", "name", "platform", "driver_version", "selector", "platform_version")
    described = {field: target.device[field] for field in fields}
    return DeviceRecord(**described, driver=target.driver, variables=_assignments(target.variables))


def _has_built(attempt: Attempt) -> bool:
    """Whether a check may have used the compiler. A library check has no record that could deny it."""
    if attempt.evidence is None:
        return True
    calls = (step.name.lower() for _, step in attempt.evidence.entries if isinstance(step, Call))
    return any("build" in name or "compile" in name for name in calls)


def _assignments(variables: dict[str, str]) -> list[str]:
    return [f"{name}={shlex.quote(value)}" for name, value in variables.items()]


def _command(target: Target, settings: Settings, more_variables: dict[str, str]) -> str:
    """It must work in a new shell, which has neither this one's variables nor its virtual environment."""
    script = os.path.join(sysconfig.get_path("scripts"), "xbackend")
    words = [script] if os.access(script, os.X_OK) else [sys.executable, "-m", "xbackend"]
    words += ["conformance", target.device["selector"]]
    if target.driver:
        words += ["--driver", target.driver]
    if settings.timeout != DEFAULT_TIMEOUT:
        words += ["--timeout", f"{settings.timeout:g}"]
    words += ["--seed", str(settings.seed)]
    return " ".join([*_assignments(more_variables | target.variables), shlex.join(words)])
