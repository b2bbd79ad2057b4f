"""What changed between two reports."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from xbackend import ArgumentError

from .report import RED, DeviceRecord, Report, Result, Run


class Change(NamedTuple):
    id: str
    old: Result | None
    new: Result | None

    @property
    def kind(self) -> str:
        if self.old is None or self.new is None:
            return "added" if self.new else "not run"
        undecided = self.old.outcome == "inconclusive"  # the fault may have been there all along
        if self.old.outcome == "pass" or (
            self.new.outcome in RED and self.old.outcome not in RED and not undecided
        ):
            return "regression"
        return "fixed" if self.old.outcome in RED and self.new.outcome == "pass" else "changed"


class Comparison(NamedTuple):
    old: Run
    new: Run

    def changes(self) -> list[Change]:
        old, new = ({result.id: result for result in run.results} for run in (self.old, self.new))
        pairs = [Change(id, old.get(id), new.get(id)) for id in {**old, **new}]
        return [
            pair for pair in pairs if not (pair.old and pair.new and pair.old.outcome == pair.new.outcome)
        ]


# From the closest likeness to the loosest. A driver's update can rename its device, or its platform.
_LIKENESS: list[Callable[[DeviceRecord], object]] = [
    lambda d: d,
    lambda d: (d.backend, d.platform, d.name, d.selector, d.variables),
    lambda d: (d.backend, d.platform, d.name, d.selector, d.driver_version),
    lambda d: (d.backend, d.platform, d.name),
    lambda d: (d.backend, d.platform),
    lambda d: d.selector,
]


def pair_runs(old: Report, new: Report) -> tuple[list[Comparison], list[Run], list[Run]]:
    """The runs on like devices, then those that only `old` has and those that only `new` has."""
    olds, news, pairs = list(old.runs), list(new.runs), []
    if len(olds) == len(news) == 1:
        pairs.append(Comparison(olds.pop(), news.pop()))
    for key in _LIKENESS:
        for run in list(news):
            if twin := next((other for other in olds if key(other.device) == key(run.device)), None):
                pairs.append(Comparison(twin, run))
                olds.remove(twin)
                news.remove(run)
    if not any({r.id for r in pair.old.results} & {r.id for r in pair.new.results} for pair in pairs):
        raise ArgumentError(
            "the two reports have no device with a check in common, so nothing can be compared"
        )
    return pairs, olds, news
