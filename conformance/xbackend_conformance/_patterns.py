"""Patterns for ids and devices. `*` is the only wildcard, so the brackets of an id stand for themselves."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Iterable, Sequence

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
    """Return whether the pattern matches the id, or the id without its form."""
    return matches(pattern, id) or matches(pattern, behaviour(id))


def select(
    checks: Iterable[Check], level: str | None, patterns: Sequence[str], excluded: Sequence[str] = ()
) -> list[Check]:
    """Return the checks that `--level`, `-k` and `--exclude` leave."""
    checks = list(checks)
    candidates = [check for check in checks if level in (None, check.level)]
    kind = f"{level} check" if level else "check"
    chosen = {id for pattern in patterns or ["*"] for id in _matching(pattern, candidates, kind)}
    chosen -= {id for pattern in excluded for id in _matching(pattern, checks, "check")}
    if not chosen:
        raise ArgumentError("--exclude leaves no check to run")
    return [check for check in candidates if check.id in chosen]


def _matching(pattern: str, checks: Sequence[Check], kind: str) -> list[str]:
    """A whole id matches that check alone, FIRST..LAST a range, and anything else the ids that contain it."""
    ids = [check.id for check in checks]
    first, is_range, last = pattern.partition("..")
    if is_range:
        start, end = _matching(first, checks, kind)[0], _matching(last, checks, kind)[-1]
        found = ids[ids.index(start) : ids.index(end) + 1]
    else:
        found = [id for id in ids if pattern in (id, behaviour(id))]
        found = found or [id for id in ids if matches(f"*{pattern}*", id)]
    if not found:
        raise ArgumentError(f"no {kind} matches {pattern!r}; --list shows them all")
    return found
