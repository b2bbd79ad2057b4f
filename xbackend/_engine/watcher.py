"""The thread that notices when commands end, while no one else is looking.

It polls. A native wait covers one event, can't be interrupted, spins a core on some drivers, and aborts
the process if it is still waiting at exit. Native callbacks are missing or faulty on most drivers.
"""

from __future__ import annotations

import _thread
import queue
import threading
from collections.abc import Callable
from time import monotonic, sleep

from .._base.threads import await_end, report
from .._base.tokens import Notice


class Watcher:
    since = 0.0
    """When it was last hurried, or last had news."""
    relieved = False
    """A thread that enqueues in a loop has done the polling since the last tick."""
    dozing = True
    parked = True
    _running = True
    _alive = False

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Callable[[], object] | Notice | None] = queue.SimpleQueue()
        self.post: Callable[[Callable[[], object] | Notice], object] = self._inbox.put
        """Run a job, or a notice's subject, on this thread. It is safe at any moment."""
        self._thread: threading.Thread | None = None

    def start(self, tick: Callable[[], float | None]) -> None:
        """`tick` returns how long to sleep; None is until woken."""
        thread = threading.Thread(target=self._run, args=(tick,), name="xbackend-watcher", daemon=True)
        start, self._thread = thread.start, thread
        self._alive = True
        _thread.start_new_thread(start, ())  # `start` waits, in a way that Ctrl-C can leave locked

    @property
    def is_current(self) -> bool:
        return self._thread is not None and self._thread.ident == threading.get_ident()

    def wake(self) -> None:
        """A lane has become busy."""
        if self.parked:
            self.parked = False
            self._inbox.put(None)

    def hurry(self) -> None:
        """Something now depends on learning of a command's end."""
        self.since = monotonic()
        if self.dozing:
            self.dozing = False
            self._inbox.put(None)

    def stop(self) -> None:
        self._running = False
        self._inbox.put(None)
        if self._thread is not None and not self.is_current:
            while self._alive:
                sleep(100e-6)
            await_end(self._thread)

    def _run(self, tick: Callable[[], float | None]) -> None:
        pause: float | None = None
        while self._running:
            try:
                self._run_jobs(pause)
                pause = tick()
            except BaseException:
                report("xbackend's watcher thread")
                pause = 0.1
        self._alive = False

    def _run_jobs(self, pause: float | None) -> None:
        try:
            job = self._inbox.get(timeout=pause)
            while True:
                if job is not None:
                    (job.subject if isinstance(job, Notice) else job)()
                job = self._inbox.get_nowait()
        except queue.Empty:
            pass
