"""The results of a run, and their JSON form."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from xbackend import ArgumentError
from xbackend.testing import one_line

from ._files import read_text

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
        rest = {"known": self.reason, "clause": self.clause, "rerun": self.rerun, "output": self.output}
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

    def __str__(self) -> str:
        return one_line(f"{self.selector}: {self.name} ({self.platform}, driver {self.driver_version})")


@dataclass
class Run:
    device: DeviceRecord
    results: list[Result] = field(default_factory=list)
    seconds: float = 0.0

    def tally(self) -> dict[str, int]:
        """How many results have each standing, in a fixed order."""
        counts = Counter(result.standing for result in self.results)
        return {name: counts[name] for name in ("pass", "known", *OUTCOMES[1:]) if counts[name]}


@dataclass
class Report:
    seed: int
    runs: list[Run] = field(default_factory=list)
    interrupted: bool = False
    stale_expectations: list[str] = field(default_factory=list)
    xbackend_version: str = ""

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
_JSON_TYPES: dict[str, Any] = {"str": str, "bool": bool, "int": int, "float": (int, float)}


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
        if item.name in values or (item.name not in data and item.default is not dataclasses.MISSING):
            continue
        if not isinstance(data.get(item.name), _JSON_TYPES[str(item.type)]):
            raise _Malformed(f'{where} has no "{item.name}" of type {item.type}')
        values[item.name] = data[item.name]
    return kind(**values)
