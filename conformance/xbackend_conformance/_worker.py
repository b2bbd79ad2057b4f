"""The process that loads drivers. It answers each line of JSON from the runner with one of its own."""

from __future__ import annotations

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

from ._check import all_checks
from ._execute import CLEAN_OUTCOMES, Executor
from ._process import STACK_SIGNAL
from ._verdicts import set_patience

_PR_SET_PDEATHSIG = 1


def _serve(requests: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    first = next(requests)
    if "list" in first:
        found = xb.devices(first["list"])
        yield {"devices": [{**d._asdict(), "capabilities": sorted(d.capabilities)} for d in found]}
        return
    capabilities = frozenset(map(Capability, first["device"]["capabilities"]))
    device = xb.Device(**{**first["device"], "capabilities": capabilities})
    executor, checks = Executor(device, *resolve_device(device), first["seed"]), all_checks([device.backend])
    set_patience(first["patience"])
    yield {}
    for request in requests:
        check, start = checks[request["check"]], time.perf_counter()
        verdict = executor.run(check)
        yield {
            "outcome": verdict.outcome,
            "message": verdict.message,
            "seconds": time.perf_counter() - start,
            "spoiled": verdict.outcome not in CLEAN_OUTCOMES,
        }
    _end()  # while the executor lives


def _end() -> None:
    """End this process and those that it started, with no destructor that could block."""
    os.killpg(os.getpid(), signal.SIGKILL)


def main(request_fd: int, reply_fd: int) -> None:
    if sys.platform == "linux":  # end with the runner, even if it is killed while a driver hangs here
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL)
    for fd in (request_fd, reply_fd):
        os.set_inheritable(fd, False)
    replies = open(reply_fd, "w", buffering=1)  # noqa: SIM115
    with contextlib.suppress(BrokenPipeError):
        try:
            for reply in _serve(map(json.loads, open(request_fd))):  # noqa: SIM115
                ctypes.CDLL(None).fflush(None)  # what the driver printed belongs to this check
                print(json.dumps(reply), file=replies)
        except xb.Error as error:
            print(json.dumps({"error": str(error)}), file=replies)
    _end()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
