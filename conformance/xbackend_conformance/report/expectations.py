"""Expectations files: the outcomes that are known, and so don't fail a run."""

from __future__ import annotations

import itertools
import math
import re
import tomllib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from xbackend import ArgumentError

from .._patterns import matches, matches_id
from .files import read_text
from .report import OUTCOMES, DeviceRecord, Report, Result, format_mismatch

FORMAT = 1
SHIPPED = Path(__file__).with_name("known_faults.toml")

_REQUIRED = ("id", "outcome", "reason")
_NARROWING = ("backend", "platform", "driver_version", "device")
_MAX_COMBINATIONS = 10_000


class Expectation(NamedTuple):
    id: str
    outcomes: tuple[str, ...]
    reason: str
    narrowing: dict[str, str]
    origin: str

    def concerns(self, device: DeviceRecord, id: str) -> bool:
        return matches_id(self.id, id) and self.fits(device)

    def fits(self, device: DeviceRecord) -> bool:
        def texts(key: str) -> list[str]:
            return [device.name, device.selector] if key == "device" else [getattr(device, key)]

        return all(
            any(matches(pattern, text) for text in texts(key)) for key, pattern in self.narrowing.items()
        )


def apply(expectations: Sequence[Expectation], device: DeviceRecord, result: Result) -> None:
    for expectation in expectations:
        if result.outcome in expectation.outcomes and expectation.concerns(device, result.id):
            result.expected, result.reason = True, expectation.reason
            return


def stale(
    expectations: Sequence[Expectation],
    report: Report,
    ids: Collection[str],
    runs_on: Callable[[str, str], bool] = lambda id, backend: True,
) -> list[str]:
    """Describe the expectations that name no check, or whose checks all ran and were decided otherwise."""
    found = []
    runs = [(run.device, {result.id: result.outcome for result in run.results}) for run in report.runs]
    for expectation in expectations:
        named = [id for id in ids if matches_id(expectation.id, id)]
        if not named:
            found.append(f"{expectation.origin}: no check matches {expectation.id!r}")
            continue
        seen: set[str | None] = set()
        for device, outcomes in runs:
            if expectation.fits(device):
                seen.update(outcomes.get(id) for id in named if runs_on(id, device.backend))
        if seen and seen.isdisjoint([None, "inconclusive"]) and seen.isdisjoint(expectation.outcomes):
            expected, happened = " or ".join(expectation.outcomes), ", ".join(sorted(map(str, seen)))
            found.append(f"{expectation.origin}: {expectation.id} gave {happened}, not {expected}")
    return list(dict.fromkeys(found))


def read_expectations(path: Path) -> list[Expectation]:
    text = read_text(path, "expectations file")
    lines = text.split("\n")

    def line_of(key: str, start: int = 1) -> int:
        """The first line from `start` on that sets a key, or opens a table of that name."""
        pattern = re.compile(rf"""[\s\[]*["']?{re.escape(key)}["']?\s*[=\].]""")
        return next((n for n in range(start, len(lines) + 1) if pattern.match(lines[n - 1])), start)

    def malformed(line: int, problem: str) -> ArgumentError:
        return ArgumentError(f"{path}, line {line}: {problem}")

    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"\(at line (\d+)", str(error))
        line = int(place[1]) if place else len(text.rstrip().split("\n"))
        raise malformed(line, f"not valid TOML: {str(error).partition(' (at ')[0]}") from None
    if type(data.get("format")) is not int:
        raise malformed(line_of("format"), f"the file must start with `format = {FORMAT}`")
    if data["format"] != FORMAT:
        raise malformed(line_of("format"), f"the file has {format_mismatch(data['format'], FORMAT)}")
    if unknown := [key for key in data if key not in ("format", "expect")]:
        raise malformed(line_of(unknown[0]), f"unknown key {unknown[0]!r}; the tables are [[expect]]")
    tables = data.get("expect", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise malformed(line_of("expect"), "each expectation is an [[expect]] table, in double brackets")
    expectations, header = [], 0
    for table in tables:
        header = line_of("expect", header + 1)
        if fault := _fault(table):
            key, problem = fault
            raise malformed(line_of(key, header) if key in table else header, problem)
        origin = f"{path.name if path == SHIPPED else path}, line {header}"
        keys = [key for key in _NARROWING if key in table]
        lists = [_each(table[key]) for key in ("id", *keys)]
        if math.prod(map(len, lists)) > _MAX_COMBINATIONS:
            raise malformed(
                header, f"the lists of this [[expect]] make over {_MAX_COMBINATIONS} combinations"
            )
        for id, *patterns in itertools.product(*lists):
            narrowing = dict(zip(keys, patterns, strict=True))
            expectations.append(Expectation(id, _each(table["outcome"]), table["reason"], narrowing, origin))
    return expectations


def _each(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list) else (value,)


def _fault(table: dict[str, Any]) -> tuple[str, str] | None:
    """The first key that is wrong, and why."""
    for key, value in table.items():
        if key not in _REQUIRED + _NARROWING:
            return key, f"unknown key {key!r}; the keys are {', '.join(_REQUIRED + _NARROWING)}"
        if key == "outcome":
            if not _each(value) or not all(outcome in OUTCOMES for outcome in _each(value)):
                return key, f"the outcome {value!r} is not one of {', '.join(OUTCOMES)}, or a list of them"
        elif not (texts := (value,) if key == "reason" else _each(value)) or not all(
            isinstance(text, str) and text.strip() for text in texts
        ):
            return (
                key,
                f"{key!r} must be text in quotes{' or a list of such' * (key != 'reason')}, and not empty",
            )
    return next(((key, f"this [[expect]] has no {key!r}") for key in _REQUIRED if key not in table), None)
