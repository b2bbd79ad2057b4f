"""Groups the red results of a run by their likely cause, and describes each cause in a sentence."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from xbackend.testing import one_line

from .report import RED, SYMPTOMS, Result, Run, area, behaviour

_MAX_QUOTE = 160
_MAX_FORMS = 4
_MANY_COMMANDS = 3
"""Wrong data from this many kinds of command, under one rule, is taken for one fault in what they share."""
_RANKS = {name: rank for rank, name in enumerate(SYMPTOMS)}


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
        return SYMPTOMS[symptom(self.example)]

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
    red = sorted((result for result in run.results if result.outcome in RED), key=_simplest_first)
    groups = _group([result for result in red if not result.expected])
    groups += _group([result for result in red if result.expected])
    found = []
    for group in groups:
        ids = {result.id for result in group}
        found.append(Cause(group, [result for result in run.results if result.blocked_by in ids]))
    return found


def symptom(result: Result) -> str:
    """Return a key of `SYMPTOMS`. An older report names none, and its outcome and message tell it."""
    if result.symptom in SYMPTOMS:
        return result.symptom
    if result.outcome in SYMPTOMS:
        return result.outcome
    return "data" if "elements differ" in result.message else "status"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def fold_ids(ids: Sequence[str]) -> list[str]:
    """Fold the forms of each behaviour: "a.b.c[x]" and "a.b.c[y]" become "a.b.c[x, y]"."""
    forms: dict[str, list[str]] = {}
    for id in ids:
        forms.setdefault(behaviour(id), []).append(_form(id))
    return [
        one_line(f"{name} ({len(own)} forms)" if len(own) > _MAX_FORMS else f"{name}[{', '.join(own)}]")
        if any(own)
        else one_line(name)
        for name, own in forms.items()
    ]


def _simplest_first(result: Result) -> tuple[object, ...]:
    """The best example of a cause is the worst, steadiest and smallest of its driver checks."""
    unsteady = result.flaky or bool(result.note)
    return _RANKS[symptom(result)], result.level != "driver", unsteady, len(result.commands)


def _group(red: Sequence[Result]) -> list[list[Result]]:
    """Join the results that share a sign, and join each result to the simplest one that explains it."""
    forms: dict[str, list[Result]] = {}
    for result in red:
        forms.setdefault(behaviour(result.id), []).append(result)
    leaders = list(range(len(red)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            index = leaders[index]
        return index

    def join(one: int, other: int) -> None:
        first, second = sorted((leader(one), leader(other)))
        leaders[second] = first

    seen: dict[Hashable, int] = {}
    for index, result in enumerate(red):
        for sign in _signs(result, forms[behaviour(result.id)]):
            join(index, seen.setdefault(sign, index))
    for index in range(len(red)):
        simpler = (other for other in range(len(red)) if other != index and _explains(red[other], red[index]))
        if (best := min(simpler, key=lambda other: _explanation_rank(red[other]), default=None)) is not None:
            join(index, best)
    groups: dict[int, list[Result]] = {}
    for index, result in enumerate(red):
        groups.setdefault(leader(index), []).append(result)
    return list(groups.values())


def _signs(result: Result, forms: Sequence[Result]) -> Iterator[Hashable]:
    """Yield marks such that two results with a mark in common very likely have one cause.

    `forms` has the red forms of this result's behaviour.
    """
    if stated := result.reason or result.summary:
        yield stated
        return
    shown, form, parts = symptom(result), _form(result.id), result.message_parts()
    if result.stuck_call and not _in_wait(result):
        yield shown, result.stuck_call
    if shown in ("leak", "slow") or area(result.id) == "driver.setup":
        yield shown, area(result.id)
    if form and len(forms) == 1:  # several rules of an area are broken by one command alone
        yield area(result.id), form
    if shown == "data" or _in_wait(result):
        yield shown, result.stuck_call, frozenset(result.commands) or behaviour(result.id)
    if shown != "data" or len({frozenset(other.commands) for other in forms}) >= _MANY_COMMANDS:
        yield shown, behaviour(result.id)
    if result.outcome == "fail" and shown != "data" and "happened" in parts:
        happened = re.sub(r"\d+", "0", parts["happened"].partition(" (at ")[0])
        yield shown, re.sub(r"\d+", "0", parts["expected"]), happened
        if shown != "status":
            yield shown, area(result.id), happened


def _in_wait(result: Result) -> bool:
    """A crash or a hang in a wait is the fault of a command, or of the wait. Its commands tell which."""
    return (
        re.search("wait(forevents)?$|finish", result.stuck_call.lower().replace("enqueuewait", ""))
        is not None
    )


def _explains(simple: Result, other: Result) -> bool:
    """Whether the fault that a driver check has shown would also turn the other check red."""
    if simple.level != "driver" or simple.expected or simple.summary or other.summary:
        return False
    mine, theirs = symptom(simple), symptom(other)
    corrupts = mine in ("data", "order") and theirs in ("data", "order")
    stuck_alike = mine == theirs and _in_wait(simple) and _in_wait(other)
    if other.level != "driver":  # the library uses every kind of command, and keeps no record of them
        return corrupts or (mine == theirs and mine in ("crash", "hang"))
    fewer = set(simple.commands) < set(other.commands)
    same = set(simple.commands) == set(other.commands) and (mine, theirs) == ("order", "data")
    return (corrupts or stuck_alike) and bool(simple.commands) and (fewer or same)


def _explanation_rank(result: Result) -> tuple[int, int]:
    return len(result.commands), _RANKS[symptom(result)]


def _describe(results: Sequence[Result]) -> str:
    """Say what went wrong in the first result, in terms of its rule and of what its check saw."""
    result = results[0]
    parts, call = result.message_parts(), result.stuck_call
    happened = _shorten(parts.get("happened") or parts.get("message") or f"the outcome is {result.outcome}")
    rule = _lower(result.rule.removesuffix(".")) or f"{result.id} passes"
    place = f" for {' and '.join(result.commands)}" if _in_wait(result) and result.commands else ""
    if result.outcome == "crash":
        how = re.search(r"SIG[A-Z0-9]+|code \d+", happened)
        return f"{call or 'The process'} crashes{f' ({how[0]})' if how else ''}{place}, against the rule that {rule}."
    if result.outcome == "hang":
        return (
            f"{f'{call}{place} never returns' if call else 'The check hangs'}, against the rule that {rule}."
        )
    forms = {_form(other.id) for other in results if behaviour(other.id) == behaviour(result.id)}
    lead = f"With [{_form(result.id)}], the" if len(forms) == 1 and any(forms) else "The"
    if symptom(result) == "data" and 0 < len(result.commands) < _MANY_COMMANDS:
        lead = f"With {' and '.join(result.commands)} commands, the"
    if "expected" in parts and re.match("it (holds|is|has the)", happened):
        happened = f"expected {_shorten(parts['expected'])}, but {happened}"
    return f"{lead} {result.level} breaks the rule that {rule}: {happened}."


def _shorten(text: str) -> str:
    line = text.strip().partition("\n")[0].partition(" (at ")[0].rstrip(".: ")
    return line if len(line) <= _MAX_QUOTE else f"{line[: _MAX_QUOTE - 3]}.."


def _lower(sentence: str) -> str:
    """Lower the first letter, unless it starts a name such as "OpenCL"."""
    first, space, rest = sentence.partition(" ")
    return (first.lower() if first[1:] == first[1:].lower() else first) + space + rest


def _form(id: str) -> str:
    return id.partition("[")[2].removesuffix("]")
