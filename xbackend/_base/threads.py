"""A bounded pool of daemon threads, which a signal handler or a finalizer may use at any moment.

`concurrent.futures` won't do: it refuses work as soon as exit begins, which is when contexts drain. Nor
will `threading`'s conditions, `start` or `join` in a user's thread: Ctrl-C can leave their locks held.
"""

from __future__ import annotations

import _thread
import contextlib
import queue
import threading
import time
from collections.abc import Callable

_IDLE_SECONDS = 5.0
_LAST_STEPS = 2.0  # seconds

_running_callbacks: set[Threads] = set()


def report(what: str) -> None:
    """Log the exception being handled. It goes to stderr unless logging is configured."""
    import logging

    logging.getLogger("xbackend").exception("%s raised an exception", what)


def pause_after(elapsed: float) -> float:
    """How long to sleep between polls, so that polling adds 2% to a wait at most."""
    return min(max(elapsed / 50, 30e-6), 4e-3)


def start_thread(name: str, job: Callable[[], object]) -> threading.Thread:
    """Run a job on a new daemon thread, and return at once. Raise RuntimeError if no thread can be started.

    `Thread.start` waits in a way that Ctrl-C can leave locked, so a short-lived thread calls it.
    """
    thread = threading.Thread(target=job, name=f"xbackend-{name}", daemon=True)

    def start() -> None:
        try:
            thread.start()
        except RuntimeError:  # this was the last thread to be had
            job()

    _thread.start_new_thread(start, ())
    return thread


def await_end(thread: threading.Thread) -> None:
    """`join`, for a thread that has done its work.

    It needs a lock of `threading`'s to end, which the code that the caller has interrupted may hold.
    """
    began = time.monotonic()
    while thread.ident != threading.get_ident() and _is_listed(thread):
        if (elapsed := time.monotonic() - began) > _LAST_STEPS:
            return
        time.sleep(pause_after(elapsed))


def _is_listed(thread: threading.Thread) -> bool:
    """In `threading.enumerate()`, which takes that lock."""
    return vars(threading)["_active"].get(thread.ident) is thread


def await_callbacks() -> None:
    """At exit: wait for the user's functions that have been submitted, however long they take."""
    for threads in list(_running_callbacks):
        threads.wait(None)


def forget_callbacks() -> None:
    """After a fork, whose child has none of the threads."""
    _running_callbacks.clear()


class Threads:
    """Runs jobs in the order submitted. Threads start when needed, and stop when idle."""

    def __init__(self, name: str, limit: int, *, runs_callbacks: bool = False) -> None:
        """With `runs_callbacks`, exit waits for its jobs."""
        self._name, self.limit, self._runs_callbacks = name, limit, runs_callbacks
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._serving: set[threading.Thread] = set()
        self._living: set[threading.Thread] = set()
        """Those, and any that stand aside."""
        self._started: list[threading.Thread] = []
        self._starters: set[int] = set()
        self._idle = self._finished = 0
        self._starting = self._stopping = False

    @property
    def backlog(self) -> int:
        return self._jobs.qsize()

    @property
    def is_current(self) -> bool:
        """Whether the caller is one of these threads, or is starting one."""
        return threading.get_ident() in self._starters or self._caller() is not None

    def submit(self, job: Callable[[], object]) -> None:
        """It never blocks. If it is interrupted, the job may wait until the next call."""
        self._jobs.put(job)
        if self._runs_callbacks:
            _running_callbacks.add(self)
        self._grow()

    def stand_aside(self) -> None:
        """A finalizer on one of these threads is about to wait, perhaps for a job. Another takes over."""
        caller = self._caller()
        if caller in self._serving or threading.get_ident() in self._starters:
            self._serving.difference_update([caller])
            self._starting = False
            self._grow()

    def run_orphans(self) -> None:
        """Run, in this thread, the jobs that no thread can be started for, as during exit."""
        if self._grow():
            return
        with contextlib.suppress(queue.Empty):
            for _ in range(self.backlog):
                self._run(self._jobs.get_nowait())

    def wait(self, patience: float | None) -> bool:
        """With one thread: wait for the jobs so far. Return False if one takes over `patience` seconds."""
        if self.is_current or not (self.backlog or self._living or self._starting):
            return True
        reached: list[None] = []
        self.submit(lambda: reached.append(None))
        seen, began = -1, 0.0
        while not reached:
            if seen < self._finished:
                seen, began = self._finished, time.monotonic()
            elapsed = time.monotonic() - began
            if patience is not None and elapsed > patience:
                return False
            self.run_orphans()
            time.sleep(pause_after(elapsed))
        return True

    def stop(self, patience: float | None = None) -> None:
        """Wait for the jobs submitted so far. Give up if one takes longer than `patience` seconds."""
        self._stopping = True
        goal, seen = self._finished + self.backlog + self.limit, -1
        me, began = self._caller(), 0.0
        while self._starting or self._living - {me} or (self.backlog and me not in self._serving):
            if seen < self._finished <= goal:
                seen, began = self._finished, time.monotonic()
            elapsed = time.monotonic() - began
            if patience is not None and elapsed > patience:
                return
            if self._idle and not self.backlog:
                self._jobs.put(None)
            self.run_orphans()
            time.sleep(pause_after(elapsed))
        for thread in self._started:
            await_end(thread)

    def _caller(self) -> threading.Thread | None:
        me = threading.get_ident()
        return next((each for each in self._living.copy() if each.ident == me), None)

    def _grow(self) -> bool:
        """False if there is no thread, and none can be started."""
        if self.backlog > self._idle and len(self._serving) < self.limit and not self._starting:
            try:
                self._starting = True
                _thread.start_new_thread(self._start_one, ())
            except RuntimeError:
                self._starting = False
                return bool(self._serving)
        return True

    def _start_one(self) -> None:
        self._starters.add(threading.get_ident())
        try:
            self._start_if_needed()
        finally:
            self._starters.discard(threading.get_ident())

    def _start_if_needed(self) -> None:
        if len(self._serving) >= self.limit:  # another has started since the caller looked
            self._starting = False
            self._grow()
            return
        thread = threading.Thread(target=self._serve, name=f"xbackend-{self._name}", daemon=True)
        self._started = [
            *(each for each in self._started if each in self._living or _is_listed(each)),
            thread,
        ]
        self._living.add(thread)
        self._serving.add(thread)
        try:
            thread.start()
        except RuntimeError:
            self._serving.discard(thread)
            self._living.discard(thread)
            self._starting = False

    def _serve(self) -> None:
        self._starting = False
        while threading.current_thread() in self._serving:
            self._idle += 1
            try:
                job = self._jobs.get(not self._stopping, _IDLE_SECONDS)
            except queue.Empty:
                break
            finally:
                self._idle -= 1
            self._grow()
            self._run(job)
            del job
        self._serving.discard(threading.current_thread())
        self._grow()  # for a job that came while this thread still counted
        _running_callbacks.discard(self)
        if self._runs_callbacks and (self.backlog or self._starting or self._serving):
            _running_callbacks.add(self)
        self._living.discard(threading.current_thread())

    def _run(self, job: Callable[[], object] | None) -> None:
        if job is None:
            return
        try:
            job()
        except BaseException:
            report(f"a job of the {self._name} thread")
        self._finished += 1
