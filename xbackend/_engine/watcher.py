"""The thread that notices when commands end, while no one else is looking.

It polls. A native wait covers one event, can't be interrupted, spins a core on some drivers, and aborts
the process if it is still waiting at exit. Native callbacks are missing or faulty on most drivers.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

from .._base.threads import report

if TYPE_CHECKING:
    from .scheduler import Scheduler

_SHORTEST, _LONGEST = 30e-6, 4e-3
_RELIEVED = 20e-3
_LEND_AFTER = 300e-6


def pause_after(elapsed: float) -> float:
    """How long to sleep between polls, so that polling adds 2% to a wait at most."""
    return min(max(elapsed / 50, _SHORTEST), _LONGEST)


class Watcher:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._inbox: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._since = 0.0
        self.relieved = False
        """A thread that launches in a loop has done the polling since the last tick."""
        self._dozing = self._parked = self._running = True
        self._thread = threading.Thread(target=self._run, name="xbackend-watcher", daemon=True)
        self._thread.start()

    def post(self, job: Callable[[], object]) -> None:
        """Run a job on this thread. It takes no lock, so a finalizer may call it."""
        if self._running:
            self._inbox.put(job)

    def wake(self) -> None:
        """A lane has become busy."""
        if self._parked:
            self._parked = False
            self._inbox.put(None)

    def hurry(self) -> None:
        """Something now depends on learning of a command's end."""
        self._since = monotonic()
        if self._dozing:
            self._dozing = False
            self._inbox.put(None)

    def stop(self) -> None:
        self._running = False
        self._inbox.put(None)
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        pause: float | None = None
        while self._running:
            try:
                self._run_jobs(pause)
                pause = self._tick()
            except Exception:
                report("xbackend's watcher thread")
                pause = 1.0

    def _run_jobs(self, pause: float | None) -> None:
        try:
            job = self._inbox.get(timeout=pause)
            while True:
                if job is not None:
                    job()
                job = self._inbox.get_nowait()
        except queue.Empty:
            pass

    def _tick(self) -> float | None:
        """Retire what has ended, and return how long to sleep."""
        scheduler = self._scheduler
        with scheduler.lock:
            wanted = len(scheduler.wanted)
            scheduler.poll()
            now = monotonic()
            scheduler.forget_idle_lanes(now)
            if len(scheduler.wanted) != wanted:
                self._since = now
            pause, self.relieved = _RELIEVED if self.relieved else _LONGEST, False
            if scheduler.wanted:
                pause = pause_after(now - self._since)
            if scheduler.wanted and now - self._since > _LEND_AFTER:
                for lane in scheduler.busy:
                    scheduler.lend(lane)
            # An out-of-order lane is searched from end to end, which must not fill a core.
            pause = max(pause, 5e-6 * sum(len(lane.pending) for lane in scheduler.busy if not lane.in_order))
            self._dozing = pause > 4 * _SHORTEST
            self._parked = not scheduler.busy
            return None if self._parked else pause
