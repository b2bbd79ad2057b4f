"""What runs in a worker, the process that loads a driver."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import signal
import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import xbackend as xb
from xbackend.plugin import start_thread
from xbackend.testing import resolve_device

from .._check import all_checks
from .._verdicts import set_poll_limit
from ..checks.driver._threads import BYSTANDERS
from ..checks.driver.compiler import WORKS
from ..record import _actors
from ..record._journal import Journal
from ..report.report import Measurement
from .execute import Executor, allows_more
from .no_compiler import refuse_kernels

STACK_SIGNAL = getattr(signal, "SIGWINCH", 0)
"""Makes a worker print its Python stacks. LLVM, which most drivers hold, takes SIGUSR1 and SIGUSR2."""
SURVEY_END = b"."
WORKER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}
"""Without this, importing numpy starts a thread for each core, and they spin for a while."""


class Reply(NamedTuple):
    outcome: str
    message: str
    seconds: float = 0.0
    symptom: str = ""
    culprit: str = ""
    """If the check's set-up failed, the id of the check that the fault belongs to."""
    measurements: Mapping[str, Measurement] = {}
    clean: bool = False
    """Whether the worker can go on to another check."""


def list_devices(selector: str) -> list[dict[str, Any]]:
    _prepare_process()
    return [device._asdict() for device in xb.devices(selector)]


class Worker:
    def __init__(self, device: Mapping[str, Any], seed: int, record: int, commands: int, survey: int) -> None:
        """The last three are file descriptors. What is written there reaches the runner after a crash too."""
        _prepare_process()
        for descriptor in (record, commands, survey):
            os.set_inheritable(descriptor, False)
        _actors.use(Journal(record))
        chosen = xb.Device(**device)
        self._executor = Executor(
            chosen, *resolve_device(chosen), seed, lambda name: os.write(commands, f"{name}\n".encode())
        )
        self._checks = all_checks([chosen.backend])
        BYSTANDERS.add(start_thread("survey", lambda: self._survey(survey)))

    def run(self, id: str, poll_limit: float, broken: Collection[str], one_record: bool) -> Reply:
        """Run a check. `broken` has the ids of the set-up checks that are known to be red."""
        set_poll_limit(poll_limit)
        if WORKS in broken:
            refuse_kernels()
        check, start = self._checks[id], time.perf_counter()
        verdict = self._executor.run(check, one_record, broken)
        seconds = time.perf_counter() - start
        ctypes.CDLL(None).fflush(None)  # what the driver printed belongs to this check
        told = verdict.symptom, verdict.culprit, verdict.measurements
        return Reply(verdict.outcome, verdict.message, seconds, *told, allows_more(check, verdict))

    def _survey(self, socket: int) -> None:
        """When asked, tell the statuses of events. That can work while the main thread hangs."""
        while os.read(socket, 1):
            for pair in self._executor.survey():
                os.write(socket, b"%d %d\n" % pair)
            os.write(socket, SURVEY_END)


def _prepare_process() -> None:
    import resource  # which Windows lacks

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL)
