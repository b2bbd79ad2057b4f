"""A bounded pool of daemon threads.

`concurrent.futures` won't do: it refuses work as soon as exit begins, which is when contexts drain.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

_IDLE_SECONDS = 5.0


def report(what: str) -> None:
    """Log the exception being handled. It goes to stderr unless logging is configured."""
    import logging

    logging.getLogger("xbackend").exception("%s raised an exception", what)


class Threads:
    """Runs jobs in the order submitted. Threads start when needed, and stop when idle."""

    def __init__(self, name: str, limit: int) -> None:
        self._name, self.limit = name, limit
        self._jobs: deque[Callable[[], object]] = deque()
        self._changed = threading.Condition()
        self._threads: set[threading.Thread] = set()
        self._idle = self._finished = 0
        self._stopping = False

    def submit(self, job: Callable[[], object]) -> None:
        with self._changed:
            self._jobs.append(job)
            if self._idle:
                self._changed.notify()
            if len(self._jobs) > self._idle and len(self._threads) < self.limit:
                thread = threading.Thread(target=self._serve, name=f"xbackend-{self._name}", daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # during exit; `run_orphans` takes the job
                    return
                self._threads.add(thread)

    def run_orphans(self) -> None:
        """Run, in this thread, the jobs that no thread could be started for."""
        for _ in range(len(self._jobs)):
            with self._changed:
                if self._threads or not self._jobs:
                    return
                job = self._jobs.popleft()
            self._run(job)

    def stop(self, patience: float | None = None) -> None:
        """Wait for the jobs submitted so far. Give up if one takes longer than `patience` seconds."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
            threads = self._threads - {threading.current_thread()}
            goal = self._finished + len(self._jobs) + len(threads)
        for thread in threads:
            seen = -1
            while thread.is_alive() and (patience is None or seen < self._finished <= goal):
                seen = self._finished
                thread.join(patience)
        self.run_orphans()

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._jobs and not self._stopping:
                    self._idle += 1
                    self._changed.wait(_IDLE_SECONDS)
                    self._idle -= 1
                if not self._jobs:
                    self._threads.remove(threading.current_thread())
                    return
                job = self._jobs.popleft()
            self._run(job)
            del job

    def _run(self, job: Callable[[], object]) -> None:
        try:
            job()
        except BaseException:
            report(f"a job of the {self._name} thread")
        self._finished += 1
