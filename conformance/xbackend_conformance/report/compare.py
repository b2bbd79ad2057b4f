"""What changed between two reports."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from xbackend import ArgumentError

from .report import FUZZ_PREFIX, DeviceRecord, Report, Result, Run

_SLOWDOWN = 3
_LEAST_SLOWDOWN_SECONDS = 250e-6


class Change(NamedTuple):
    id: str
    kind: str
    description: str
    new: Result | None


class Comparison(NamedTuple):
    old: Run
    new: Run

    def changes(self) -> list[Change]:
        olds, news = ({result.id: result for result in run.results} for run in (self.old, self.new))
        changes = []
        for id in {**olds, **news}:
            old, new = olds.get(id), news.get(id)
            if not (old and new and old.outcome == new.outcome):
                description = " -> ".join(_outcome(result) for result in (old, new))
                changes.append(Change(id, _kind(old, new), description, new))
            elif slower := list(_slowdowns(old, new)):
                changes.append(Change(id, "slowdown", "; ".join(slower), new))
        return changes


def _outcome(result: Result | None) -> str:
    return "-" if result is None else result.outcome + " (flaky)" * result.flaky


def _kind(old: Result | None, new: Result | None) -> str:
    if new is None:
        return "not run"
    if old is None:  # a finding of random programs has an id only once it is found
        return "regression" if new.unexpected and new.id.startswith(FUZZ_PREFIX) else "added"
    undecided = old.outcome == "inconclusive"  # the fault may have been there all along
    if old.outcome == "pass" or (new.red and not old.red and not undecided):
        return "regression"
    return "fixed" if old.red and not old.flaky and new.outcome == "pass" else "changed"


def _slowdowns(old: Result, new: Result) -> Iterator[str]:
    """Describe each time that has grown by more than a slower or busier machine can explain."""
    for name, after in new.measurements.items():
        if (before := old.measurements.get(name)) and before.seconds and before.control:
            allowed = before.seconds * max(1, after.control / before.control)
            if after.seconds - after.delay > _SLOWDOWN * allowed + _LEAST_SLOWDOWN_SECONDS:
                times = f"{before.seconds * 1e6:.0f} us -> {after.seconds * 1e6:.0f} us"
                yield f"{name} takes {after.seconds / before.seconds:.1f} times as long ({times})"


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
    """Return the pairs of runs on like devices, then the runs that only `old` has, then only `new`."""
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
