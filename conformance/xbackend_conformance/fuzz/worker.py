"""Runs programs in a child process, which is replaced when a driver hangs or crashes in it."""

from __future__ import annotations

import gc
import mmap
import tempfile
import time
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import xbackend as xb
from xbackend.plugin import Capability, Child, ChildCrashed, ChildFailed
from xbackend.testing import resolve_device

from .. import opencl
from ..record.steps import SET_UP, Call, Entry
from ..runner import activity
from ..runner.limits import START_SECONDS, Deadline, Limits
from ..runner.targets import Target
from ..runner.worker import WORKER_ENVIRONMENT
from .api import Offer
from .opencl_driver import OpenCLDriver
from .program import Program
from .replay import THREAD_SLOTS, Driver, Failure, Replay
from .session import SessionDriver
from .translate import translate

_SLOT_BYTES = 8
_RUNS, _STAGE = THREAD_SLOTS, THREAD_SLOTS + 1
_PREPARING, _RUNNING, _CLEANING_UP = range(3)
_OBJECTS_PER_COLLECTION = 100_000  # a script is many small tuples, and the default collects far too often
_MAX_RUN_SECONDS = 15  # some drivers take minutes over thousands of pending commands
_WATCH_SECONDS = 0.05


class CannotStart(Exception):
    pass


class Outcome(NamedTuple):
    failure: Failure | None
    runs: int
    """How many times the program was started, the one that failed included."""
    calls: int = 0
    """In each run."""


class Worker:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._process: _Process | None = None
        self._spare: _Process | None = None

    def offer(self) -> Offer:
        return self._started().child.call(_Server.offer)

    @property
    def is_new(self) -> bool:
        return self._process is None or not self._process.is_used

    def run(self, program: Program, limits: Limits, times: int = 1, seconds: float = 0) -> Outcome:
        """Run a program until it fails, or `times` times, or for `seconds` and at least twice."""
        process = self._started()
        process.is_used = True
        process.child.send(_Server.run, program, times, seconds, limits.poll)
        try:
            if stopped := process.watch(limits):
                outcome, is_usable = process.lost(*stopped, process.child.output()), False
            else:
                outcome, is_usable = process.child.receive()
        except ChildCrashed as error:
            outcome, is_usable = process.lost("crash", f"the process {error}", error.output), False
        if not is_usable:
            self.restart()
        return outcome

    def restart(self) -> None:
        """Give the next program a new process. Another starts meanwhile, since restarts come in series."""
        if self._process and not self.is_new:
            self._process.close()
            self._process, self._spare = self._spare, _Process(self._target)

    def close(self) -> None:
        for process in filter(None, (self._process, self._spare)):
            process.close()

    def _started(self) -> _Process:
        self._process = self._process or _Process(self._target)
        try:
            self._process.child.wait_started(START_SECONDS)
        except Exception as error:
            how = f"{error}\n{error.output}" if isinstance(error, ChildFailed) else f"raised {error!r}"
            raise CannotStart(f"while opening the device, the worker {how}".strip()) from None
        return self._process


class _Process:
    def __init__(self, target: Target) -> None:
        with tempfile.TemporaryFile() as file:
            file.truncate((_STAGE + 1) * _SLOT_BYTES)
            self._shared = _shared_numbers(file.fileno())
            environment, descriptor = {**WORKER_ENVIRONMENT, **target.environment}, file.fileno()
            self.child = Child(
                _Server, target.device, descriptor, environment=environment, pass_fds=[descriptor]
            )
        self.is_used = False

    def watch(self, limits: Limits) -> tuple[str, str] | None:
        """Wait for the child's answer. If it hangs or is too slow, return the symptom and what happened."""
        stage, stage_start = [_PREPARING], time.monotonic()
        progress, deadline, last = None, Deadline(limits), time.monotonic()
        while not self.child.poll(_WATCH_SECONDS):
            if progress != (progress := self._shared.tolist()):
                is_building = self._shared[_STAGE] == _PREPARING
                deadline = Deadline(limits.for_first_compilation() if is_building else limits)
                if stage != (stage := progress[_RUNS:]):
                    stage_start = time.monotonic()
                elif not is_building and time.monotonic() - stage_start > _MAX_RUN_SECONDS:
                    return "refused", f"it was still making calls after {_MAX_RUN_SECONDS} s"
            elif hang := deadline.advance(time.monotonic() - last, activity.sample(self.child.pid)):
                return "hang", hang
            last = time.monotonic()
        return None

    def lost(self, symptom: str, happened: str, output: str) -> Outcome:
        """The thread that is least far on is taken for the cause, unless that is the main one in a join."""
        main, *others = self._shared[:THREAD_SLOTS].tolist()
        entry = min((index for index in others if index >= 0), default=main)
        entry = -1 if self._shared[_STAGE] == _CLEANING_UP else entry
        return Outcome(Failure(symptom, entry, happened, output=output), self._shared[_RUNS])

    def close(self) -> None:
        self.child.close()


def _shared_numbers(descriptor: int) -> Any:
    return memoryview(mmap.mmap(descriptor, 0)).cast("q")


class _Server:
    """The child's side. It notes its progress in shared memory, which outlives a crash."""

    def __init__(self, fields: Mapping[str, Any], descriptor: int) -> None:
        import resource  # which Windows lacks

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self._shared = _shared_numbers(descriptor)
        device = xb.Device(**{**fields, "capabilities": frozenset(map(Capability, fields["capabilities"]))})
        backend, info = resolve_device(device)
        self._driver: Driver = (
            OpenCLDriver(info) if device.backend == opencl.BACKEND else SessionDriver(backend, info)
        )
        self._offer = self._driver.offer()
        self._set_up: dict[int, Any] = {}
        self._leftovers: deque[tuple[Replay, list[Entry]]] = deque()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)

    def offer(self) -> Offer:
        return self._offer

    def run(self, program: Program, times: int, seconds: float, patience: float) -> tuple[Outcome, bool]:
        """Also return whether this process can run another program."""
        shared = self._shared
        for slot in range(THREAD_SLOTS):
            shared[slot] = -1
        shared[_STAGE], shared[_RUNS] = _PREPARING, 1
        script = translate(program, self._offer)
        calls = sum(type(step) is Call and actor != SET_UP for actor, step in script.entries)
        start = 0.0
        for number in range(1, times + 1):
            replay = Replay(self._driver, self._set_up, shared, patience)
            shared[_STAGE], shared[_RUNS] = _PREPARING, number
            replay.set_up(script.entries)
            shared[_STAGE], start = _RUNNING, start or time.monotonic()
            replay.run(script.entries)
            self._leftovers.append((replay, script.clean_up))
            if replay.failure:
                return Outcome(replay.failure, number, calls), not replay.stopped
            # The clean-up lags by a program, since some drivers can't release a queue as its work ends.
            shared[_STAGE] = _CLEANING_UP
            while len(self._leftovers) > 1:
                earlier, clean_up = self._leftovers.popleft()
                earlier.failure = None
                earlier.run(clean_up)
                if failure := earlier.failure:
                    return Outcome(Failure(failure.symptom, -1, failure.happened), number, calls), False
            if number > 1 and time.monotonic() - start > seconds:
                break
        return Outcome(None, number, calls), True
