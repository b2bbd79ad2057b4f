"""Decides which red results have one cause. It sees only results, so it works on stored reports too."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from .report import SYMPTOMS, Result, area, behaviour, form

_RANKS = {name: rank for rank, name in enumerate(SYMPTOMS)}
_General = dict[tuple[str, str], frozenset[str]]
_CORRUPTING = ("data", "order")
_FEW_FORMS = 8
_PROBE = frozenset(["kernel"])
"""Most checks launch a kernel, to show the order of other commands. So a kernel is the last suspect."""


def group(results: Sequence[Result]) -> list[list[Result]]:
    """Return the red results by cause, worst first. Each group starts with the result that shows it best."""
    red = sorted(
        (result for result in results if result.red), key=lambda one: (one.expected, _RANKS[one.shown])
    )
    general = _general_behaviours(results)
    by_command = [result for result in red if _blames_commands(result)]
    leaders = list(range(len(red)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            index = leaders[index]
        return index

    seen: dict[Hashable, int] = {}
    for index, result in enumerate(red):
        suspect = _suspect(result, by_command, general)
        for sign in [suspect] if suspect else _signs(result, general):
            first, second = sorted(map(leader, (index, seen.setdefault((result.expected, sign), index))))
            leaders[second] = first
    groups: dict[int, list[Result]] = {}
    for index, result in enumerate(red):
        groups.setdefault(leader(_host(result, red) if result.level != "driver" else index), []).append(
            result
        )
    forms = Counter(behaviour(result.id) for result in results)

    def simplicity(result: Result) -> tuple[object, ...]:
        """The best example is a steady driver check with few commands, and a rule about just those."""
        rank = 0 if result.shown in _CORRUPTING else _RANKS[result.shown]
        unsteady, many_forms = result.flaky or bool(result.note), forms[behaviour(result.id)] > _FEW_FORMS
        return result.level != "driver", unsteady, rank, len(result.commands), many_forms

    return [sorted(members, key=simplicity) for members in groups.values()]


def in_wait(result: Result) -> bool:
    """Whether a check hung or crashed in a wait. The fault is then more likely that of a command."""
    return re.fullmatch("(cl)?(wait(forevents)?|finish)", result.stuck_call.lower()) is not None


def _general_behaviours(results: Sequence[Result]) -> _General:
    """Find the behaviours that are broken in most forms, and the commands that those forms have in common."""
    decided = Counter(behaviour(result.id) for result in results if result.red or result.outcome == "pass")
    red: dict[tuple[str, str], list[frozenset[str]]] = {}
    for result in results:
        if result.red:
            red.setdefault((behaviour(result.id), result.shown), []).append(frozenset(result.commands))
    return {
        key: frozenset.intersection(*forms)
        for key, forms in red.items()
        if len(forms) > max(2, decided[key[0]] * 2 / 3)
    }


def _blames_commands(result: Result) -> bool:
    stated = result.reason or result.summary
    return bool(result.commands) and not stated and (result.shown in _CORRUPTING or in_wait(result))


def _suspect(result: Result, others: Sequence[Result], general: _General) -> Hashable:
    """Name the smallest set of commands that is red by itself, and is enough to make this result red.

    A faulty fill turns each check with a fill red. The check that has only fills is then their cause.
    """
    if not _blames_commands(result):
        return None

    def commands(other: Result) -> frozenset[str]:
        return general.get((behaviour(other.id), other.shown), frozenset(other.commands))

    def explains(other: Result) -> bool:
        alike = other.shown == result.shown or {other.shown, result.shown} == set(_CORRUPTING)
        if not commands(other) and "data" in (other.shown, result.shown):
            # Every command runs too early, which spoils the data of checks with several. Or all of an
            # area's commands move wrong data, which says nothing of another area.
            alike &= len(result.commands) > 1 if other.shown == "order" else area(other.id) == area(result.id)
        if commands(other) == _PROBE and other.shown == "order" == result.shown:
            alike = _happened(other) == _happened(result)
        return alike and commands(other) <= commands(result)

    root = min(
        filter(explains, others),
        key=lambda other: (commands(other) == _PROBE, len(commands(other)), other.shown != "order"),
    )
    if commands(root) - _PROBE:
        return commands(root), root.shown in _CORRUPTING or root.shown
    return root.shown, area(root.id) if root.shown == "data" else _happened(root)


def _signs(result: Result, general: _General) -> Iterator[Hashable]:
    """Yield marks such that two results with a mark in common very likely have one cause."""
    if stated := result.reason or result.summary:
        yield stated
        return
    shown, parts = result.shown, result.message_parts()
    yield shown, behaviour(result.id)
    if result.stuck_call:
        yield shown, result.stuck_call
    if shown in ("leak", "slow"):
        yield shown, result.level
    if form(result.id) and (behaviour(result.id), shown) not in general:
        yield area(result.id), form(result.id)  # one command breaks several rules of an area
    if result.outcome == "fail" and shown != "data" and "expected" in parts:
        yield (
            shown,
            _without_numbers(parts["expected"]) if shown == "status" else area(result.id),
            _happened(result),
        )


def _host(result: Result, red: Sequence[Result]) -> int:
    """Return the index of the driver's fault that a red library check follows from, or else its own.

    The library uses every kind of command and keeps no record of them, so the symptom has to decide.
    """
    shown = _CORRUPTING if result.shown in _CORRUPTING else {result.shown} & {"crash", "hang"}
    hosts = (
        other for other in red if other.level == "driver" and other.shown in shown and not other.expected
    )
    host = result if result.expected else next(hosts, result)
    return next(index for index, other in enumerate(red) if other is host)


def _happened(result: Result) -> str:
    return _without_numbers(result.message_parts().get("happened", "").partition(" (at ")[0])


def _without_numbers(text: str) -> str:
    """Error codes stay, since they are negative."""
    return re.sub(r"(?<![-\d])\d+", "0", text)
