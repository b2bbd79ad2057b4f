"""Patterns for ids and devices. `*` is the only wildcard, so the brackets of an id stand for themselves."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Iterable

from xbackend import ArgumentError

from ._check import Check
from .report.report import behaviour


def matches(pattern: str, text: str) -> bool:
    if "*" not in pattern:
        return text == pattern
    return _compiled(pattern).match(text) is not None


@functools.lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", pattern)))


def matches_id(pattern: str, id: str) -> bool:
    """A pattern that fits a behaviour fits all of its forms."""
    return matches(pattern, id) or matches(pattern, behaviour(id))


def select(checks: Iterable[Check], level: str | None, patterns: list[str]) -> list[Check]:
    """A pattern that is a whole id selects that check alone; any other, the ids that contain it."""
    candidates = [check for check in checks if level in (None, check.level)]
    chosen = set()
    for pattern in patterns or ["*"]:
        exact = {check.id for check in candidates if pattern in (check.id, behaviour(check.id))}
        found = exact or {check.id for check in candidates if matches(f"*{pattern}*", check.id)}
        if not found:
            kind = f"{level} check" if level else "check"
            raise ArgumentError(f"no {kind} matches {pattern!r}; --list shows them all")
        chosen |= found
    return [check for check in candidates if check.id in chosen]
