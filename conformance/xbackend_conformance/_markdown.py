"""The matrix of faults as a Markdown table, for a manual or a CI job's summary."""

from __future__ import annotations

import re

from xbackend.testing import one_line

from ._matrix import Cell, heading, rows
from ._report import RED, Report

BEGIN, END = "<!-- matrix -->", "<!-- end of matrix -->"


def to_markdown(report: Report, page: str) -> str:
    """The table between its two marker lines. Where `page` has them, the rest of it is kept."""
    tallies = [run.tally() for run in report.runs]
    table = [
        ["Check", *(_escape(" ".join(heading(run.device))) for run in report.runs)],
        ["---"] * (len(report.runs) + 1),
        *([_code(row.id), *map(_cell, row.cells)] for row in rows(report) if row.faulty),
        ["Checks that pass", *(str(tally.get("pass", 0)) for tally in tallies)],
        [
            "Checks that fail, hang or crash",
            *(str(sum(t.get(n, 0) for n in ("known", *RED))) for t in tallies),
        ],
        ["Checks that are unsupported", *(str(tally.get("unsupported", 0)) for tally in tallies)],
        ["Seconds for the run", *(f"{run.seconds:.0f}" for run in report.runs)],
    ]
    block = "\n".join([BEGIN, "", *(f"| {' | '.join(row)} |" for row in table), "", END])
    before, _, rest = page.partition(BEGIN)
    _, ended, after = rest.partition(END)
    return before + block + after if ended else block + "\n"


def _cell(cell: Cell) -> str:
    if cell.worst and cell.worst.outcome in RED:
        return f"**{cell.label}**"
    return "-" if cell.label == "unsupported" else cell.label


def _escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!#]", r"\\\g<0>", text)


def _code(id: str) -> str:
    return f"`{id}`" if re.fullmatch(r"[\w.]+", id) else _escape(one_line(id))
