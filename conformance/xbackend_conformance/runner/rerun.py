"""Writes the command that shows a result again."""

from __future__ import annotations

import itertools
import math
import os
import shlex
import sys
import sysconfig
from collections.abc import Mapping, Sequence

from .limits import DEFAULT_TIMEOUT
from .targets import Target
from .variables import import_path

_MISS_CHANCE = 0.01
_MAX_REPEATS = 500


def assignments(variables: Mapping[str, str]) -> list[str]:
    return [f"{name}={shlex.quote(value)}" for name, value in variables.items()]


def program(target: Target) -> str:
    """Return how to start `xbackend` in a new shell, which lacks this one's variables and its PATH."""
    script = os.path.join(sysconfig.get_path("scripts"), "xbackend")
    words = [script] if os.access(script, os.X_OK) else [sys.executable, "-m", "xbackend"]
    variables = import_path() | target.variables
    return " ".join([*assignments(variables), shlex.join(words)])


def command_line(target: Target, command: str, *options: str, timeout: float = DEFAULT_TIMEOUT) -> str:
    words = [command, target.device["selector"]]
    if target.driver:
        words += ["--driver", target.driver]
    if timeout != DEFAULT_TIMEOUT:
        words += ["--timeout", f"{timeout:g}"]
    return f"{program(target)} {shlex.join([*words, *options])}"


def selection(ids: Sequence[str], order: Sequence[str]) -> list[str]:
    """Return the `-k` options for these ids. Three or more that are neighbours in `order` become a range."""
    chosen, words = set(ids), []
    for wanted, group in itertools.groupby(order, key=chosen.__contains__):
        if wanted:
            run = list(group)
            for pattern in [f"{run[0]}..{run[-1]}"] if len(run) > 2 else run:
                words += ["-k", pattern]
    return words


def repeats(red: int, attempts: int) -> int:
    """Return how many runs of a flaky check make it unlikely that all of them pass."""
    # Two more passes than were seen keep a lucky streak from making the number too small.
    return min(_MAX_REPEATS, math.ceil(math.log(_MISS_CHANCE) / math.log(1 - red / (attempts + 2))))
