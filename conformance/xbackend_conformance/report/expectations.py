"""Expectations files: the outcomes that are known, and so don't fail a run."""

from __future__ import annotations

import itertools
import json
import math
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from xbackend import ArgumentError
from xbackend.testing import one_line, printable

from .._patterns import matches, matches_id
from .causes import causes
from .files import UNICODE, read_text, require_format
from .report import FUZZ_PREFIX, OUTCOMES, DeviceRecord, Report, Result, area

FORMAT = 1
SHIPPED = Path(__file__).with_name("known_faults.toml")

_NARROWING = ("backend", "platform", "driver_version", "device")
_MAX_COMBINATIONS = 10_000

_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
_Texts = _Text | Annotated[list[_Text], msgspec.Meta(min_length=1)]
_Outcome = Literal["pass", "fail", "hang", "crash", "inconclusive", "unsupported", "info"]


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    id: _Texts
    outcome: _Outcome | Annotated[list[_Outcome], msgspec.Meta(min_length=1)]
    reason: _Text
    backend: _Texts | None = None
    platform: _Texts | None = None
    driver_version: _Texts | None = None
    device: _Texts | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    expect: list[_Table] = []


_ADVICE = {
    "expect": "each expectation is an [[expect]] table, in double brackets",
    "outcome": f"an outcome is one of {', '.join(OUTCOMES)}, or a list of them",
    "reason": "a reason is text in quotes, and not empty",
    **dict.fromkeys(("id", *_NARROWING), "a pattern is text in quotes or a list of such, and not empty"),
}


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
            special = {"device": [device.name, device.selector], "backend": [device.backend.lower()]}
            return special.get(key) or [getattr(device, key)]

        return all(
            any(matches(pattern, text) for text in texts(key)) for key, pattern in self.narrowing.items()
        )


def apply(expectations: Sequence[Expectation], device: DeviceRecord, result: Result) -> None:
    """Mark the result as expected if an expectation covers it."""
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
    by_area = defaultdict(list)
    for id in ids:
        by_area[area(id)].append(id)
    for expectation in expectations:
        if expectation.id.startswith(FUZZ_PREFIX):
            continue
        named = [id for id in by_area.get(area(expectation.id), ids) if matches_id(expectation.id, id)]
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
    text = read_text(path, "expectations file", (*UNICODE, "cp1252"))
    lines = text.rstrip().split("\n")
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"\(at line (\d+)", str(error))
        raise ArgumentError(
            f"{path}, line {place[1] if place else len(lines)}: not valid TOML: {error}"
        ) from None
    where = f"{path}, line {_lines_with('format', lines)[0]}: the file"
    require_format(data, FORMAT, where, f"the first line `format = {FORMAT}`")
    try:
        tables = msgspec.convert(data, _File).expect
    except msgspec.ValidationError as error:
        raise ArgumentError(f"{path}, {_explain(str(error), lines)}") from None
    name, headers = path.name if path == SHIPPED else path, _lines_with("expect", lines)
    return [
        expectation
        for table, header in zip(tables, itertools.cycle(headers), strict=False)
        for expectation in _expand(table, f"{name}, line {header}")
    ]


def _lines_with(key: str, lines: Sequence[str], start: int = 1) -> list[int]:
    """Find the lines from `start` on that set a key or open its table, since tomllib keeps no positions."""
    pattern = re.compile(rf"""[\s\[]*["']?{re.escape(key)}["']?\s*[=\].]""")
    return [number for number in range(start, len(lines) + 1) if pattern.match(lines[number - 1])] or [start]


def _explain(error: str, lines: Sequence[str]) -> str:
    """Turn msgspec's message, which ends in a path such as `$.expect[2].id`, into one with a line number."""
    problem, _, place = error.partition(" - at ")
    index, keys = re.search(r"\d+", place), re.findall(r"\.(\w+)", place) or ["format"]
    header = _lines_with("expect", lines)[: int(index[0]) + 1][-1] if index else 1
    if field := re.search(r"(unknown|required) field `(.*)`", problem):
        known = (_Table if index else _File).__struct_fields__
        line = _lines_with(field[2], lines, header)[0] if field[1] == "unknown" else header
        return f"line {line}: {problem}; the keys are {', '.join(known)}"
    return f"line {_lines_with(keys[-1], lines, header)[0]}: {problem}; {_ADVICE[keys[-1]]}"


def _expand(table: _Table, origin: str) -> list[Expectation]:
    """Make one expectation for each combination of the table's lists."""
    table.backend = table.backend and [name.lower() for name in _each(table.backend)]  # as in a selector
    keys = [key for key in _NARROWING if getattr(table, key)]
    lists = [_each(getattr(table, key)) for key in ("id", *keys)]
    if math.prod(map(len, lists)) > _MAX_COMBINATIONS:
        raise ArgumentError(f"{origin}: the lists make over {_MAX_COMBINATIONS} combinations")
    return [
        Expectation(id, _each(table.outcome), table.reason, dict(zip(keys, patterns, strict=True)), origin)
        for id, *patterns in itertools.product(*lists)
    ]


def _each(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def to_expectations(report: Report) -> str:
    """Write the expectations under which the same run is green, also with `--strict`.

    A driver's version changes with each build, so it is named only where it tells two runs apart.
    """
    tables = [f"format = {FORMAT}\n"]
    for run in report.runs:
        device = run.device
        narrowing = {"backend": device.backend, "platform": device.platform}
        alike = [other.device for other in report.runs if other.device.platform == device.platform]
        if len({other.name for other in alike}) > 1:
            narrowing["device"] = device.name
        if len({other.driver_version for other in alike}) > 1:
            narrowing["driver_version"] = device.driver_version
        patterns = {key: _pattern(text) for key, text in narrowing.items()}
        explained = [(result, cause.sentence) for cause in causes(run) for result in cause.results]
        explained += [(result, result.message) for result in run.results if result.outcome == "inconclusive"]
        ids: dict[tuple[tuple[str, ...], str], list[str]] = {}
        for result, sentence in explained:
            outcomes = _each([result.outcome, "pass"] if result.flaky or result.note else result.outcome)
            reason = one_line(result.reason or sentence) or result.outcome
            ids.setdefault((outcomes, reason), []).append(_pattern(result.id))
        for (outcomes, reason), listed in ids.items():
            fields = {"id": listed, "outcome": outcomes, "reason": reason, **patterns}
            lines = [f"{key} = {_toml(_each(value))}\n" for key, value in fields.items()]
            tables.append("".join(["[[expect]]\n", *lines]))
    return "\n".join(tables)


def _pattern(text: str) -> str:
    """Return a pattern that matches the text, and that a TOML file can hold."""
    return "".join(letter if printable(letter) == letter else "*" for letter in text) if text.strip() else "*"


def _toml(values: Sequence[str]) -> str:
    quoted = [json.dumps(value, ensure_ascii=False) for value in values]
    if len(quoted) == 1:
        return quoted[0]
    inline = f"[{', '.join(quoted)}]"
    return inline if len(inline) < 100 else "".join(["[\n", *(f"    {text},\n" for text in quoted), "]"])
