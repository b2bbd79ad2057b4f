"""The runner's end of a worker: it runs a check under a deadline, and collects what a red one leaves."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import tempfile
import time

from xbackend import Error, Unsupported
from xbackend.plugin import Child, ChildCrashed, ChildFailed

from ..record._journal import Journal
from .activity import sample
from .evidence import Evidence
from .limits import Deadline, Limits
from .targets import Target
from .worker import STACK_SIGNAL, SURVEY_END, WORKER_ENVIRONMENT, Reply, Worker

_POLL_SECONDS = 0.25
_SURVEY_SECONDS = 0.5


def require_posix() -> None:
    if not (STACK_SIGNAL and hasattr(os, "killpg")):
        raise Unsupported(
            "running checks needs a POSIX system, whose process groups and signals end a driver that hangs. "
            "On Windows use WSL; `conformance --list`, `compare` and `merge` work anywhere"
        )


class WorkerProcess:
    def __init__(self, target: Target, seed: int) -> None:
        """Start a worker, without waiting for it."""
        environment = {**WORKER_ENVIRONMENT, **target.environment}
        with contextlib.ExitStack() as stack:
            self._record = stack.enter_context(tempfile.TemporaryFile())
            self._commands = stack.enter_context(tempfile.TemporaryFile("a+b", buffering=0))
            self._survey, theirs = map(stack.enter_context, socket.socketpair())
            shared = [self._record.fileno(), self._commands.fileno(), theirs.fileno()]
            self._child = stack.enter_context(
                Child(Worker, target.device, seed, *shared, environment=environment, pass_fds=shared)
            )
            theirs.close()
            self.close = stack.pop_all().close
        self.kill = self._child.kill
        self._output = ""

    def wait_started(self, timeout: float) -> Reply | None:
        """Return None once the worker is ready, or else what went wrong."""
        try:
            self._child.wait_started(timeout)
        except ChildFailed as error:
            return self._lost("a worker to start on the device", error)
        except Exception as error:
            happened = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            return Reply("crash", f"expected: a worker to start on the device\nhappened: {happened}")
        return None

    def run(self, id: str, limits: Limits, broken: frozenset[str], one_record: bool) -> Reply:
        self._commands.truncate(0)
        self._child.send(Worker.run, id, limits.poll, broken, one_record)
        start = last = time.monotonic()
        deadline = Deadline(limits)
        while not self._child.poll(_POLL_SECONDS):
            before, last = last, time.monotonic()
            if why := deadline.advance(last - before, sample(self._child.pid)):
                self._print_stacks()
                return Reply("hang", f"expected: the check to end\nhappened: {why}", last - start)
        try:
            reply: Reply = self._child.receive()
        except ChildCrashed as error:
            return self._lost("the check to end", error)._replace(seconds=time.monotonic() - start)
        return reply

    def output(self) -> str:
        """Return the end of what the worker has printed since the last call."""
        output, self._output = f"{self._output}\n{self._child.output()}".strip(), ""
        return output

    def commands(self) -> list[str]:
        """Return the kinds of command that the last check enqueued, apart from its set-up."""
        self._commands.seek(0)
        return sorted(set(self._commands.read().decode(errors="replace").splitlines()))

    def evidence(self) -> Evidence:
        """Return the last driver check's record, and the statuses of its events."""
        with contextlib.closing(Journal(self._record.fileno())) as journal:
            entries, complete = journal.read()
        told = b""
        self._survey.settimeout(_SURVEY_SECONDS)
        with contextlib.suppress(OSError):
            self._survey.send(b"?")
            while not told.endswith(SURVEY_END) and (more := self._survey.recv(4096)):
                told += more
        pairs = re.findall(rb"(\d+) (-?\d+)\n", told)
        statuses = {int(number): int(status) for number, status in pairs}
        return Evidence(entries, complete, statuses)

    def _lost(self, expected: str, error: ChildFailed) -> Reply:
        self._output = error.output
        outcome = "crash" if isinstance(error, ChildCrashed) else "hang"
        return Reply(outcome, f"expected: {expected}\nhappened: the worker {error}")

    def _print_stacks(self) -> None:
        self._output = self._child.output()
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._child.pid, STACK_SIGNAL)
        stacks: list[str] = []
        for _ in range(40):  # until the stacks have come, and stopped coming
            time.sleep(0.025)
            if more := self._child.output():
                stacks.append(more)
            elif stacks:
                break
        self._output = "\n".join([self._output, *stacks])
