"""Turns the record of a red driver result into its last calls and its reproducer."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from xbackend.plugin import load_backend

from ..checks.driver._queue import spell
from ..record import Case, Reproducer, Unwritable
from ..record._call_log import CallLog
from ..record._reproducer import last_rounds
from ..record.steps import Entry
from ..report.report import DeviceRecord, Result
from .targets import Target

LAST_CALLS = 16
SHORT = 80
"""A reproducer of up to this many lines beyond its preamble is not worth reducing."""

_MAX_CALLS = 2000
_MAX_PROGRAM = 1 << 20
_TRIAL_ATTEMPTS, _TRIAL_SECONDS = 1000, 1.5
_MISS_CHANCE = 0.001


class Evidence(NamedTuple):
    entries: list[Entry]
    complete: bool
    statuses: Mapping[int, int]
    """Those of the latest events after the verdict, by their numbers in the record."""


class Writer:
    """Writes the reproducers of one device."""

    def __init__(self, target: Target, device: DeviceRecord, timeout: float) -> None:
        self._target, self._device, self._timeout = target, device, timeout
        offered = load_backend(device.backend).reproducer()
        self._reproducer = offered if isinstance(offered, Reproducer) else None

    def attach(
        self, result: Result, evidence: Evidence, *, reduce: bool = False, least_attempts: int = 1
    ) -> None:
        """With `reduce`, shorter programs are tried on the device, which takes some seconds."""
        entries, reproducer = last_rounds(evidence.entries), self._reproducer
        try:
            if reproducer is None:
                raise Unwritable("this backend's plugin writes none")
            entries = reproducer.native(entries)
            if not evidence.complete:
                raise Unwritable("the record of the check is incomplete")
            case = self.case(result, entries)
            program = reproducer.write(case._replace(attempts=max(case.attempts, least_attempts)))
            if reduce and reproducer.length(program) > SHORT:
                program = self._reduced(reproducer, case, program)
            if len(program) > _MAX_PROGRAM:
                raise Unwritable(f"it would be longer than {_MAX_PROGRAM >> 20} MiB")
            result.reproducer, result.reproducer_suffix = program, reproducer.suffix
        except Unwritable as why:
            result.no_reproducer = str(why)
        except Exception as error:  # the verdict must not be lost to a mistake in a plugin
            result.no_reproducer = f"the plugin failed to write it: {type(error).__name__}: {error}"
            entries, reproducer = last_rounds(evidence.entries), None
        log = CallLog(entries, reproducer)
        statuses = log.statuses({number: spell(status) for number, status in evidence.statuses.items()})
        result.calls = log.lines(LAST_CALLS) + statuses
        if result.no_reproducer:
            about_it = [f"{label}: {text}" for label, text in result.details().items() if label != "calls"]
            title = f"{result.id}: {result.outcome} on {self._device}"
            lines = [title, *about_it, "", *log.lines(_MAX_CALLS), *statuses]
            result.reproducer, result.reproducer_suffix = "\n".join(lines) + "\n", ".txt"

    def case(self, result: Result, entries: list[Entry]) -> Case:
        frequency = (result.red_attempts, result.attempts) if result.flaky else (1, 1)
        about = result.id, result.rule, result.clause, result.links, str(self._device), result.outcome
        return Case(*about, result.message, self._timeout, entries, frequency, _attempts(*frequency))

    def failing_attempt(self, case: Case, seconds: float = _TRIAL_SECONDS) -> int | None:
        """Run the case's program again and again, as `Reproducer.run` does."""
        if self._reproducer is None:
            return None
        try:
            program = self._reproducer.write(case._replace(attempts=_TRIAL_ATTEMPTS))
        except Unwritable:
            return None
        device, environment = self._device, self._target.environment
        return self._reproducer.run(
            program, case.outcome, device.platform, device.driver_version, environment, seconds
        )

    def _reduced(self, reproducer: Reproducer, case: Case, whole: str) -> str:
        """Return the shortest program that shows the fault, or else the whole one."""
        cases = (case._replace(entries=entries) for entries in reproducer.shorter(case.entries))
        programs = {whole: case} | {reproducer.write(shorter): shorter for shorter in cases}
        for program in sorted(programs, key=reproducer.length):
            shorter = programs[program]
            if (first := self.failing_attempt(shorter)) is None:
                break
            if not first:
                continue
            second = self.failing_attempt(shorter)  # since the first may have been luck
            if first == second == 1:
                return program
            shown, runs = (2, first + second) if second else (1, first)
            attempts = _attempts(shown, runs) if second else _TRIAL_ATTEMPTS
            return reproducer.write(shorter._replace(frequency=(shown, runs), attempts=attempts))
        return whole


def _attempts(shown: int, runs: int) -> int:
    """Return how often a program must repeat itself, with a margin for timing that is not Python's."""
    return 1 if shown >= runs else 10 * math.ceil(math.log(_MISS_CHANCE) / math.log(1 - shown / (runs + 2)))
