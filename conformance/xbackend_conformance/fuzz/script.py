"""A record that is written before it is run: `replay` makes its calls, and a reproducer prints them."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable
from typing import TypeVar

from ..record import leaves
from ..record.steps import MAIN, SET_UP, Await, Block, Call, Entry, Expect, Host, Ref, Return, Step, Term

T = TypeVar("T")


class Script:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.clean_up: list[Entry] = []
        """Releases what the program leaves. It is no part of a reproducer."""
        self.step_starts: list[int] = []
        """For each step of the program, the index of its first entry."""
        self.actor = MAIN
        self.in_parallel = False
        self._numbers = itertools.count(1)
        self._set_up: dict[str, object] = {}
        self._makers: dict[int, tuple[int, int]] = {}
        """The thread and the call that made each object, while threads run."""

    def number(self) -> int:
        return next(self._numbers)

    def ref(self) -> Ref:
        return Ref(self.number())

    def add(self, step: Step) -> None:
        self.entries.append(Entry(self.actor, step))

    def call(self, name: str, *arguments: Term, result: Term = None, transient: bool = False) -> int:
        """Add a call and its return, and give their number."""
        number = self.number()
        if self.in_parallel:
            self.needs(list(arguments))
            for made in leaves(result):
                if isinstance(made, Ref | Host) and self.actor != SET_UP:
                    self._makers[made[0]] = self.actor, number
        self.add(Call(number, name, list(arguments), transient=transient))
        self.add(Return(number, result))
        return number

    def make(self, name: str, *arguments: Term) -> Ref:
        """Add a call that returns an object."""
        self.call(name, *arguments, result=(made := self.ref()))
        return made

    def needs(self, term: Term) -> None:
        """Wait until other threads have made the objects in a term."""
        for used in leaves(term):
            if isinstance(used, Ref | Host):
                thread, call = self._makers.get(used[0], (self.actor, 0))
                if thread != self.actor:
                    self.add(Await(call))

    def end_parallel(self) -> None:
        self.in_parallel = False
        self._makers.clear()

    def block(self, nbytes: int, within: Host | None = None) -> Host:
        self.add(Block(number := self.number(), nbytes, within))
        return Host(number, 0, nbytes)

    def expect(self, claim: Term, expected: str) -> None:
        self.add(Expect(claim, expected, True))

    def once(self, name: str, make: Callable[[], T]) -> T:
        """Add set-up calls, unless they are there. They have the same numbers in every script."""
        if name not in self._set_up:
            outer = self.actor, self._numbers
            self.actor, self._numbers = SET_UP, itertools.count(zlib.crc32(name.encode()) + 1 << 32)
            self._set_up[name] = make()
            self.actor, self._numbers = outer
        return self._set_up[name]  # type: ignore[return-value]
