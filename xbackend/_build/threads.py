"""The threads that read and build, arranged so that their callers can be interrupted anywhere.

A caller owns nothing. It publishes work in one atomic step, starts a build thread and waits, and that thread
claims the work. So Ctrl-C leaves nothing half done, and a signal handler never waits for the code that it
interrupted. There is no lock.

Signal handlers never run on a build thread, but finalizers do. One that needs work which its own thread is
holding up does that work again, and the first result counts.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import functools
import itertools
import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from .._base import duties
from .._base.errors import ClosedError
from .._base.lazy import SIGNAL_CHECK
from .._base.threads import await_end, start_thread

T = TypeVar("T")

_IDLE_SECONDS = 5.0

_awaited: dict[int, _Attempt[Any] | None] = {}
"""What each build thread is waiting for."""


def closed() -> ClosedError:
    return ClosedError("the context was closed before the build ended")


def on_build_thread() -> bool:
    return _thread.get_ident() in duties.by_thread


class BuildThreads:
    """One context's build threads.

    A thread waits a few seconds for more work, and the last to be used is the next. That matters, because a
    compiler may take longer to set itself up for each new thread than to build a kernel.
    """

    def __init__(self, duty: Callable[[], None]) -> None:
        """`duty` is a method that does, on the spot, whatever a build thread could be holding up."""
        self.closed = False
        self._duty = weakref.WeakMethod(duty)  # an idle thread must not keep the context alive
        self._jobs: deque[list[Callable[[], object]]] = deque()
        self._idle: list[SimpleQueue[None]] = []
        self._busy: list[int] = []
        self._started: set[weakref.ref[threading.Thread]] = set()
        self._waiters: set[SimpleQueue[None]] = set()

    def start(self, function: Callable[[], object]) -> bool:
        """Call `run` on another thread. Return False if there can be none, as when Python is exiting."""
        self._jobs.append(job := [function])
        with contextlib.suppress(IndexError):
            self._idle.pop().put(None)
            return True
        try:
            thread = start_thread("build", functools.partial(self._as_build_thread, self._work))
        except RuntimeError:
            with contextlib.suppress(ValueError):  # a thread that came free may have taken it
                self._jobs.remove(job)
                return False
            return True
        self._started.add(weakref.ref(thread, self._started.discard))
        return True

    def run(self, function: Callable[[], object]) -> None:
        """Call a function in this thread, which counts as a build thread meanwhile, unless closed."""
        self._as_build_thread(functools.partial(self._serve, [function]))

    def wait(self, condition: Callable[[], object], timeout: float = math.inf) -> None:
        """Wait until the condition is true. Whoever makes it so must call `notify`."""
        waiter: SimpleQueue[None] = SimpleQueue()
        deadline = time.monotonic() + timeout
        try:
            self._waiters.add(waiter)
            while not condition() and (left := deadline - time.monotonic()) > 0:
                with contextlib.suppress(Empty):
                    waiter.get(timeout=min(left, SIGNAL_CHECK))
        finally:
            self._waiters.discard(waiter)

    def notify(self) -> None:
        for waiter in self._waiters.copy():
            waiter.put(None)

    def close(self) -> None:
        """Start nothing more."""
        self.closed = True
        self._jobs.clear()
        for wake in self._idle.copy():
            wake.put(None)
        self.notify()

    def join(self) -> None:
        if on_build_thread():  # the others may need this thread; but none may be in a driver when Python ends
            atexit.register(self.join)
        else:
            self.wait(lambda: not self._busy)
            for reference in self._started.copy():
                if thread := reference():
                    await_end(thread)

    def _as_build_thread(self, function: Callable[[], None]) -> None:
        if on_build_thread():
            return function()
        me = _thread.get_ident()
        try:
            duties.by_thread[me] = self._do_duty
            return function()
        finally:
            duties.by_thread.pop(me, None)

    def _do_duty(self) -> None:
        if duty := self._duty():
            duty()

    def _work(self) -> None:
        wake: SimpleQueue[None] = SimpleQueue()
        while True:
            self._drain()
            self._idle.append(wake)
            try:
                wake.get(not self.closed, _IDLE_SECONDS)
            except Empty:
                break
        with contextlib.suppress(ValueError):
            self._idle.remove(wake)
        self._drain()  # a job may have come just as the time ran out

    def _drain(self) -> None:
        while self._jobs:
            try:
                job = self._jobs.popleft()
            except IndexError:
                return
            self._serve(job)

    def _serve(self, job: list[Callable[[], object]]) -> None:
        """Call the function in the list, and let go of it before `join` can return."""
        me = _thread.get_ident()
        self._busy.append(me)
        try:
            if not self.closed:
                job[0]()
        finally:
            job.clear()
            self._busy.remove(me)
            self.notify()


class _Attempt(Generic[T]):
    """One try at computing a value. Appending is atomic, so in each list the first item wins."""

    def __init__(self) -> None:
        self.claims: list[list[int]] = []
        self.outcomes: list[T | BaseException] = []
        self.callbacks: list[Callable[[T | BaseException], None]] = []

    def claim(self) -> bool:
        mine = [_thread.get_ident()]
        self.claims.append(mine)
        return self.claims[0] is mine

    def is_held_up_by(self, thread: int) -> bool:
        attempt: _Attempt[Any] | None = self
        for _ in range(len(_awaited) + 1):
            if attempt is None or attempt.outcomes or not attempt.claims:
                break
            if (owner := attempt.claims[0][0]) == thread:
                return True
            attempt = _awaited.get(owner)
        return False

    def call_back(self) -> None:
        while self.outcomes:
            try:
                callback = self.callbacks.pop()
            except IndexError:
                return
            callback(self.outcomes[0])


class Once(Generic[T]):
    """A value that a build thread computes when it is first wanted.

    An exception goes to those who are waiting, and the next to ask tries again.
    """

    def __init__(self, threads: BuildThreads, function: Callable[..., T]) -> None:
        self._threads = threads
        self._function: Callable[..., T] | None = function
        self._attempt: _Attempt[T] = _Attempt()

    @property
    def started(self) -> bool:
        return bool(self._attempt.claims)

    def known(self) -> T | None:
        """Return the value if it has been computed, without starting or waiting."""
        outcomes = self._attempt.outcomes
        return None if not outcomes or isinstance(outcomes[0], BaseException) else outcomes[0]

    def result(self) -> T:
        threads, attempt = self._threads, self._attempt
        if not attempt.outcomes:
            run = functools.partial(self._run, attempt)
            if not on_build_thread() and (attempt.claims or threads.start(run)):
                threads.wait(lambda: attempt.outcomes or threads.closed)
            else:
                threads.run(run)
                self._await_or_repeat(attempt)
            if not attempt.outcomes:
                raise closed()
        if isinstance(outcome := attempt.outcomes[0], BaseException):
            raise outcome
        return outcome

    def run(self, *arguments: object) -> None:
        """Compute the value on this build thread, unless another has begun to."""
        self._run(self._attempt, *arguments)

    def when_done(self, callback: Callable[[T | BaseException], None]) -> None:
        """Have the outcome passed to a callback, on a build thread. This does not start the work."""
        attempt = self._attempt
        attempt.callbacks.append(callback)
        attempt.call_back()

    def _run(self, attempt: _Attempt[T], *arguments: object) -> None:
        if attempt.claim():
            self._compute(attempt, *arguments)

    def _compute(self, attempt: _Attempt[T], *arguments: object) -> None:
        if (function := self._function) is None:
            return
        try:
            attempt.outcomes.append(function(*arguments))
        except BaseException as error:
            if not attempt.outcomes:
                self._attempt = _Attempt()
            attempt.outcomes.append(error)
        if not isinstance(attempt.outcomes[0], BaseException):
            self._attempt, self._function = attempt, None
        self._threads.notify()
        attempt.call_back()

    def _await_or_repeat(self, attempt: _Attempt[T]) -> None:
        threads, me = self._threads, _thread.get_ident()
        outer, _awaited[me] = _awaited.get(me), attempt
        try:
            threads.wait(lambda: attempt.outcomes or threads.closed or attempt.is_held_up_by(me))
        finally:
            _awaited[me] = outer
            if outer is None:
                _awaited.pop(me, None)
        if not attempt.outcomes:
            threads.run(functools.partial(self._compute, attempt))


class Backlog:
    """Work that nobody is waiting for, done in order by a few threads. `Once.result` overtakes it."""

    def __init__(self, threads: BuildThreads, count: int) -> None:
        self._threads = threads
        self._queue: deque[Once[Any]] = deque()
        self._places = [None] * count

    def add(self, work: Once[Any]) -> None:
        self._queue.append(work)
        if self._places and not self._threads.start(self._serve):
            self._threads.run(self._serve)
        self._threads.notify()

    def has(self, count: int) -> bool:
        """Return whether at least this many have yet to start."""
        waiting = (work for work in self._queue.copy() if not work.started)
        return len(list(itertools.islice(waiting, count))) == count

    def take(self) -> Once[Any] | None:
        with contextlib.suppress(IndexError):
            while not self._threads.closed:
                if not (work := self._queue.popleft()).started:
                    return work
        return None

    def clear(self) -> None:
        self._queue.clear()

    def _serve(self) -> None:
        while self._queue and not self._threads.closed:  # more may have come while this thread had the place
            try:
                self._places.pop()
            except IndexError:
                return
            try:
                while work := self.take():
                    work.run()
            finally:
                self._places.append(None)
