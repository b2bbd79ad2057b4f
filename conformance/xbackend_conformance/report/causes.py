"""The causes of a run's red results, each described in a sentence."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from xbackend.testing import one_line

from .grouping import group, in_wait
from .report import SYMPTOMS, Result, Run, behaviour, form

_MAX_QUOTE = 160
_MAX_FORMS = 4


class Cause(NamedTuple):
    results: list[Result]
    """The red results that have this cause. The first shows it best, and stands for the others."""
    blocked: list[Result]
    """The inconclusive results whose set-up this cause has spoiled."""

    @property
    def example(self) -> Result:
        return self.results[0]

    @property
    def known(self) -> bool:
        return self.example.expected

    @property
    def label(self) -> str:
        """The worst symptom that this cause has."""
        return next(
            label for name, label in SYMPTOMS.items() if any(one.shown == name for one in self.results)
        )

    @property
    def sentence(self) -> str:
        example = self.example
        sentence = one_line(example.reason or example.summary or _describe(self.results))
        if all(result.flaky for result in self.results):
            sentence += f" It is flaky: red in {example.red_attempts} of {example.attempts} runs."
        return sentence

    @property
    def checks(self) -> list[str]:
        """The ids of the red checks, with the forms of each behaviour folded into one item."""
        return fold_ids([result.id for result in self.results])

    def extent(self) -> dict[str, str]:
        """Return the other checks that this cause reaches, under labels like those of `Result.details`."""
        extent = {"checks": "\n".join(self.checks)} if self.results[1:] else {}
        if self.blocked:
            extent["set-up"] = f"It left {counted(len(self.blocked), 'other check')} inconclusive."
        return extent


def causes(run: Run) -> list[Cause]:
    """Return the causes worst first, the unexpected ones before the known."""
    found = []
    for results in group(run.results):
        ids = {result.id for result in results}
        found.append(Cause(results, [result for result in run.results if result.blocked_by in ids]))
    return found


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def fold_ids(ids: Sequence[str]) -> list[str]:
    """Fold the forms of each behaviour: "a.b.c[x]" and "a.b.c[y]" become "a.b.c[x, y]"."""
    forms: dict[str, list[str]] = {}
    for id in ids:
        forms.setdefault(behaviour(id), []).append(form(id))
    return [
        one_line(f"{name} ({len(own)} forms)" if len(own) > _MAX_FORMS else f"{name}[{', '.join(own)}]")
        if any(own)
        else one_line(name)
        for name, own in forms.items()
    ]


def _describe(results: Sequence[Result]) -> str:
    """Say what went wrong in the first result, in terms of its rule and of what its check saw."""
    result = results[0]
    parts, call, commands = result.message_parts(), result.stuck_call, " and ".join(result.commands)
    happened = _shorten(parts.get("happened") or parts.get("message") or f"the outcome is {result.outcome}")
    rule = _lower(result.rule.removesuffix(".")) or f"{result.id} passes"
    if call and commands and in_wait(result):
        call += f" after {commands} commands"
    if result.outcome in ("crash", "hang"):
        how = re.search(r"SIG[A-Z0-9]+|code \d+", happened)
        crash, hang = "crashes" + (f" ({how[0]})" if how else ""), "never returns" if call else "hangs"
        verb = crash if result.outcome == "crash" else hang
        return f"{call or 'The process'} {verb} when the suite checks that {rule}."
    forms = {form(other.id) for other in results if behaviour(other.id) == behaviour(result.id)}
    lead = f"In the form [{form(result.id)}], the" if len(forms) == 1 and any(forms) else "The"
    if len(result.commands) == 1 and all(commands in other.commands for other in results if other.commands):
        lead = f"With {commands} commands, the" if result.shown in ("data", "order") else lead
    if "expected" in parts and re.match("its? (holds|is|status|returned)", happened):
        happened = f"expected {_shorten(parts['expected'])}, but {happened}"
    return f"{lead} {result.level} breaks the rule that {rule}: {happened}."


def _shorten(text: str) -> str:
    line = text.strip().partition("\n")[0].partition(" (at ")[0].rstrip(".: ")
    return line if len(line) <= _MAX_QUOTE else f"{line[: _MAX_QUOTE - 3]}.."


def _lower(sentence: str) -> str:
    """Lower the first letter, unless it starts a name such as "OpenCL"."""
    first, space, rest = sentence.partition(" ")
    return (first.lower() if first[1:] == first[1:].lower() else first) + space + rest
