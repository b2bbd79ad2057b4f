"""Guesses what was meant by a selector that starts with no backend's name, such as a kind or a driver."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Sequence

from .selector import KINDS, Choice


def suggest(choice: Choice, backends: Sequence[str], has_match: Callable[[str], bool]) -> list[str]:
    """Return selectors that are like `choice`. `has_match` loads drivers, so spelling is tried first."""
    words = [*re.split(r"[\s./;]+", choice.backend), *choice.terms]
    names = {name.lower(): name for name in backends}
    for position, word in enumerate(words):
        if close := difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.75):
            return [":".join(filter(None, [names[close[0]], *words[:position], *words[position + 1 :]]))]
    guesses = [f"{name}:{choice}" for name in backends]
    return [guess for guess in guesses if has_match(guess)] or (guesses if words[0].lower() in KINDS else [])
