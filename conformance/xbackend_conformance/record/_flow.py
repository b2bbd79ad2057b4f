"""Records how a check waits, and its threads and callbacks."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from . import _actors, _objects
from ._actors import Actor, acting, current, numbers
from ._claims import Claim, Observed, ObservedInt, as_claim, conjunction, look, negate
from .steps import UNKNOWN, Callback, EndLoop, Enter, Join, Loop, Meet, Pause, Poll, Reading, Round, Start

T = TypeVar("T")

_order = itertools.count(1)


def begin() -> None:
    """Start a new record. If an older object is used again, the calls that made it are copied in."""
    _objects.new_record()
    _actors.become_main()


def pause(seconds: float) -> None:
    current.actor.act(Pause(seconds))
    time.sleep(seconds)


def clock() -> int:
    """Return the host's time in nanoseconds, as a number that claims can refer to."""
    return ObservedInt(time.perf_counter_ns(), look(Reading("clock")))


def growth(work: Callable[[], object], rounds: int, measured: int) -> int:
    """Record one round of work as a loop. Return `measured`, the bytes by which each round grows memory."""
    current.actor.act(Loop(rounds))
    work()
    current.actor.act(EndLoop())
    return ObservedInt(measured, Reading("growth"))


def poll(condition: Callable[[], object], rounds: Iterator[object], seconds: float) -> Claim:
    """Test a condition, and again after each of `rounds`, which take about `seconds` in all."""
    actor = current.actor
    outer = actor.held_back
    actor.act(Round())
    claim = as_claim(condition())
    try:
        while not claim.holds and next(rounds, None) is not None:
            actor.held_back = []
            actor.act(Round())
            claim = as_claim(condition())
    finally:
        last, actor.held_back = actor.held_back, outer
        if last is not None and last is not outer:
            for step in last:
                actor.write(step)
    if not actor.path:
        until = claim.term
    elif claim.holds:  # this is enough to end the wait, but another driver may end it in another way
        until, claim = conjunction([*actor.path, claim.term]), Claim(None, True)
    else:
        until, claim = None, Claim(negate(conjunction([*actor.path, negate(claim.term)])), False)
    actor.act(Poll(until, seconds))
    return claim


class Task(Generic[T]):
    """A call in a new thread."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._future: Future[T] = Future()
        self._actor = Actor(next(numbers))
        current.actor.act(Start(self._actor.number))
        # Checks wait for the threads that `threading` lists, and `start_thread` lists its thread too late.
        threading.Thread(target=self._run, args=[call], daemon=True).start()

    def done(self) -> Claim:
        return Claim(look(Reading("done", self._actor.number)), self._future.done())

    def result(self) -> T:
        current.actor.act(Join(self._actor.number))
        result = self._future.result()
        current.actor.last_call = self._actor.last_call
        return result

    def raise_error(self) -> None:
        """If the call has ended with an error, raise that."""
        if self._future.done():
            self._future.result()

    def _run(self, call: Callable[[], T]) -> None:
        try:
            with acting(self._actor):
                result = call()
        except BaseException as error:
            self._future.set_exception(error)
        else:
            self._future.set_result(result)


class Barrier:
    """A point at which threads wait for each other, to go on at the same moment."""

    def __init__(self, count: int) -> None:
        self._barrier, self._step = threading.Barrier(count), Meet(next(numbers), count)

    def wait(self) -> None:
        current.actor.act(self._step)
        self._barrier.wait()


class Listener:
    """A callback for a driver, which runs `then` and notes each call."""

    def __init__(self, then: Callable[[], object]) -> None:
        self.term, self._then = Callback(next(numbers)), then
        self.statuses: list[int] = []
        self.subjects: list[Observed] = []
        """The event, program or other object of each call. It is appended before `then` runs."""
        self.results: list[Any] = []
        self.errors: list[BaseException] = []
        self.order = 0
        """The position of this callback's first call among those of all callbacks."""

    @property
    def count(self) -> int:
        return ObservedInt(len(self.statuses), look(Reading("count", self.term.number)))

    @property
    def subject(self) -> Observed:
        return self.subjects[0]

    def __call__(self, subject: object = None, status: int | None = None) -> None:
        number, first = self.term.number, not self.subjects
        self.subjects.append(Observed(subject, Reading("subject", number)))
        if first:
            self.order = ObservedInt(next(_order), Reading("order", number))
        with acting(actor := Actor(number if first else UNKNOWN)):
            actor.write(Enter(number, status))
            try:
                self.results.append(self._then())
            except BaseException as error:
                self.errors.append(error)
        self.statuses.append(ObservedInt(status or 0, Reading("status", number)) if first else status or 0)
