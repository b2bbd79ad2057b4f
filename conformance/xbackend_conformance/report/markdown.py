"""The causes and the matrix of faults in Markdown, for a manual or a CI job's summary."""

from __future__ import annotations

import re
from collections.abc import Iterator

from xbackend import ArgumentError
from xbackend.testing import one_line, printable

from .causes import causes
from .matrix import Cell, headings, rows
from .report import RED, Report

BEGIN, END = "<!-- matrix -->", "<!-- end of matrix -->"

_MAX_CHECKS = 3
_TOTALS = {"pass": ("pass",), "fail, hang or crash": ("known", *RED), "are unsupported": ("unsupported",)}


def to_markdown(report: Report, page: str) -> str:
    """Return the report between its two marker lines. Where `page` has them, the rest of it is kept."""
    table = [
        ["Check", *(_escape(" ".join(heading)) for heading in headings(report))],
        ["---"] * (len(report.runs) + 1),
        *([_code(row.id), *map(_cell, row.cells)] for row in rows(report) if row.faulty),
        *(_total(report, level, verb) for level in report.levels for verb in _TOTALS),
        ["Seconds for the run", *(f"{run.seconds:.0f}" for run in report.runs)],
    ]
    block = "\n".join([BEGIN, "", *_causes(report), *(f"| {' | '.join(row)} |" for row in table), "", END])
    before, _, rest = page.partition(BEGIN)
    _, ended, after = rest.partition(END)
    if not ended and (BEGIN in page or END in page):
        raise ArgumentError(f"the page for --markdown was left alone: it needs {BEGIN} and then {END}")
    return before + block + after if ended else block + "\n"


def _causes(report: Report) -> Iterator[str]:
    for run, heading in zip(report.runs, headings(report), strict=True):
        if found := causes(run):
            yield from [f"**{_escape(' '.join(heading))}**", ""]
            for number, cause in enumerate(found, 1):
                label = cause.label.capitalize() + ", known" * cause.known
                checks = ", ".join(map(_code, cause.checks[:_MAX_CHECKS]))
                more = f" and {len(cause.checks) - _MAX_CHECKS} more" * (len(cause.checks) > _MAX_CHECKS)
                yield f"{number}. **{label}.** {_escape(cause.sentence)} ({checks}{more})"
                if cause.example.rerun and not cause.known:
                    yield from ["", f"        {printable(cause.example.rerun).replace(chr(10), ' ')}", ""]
            yield ""


def _total(report: Report, level: str, verb: str) -> list[str]:
    counts = (sum(run.tally(level).get(name, 0) for name in _TOTALS[verb]) for run in report.runs)
    return [_escape(one_line(f"{level.capitalize()} checks that {verb}")), *map(str, counts)]


def _cell(cell: Cell) -> str:
    if cell.worst and cell.worst.outcome in RED:
        return f"**{cell.label}**"
    return "-" if cell.label == "unsupported" else cell.label


def _escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!#]", r"\\\g<0>", text)


def _code(id: str) -> str:
    return f"`{id}`" if re.fullmatch(r"[\w.,()\[\] -]+", id) else _escape(one_line(id))
