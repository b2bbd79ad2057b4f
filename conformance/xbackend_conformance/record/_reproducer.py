"""What a plugin implements to turn records into programs, and the help that it gets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .steps import Block, Call, Callback, Entry, Host, Poll, Ref, Return, Round, Start, Term

_NOUNS = {"open": "session", "allocate": "buffer", "create_queue": "queue", "build": "program"}


class Case(NamedTuple):
    """A red check. All of its text may come from a driver."""

    id: str
    rule: str
    clause: str
    links: Sequence[str]
    device: str
    outcome: str
    message: str
    timeout: float
    entries: Sequence[Entry]
    """The record, as `Reproducer.native` returned it."""
    frequency: tuple[int, int] = (1, 1)
    """How many runs showed the fault, and how many there were."""
    attempts: int = 1
    """How often the program should repeat its steps."""


class Unwritable(Exception):
    """No program can show this fault. The text completes "There is no reproducer, because ..."."""


class Reproducer(ABC):
    suffix: str
    """Of the program's file, such as ".c"."""
    success = "ok"
    """What a call returns when it has no error."""

    @abstractmethod
    def native(self, entries: Sequence[Entry]) -> list[Entry]:
        """Return the record with each call of a session or a kernel replaced by the driver's own calls."""

    @abstractmethod
    def noun(self, call: Call, result: Ref | Host) -> str:
        """Return what to name a result of one of those calls, such as "queue"."""

    @abstractmethod
    def write(self, case: Case) -> str:
        """Return a program that ends with 0 only if the driver behaves. Raise `Unwritable` if none can."""

    # With these, a long program is replaced by a shorter one that has been seen to show the fault.

    def length(self, program: str) -> int:
        """Return the number of lines that are particular to the fault."""
        return program.count("\n")

    def shorter(self, entries: Sequence[Entry]) -> Iterator[list[Entry]]:
        """Yield parts of a native record that a sound driver passes."""
        return iter(())

    def run(
        self,
        program: str,
        outcome: str,
        platform: str,
        version: str,
        environment: Mapping[str, str | None],
        seconds: float,
    ) -> int | None:
        """Run a program on the driver of this version, and return the attempt that had the outcome.

        Return 0 if none had within `seconds`, and None if programs can't be run on this machine.
        """
        return None


def method_noun(call: Call, result: Ref | Host) -> str:
    return "host" if isinstance(result, Host) else _NOUNS.get(call.name, call.name)


def leaves(term: Term) -> Iterator[Term]:
    """Yield the terms that a list or an operation consists of."""
    waiting = [term]
    while waiting:
        if isinstance(parts := getattr(term := waiting.pop(), "operands", term), list):
            waiting += parts[::-1]
        else:
            yield term


def names(entries: Sequence[Entry], noun: Callable[[Call, Ref | Host], str]) -> dict[int, str]:
    """Return a name such as "queue_2" for each object, block of memory, thread and callback."""
    found: dict[int, str] = {}
    calls: dict[int, Call] = {}
    counts: Counter[str] = Counter()

    def name(number: int, kind: str) -> None:
        if number not in found:
            counts[kind] += 1
            found[number] = f"{kind}_{counts[kind]}"

    # One actor's objects get numbers in a row, whatever other threads did meanwhile.
    for _, step in sorted(entries, key=lambda entry: entry.actor):
        match step:
            case Call():
                calls[step.number] = step
                for callback in leaves(step.arguments):
                    if isinstance(callback, Callback):
                        name(callback.number, "callback")
            case Return() if step.number in calls:
                for result in leaves(step.result):
                    if isinstance(result, Ref | Host):
                        name(result[0], noun(calls[step.number], result))
            case Block(number, _, within):
                name(number, "host" if within is None else "pinned")
            case Start(thread):
                name(thread, "thread")
    return found


def last_rounds(entries: Sequence[Entry]) -> list[Entry]:
    """Return the record without the first round of each poll that had more."""
    first_rounds: dict[int, list[int]] = {}
    dropped: set[int] = set()
    for index, (actor, step) in enumerate(entries):
        if isinstance(step, Round):
            dropped.update(first_rounds.get(actor, ()))
            first_rounds[actor] = []
        elif isinstance(step, Poll):
            first_rounds.pop(actor, None)
        if actor in first_rounds:
            first_rounds[actor].append(index)
    return [entry for index, entry in enumerate(entries) if index not in dropped]
