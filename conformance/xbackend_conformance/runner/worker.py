"""The process that loads drivers. It answers each line of JSON from the runner with one of its own."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import faulthandler
import json
import os
import resource
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

import xbackend as xb
from xbackend.plugin import Capability
from xbackend.testing import resolve_device

from .._check import all_checks
from .._verdicts import set_patience
from ..record import _actors
from ..record._journal import Journal
from .execute import Executor, is_clean
from .no_compiler import refuse_kernels
from .process import STACK_SIGNAL

_PR_SET_PDEATHSIG = 1


def _serve(requests: Iterator[dict[str, Any]], survey_fd: int) -> Iterator[dict[str, Any]]:
    first = next(requests)
    if "list" in first:
        found = xb.devices(first["list"])
        yield {"devices": [{**d._asdict(), "capabilities": sorted(d.capabilities)} for d in found]}
        return
    capabilities = frozenset(map(Capability, first["device"]["capabilities"]))
    device = xb.Device(**{**first["device"], "capabilities": capabilities})
    executor, checks = Executor(device, *resolve_device(device), first["seed"]), all_checks([device.backend])
    set_patience(first["patience"])
    _thread.start_new_thread(_survey, (executor, survey_fd))  # unknown to `threading`, and so to the checks
    yield {}
    for request in requests:
        if not request["compiler_works"]:
            refuse_kernels()
        check, start = checks[request["check"]], time.perf_counter()
        verdict = executor.run(check, request["one_record"])
        yield {
            "outcome": verdict.outcome,
            "message": verdict.message,
            "seconds": time.perf_counter() - start,
            "spoiled": not is_clean(verdict),
        }
    _end()  # while the executor lives


def _survey(executor: Executor, fd: int) -> None:
    """When asked, tell the statuses of events. That can work while the main thread hangs."""
    if os.read(fd, 1):
        for pair in executor.survey():
            os.write(fd, b"%d %d\n" % pair)
    os.close(fd)


def _end() -> None:
    """End this process and those that it started, with no destructor that could block."""
    os.killpg(os.getpid(), signal.SIGKILL)


def main(request_fd: int, reply_fd: int, record_fd: int, survey_fd: int) -> None:
    if sys.platform == "linux":  # end with the runner, even if it is killed while a driver hangs here
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL)
    for fd in (request_fd, reply_fd, record_fd, survey_fd):
        os.set_inheritable(fd, False)
    _actors.use(Journal(record_fd))
    replies = open(reply_fd, "w", buffering=1)  # noqa: SIM115
    with contextlib.suppress(BrokenPipeError):
        try:
            for reply in _serve(map(json.loads, open(request_fd)), survey_fd):  # noqa: SIM115
                ctypes.CDLL(None).fflush(None)  # what the driver printed belongs to this check
                print(json.dumps(reply), file=replies)
        except xb.Error as error:
            print(json.dumps({"error": str(error)}), file=replies)
    _end()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
