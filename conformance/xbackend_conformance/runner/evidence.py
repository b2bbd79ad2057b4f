"""Turns the record of a red driver check into its last calls and its reproducer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..checks.driver._queue import spell
from ..record import Case, Reproducer, Unwritable
from ..record._reproducer import last_rounds
from ..record._trail import Trail
from ..record.steps import Entry
from ..report.report import Result

LAST_CALLS = 16
_MAX_CALLS = 2000
_MAX_PROGRAM = 1 << 20


class Evidence(NamedTuple):
    entries: list[Entry]
    complete: bool
    statuses: Mapping[int, int]
    """Those of the latest events after the verdict, by their numbers in the record."""


def attach(
    result: Result, evidence: Evidence, reproducer: Reproducer | None, device: str, timeout: float
) -> None:
    entries = last_rounds(evidence.entries)
    try:
        if reproducer is None:
            raise Unwritable("this backend's plugin writes none")
        entries = reproducer.native(entries)
        if not evidence.complete:
            raise Unwritable("the record of the check is incomplete")
        about = result.id, result.rule, result.clause, result.links, device, result.outcome, result.message
        if len(program := reproducer.write(Case(*about, timeout, entries))) > _MAX_PROGRAM:
            raise Unwritable(f"it would be longer than {_MAX_PROGRAM >> 20} MiB")
        result.reproducer, result.reproducer_suffix = program, reproducer.suffix
    except Unwritable as why:
        result.no_reproducer = str(why)
    except Exception as error:  # the verdict must not be lost to a mistake in a plugin
        result.no_reproducer = f"the plugin failed to write it: {type(error).__name__}: {error}"
        entries, reproducer = last_rounds(evidence.entries), None
    trail = Trail(entries, reproducer)
    statuses = trail.statuses({number: spell(status) for number, status in evidence.statuses.items()})
    result.calls = trail.lines(LAST_CALLS) + statuses
    if result.no_reproducer:
        about_it = (f"{label}: {text}" for label, text in result.details().items() if label != "calls")
        lines = [
            f"{result.id}: {result.outcome} on {device}",
            *about_it,
            "",
            *trail.lines(_MAX_CALLS),
            *statuses,
        ]
        result.reproducer, result.reproducer_suffix = "\n".join(lines) + "\n", ".txt"
