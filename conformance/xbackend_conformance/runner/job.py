"""Runs checks one after another, in a worker that is replaced whenever something has gone wrong in it."""

from __future__ import annotations

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xbackend.plugin import start_thread

from .._check import Check
from ..checks.driver.compiler import WORKS
from ..report.report import RED
from .evidence import Evidence
from .limits import START_SECONDS, Limits
from .process import WorkerProcess
from .targets import Target
from .worker import Reply

_MAX_FAILED_STARTS = 3
_CANCEL_SECONDS = 15


class Cancelled(Exception):
    """The run was interrupted."""


@dataclass
class DeviceState:
    """What a run has learned about its device so far. All of its jobs share this."""

    limits: Limits
    broken: set[str] = field(default_factory=set)
    """The ids of the set-up checks that are red."""


class Attempt(NamedTuple):
    reply: Reply
    output: str = ""
    after: tuple[Check, ...] = ()
    """The checks that its worker had run before."""
    commands: tuple[str, ...] = ()
    evidence: Evidence | None = None

    @property
    def red(self) -> bool:
        return self.reply.outcome in RED


class Job:
    """One thread makes the attempts, and any thread may cancel the job."""

    def __init__(self, target: Target, seed: int, state: DeviceState) -> None:
        self._target, self._seed, self._state = target, seed, state
        self._worker: WorkerProcess | None = None
        self._spare: WorkerProcess | None = None
        """Once checks have begun to turn red, the next worker starts while the current one works."""
        self._history: list[Check] = []
        self._failed_starts = 0
        self._cancelled = threading.Event()

    def attempt(self, check: Check, *, one_record: bool = False, known_fault: bool = False) -> Attempt:
        """Run a check once.

        With `one_record`, its record goes on from that of the worker's last check. A `known_fault` gets
        shorter limits.
        """
        if self._failed_starts == _MAX_FAILED_STARTS:
            why = f"not run, because {_MAX_FAILED_STARTS} workers in a row could not start"
            return Attempt(Reply("inconclusive", why))
        if self._history and self._history[-1].taints and not (check.taints and check.level == "driver"):
            self.end_worker()
        worker = self._worker = self._worker or self._next_worker()
        self._raise_if_cancelled()
        reply = worker.wait_started(max(self._state.limits.timeout, START_SECONDS))
        self._failed_starts = self._failed_starts + 1 if reply else 0
        limits = self._limits(check, known_fault)
        reply = reply or worker.run(check.id, limits, frozenset(self._state.broken), one_record)
        self._raise_if_cancelled()
        attempt = Attempt(reply, worker.output(), tuple(self._history))
        if attempt.red and check.level == "driver" and reply.symptom != "slow":  # timed calls have no record
            attempt = attempt._replace(commands=tuple(worker.commands()), evidence=worker.evidence())
        self._history.append(check)
        if not reply.clean:
            self.end_worker()
            self._spare = self._spare or WorkerProcess(self._target, self._seed)
        return attempt

    def end_worker(self) -> None:
        """Give the next attempt a new worker."""
        worker, self._worker, self._history = self._worker, None, []
        if worker is not None:
            worker.close()

    def cancel(self) -> None:
        """Make the attempt in progress, and any later one, raise `Cancelled`."""
        self._cancelled.set()
        if worker := self._worker:
            worker.kill()

    def close(self) -> None:
        self.end_worker()
        if self._spare is not None:
            self._spare.close()
            self._spare = None

    def _limits(self, check: Check, known_fault: bool) -> Limits:
        limits = self._state.limits.for_known_fault() if known_fault else self._state.limits
        if check.id == WORKS:
            return limits.for_first_compilation()
        # A library check may sleep on purpose. A driver check waits only for a few small commands.
        return limits if check.level == "driver" else limits._replace(idle=None)

    def _next_worker(self) -> WorkerProcess:
        worker = WorkerProcess(self._target, self._seed)
        if self._spare is not None:
            worker, self._spare = self._spare, worker
        return worker

    def _raise_if_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled


def share_out(
    jobs: Sequence[Job], batches: Sequence[Sequence[Check]], decide: Callable[[Job, Check], None]
) -> None:
    """Let each job take batches, in a thread, until none is left. An interrupt or error cancels all."""
    waiting = iter(batches)
    endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def work(job: Job) -> None:
        try:
            for batch in waiting:
                for check in batch:
                    decide(job, check)
        except BaseException as error:
            endings.put(error)
        else:
            endings.put(None)

    running = 0
    try:
        for job in jobs:
            start_thread("conformance", functools.partial(work, job))
            running += 1
        while running:
            error = endings.get()
            running -= 1
            if error is not None:
                raise error
    finally:
        if running:
            for job in jobs:
                job.cancel()
        with contextlib.suppress(queue.Empty):
            for _ in range(running):
                endings.get(timeout=_CANCEL_SECONDS)
