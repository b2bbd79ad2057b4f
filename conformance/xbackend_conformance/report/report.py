"""The results of a run, and their JSON form."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from xbackend import ArgumentError
from xbackend.testing import one_line

from .files import read_bytes, require_format

FORMAT = 1
RED = ("fail", "hang", "crash")
OUTCOMES = ("pass", *RED, "inconclusive", "unsupported", "info")
SYMPTOMS = {
    "data": "wrong data",
    "order": "wrong order",
    "crash": "crash",
    "hang": "hang",
    "leak": "leak",
    "status": "wrong status",
    "slow": "slow",
}
"""How a fault shows, worst first, each with its label in reports."""

FUZZ_PREFIX = "driver.fuzz."
"""Ids that start so name what random programs have found, so a run has them only if it found that fault."""

Symptom = str
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Count = Annotated[int, msgspec.Meta(ge=0)]


@dataclass
class Measurement:
    """The time of an operation, and of a control that ran in turn with it and used no driver."""

    seconds: Seconds
    control: Seconds
    delay: Seconds = 0.0
    """How long the process's threads waited for a core during the operation."""


@dataclass
class Result:
    id: str
    level: str
    outcome: str
    expected: bool = False
    """Whether an expectation covers this outcome. `reason` is then that expectation's."""
    message: str = ""
    seconds: Seconds = 0.0
    reason: str = ""
    rule: str = ""
    clause: str = ""
    rerun: str = ""
    output: str = ""
    note: str = ""
    """What trying a red check again has shown, if it is not always red by itself."""
    links: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    """The last calls of a red driver check."""
    reproducer: str = ""
    """A program that shows the fault. If `no_reproducer` says why there is none, all the calls."""
    reproducer_suffix: str = ""
    no_reproducer: str = ""
    symptom: Symptom = ""
    """For a red result, one of `SYMPTOMS`."""
    summary: str = ""
    """The cause in a sentence, where the check knows it. Results with the same summary have one cause."""
    commands: list[str] = field(default_factory=list)
    """The kinds of command that a red driver check enqueued, apart from its set-up."""
    blocked_by: str = ""
    """For an inconclusive result, the id of the red check that explains why its set-up failed."""
    attempts: Count = 1
    red_attempts: Count = 0
    flaky: bool = False
    """Whether the check was red in some attempts and passed in others."""
    measurements: dict[str, Measurement] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.outcome not in OUTCOMES:
            raise ValueError(f"the outcome {self.outcome!r} is not one of {', '.join(OUTCOMES)}")

    @property
    def file_name(self) -> str:
        """The name of the reproducer's file. A report may come from anywhere, so this is never a path."""
        return re.sub(r"[^\w.\[\]-]|^\.", "_", self.id[:180] + self.reproducer_suffix[:10], flags=re.ASCII)

    @property
    def stuck_call(self) -> str:
        """The driver's function in which a check hung or crashed."""
        found = re.findall(r"^(?:in \w+: )?(\w+)\(.* -> did not return$", "\n".join(self.calls), re.MULTILINE)
        return str(found[-1]) if found and self.outcome != "fail" else ""

    @property
    def shown(self) -> Symptom:
        """The symptom of a red result. Where a report names none, the outcome and the message tell it."""
        if self.symptom in SYMPTOMS or self.outcome in SYMPTOMS:
            return self.symptom if self.symptom in SYMPTOMS else self.outcome
        return "data" if "elements differ" in self.message else "status"

    @property
    def red(self) -> bool:
        return self.outcome in RED

    @property
    def unexpected(self) -> bool:
        return self.red and not self.expected

    @property
    def standing(self) -> str:
        """The outcome, or "known" for an expected fault."""
        return "known" if self.red and self.expected else self.outcome

    def message_parts(self) -> dict[str, str]:
        """Split the message into "expected" and "happened", if it has that form."""
        expected, _, happened = self.message.partition("\nhappened: ")
        if happened and expected.startswith("expected: "):
            return {"expected": expected.removeprefix("expected: "), "happened": happened}
        return {"message": self.message}

    def details(self) -> dict[str, str]:
        """Return everything that a reader needs to judge and repeat the result, under short labels."""
        details = {
            "rule": self.rule,
            **self.message_parts(),
            "flaky": f"red in {self.red_attempts} of {self.attempts} runs" * self.flaky,
            "note": self.note,
            "known": self.reason,
            "clause": self.clause,
            "link": "\n".join(self.links),
            "rerun": self.rerun,
            "calls": "\n".join(self.calls),
            "no program": self.no_reproducer and f"There is no reproducer, because {self.no_reproducer}.",
            "output": self.output,
        }
        return {label: text for label, text in details.items() if text}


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
    """The environment variables that chose or configured the driver, each as a shell would set it."""

    def __str__(self) -> str:
        return one_line(f"{self.selector}: {self.name} ({self.platform}, driver {self.driver_version})")


@dataclass
class Run:
    device: DeviceRecord
    results: list[Result] = field(default_factory=list)
    seconds: Seconds = 0.0

    def __post_init__(self) -> None:
        for id, count in Counter(result.id for result in self.results).items():
            if count > 1:
                raise ValueError(f"a run has two results for {id!r}")

    def tally(self, level: str | None = None) -> dict[str, int]:
        """Count the results of each standing, in a fixed order."""
        counts = Counter(result.standing for result in self.results if level in (None, result.level))
        return {name: counts[name] for name in ("pass", "known", *OUTCOMES[1:]) if counts[name]}


@dataclass
class Report:
    seed: Count
    runs: list[Run]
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
    """Return an id without its form."""
    return id.partition("[")[0]


def form(id: str) -> str:
    return id.partition("[")[2].removesuffix("]")


def area(id: str) -> str:
    """Return the level and the area of an id, such as "driver.copy"."""
    return ".".join(id.split(".")[:2])


# The standard library writes and parses the JSON: unlike msgspec it keeps the lone surrogates that stand for
# a driver's undecodable bytes, and it reads UTF-16 and byte order marks.


def to_json(report: Report) -> str:
    return json.dumps({"format": FORMAT, **msgspec.to_builtins(report)}, indent=1) + "\n"


def read_report(path: Path) -> Report:
    """Read a JSON report. Keys that this version doesn't know are ignored."""
    contents = read_bytes(path, "report")
    try:
        data = json.loads(contents)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{path} is not a JSON report: {error}") from None
    require_format(data, FORMAT, path, 'the "format" number of a report of `xbackend conformance`')
    try:
        return msgspec.convert(data, Report)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ArgumentError(f"{path} is malformed: {error}") from None
