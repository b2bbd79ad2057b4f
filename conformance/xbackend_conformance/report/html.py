"""The HTML report: one page with no script and no outside file."""

from __future__ import annotations

import base64
import html
import itertools
import string
from pathlib import Path

from xbackend.testing import printable

from .causes import causes, counted
from .matrix import Cell, Row, headings, rows
from .report import Report, Result, Run, area


def to_html(report: Report) -> str:
    matrix = rows(report)
    faulty = [row for row in matrix if row.faulty]
    forms = len({result.id for result in report.results})
    notes = ["The run was interrupted, so these results are partial."] * report.interrupted
    notes += [f"Stale expectation: {text}" for text in report.stale_expectations]
    titles = [" ".join(heading) for heading in headings(report)]
    areas = itertools.groupby(matrix, key=lambda row: area(row.id))
    template = string.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    return template.substitute(
        subtitle=_text(f"{len(matrix)} behaviours in {forms} checks, seed {report.seed}"),
        notes="".join(f'<p class="note">{_text(note)}</p>' for note in notes),
        causes="".join(map(_causes, report.runs, titles)) or "<p>No check failed, hung or crashed.</p>",
        faults=_table(
            report, "".join(_row(row, titles, files=True) for row in faulty) or _none(report), totals=True
        ),
        checks=_table(
            report, "".join(_area(name, list(group), titles) for name, group in areas), totals=False
        ),
        devices="".join(map(_device, report.runs)),
    )


def _text(text: str) -> str:
    return html.escape(printable(text))


def _causes(run: Run, title: str) -> str:
    entries = []
    for cause in causes(run):
        example, label = cause.example, cause.label + ", known" * cause.known
        summary = f'<span class="{example.standing}">{label}</span> {_text(cause.sentence)}'
        count = f"<small>{counted(len(cause.results), 'check')}</small>"
        details = _definitions({"example": example.id, **cause.extent(), **example.details()})
        entries.append(
            f"<li><details><summary>{summary} {count}</summary>{details}{_download(example)}</details></li>"
        )
    return f"<h3>{_text(title)}</h3><ol>{''.join(entries)}</ol>" if entries else ""


def _table(report: Report, body: str, totals: bool) -> str:
    heads = "".join(
        '<th scope="col" title="{}">{}<small>{}</small></th>'.format(*map(_text, (str(run.device), *heading)))
        for run, heading in zip(report.runs, headings(report), strict=True)
    )
    foot = f"<tfoot>{''.join(_totals(report, level) for level in report.levels)}</tfoot>"
    head = f"<thead><tr><td></td>{heads}</tr></thead>"
    return f'<table class="matrix">{head}<tbody>{body}</tbody>{foot if totals else ""}</table>'


def _totals(report: Report, level: str) -> str:
    tallies = ("<br>".join(f"{n}&nbsp;{name}" for name, n in run.tally(level).items()) for run in report.runs)
    cells = "".join(f"<td>{tally}</td>" for tally in tallies)
    return f'<tr><th scope="row">All {_text(level)} checks</th>{cells}</tr>'


def _none(report: Report) -> str:
    return (
        f'<tr><td colspan="{len(report.runs) + 1}" class="none">No check failed, hung or crashed.</td></tr>'
    )


def _area(name: str, group: list[Row], titles: list[str]) -> str:
    title = f'<tr class="area"><th colspan="{len(titles) + 1}">{_text(name)}</th></tr>'
    return title + "".join(_row(row, titles, files=False) for row in group)


def _row(row: Row, titles: list[str], files: bool) -> str:
    first = row.results[0]
    about = _definitions({"rule": first.rule, "clause": first.clause})
    if links := [link for result in row.results for link in result.links if link.startswith("https://")]:
        about += "".join(f'<a href="{_text(link)}">{_text(link)}</a>' for link in dict.fromkeys(links))
    for title, cell in zip(titles, row.cells, strict=True):
        told = [result for result in cell.results if result.outcome not in ("pass", "unsupported")]
        about += "".join(_result(title, result) + _download(result) * files for result in told)
    summary = f"<details><summary>{_text(row.id)}</summary>{about}</details>"
    return f'<tr><th scope="row">{summary}</th>{"".join(map(_cell, row.cells))}</tr>\n'


def _cell(cell: Cell) -> str:
    if (worst := cell.worst) is None:
        return '<td class="unsupported">not run</td>'
    tip = _text(worst.reason or worst.message)
    return f'<td class="{worst.standing}" title="{tip}">{cell.label}</td>'


def _result(column: str, result: Result) -> str:
    form = "".join(result.id.partition("[")[1:])
    title = _text(f"{column} {form}")
    details = {
        name: text for name, text in result.details().items() if name not in ("rule", "clause", "link")
    }
    return f'<h3><span class="{result.standing}">{result.outcome}</span> {title}</h3>{_definitions(details)}'


def _download(result: Result) -> str:
    if not result.reproducer:
        return ""
    data = base64.b64encode(result.reproducer.encode(errors="backslashreplace")).decode()
    name = _text(result.file_name)
    return f'<a download="{name}" href="data:text/plain;charset=utf-8;base64,{data}">Download {name}</a>'


def _definitions(items: dict[str, str]) -> str:
    entries = (
        f'<dt>{name}</dt><dd class="{name}">{_text(text)}</dd>' for name, text in items.items() if text
    )
    return f"<dl>{''.join(entries)}</dl>"


def _device(run: Run) -> str:
    device = run.device
    set_up = " ".join([*device.variables, device.driver])
    fields = (
        device.selector,
        device.name,
        device.platform,
        device.driver_version,
        set_up,
        f"{run.seconds:.0f}",
    )
    return "<tr>{}</tr>".format("".join(f"<td>{_text(field)}</td>" for field in fields))
