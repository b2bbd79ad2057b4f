"""Tracks which actor writes to the record: the check's body, a thread that it started, or a callback."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator

from ._journal import Journal
from .steps import MAIN, UNKNOWN, End, Entry, Step, Term

numbers = itertools.count(1)
journal = Journal()


class Actor:
    def __init__(self, number: int) -> None:
        self.number = number
        self.path: list[Term] = []
        """The claims that Python has just branched on, each in the form that was true."""
        self.last_call = 0
        self.may_fail = False
        self.held_back: list[Step] | None = None
        """The steps of the current round of polling, which are written only if it is the last."""

    def write(self, step: Step) -> None:
        if self.held_back is None:
            journal.append(Entry(self.number, step))
        else:
            self.held_back.append(step)

    def act(self, step: Step) -> None:
        """Write a step that has an effect. It ends the condition that the check was evaluating."""
        self.path = []
        self.write(step)


class _Current(threading.local):
    def __init__(self) -> None:
        self.actor = Actor(UNKNOWN)


current = _Current()


def use(shared: Journal) -> None:
    global journal
    journal = shared


def become_main() -> None:
    journal.clear()
    current.actor = Actor(MAIN)


@contextlib.contextmanager
def acting(actor: Actor) -> Iterator[None]:
    """Make this the thread's actor for a block. A driver may call back inside another actor's call."""
    outer, current.actor = current.actor, actor
    try:
        yield
    finally:
        actor.write(End())
        current.actor = outer
