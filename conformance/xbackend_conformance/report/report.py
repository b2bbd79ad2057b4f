"""The results of a run, and their JSON form."""

from __future__ import annotations

import dataclasses
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from xbackend import ArgumentError
from xbackend.testing import one_line

from .files import read_text

FORMAT = 1
RED = ("fail", "hang", "crash")
OUTCOMES = ("pass", *RED, "inconclusive", "unsupported", "info")


@dataclass
class Result:
    id: str
    level: str
    outcome: str
    expected: bool = False
    """Whether an expectation covers this outcome. `reason` is then that expectation's."""
    message: str = ""
    seconds: float = 0.0
    reason: str = ""
    rule: str = ""
    clause: str = ""
    rerun: str = ""
    output: str = ""
    note: str = ""
    """What trying a red check again has shown, if it is not red by itself."""
    links: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    """The last calls of a red driver check."""
    reproducer: str = ""
    """A program that shows the fault. If `no_reproducer` says why there is none, all the calls."""
    reproducer_suffix: str = ""
    no_reproducer: str = ""

    @property
    def file_name(self) -> str:
        """For the reproducer. A report may come from anywhere, so this is never a path."""
        return re.sub(r"[^\w.\[\]-]|^\.", "_", self.id[:180] + self.reproducer_suffix[:10], flags=re.ASCII)

    @property
    def unexpected(self) -> bool:
        return self.outcome in RED and not self.expected

    @property
    def standing(self) -> str:
        """The outcome, or "known" for an expected fault."""
        return "known" if self.outcome in RED and self.expected else self.outcome

    def details(self) -> dict[str, str]:
        """Everything that a reader needs to judge and repeat the result, under short labels."""
        expected, _, happened = self.message.partition("\nhappened: ")
        if happened and expected.startswith("expected: "):
            told = {"expected": expected.removeprefix("expected: "), "happened": happened}
        else:
            told = {"message": self.message}
        rest = {
            "note": self.note,
            "known": self.reason,
            "clause": self.clause,
            "link": "\n".join(self.links),
            "rerun": self.rerun,
            "calls": "\n".join(self.calls),
            "no program": self.no_reproducer and f"There is no reproducer, because {self.no_reproducer}.",
            "output": self.output,
        }
        return {label: text for label, text in {"rule": self.rule, **told, **rest}.items() if text}


@dataclass
class DeviceRecord:
    backend: str
    name: str
    platform: str
    driver_version: str
    selector: str
    platform_version: str = ""
    driver: str = ""
    """The library of `--driver`."""
    variables: list[str] = field(default_factory=list)
    """Those that chose or configured the driver, each as a shell would set it."""

    def __str__(self) -> str:
        return one_line(f"{self.selector}: {self.name} ({self.platform}, driver {self.driver_version})")


@dataclass
class Run:
    device: DeviceRecord
    results: list[Result] = field(default_factory=list)
    seconds: float = 0.0

    def tally(self, level: str | None = None) -> dict[str, int]:
        """How many results have each standing, in a fixed order."""
        counts = Counter(result.standing for result in self.results if level in (None, result.level))
        return {name: counts[name] for name in ("pass", "known", *OUTCOMES[1:]) if counts[name]}


@dataclass
class Report:
    seed: int
    runs: list[Run] = field(default_factory=list)
    interrupted: bool = False
    stale_expectations: list[str] = field(default_factory=list)
    xbackend_version: str = ""

    @property
    def levels(self) -> list[str]:
        return sorted({result.level for result in self.results})

    @property
    def results(self) -> list[Result]:
        return [result for run in self.runs for result in run.results]


def behaviour(id: str) -> str:
    """An id without its form."""
    return id.partition("[")[0]


def to_json(report: Report) -> str:
    return json.dumps({"format": FORMAT, **dataclasses.asdict(report)}, indent=1) + "\n"


class _Malformed(Exception):
    pass


Record = TypeVar("Record", Result, DeviceRecord, Run, Report)
_JSON_TYPES: dict[str, Any] = {"str": str, "bool": bool, "int": int, "float": (int, float), "list[str]": list}
_MAX_SECONDS = 1e9


def read_report(path: Path) -> Report:
    try:
        data = json.loads(read_text(path, "report"))
    except json.JSONDecodeError as error:
        raise ArgumentError(f"{path}, line {error.lineno}: not a JSON report ({error.msg})") from None
    except (RecursionError, ValueError):
        raise ArgumentError(
            f"{path} is not a report: it is nested too deeply, or has a huge number"
        ) from None
    if not isinstance(data, dict) or type(data.get("format")) is not int:
        raise ArgumentError(f'{path} is not a report of `xbackend conformance`: it has no "format" number')
    if data["format"] != FORMAT:
        raise ArgumentError(f"{path} has {format_mismatch(data['format'], FORMAT)}")
    try:
        runs = [_run(run, f"runs[{i}]") for i, run in enumerate(_list(data, "runs", "the report"))]
        stale = [str(text) for text in _list({"stale_expectations": [], **data}, "stale_expectations", "it")]
        return _record(Report, data, "the report", runs=runs, stale_expectations=stale)
    except _Malformed as error:
        raise ArgumentError(f"{path} is malformed: {error}") from None


def format_mismatch(found: int, known: int) -> str:
    advice = "; upgrade xbackend" if found > known else ""
    return f"format {found}, and this version reads format {known}{advice}"


def _run(data: Any, where: str) -> Run:
    results: dict[str, Result] = {}
    for i, item in enumerate(_list(data, "results", where)):
        result = _record(Result, item, f"{where}.results[{i}]")
        if result.outcome not in OUTCOMES:
            raise _Malformed(f"{where}.results[{i}] has the unknown outcome {result.outcome!r}")
        if results.setdefault(result.id, result) is not result:
            raise _Malformed(f"{where} has two results for {result.id!r}")
    device = _record(DeviceRecord, data.get("device"), f"{where}.device")
    return _record(Run, data, where, device=device, results=list(results.values()))


def _list(data: Any, key: str, where: str) -> list[Any]:
    if not isinstance(data, dict) or not isinstance(data.get(key), list):
        raise _Malformed(f'{where} has no list "{key}"')
    return list(data[key])


def _record(kind: type[Record], data: Any, where: str, **values: Any) -> Record:
    """Fill a record's plain fields from a JSON object. Keys that it doesn't know are for later versions."""
    if not isinstance(data, dict):
        raise _Malformed(f"{where} is not an object")
    for item in dataclasses.fields(kind):
        optional = item.default is not dataclasses.MISSING or item.default_factory is not dataclasses.MISSING
        if item.name in values or (item.name not in data and optional):
            continue
        value = values[item.name] = data.get(item.name)
        if not isinstance(value, _JSON_TYPES[str(item.type)]) or (
            isinstance(value, list) and not all(isinstance(text, str) for text in value)
        ):
            raise _Malformed(f'{where} has no "{item.name}" of type {item.type}')
        if item.type == "float" and not 0 <= value <= _MAX_SECONDS:
            raise _Malformed(f'{where} has "{item.name}" that are not between 0 and {_MAX_SECONDS:g}')
        if item.type == "int" and value < 0:
            raise _Malformed(f'{where} has a negative "{item.name}"')
    return kind(**values)
