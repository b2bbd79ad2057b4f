"""Makes a program that shows a fault as small as it can be, and measures how often that one shows it."""

from __future__ import annotations

import bisect
import itertools
import random
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..runner.limits import Limits
from . import simplify
from .api import Offer
from .program import CIRCUMSTANCES, END, Program, Step, features, flattened
from .replay import Failure
from .translate import translate
from .worker import Outcome, Worker

_QUICK_LIMITS = Limits(timeout=2.0, poll=0.2, idle=0.25)
"""For trial runs. The result is confirmed under the run's own limits."""
_STEADY_RUNS, _PLAINER_TRIES = 5, 15
_FIRST_SECONDS, _TRIAL_SECONDS, _MEASURING_SECONDS = 3.0, 0.6, 3.0
"""How long a program may be repeated: to see the fault again, for one trial, and for the frequency."""
_MEASURED_RUNS, _MEASURED_FAILURES = 20, 5
_SAMPLE_SHARES, _SAMPLES, _PASS_SECONDS, _MAX_SAMPLED = (0.05, 0.15, 0.3, 0.5, 0.7), 30, 5.0, 300
_LONG = 60


class Reduced(NamedTuple):
    program: Program
    failure: Failure
    frequency: tuple[int, int]
    """How many runs showed the fault, and how many there were."""
    earlier: int = 0
    """How many of the programs before it the fault needed."""
    confirmed: bool = True
    """If not, the fault did not show again, and the program is as it was generated."""
    unfinished: bool = False
    """Whether the time ran out while smaller programs were still being tried."""


class _OutOfTime(Exception):
    pass


class Reducer:
    def __init__(
        self, worker: Worker, offer: Offer, limits: Limits, seconds: float, progress: Callable[[int], None]
    ) -> None:
        """`progress` is told the length of each smaller program."""
        self._worker, self._offer, self._limits, self._progress = worker, offer, limits, progress
        self._seconds, self._deadline = seconds, 0.0
        self._kept: list[tuple[list[Step], Failure]] = []
        """The programs that showed the fault, each smaller than the one before."""
        self._tried: set[int] = set()
        self._symptom = ""
        self._tries = 1
        """How often a trial runs a program. With one, it must show the fault each time."""
        self._needs_new_process = False

    @property
    def _program(self) -> list[Step]:
        return self._kept[-1][0]

    @property
    def _ends_process(self) -> bool:
        return self._symptom in ("crash", "hang", "error")

    def reduce(self, history: Sequence[Program], failure: Failure) -> Reduced:
        """`history` has the programs that the process ran, and the last of them failed."""
        self._symptom, runs = failure.symptom, 1
        counts = sorted({min(count, len(history)) for count in (1, 2, 8, len(history))})
        for count in counts:
            program = [step for earlier in history[-count:] for step in (*earlier, END)][:-1]
            self._worker.restart()
            outcome = self._worker.run(program, self._limits, 10**6, _FIRST_SECONDS / min(count, 3))
            runs += outcome.runs
            if outcome.failure and outcome.failure.symptom != "refused":
                self._symptom = outcome.failure.symptom
                self._kept.append((program, outcome.failure))
                self._deadline = time.monotonic() + self._seconds
                try:
                    self._choose_tries(outcome)
                    self._shrink()
                except _OutOfTime:
                    return self._confirm(count - 1)._replace(unfinished=True)
                return self._confirm(count - 1)
        return Reduced(history[-1], failure, (1, runs), confirmed=False)

    def _choose_tries(self, first: Outcome) -> None:
        self._tries = 1 if first.runs == 1 else 3 * first.runs
        if self._ends_process or (self._tries == 1 and self._fails_each_time(self._program)):
            return
        again = self._worker.run(self._program, _QUICK_LIMITS, 10**6, _FIRST_SECONDS)
        if again.failure:
            self._tries = 3 * max(first.runs, again.runs, 3)
        else:
            self._needs_new_process = True

    def _confirm(self, earlier: int) -> Reduced:
        """Return the smallest program that shows the fault in a new process."""
        last = len(self._kept) - 1
        for index in dict.fromkeys(max(0, last - back) for back in (0, 1, 4, 16, last)):
            program, failure = self._kept[index]
            self._worker.restart()
            shown, runs, start = 0, 0, time.monotonic()
            while shown < (_MEASURED_FAILURES if runs > shown or self._ends_process else _MEASURED_RUNS):
                outcome = self._worker.run(program, self._limits, 10**6, _MEASURING_SECONDS)
                runs += outcome.runs
                if outcome.failure and outcome.failure.symptom == self._symptom:
                    shown, failure = shown + 1, outcome.failure
                if self._needs_new_process:
                    self._worker.restart()
                if time.monotonic() - start > _MEASURING_SECONDS * (1 if shown else 2):
                    break
            if shown:
                return Reduced(program, failure, (shown, runs), earlier)
        return Reduced(program, failure, (1, runs + 1), earlier)

    # Trials

    def _run(self, program: Program, times: int) -> Outcome | None:
        """Return the outcome if it is the fault."""
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        if self._needs_new_process:
            self._worker.restart()
        outcome = self._worker.run(program, _QUICK_LIMITS, times, _TRIAL_SECONDS)
        return outcome if outcome.failure and outcome.failure.symptom == self._symptom else None

    def _fails_each_time(self, program: Program) -> bool:
        return all(self._run(program, 1) for _ in range(_STEADY_RUNS - 1))

    def _run_reliably(self, program: Program, tries: int) -> Outcome | None:
        """Ask for several failures, since one lucky run would leave a fault too rare to work with."""
        if not (outcome := self._run(program, tries)):
            return None
        if outcome.runs == 1 and self._fails_each_time(program):
            tries = 1
        elif tries == 1 or not (self._run(program, tries) and self._run(program, tries)):
            return None
        self._tries = tries
        return outcome

    def _try(self, candidate: Program) -> bool:
        """Keep a program if it shows the fault."""
        program = simplify.tidied(candidate)
        if program == self._program or (key := hash(tuple(program))) in self._tried:
            return False
        if not features(program) <= self._offer.features:
            return False
        self._tried.add(key)
        # To be rid of a loop, or of what could be taken for the cause, the fault may become less steady.
        harmless = CIRCUMSTANCES - {"loop"}
        is_plainer = features(program) - harmless < features(self._program) - harmless
        tries = max(self._tries, _PLAINER_TRIES * is_plainer)
        if self._needs_new_process or self._ends_process:
            outcome = self._run(program, max(self._tries, 3 * self._ends_process))
        else:
            outcome = self._run_reliably(program, tries)
        if not outcome:
            return False
        assert outcome.failure
        self._kept.append((program, outcome.failure))
        self._progress(len(list(flattened(program))))
        return True

    def _try_all(self, propose: Callable[[Program], Iterable[Program]]) -> None:
        """Try the proposals, and start again from each one that is kept."""
        while any(self._try(candidate) for candidate in propose(self._program)):
            pass

    # Passes

    def _shrink(self) -> None:
        starts, entry = translate(self._program, self._offer).step_starts, self._kept[-1][1].entry
        failing = bisect.bisect_right(starts, entry) - 1 if entry >= 0 else len(starts) - 1
        any(map(self._try, simplify.slices(self._program, failing)))
        if self._ends_process:
            self._try_samples()
        for round in itertools.count():
            before = len(self._kept)
            self._remove_steps(parts=8)
            if round == 0:
                self._steady()
            if len(self._program) > _LONG:
                any(map(self._try, simplify.as_loops(self._program)))
            self._try_all(simplify.without_features)
            self._remove_steps(parts=len(self._program))
            self._try_all(simplify.plainer_memory)
            if round == 0:
                self._steady()
            self._simplify_steps()
            if len(self._kept) == before:
                break
        self._steady()

    def _try_samples(self) -> None:
        """A trial that crashes or hangs costs a process, and one that doesn't costs little. So ask a lot."""
        rng, shares = random.Random(0), [share for share in _SAMPLE_SHARES for _ in range(_SAMPLES)]
        while 2 < len(steps := list(flattened(self._program))) < _MAX_SAMPLED:
            end = time.monotonic() + _PASS_SECONDS
            samples = (
                simplify.sample(self._program, share, rng) for share in shares if time.monotonic() < end
            )
            if not any(map(self._try, samples)) or 4 * len(list(flattened(self._program))) > 3 * len(steps):
                return

    def _remove_steps(self, parts: int) -> None:
        """Remove runs of steps, ever shorter, down to those that divide the program into this many parts."""
        length = len(self._program) // 2
        while length >= max(1, len(self._program) // parts):
            stop = len(self._program)
            while stop > 0:
                program, start = self._program, max(0, stop - length)
                kept = simplify.objects(program[start:stop]) if length > 1 else []
                self._try([*program[:start], *kept, *program[stop:]])
                stop = min(start, len(self._program))
            length //= 2

    def _simplify_steps(self) -> None:
        index = 0
        while index < len(self._program):
            program = self._program
            others = simplify.variants(program[index])
            index += not any(self._try([*program[:index], *each, *program[index + 1 :]]) for each in others)

    def _steady(self) -> None:
        if self._tries == 1 or self._ends_process or self._needs_new_process:
            return
        tries, self._tries = self._tries, 1
        end = time.monotonic() + _PASS_SECONDS
        if not any(self._try(each) for each in simplify.steadier(self._program) if time.monotonic() < end):
            self._tries = tries
