"""Tries a red check again, to learn whether it is always red, is flaky, or needs other checks before it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from .._check import Check
from ..report.report import behaviour
from .job import Attempt, Job

_QUICK_SECONDS = 1.0
_REPEATS, _REPEAT_SECONDS = 20, 5.0
_DEVICE_SECONDS = 60.0
"""After this much time in all, a red check is only tried once more, and only if it did not run alone."""


class Finding(NamedTuple):
    attempt: Attempt
    """The attempt to report."""
    attempts: int = 1
    red_attempts: int = 0
    flaky: bool = False
    needs: tuple[Check, ...] = ()
    """The checks that must run before it, in the same process."""
    note: str = ""


def summarize(attempts: Sequence[Attempt]) -> Finding:
    """Report a red attempt if there is one, by preference one that ran alone, and otherwise a pass."""
    red = sum(attempt.red for attempt in attempts)
    best = min(attempts, key=lambda one: (not one.red, one.reply.outcome != "pass", len(one.after)))
    return Finding(best, len(attempts), red, flaky=0 < red < len(attempts))


class Retries:
    """The retries on one device. Its jobs share the time limit, and what is known to be always red."""

    def __init__(self) -> None:
        self._seconds_left = _DEVICE_SECONDS
        self._steady: set[tuple[str, str]] = set()

    def examine(self, job: Job, check: Check, attempts: Sequence[Attempt]) -> Finding:
        """Learn what it takes to see a fault again. At least one of `attempts` is red."""
        start = time.monotonic()
        try:
            return self._examine(job, check, list(attempts), start + self._seconds_left)
        finally:
            self._seconds_left -= time.monotonic() - start

    def _examine(self, job: Job, check: Check, attempts: list[Attempt], deadline: float) -> Finding:
        first = summarize(attempts).attempt
        kind = behaviour(check.id), first.reply.outcome
        thorough = kind not in self._steady and time.monotonic() < deadline
        wanted = (3 if first.reply.seconds < _QUICK_SECONDS else 2) if thorough else 1
        while all(one.red for one in attempts) and (len(attempts) < wanted or all(a.after for a in attempts)):
            attempts.append(_replay(job, check, ()))
        if all(attempt.red for attempt in attempts):
            self._steady.add(kind)
            return summarize(attempts)
        end = min(time.monotonic() + _REPEAT_SECONDS, deadline)
        while len(attempts) < _REPEATS and time.monotonic() < end:
            attempts.append(job.attempt(check))
        finding = summarize(attempts)
        others = tuple(other for other in first.after if other.id != check.id)
        if finding.red_attempts == 1 and others:
            finding = _search(job, check, finding, others, deadline)
        job.end_worker()
        return finding


def _search(job: Job, check: Check, finding: Finding, before: tuple[Check, ...], deadline: float) -> Finding:
    """Find, by bisection, the earlier checks after which one that passes alone is red."""
    for needs in dict.fromkeys([before[-1:], before]):
        if (attempt := _replay(job, check, needs)).red:
            break
        if time.monotonic() > deadline:
            note = f"It passes alone, and was red after {_name(before)}; no time was left to say more."
            return finding._replace(flaky=False, needs=before, note=note)
    else:
        note = f"It passed when tried again, alone and after {_name(before)}, so this is a race."
        return finding._replace(note=note)
    while len(needs) > 1 and time.monotonic() < deadline:
        middle = len(needs) // 2
        tried = ((half, _replay(job, check, half)) for half in (needs[middle:], needs[:middle]))
        if (smaller := next((pair for pair in tried if pair[1].red), None)) is None:
            break
        needs, attempt = smaller
    note = f"It passes alone, and is red after {_name(needs)} in one process: the cause is there."
    return finding._replace(attempt=attempt, flaky=False, needs=needs, note=note)


def _replay(job: Job, check: Check, needs: Sequence[Check]) -> Attempt:
    """Run the check in a new worker, after these others."""
    job.end_worker()
    for number, other in enumerate(needs):
        if (attempt := job.attempt(other, one_record=number > 0)).red:
            return Attempt(attempt.reply._replace(outcome="inconclusive"))
    return job.attempt(check, one_record=bool(needs))


def _name(checks: Sequence[Check]) -> str:
    return f"the {len(checks)} checks from {checks[0].id} to {checks[-1].id}" if checks[1:] else checks[0].id
