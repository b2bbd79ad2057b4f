"""Arranges results as a matrix: a row for each behaviour, a column for each run."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from xbackend.testing import one_line

from .report import RED, DeviceRecord, Report, Result, behaviour

_WORST_FIRST = ("crash", "hang", "fail", "known", "inconclusive", "info", "pass", "unsupported")


class Cell(NamedTuple):
    """A behaviour's forms on one device."""

    results: list[Result]

    @property
    def worst(self) -> Result | None:
        return min(self.results, key=lambda result: _WORST_FIRST.index(result.standing), default=None)

    @property
    def label(self) -> str:
        """The worst outcome, and how many of the forms had it if not all did."""
        if (worst := self.worst) is None:
            return ""
        outcomes = [result.outcome for result in self.results if result.outcome != "unsupported"]
        count = outcomes.count(worst.outcome)
        return worst.outcome if count == len(outcomes) else f"{worst.outcome} {count}/{len(outcomes)}"


class Row(NamedTuple):
    id: str
    cells: list[Cell]

    @property
    def results(self) -> list[Result]:
        return [result for cell in self.cells for result in cell.results]

    @property
    def faulty(self) -> bool:
        return any(result.outcome in RED for result in self.results)


def rows(report: Report) -> list[Row]:
    found: dict[str, Row] = {}
    for column, run in enumerate(report.runs):
        for result in run.results:
            id = behaviour(result.id)
            found.setdefault(id, Row(id, [Cell([]) for _ in report.runs])).cells[column].results.append(
                result
            )
    return sorted(found.values(), key=lambda row: row.id.split(".")[:2])


def headings(report: Report) -> list[tuple[str, str]]:
    """Return each column's selector and short driver version, with more where two are alike."""
    devices = [run.device for run in report.runs]
    found = [(one_line(device.selector), _short_version(device)) for device in devices]
    for number, tell in enumerate(_DISTINCTIONS):
        for heading in set(found):
            alike = [column for column, other in enumerate(found) if other == heading]
            if len({tell(devices[column]) for column in alike}) > 1:
                for column in alike:
                    detail = f"{heading[1] * (number > 0)} {tell(devices[column])}"
                    found[column] = heading[0], one_line(detail)
    return [
        (selector, detail + f" (run {column + 1})" * (found.count((selector, detail)) > 1))
        for column, (selector, detail) in enumerate(found)
    ]


_DISTINCTIONS: list[Callable[[DeviceRecord], str]] = [
    lambda device: device.driver_version,
    lambda device: device.name,
    lambda device: device.platform,
    lambda device: " ".join(device.variables),
    lambda device: device.driver,
]


def _short_version(device: DeviceRecord) -> str:
    version = re.search(r"\d+(\.\d+)?", device.driver_version)
    return version[0] if version else one_line(device.driver_version)
