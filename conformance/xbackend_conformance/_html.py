"""The HTML report: one page with no script and no outside file."""

from __future__ import annotations

import html
import itertools
import string
from pathlib import Path

from xbackend.testing import printable

from ._matrix import Cell, Row, heading, rows
from ._report import Report, Result, Run


def to_html(report: Report) -> str:
    matrix = rows(report)
    faulty = [row for row in matrix if row.faulty]
    forms = len({result.id for result in report.results})
    notes = ["The run was interrupted, so these results are partial."] * report.interrupted
    notes += [f"Stale expectation: {text}" for text in report.stale_expectations]
    areas = itertools.groupby(matrix, key=lambda row: ".".join(row.id.split(".")[:2]))
    template = string.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    return template.substitute(
        subtitle=_text(f"{len(matrix)} behaviours in {forms} checks, seed {report.seed}"),
        notes="".join(f'<p class="note">{_text(note)}</p>' for note in notes),
        faults=_table(report, "".join(_row(row, report) for row in faulty) or _none(report), totals=True),
        checks=_table(
            report, "".join(_area(name, list(group), report) for name, group in areas), totals=False
        ),
        devices="".join(map(_device, report.runs)),
    )


def _text(text: str) -> str:
    return html.escape(printable(text))


def _table(report: Report, body: str, totals: bool) -> str:
    heads = "".join(
        '<th scope="col" title="{}">{}<small>{}</small></th>'.format(
            *map(_text, (str(run.device), *heading(run.device)))
        )
        for run in report.runs
    )
    foot = f'<tfoot><tr><th scope="row">All checks</th>{"".join(map(_totals, report.runs))}</tr></tfoot>'
    head = f"<thead><tr><td></td>{heads}</tr></thead>"
    return f'<table class="matrix">{head}<tbody>{body}</tbody>{foot if totals else ""}</table>'


def _totals(run: Run) -> str:
    return "<td>{}</td>".format("<br>".join(f"{count}&nbsp;{name}" for name, count in run.tally().items()))


def _none(report: Report) -> str:
    return (
        f'<tr><td colspan="{len(report.runs) + 1}" class="none">No check failed, hung or crashed.</td></tr>'
    )


def _area(name: str, group: list[Row], report: Report) -> str:
    title = f'<tr class="area"><th colspan="{len(report.runs) + 1}">{_text(name)}</th></tr>'
    return title + "".join(_row(row, report) for row in group)


def _row(row: Row, report: Report) -> str:
    first = row.results[0]
    about = _definitions({"rule": first.rule, "clause": first.clause})
    for run, cell in zip(report.runs, row.cells, strict=True):
        told = [result for result in cell.results if result.outcome not in ("pass", "unsupported")]
        about += "".join(_result(run, result) for result in told)
    summary = f"<details><summary>{_text(row.id)}</summary>{about}</details>"
    return f'<tr><th scope="row">{summary}</th>{"".join(map(_cell, row.cells))}</tr>\n'


def _cell(cell: Cell) -> str:
    if (worst := cell.worst) is None:
        return '<td class="unsupported">not run</td>'
    tip = _text(worst.reason or worst.message)
    return f'<td class="{worst.standing}" title="{tip}">{cell.label}</td>'


def _result(run: Run, result: Result) -> str:
    form = "".join(result.id.partition("[")[1:])
    title = _text(f"{' '.join(heading(run.device))} {form}")
    details = {name: text for name, text in result.details().items() if name not in ("rule", "clause")}
    return f'<h3><span class="{result.standing}">{result.outcome}</span> {title}</h3>{_definitions(details)}'


def _definitions(items: dict[str, str]) -> str:
    entries = (
        f'<dt>{name}</dt><dd class="{name}">{_text(text)}</dd>' for name, text in items.items() if text
    )
    return f"<dl>{''.join(entries)}</dl>"


def _device(run: Run) -> str:
    device = run.device
    fields = device.selector, device.name, device.platform, device.driver_version, f"{run.seconds:.0f}"
    return "<tr>{}</tr>".format("".join(f"<td>{_text(field)}</td>" for field in fields))
