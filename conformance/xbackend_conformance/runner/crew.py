"""Runs checks on one device, in workers that are replaced whenever something has gone wrong in them."""

from __future__ import annotations

import time
from typing import NamedTuple

from .._check import Check
from ..report.report import RED
from .evidence import Evidence
from .process import Worker, WorkerLost
from .targets import START_SECONDS, Target

DEFAULT_TIMEOUT = 30.0
_MAX_FAILED_STARTS = 3


class Settings(NamedTuple):
    seed: int
    timeout: float

    @property
    def patience(self) -> float:
        """How long a check polls for something that an idle driver should do at once."""
        return self.timeout / 10


class Attempt(NamedTuple):
    outcome: str
    message: str
    seconds: float = 0.0
    output: str = ""
    after: tuple[Check, ...] = ()
    """The checks that its worker had run before."""
    evidence: Evidence | None = None

    @property
    def red(self) -> bool:
        return self.outcome in RED


class Crew:
    def __init__(self, target: Target, settings: Settings) -> None:
        self._target, self._settings = target, settings
        self._worker: Worker | None = None
        self._spare: Worker | None = None
        """It starts while another works, once checks have begun to turn red."""
        self._history: list[Check] = []
        self._failed_starts = 0
        self.compiler_works = True

    def attempt(self, check: Check, *, one_record: bool = False) -> Attempt:
        """With `one_record`, the record goes on from that of the worker's last check."""
        if self._failed_starts == _MAX_FAILED_STARTS:
            return Attempt(
                "inconclusive", f"not run, because {_MAX_FAILED_STARTS} workers in a row could not start"
            )
        if self._history and self._history[-1].taints and not (check.taints and check.level == "driver"):
            self.dismiss()
        fresh, start, spoiled = self._worker is None, time.monotonic(), True
        worker = self._worker = self._worker or self._next_worker()
        # A library check may sleep on purpose. A driver check waits only for a few small commands.
        idle_limit = self._settings.patience + 1 if check.level == "driver" else None
        try:
            if fresh:
                self._await_start(worker)
            worker.send({"check": check.id, "one_record": one_record, "compiler_works": self.compiler_works})
            reply = worker.answer(self._settings.timeout, idle_limit)
            attempt, spoiled = Attempt(reply["outcome"], reply["message"], reply["seconds"]), reply["spoiled"]
        except WorkerLost as lost:
            expected = "a worker to start on the device" if self._failed_starts else "the check to end"
            attempt = Attempt(
                lost.outcome, f"expected: {expected}\nhappened: {lost}", time.monotonic() - start
            )
        attempt = attempt._replace(output=worker.output(), after=tuple(self._history))
        if attempt.red and check.level == "driver":
            attempt = attempt._replace(evidence=Evidence(*worker.record(), worker.survey()))
        self._history.append(check)
        if spoiled:
            self.dismiss()
            self._spare = self._spare or self._hire()
        return attempt

    def dismiss(self) -> None:
        """The next attempt gets a new worker."""
        worker, self._worker, self._history = self._worker, None, []
        if worker is not None:
            worker.close()

    def close(self) -> None:
        self.dismiss()
        if self._spare is not None:
            self._spare.close()

    def _next_worker(self) -> Worker:
        if self._spare is None:
            return self._hire()
        worker, self._spare = self._spare, self._hire()
        return worker

    def _hire(self) -> Worker:
        worker, settings = Worker(self._target.environment), self._settings
        worker.send({"device": self._target.device, "seed": settings.seed, "patience": settings.patience})
        return worker

    def _await_start(self, worker: Worker) -> None:
        self._failed_starts += 1
        if error := worker.answer(max(self._settings.timeout, START_SECONDS)).get("error"):
            raise WorkerLost("crash", error)
        self._failed_starts = 0
