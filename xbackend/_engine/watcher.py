"""The thread that notices when commands end, while no one else is looking.

It polls. A native wait covers one event, can't be interrupted, spins a core on some drivers, and aborts
the process if it is still waiting at exit. Native callbacks are missing or faulty on most drivers.
"""

from __future__ import annotations

import functools
import queue
import threading
from collections.abc import Callable
from time import monotonic, sleep

from .._base.threads import await_end, report, start_thread
from .._base.tokens import Notice


class Watcher:
    since = 0.0
    """When it was last hurried, or last had news."""
    is_relieved = False
    """A thread that enqueues in a loop has done the polling since the last tick."""
    is_dozing = True
    is_parked = True
    _is_wanted = True
    _has_stopped = False

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Callable[[], object] | Notice | None] = queue.SimpleQueue()
        self.post: Callable[[Callable[[], object] | Notice | None], object] = self._inbox.put
        """Run a job, or a notice's subject, on this thread. None only wakes it. It is safe at any moment."""
        self._thread: threading.Thread | None = None

    def start(self, tick: Callable[[], float | None]) -> None:
        """`tick` returns how long to sleep, or None to sleep until woken."""
        self._thread = start_thread("watcher", functools.partial(self._run, tick))

    @property
    def is_current(self) -> bool:
        return self._thread is not None and self._thread.ident == threading.get_ident()

    def wake(self) -> None:
        """A stream has become busy."""
        if self.is_parked:
            self.is_parked = False
            self._inbox.put(None)

    def hurry(self) -> None:
        """Something now depends on learning of a command's end."""
        self.since = monotonic()
        if self.is_dozing:
            self.is_dozing = False
            self._inbox.put(None)

    def stop(self) -> None:
        self._is_wanted = False
        self._inbox.put(None)
        if self._thread is not None and not self.is_current:
            while not self._has_stopped:
                sleep(100e-6)
            await_end(self._thread)

    def _run(self, tick: Callable[[], float | None]) -> None:
        pause: float | None = None
        while self._is_wanted:
            try:
                self._run_jobs(pause)
                pause = tick()
            except BaseException:
                report("xbackend's watcher thread")
                pause = 0.1
        self._has_stopped = True

    def _run_jobs(self, pause: float | None) -> None:
        try:
            job = self._inbox.get(timeout=pause)
            while True:
                if job is not None:
                    (job.subject if isinstance(job, Notice) else job)()
                job = self._inbox.get_nowait()
        except queue.Empty:
            pass
