"""Runs checks on one device, in workers that are replaced whenever something has gone wrong in them."""

from __future__ import annotations

import shlex
import time
from typing import NamedTuple

from ._check import Check
from ._process import Worker, WorkerLost
from ._report import Result
from ._targets import START_SECONDS, Target

DEFAULT_TIMEOUT = 30.0
_MAX_FAILED_STARTS = 3


class Settings(NamedTuple):
    seed: int
    timeout: float

    @property
    def patience(self) -> float:
        """How long a check polls for something that an idle driver should do at once."""
        return self.timeout / 10


class Runner:
    def __init__(self, target: Target, settings: Settings) -> None:
        self._target, self._settings = target, settings
        self._worker: Worker | None = None
        self._tainted = False
        self._failed_starts: list[Result] = []

    def run(self, check: Check) -> Result:
        result = Result(
            check.id, check.level, "", rule=check.rule, clause=check.clause, rerun=self._rerun(check)
        )
        if missing := sorted(check.needs.difference(self._target.device["capabilities"])):
            result.outcome, result.message = (
                "unsupported",
                f"the device does not declare {' or '.join(missing)}",
            )
        elif len(self._failed_starts) == _MAX_FAILED_STARTS:
            result.outcome = "inconclusive"
            result.message = f"not run, because {_MAX_FAILED_STARTS} workers in a row could not start"
        else:
            self._run_in_worker(check, result)
        return result

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()

    def _run_in_worker(self, check: Check, result: Result) -> None:
        if self._tainted and not (check.taints and check.level == "driver"):
            self.close()
        self._tainted = check.taints
        fresh, start, spoiled = self._worker is None, time.monotonic(), True
        worker = self._worker = self._worker or Worker(self._target.environment)
        # A library check may sleep on purpose. A driver check waits only for a few small commands.
        idle_limit = self._settings.patience + 1 if check.level == "driver" else None
        try:
            if fresh:
                self._failed_starts.append(result)
                self._start(worker)
                self._failed_starts.clear()
            reply = worker.ask({"check": check.id}, self._settings.timeout, idle_limit)
            result.outcome, result.message = reply["outcome"], reply["message"]
            result.seconds, spoiled = round(reply["seconds"], 4), reply["spoiled"]
        except WorkerLost as lost:
            expected = "a worker to start on the device" if self._failed_starts else "the check to end"
            result.outcome, result.message = lost.outcome, f"expected: {expected}\nhappened: {lost}"
            result.seconds = round(time.monotonic() - start, 4)
        result.output = worker.output()
        if spoiled:
            self.close()

    def _start(self, worker: Worker) -> None:
        request = {
            "device": self._target.device,
            "seed": self._settings.seed,
            "patience": self._settings.patience,
        }
        if error := worker.ask(request, max(self._settings.timeout, START_SECONDS)).get("error"):
            raise WorkerLost("crash", error)

    def _rerun(self, check: Check) -> str:
        words = ["xbackend", "conformance", self._target.device["selector"]]
        if self._target.driver:
            words += ["--driver", self._target.driver]
        if self._settings.timeout != DEFAULT_TIMEOUT:
            words += ["--timeout", f"{self._settings.timeout:g}"]
        return shlex.join([*words, "--seed", str(self._settings.seed), "-k", check.id])
