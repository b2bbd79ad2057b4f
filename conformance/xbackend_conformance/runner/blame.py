"""Finds out whether a check that turned red in a used worker is red by itself."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from .._check import Check
from .crew import Attempt, Crew

_TRIES_ALONE = 2
_NEAR = 8
_SEARCH_SECONDS = 40.0
"""For each device, since a search can take as long as all the checks before it."""


class Finding(NamedTuple):
    attempt: Attempt
    needs: tuple[Check, ...] = ()
    """The checks that must run before it, in the same process."""
    note: str = ""


class Inquiry:
    def __init__(self, crew: Crew) -> None:
        self._crew, self._seconds_left = crew, _SEARCH_SECONDS

    def examine(self, check: Check, first: Attempt) -> Finding:
        if not first.after:
            return Finding(first)
        for _ in range(_TRIES_ALONE):  # so that a race is seldom taken for another check's doing
            if (alone := self._replay(check, ())).red:
                return Finding(alone)
        start = time.monotonic()
        try:
            return self._search(check, first, start + self._seconds_left)
        finally:
            self._seconds_left -= time.monotonic() - start
            self._crew.dismiss()

    def _search(self, check: Check, first: Attempt, deadline: float) -> Finding:
        before = first.after
        suspects = [*((other,) for other in reversed(before[-_NEAR:])), before[-_NEAR:], before]
        for number, needs in enumerate(dict.fromkeys(suspects)):
            if number and time.monotonic() > deadline:
                note = f"It passes alone, and was red after {_list(before)}; no time was left to say more."
                return Finding(first, before, note)
            if (again := self._replay(check, needs)).red:
                note = f"It passes alone, and is red after {_list(needs)} in one process: the cause is there."
                return Finding(again, needs, note)
        note = f"It passed when tried again, alone and after {_list(before)}, so this is a race."
        return Finding(first, note=note)

    def _replay(self, check: Check, needs: Sequence[Check]) -> Attempt:
        self._crew.dismiss()
        for number, other in enumerate(needs):
            if self._crew.attempt(other, one_record=number > 0).red:
                return Attempt("inconclusive", "")
        return self._crew.attempt(check, one_record=bool(needs))


def _list(checks: Sequence[Check]) -> str:
    return (
        checks[0].id
        if len(checks) == 1
        else f"the {len(checks)} checks from {checks[0].id} to {checks[-1].id}"
    )
