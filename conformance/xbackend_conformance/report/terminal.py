"""The progress display, the findings and the comparison, as a terminal shows them."""

from __future__ import annotations

import contextlib
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from xbackend.testing import one_line, printable

from .._check import Check
from .causes import Cause, causes, counted, fold_ids
from .compare import Comparison
from .matrix import headings
from .report import RED, DeviceRecord, Report, Result, Run, behaviour

_STYLES = {
    "pass": "green",
    "fixed": "green",
    "known": "yellow",
    "inconclusive": "magenta",
    "unsupported": "dim",
    "info": "cyan",
    **dict.fromkeys((*RED, "regression", "slowdown"), "bold red"),
}
_LABEL_WIDTH = 14
_LOG_SECONDS = 120
"""A log gets a line of progress this often, since CI services end a job that is silent for long."""
_BRIEF_LINES = {"checks": 6, "happened": 12, "calls": 4, "output": 4}
_PYTHON_STACKS = re.compile(r"^(Fatal Python error|(Current t|T)hread 0x).*", re.MULTILINE | re.DOTALL)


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

    def device(self, device: DeviceRecord) -> None:
        self.line("\n", (str(device), "bold"))
        if device.variables:
            self.line((f"  with {one_line(' '.join(device.variables))}", "dim"))

    @contextlib.contextmanager
    def progress(self, total: int, unit: str = "checks") -> Iterator[Callable[[int, str], None]]:
        """Give a function that shows how much is done, and what is running now."""
        if not self._console.is_interactive:
            logged = time.monotonic()

            def log(done: int, text: str) -> None:
                nonlocal logged
                if time.monotonic() - logged > (_LOG_SECONDS if unit == "checks" else _LOG_SECONDS / 12):
                    logged = time.monotonic()
                    self.line((f"  {done} of {total} {unit}: {one_line(text)}", "dim"))

            yield log
            return
        columns = TextColumn(" "), BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn()
        status = TextColumn("{task.description}", markup=False)
        with Progress(*columns, status, console=self._console, transient=True) as bar:
            task = bar.add_task("", total=total)
            yield lambda done, text: bar.update(task, completed=done, description=one_line(text))

    def findings(self, run: Run, verbose: bool = False) -> None:
        """Print a line for each cause, then the details of the unexpected ones, then what is not red."""
        found = causes(run)
        unexpected = [cause for cause in found if not cause.known]
        if found:
            self.line()
        for number, cause in enumerate(found, 1):
            label, style = ("known fault", "known") if cause.known else (cause.label.upper(), "fail")
            ids = (
                f"{cause.label}: {'; '.join(cause.checks)}"
                if cause.known
                else counted(len(cause.results), "check")
            )
            self.line(
                (f"{number:>3}. {label:<{_LABEL_WIDTH - 1}}", _STYLES[style]),
                cause.sentence,
                (f" ({ids})", "dim"),
            )
        for number, cause in enumerate(found if verbose else unexpected, 1):
            self._cause(number, cause, verbose, brief=len(unexpected) > 1 and not verbose)
        explained = {result.id for cause in unexpected for result in cause.blocked}
        for outcome in ("inconclusive", "info"):
            self._remarks([one for one in run.results if one.outcome == outcome and one.id not in explained])

    def summary(self, report: Report, conclusion: str, good: bool) -> None:
        self.line()
        for run, heading in zip(report.runs, headings(report), strict=True):
            self.line((" ".join(heading), "bold"), f" in {run.seconds:.1f} s")
            for level in report.levels:
                if counts := run.tally(level):
                    self.line(f"  {level + ':':<{_LABEL_WIDTH}}", *_tally(counts))
            if flaky := fold_ids([result.id for result in run.results if result.flaky]):
                self.line(f"  {'flaky:':<{_LABEL_WIDTH}}", "; ".join(flaky))
        for text in report.stale_expectations:
            self.line(("stale expectation: ", "yellow"), one_line(text))
        self.line((conclusion, "bold green" if good else "bold red"))

    def comparison(self, pair: Comparison) -> None:
        self.line(("old ", "dim"), str(pair.old.device))
        self.line(("new ", "dim"), str(pair.new.device))
        changes = pair.changes()
        regressions = [change.new for change in changes if change.kind == "regression" and change.new]
        passes = [result for result in pair.new.results if result.outcome == "pass"]
        found = causes(Run(pair.new.device, regressions + passes))
        if found:
            self.line()
        for number, cause in enumerate(found, 1):
            self.line(
                (f"{number:>3}. {cause.label.upper():<{_LABEL_WIDTH - 1}}", _STYLES["fail"]), cause.sentence
            )
        for number, cause in enumerate(found, 1):
            self._cause(number, cause, verbose=False, brief=len(found) > 1)
        if found:
            self.line()
        for change in sorted(changes, key=lambda change: change.kind):
            label = f"  {change.kind:<{_LABEL_WIDTH}}", _STYLES.get(change.kind, "")
            self.line(label, one_line(f"{change.id}: {change.description}"))
        counts = Counter(change.kind for change in changes)
        self.line(*(_tally(counts) if changes else ["no change"]), "\n")

    def _cause(self, number: int, cause: Cause, verbose: bool, brief: bool) -> None:
        for result in cause.results if verbose else [cause.example]:
            style = _STYLES[result.standing]
            self.line(
                "\n",
                (f"{number:>3}. {result.outcome.upper():<{_LABEL_WIDTH - 1}}{one_line(result.id)}", style),
            )
            details = result.details()
            if result is cause.example:
                details = cause.extent() | details
            for label, text in details.items():
                if text := _shorten(label, text) if brief else text:
                    indented = text.replace("\n", "\n    " + " " * _LABEL_WIDTH)
                    self.line((f"     {label:<{_LABEL_WIDTH - 1}}", "dim"), indented)

    def _remarks(self, results: Sequence[Result]) -> None:
        groups: dict[tuple[str, str], list[Result]] = {}
        for result in results:
            key = "" if result.blocked_by else behaviour(result.id), result.reason or result.message
            groups.setdefault(key, []).append(result)
        if groups:
            self.line()
        for (_, text), group in groups.items():
            ids = fold_ids([result.id for result in group])
            name = f"each of {len(group)} checks" if ids[1:] else ids[0]
            label = f"  {group[0].outcome:<{_LABEL_WIDTH}}", _STYLES[group[0].outcome]
            self.line(label, f"{name}: {one_line(text)}")


def _shorten(label: str, text: str) -> str:
    """Among several causes each gets only a few lines. Its rerun line prints all of them."""
    lines = (_PYTHON_STACKS.sub("", text) if label == "output" else text).strip().splitlines()
    most = _BRIEF_LINES.get(label, len(lines))
    if len(lines) <= most:
        return "\n".join(lines)
    if label in ("calls", "output"):
        stuck = [line for line in lines[:-most] if line.endswith("did not return")]
        return "\n".join([*stuck, *lines[-most:]])
    return "\n".join([*lines[: most - 1], f"... and {len(lines) - most + 1} more"])


def _tally(counts: Mapping[str, int]) -> list[tuple[str, str]]:
    parts = []
    for name, count in counts.items():
        text = counted(count, "known fault") if name == "known" else f"{count} {name}"
        parts += [(", ", ""), (text, _STYLES.get(name, ""))]
    return parts[1:]
