"""The JUnit report: a test suite for each device."""

from __future__ import annotations

from xml.etree import ElementTree

from xbackend.testing import one_line, printable

from .matrix import headings
from .report import Report, Result, Run

_COUNTED = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def to_junit(report: Report, strict: bool) -> str:
    root = ElementTree.Element("testsuites", name="xbackend conformance")
    for run, heading in zip(report.runs, headings(report), strict=True):
        suite = ElementTree.SubElement(root, "testsuite", name=str(run.device), time=f"{run.seconds:.3f}")
        properties = ElementTree.SubElement(suite, "properties")
        for name, value in {
            **vars(run.device),
            "variables": " ".join(run.device.variables),
            "seed": str(report.seed),
        }.items():
            ElementTree.SubElement(properties, "property", name=name, value=one_line(value))
        class_name = _class_name(report, run, heading)
        for result in run.results:
            _add_case(suite, class_name, result, strict)
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for tag, attribute in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//testcase/{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _class_name(report: Report, run: Run, heading: tuple[str, str]) -> str:
    """Return a name that no other run has. CI services merge cases whose class and name are equal."""
    names = [one_line(f"{other.device.selector} {other.device.driver_version}") for other in report.runs]
    name = one_line(f"{run.device.selector} {run.device.driver_version}")
    return name if names.count(name) == 1 else " ".join(heading)


def _add_case(suite: ElementTree.Element, device: str, result: Result, strict: bool) -> None:
    case = ElementTree.SubElement(
        suite, "testcase", classname=device, name=one_line(result.id), time=f"{result.seconds:.3f}"
    )
    if result.outcome == "pass":
        return
    if result.unexpected:
        tag = "failure" if result.outcome == "fail" else "error"
    elif strict and result.outcome == "inconclusive" and not result.expected:
        tag = "failure"
    else:
        tag = "skipped"
    label = f"known fault ({result.outcome})" if result.standing == "known" else result.outcome
    label = f"flaky {label}" if result.flaky else label
    element = ElementTree.SubElement(
        case, tag, message=one_line(f"{label}: {result.reason or result.message}")
    )
    if tag != "skipped":
        element.set("type", result.outcome)
    element.text = printable("\n".join(f"{name}: {text}" for name, text in result.details().items()))
