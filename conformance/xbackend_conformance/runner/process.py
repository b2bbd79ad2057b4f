"""The runner's end of a worker process: requests under a deadline, and an end that leaves nothing behind."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xbackend import Unsupported

from ..record._journal import Journal
from ..record.steps import Entry

# Makes a worker print its Python stacks. LLVM, which most drivers hold, takes SIGUSR1 and SIGUSR2.
STACK_SIGNAL = getattr(signal, "SIGWINCH", 0)

_POLL_SECONDS = 0.25
_SURVEY_SECONDS = 0.5
_MAX_OUTPUT_BYTES = 6000


def require_posix() -> None:
    if not (STACK_SIGNAL and hasattr(os, "killpg") and hasattr(os, "pread")):
        raise Unsupported(
            "running checks needs a POSIX system, whose process groups and signals end a driver that hangs. "
            "On Windows use WSL; `conformance --list`, `compare` and `merge` work anywhere"
        )


class WorkerLost(Exception):
    """The worker gave no answer. `outcome` is "hang" or "crash"."""

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


class Worker:
    def __init__(self, environment: Mapping[str, str | None]) -> None:
        variables = {
            name: value for name, value in {**os.environ, **environment}.items() if value is not None
        }
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._logged = 0
        their_requests, self._requests = os.pipe()
        self._replies, their_replies = os.pipe()
        self._record = tempfile.TemporaryFile()  # noqa: SIM115
        self._survey, their_survey = socket.socketpair()
        theirs = their_requests, their_replies, os.dup(self._record.fileno()), their_survey.detach()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", f"{__package__}.worker", *map(str, theirs)],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=theirs,
            start_new_session=True,  # Ctrl-C reaches only the runner, and one signal ends all descendants
        )
        for fd in theirs:
            os.close(fd)

    def send(self, request: Mapping[str, Any]) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._requests, json.dumps(request).encode() + b"\n")

    def answer(self, timeout: float, idle_limit: float | None = None) -> dict[str, Any]:
        """Give up after `timeout`, or when nothing has run for `idle_limit` seconds."""
        start = active_at = time.monotonic()
        reply, used = b"", None
        while not reply.endswith(b"\n"):
            left = start + timeout - time.monotonic()
            if select.select([self._replies], [], [], max(0, min(left, _POLL_SECONDS)))[0]:
                if not (chunk := os.read(self._replies, 1 << 16)):
                    raise self._crashed()
                reply += chunk
            elif self._process.poll() is not None:  # a forked child can keep the pipe open
                raise self._crashed()
            elif left <= 0:
                raise self._hung(f"it was still running after {timeout:g} s")
            elif idle_limit is not None:
                before, used = used, _cpu_ticks_while_asleep(self._process.pid)
                if used is None or used != before:
                    active_at = time.monotonic()
                elif time.monotonic() - active_at > idle_limit:
                    raise self._hung(f"every thread slept for {idle_limit:g} s")
        answer: dict[str, Any] = json.loads(reply)
        return answer

    def output(self) -> str:
        """The end of what the worker printed since the last call."""
        size = os.fstat(self._log.fileno()).st_size
        start, self._logged = max(self._logged, size - _MAX_OUTPUT_BYTES), size
        return os.pread(self._log.fileno(), size - start, start).decode(errors="replace").strip()

    def record(self) -> tuple[list[Entry], bool]:
        """What the last driver check did, and whether that is all of it."""
        with contextlib.closing(Journal(self._record.fileno())) as journal:
            return journal.read()

    def survey(self) -> dict[int, int]:
        """The statuses of that check's latest events, as far as the worker can still tell. Ask only once."""
        told = b""
        self._survey.settimeout(_SURVEY_SECONDS)
        with contextlib.suppress(OSError):
            self._survey.send(b"?")
            while more := self._survey.recv(4096):
                told += more
        return {int(number): int(status) for number, status in map(bytes.split, told.splitlines())}

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a kernel driver can keep it from dying
            self._process.wait(10)
        os.close(self._requests)
        os.close(self._replies)
        for file in (self._log, self._record, self._survey):
            file.close()

    def _crashed(self) -> WorkerLost:
        try:
            code = self._process.wait(10)
        except subprocess.TimeoutExpired:
            return WorkerLost("crash", "the worker closed its pipe")
        if code >= 0:
            return WorkerLost("crash", f"the worker exited with code {code}")
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        return WorkerLost("crash", f"the worker was killed by {name} ({signal.strsignal(-code)})")

    def _hung(self, message: str) -> WorkerLost:
        size = os.fstat(self._log.fileno()).st_size
        self._process.send_signal(STACK_SIGNAL)
        for _ in range(20):  # until the stacks have come, and stopped coming
            time.sleep(0.025)
            before, size = size, os.fstat(self._log.fileno()).st_size
            if self._logged < size == before:
                break
        return WorkerLost("hang", message)


def _cpu_ticks_while_asleep(session: int) -> int | None:
    """The processor time of a session's processes. None if a thread could run, or /proc doesn't tell."""

    def fields(path: Path) -> list[bytes]:
        return path.read_bytes().rpartition(b")")[2].split()

    ticks = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has just ended
            if os.getsid(int(process.name)) == session:
                if any(fields(thread)[:1] not in ([b"S"], [b"Z"]) for thread in process.glob("task/*/stat")):
                    return None
                ticks += sum(map(int, fields(process / "stat")[11:15]))
    return ticks or None
