"""The progress display, the summaries and the comparison, as a terminal shows them."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from xbackend.testing import one_line, printable

from .._check import Check
from ..runner.no_compiler import REASON
from .compare import Change, Comparison
from .matrix import headings
from .report import RED, Report, Result, Run, behaviour

_STYLES = {
    "pass": "green",
    "fixed": "green",
    "known": "yellow",
    "inconclusive": "magenta",
    "unsupported": "dim",
    "info": "cyan",
    **dict.fromkeys((*RED, "regression"), "bold red"),
}
_LABEL_WIDTH = 13


class Terminal:
    def __init__(self) -> None:
        self._console = Console(soft_wrap=True, highlight=False)

    def line(self, *parts: str | tuple[str, str]) -> None:
        """Print pieces of text, each with or without a style. Nothing in them is markup."""
        encoding = self._console.encoding
        text = Text()
        for piece, style in ((part, "") if isinstance(part, str) else part for part in parts):
            text.append(printable(piece).encode(encoding, "backslashreplace").decode(encoding), style)
        self._console.print(text)

    def list_checks(self, checks: Sequence[Check]) -> None:
        for check in checks:
            only = f" [only on {', '.join(sorted(check.backends))}]" if check.backends else ""
            self.line((check.id, "bold"), f"  {check.rule} ", (f"({check.clause}){only}", "dim"))

    @contextlib.contextmanager
    def progress(self, run: Run, total: int) -> Iterator[Callable[[Check], None]]:
        """Show a device's run. Call the function before each check; an area gets its line when it ends."""
        self.line("\n", (str(run.device), "bold"))
        if run.device.variables:
            self.line((f"  with {one_line(' '.join(run.device.variables))}", "dim"))
        columns = TextColumn(" "), BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn()
        bar = Progress(
            *columns,
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._console.is_interactive,
        )
        task, shown = bar.add_task("", total=total), 0

        def show_area(upcoming: str) -> None:
            nonlocal shown
            if (results := run.results[shown:]) and (area := _area(results[0].id)) != _area(upcoming):
                self.line(f"  {area:<24}", *_tally(Run(run.device, results).tally()))
                shown = len(run.results)

        def starting(check: Check) -> None:
            show_area(check.id)
            bar.update(task, completed=len(run.results), description=check.id)

        with contextlib.nullcontext() if bar.disable else bar:
            try:
                yield starting
            finally:
                show_area("")

    def findings(self, run: Run) -> None:
        """Everything but the passes and the unsupported checks, with what is unexpected last."""
        for standing in ("info", "inconclusive", "known"):
            groups: dict[tuple[str, str, str], list[Result]] = {}
            for result in run.results:
                if result.standing == standing:
                    text = result.reason or result.message
                    key = "" if text == REASON else behaviour(result.id), result.outcome, text
                    groups.setdefault(key, []).append(result)
            if groups:
                self.line()
            for (name, outcome, text), results in groups.items():
                several = f"{name} ({len(results)} forms)" if name else f"each of {len(results)} checks"
                name = results[0].id if len(results) == 1 else several
                label, note = ("known fault", f" ({outcome})") if standing == "known" else (standing, "")
                self.line(
                    (f"  {label:<{_LABEL_WIDTH}}", _STYLES[standing]), f"{name}{note}: {one_line(text)}"
                )
        for result in run.results:
            if result.unexpected:
                self.line("\n", (f"  {result.outcome.upper():<{_LABEL_WIDTH}}{result.id}", _STYLES["fail"]))
                self._details(result.details())

    def summary(self, report: Report, conclusion: str, good: bool) -> None:
        self.line()
        for run, heading in zip(report.runs, headings(report), strict=True):
            self.line((" ".join(heading), "bold"), f" in {run.seconds:.1f} s")
            for level in report.levels:
                if counts := run.tally(level):
                    self.line(f"  {level + ':':<{_LABEL_WIDTH}}", *_tally(counts))
        for text in report.stale_expectations:
            self.line(("stale expectation: ", "yellow"), one_line(text))
        self.line((conclusion, "bold green" if good else "bold red"))

    def comparison(self, pair: Comparison, changes: Sequence[Change]) -> None:
        self.line(("old ", "dim"), str(pair.old.device))
        self.line(("new ", "dim"), str(pair.new.device))
        for change in sorted(changes, key=lambda change: change.kind):
            old, new = (result.outcome if result else "-" for result in (change.old, change.new))
            label = f"  {change.kind:<{_LABEL_WIDTH}}", _STYLES.get(change.kind, "")
            self.line(label, f"{one_line(change.id)}: {old} -> {new}")
            if change.kind == "regression" and change.new:
                self._details(change.new.details())
        counts = Counter(change.kind for change in changes)
        self.line(*(_tally(counts) if changes else ["no change"]), "\n")

    def _details(self, details: Mapping[str, str]) -> None:
        for label, text in details.items():
            indented = text.replace("\n", "\n  " + " " * _LABEL_WIDTH)
            self.line((f"    {label:<{_LABEL_WIDTH - 2}}", "dim"), indented)


def _area(id: str) -> str:
    return ".".join(id.split(".")[:2])


def _tally(counts: Mapping[str, int]) -> list[tuple[str, str]]:
    parts = []
    for name, count in counts.items():
        label = "known fault" + "s" * (count > 1) if name == "known" else name
        parts += [(", ", ""), (f"{count} {label}", _STYLES.get(name, ""))]
    return parts[1:]
