"""Runs random programs on one device for a time, and reports each fault that they show once."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xbackend import ArgumentError

from ..checks.driver.fuzz import CLAUSE, PROGRAMS_ID, RULE
from ..report import expectations as _expectations
from ..report.expectations import Expectation
from ..report.report import Result
from ..runner import rerun
from ..runner.evidence import Writer
from ..runner.limits import Limits
from ..runner.runner import device_record
from ..runner.targets import Target
from .findings import Cause, known_combinations, result_of
from .generate import generate
from .program import FEATURES, Program
from .reduce import Reduced, Reducer
from .worker import CannotStart, Worker

_PROGRAMS_PER_PROCESS = 400
"""A fault may need all that its process has run, so this bounds what has to be run again."""
_OVERTIME = 30.0
"""A finding that comes at the end of a run still gets this many seconds to be reduced."""


class Settings(NamedTuple):
    seed: int
    timeout: float
    expectations: Sequence[Expectation] = ()
    options: Sequence[str] = ()
    """The words of the command line that chose the expectations, for the rerun lines."""
    avoided: Sequence[frozenset[str]] = ()
    """Combinations of features to leave out, beyond those that the expectations name."""


class Budget(NamedTuple):
    seconds: float
    """No program starts after this time."""
    programs: range = range(1 << 62)
    """The numbers of the programs to run."""
    repeat: bool = False
    """Whether to start again after the last of them."""
    findings: int = 1 << 62
    reduction: float = 90.0
    """The most seconds for reducing one program."""
    only_confirmed: bool = False
    """Whether to pass over a failure that doesn't show a second time."""


SHARE = Budget(seconds=4.0, programs=range(100), findings=1, reduction=15.0, only_confirmed=True)
"""For a plain run of the suite."""


def combination(text: str) -> frozenset[str]:
    """Parse features with dots between them, as they stand in a finding's id."""
    if unknown := set(text.split(".")) - FEATURES:
        raise ArgumentError(
            f"{min(unknown)!r} is no feature of a program; they are {', '.join(sorted(FEATURES))}"
        )
    return frozenset(text.split("."))


def fuzz(
    target: Target,
    budget: Budget,
    settings: Settings,
    progress: Callable[[float, str], None] = lambda seconds, text: None,
) -> Iterator[Result]:
    """Yield a result for each cause as it is found, and then one for the run as a whole."""
    with contextlib.closing(Worker(target)) as worker:
        try:
            yield from _Campaign(target, worker, settings, progress).run(budget)
        except CannotStart as why:
            yield Result(PROGRAMS_ID, "driver", "inconclusive", message=str(why), rule=RULE, clause=CLAUSE)


class _Campaign:
    def __init__(
        self, target: Target, worker: Worker, settings: Settings, progress: Callable[[float, str], None]
    ) -> None:
        self._target, self._worker, self._settings, self._progress = target, worker, settings, progress
        self._device, self._offer = device_record(target), worker.offer()
        self._limits = Limits.of(settings.timeout)
        self._known = known_combinations(settings.expectations, self._device)
        self._avoided = list(settings.avoided)
        self._causes: list[Cause] = []
        self._repeats: set[str] = set()
        self._unconfirmed: list[str] = []
        self._counts: Counter[str] = Counter()
        self._start = time.monotonic()

    def run(self, budget: Budget) -> Iterator[Result]:
        history: list[Program] = []
        refusal = ""
        for number in itertools.cycle(budget.programs) if budget.repeat else budget.programs:
            if self._counts and (self._elapsed > budget.seconds or len(self._causes) >= budget.findings):
                break
            if len(history) == _PROGRAMS_PER_PROCESS:
                self._worker.restart()
            history = [] if self._worker.is_new else history
            history.append(generate(self._settings.seed, number, self._offer, [*self._known, *self._avoided]))
            outcome = self._worker.run(history[-1], self._limits)
            self._counts.update(programs=1, calls=outcome.calls)
            self._show()
            if outcome.failure and outcome.failure.symptom == "refused":
                self._counts.update(refused=1)
                refusal = outcome.failure.happened
            elif outcome.failure:
                seconds = min(budget.reduction, max(budget.seconds - self._elapsed, _OVERTIME))
                reducer = Reducer(self._worker, self._offer, self._limits, seconds, self._show)
                self._show(len(history[-1]))
                reduced = reducer.reduce(history, outcome.failure)
                self._worker.restart()
                if not reduced.confirmed and budget.only_confirmed:
                    self._unconfirmed.append(f"program {number} ({outcome.failure.happened})")
                    continue
                yield from self._report(
                    reduced, range(max(budget.programs[0], number - reduced.earlier), number + 1)
                )
        yield self._total(refusal)

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._start

    def _show(self, steps: int | None = None) -> None:
        text = "{programs:,} programs, {calls:,} calls, {found} found".format_map(self._counts)
        self._progress(self._elapsed, text if steps is None else f"{text}; reducing one, now {steps} steps")

    def _report(self, reduced: Reduced, numbers: range) -> Iterator[Result]:
        """Yield the finding unless its cause is known. Later programs avoid its features."""
        cause, rerun_line = Cause.of(reduced), self._rerun(numbers)
        if earlier := next(filter(cause.is_like, self._causes), None):
            self._repeats.add(cause.id)
            self._avoided += filter(None, [cause.core & earlier.core or cause.features])
            return
        self._causes.append(cause)
        self._counts.update(found=1)
        self._avoided += filter(None, [cause.features])
        result = result_of(reduced, self._offer, Writer(self._target, self._device, self._settings.timeout))
        result.rerun = rerun_line
        _expectations.apply(self._settings.expectations, self._device, result)
        yield result

    def _rerun(self, numbers: range | None) -> str:
        words = ["--seed", str(self._settings.seed), *self._settings.options]
        if numbers:
            words += ["--program", f"{numbers[0]}..{numbers[-1]}" if numbers[1:] else str(numbers[0])]
        avoided = self._avoided if numbers else self._settings.avoided
        words += [word for each in avoided for word in ("--avoid", ".".join(sorted(each)))]
        return rerun.command_line(self._target, "fuzz", *words, timeout=self._settings.timeout)

    def _total(self, refusal: str) -> Result:
        counts = self._counts
        parts = ["{programs:,} programs made {calls:,} calls".format_map(counts)]
        parts += [f"taken for a fault that is reported: {', '.join(sorted(self._repeats))}"] * bool(
            self._repeats
        )
        parts += [f"{counts['refused']} were given up ({refusal})"] * bool(refusal)
        parts += [f"{each} failed once and not again" for each in self._unconfirmed]
        avoided = sorted({".".join(sorted(each)) for each in (*self._known, *self._avoided)})
        parts += [f"left out: {', '.join(avoided)}"] * bool(avoided)
        outcome = "inconclusive" if 2 * counts["refused"] > counts["programs"] else "pass"
        outcome = "info" if self._causes or self._unconfirmed else outcome
        result = Result(PROGRAMS_ID, "driver", outcome, message="; ".join(parts), rule=RULE, clause=CLAUSE)
        result.seconds, result.rerun = round(self._elapsed, 2), self._rerun(None)
        return result
