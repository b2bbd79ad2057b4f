"""The command line's options."""

from __future__ import annotations

import argparse
import contextlib
import functools
import math
from pathlib import Path

from ._check import LEVELS
from .report.outputs import FORMATS
from .runner.limits import DEFAULT_TIMEOUT

_EXIT_CODES = (
    "Exit 0: nothing unexpected. 1: an unexpected fail, hang or crash. "
    "2: bad usage, a missing device or driver, or no check passed or failed."
)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="xbackend")
    commands = top.add_subparsers(dest="command", required=True)

    conformance = commands.add_parser(
        "conformance", description="Check drivers, and the library on them.", epilog=_EXIT_CODES
    )
    _add_device_options(conformance)
    add, repeatable = conformance.add_argument, _repeatable(conformance)
    add("--level", choices=LEVELS, help="run only the checks of this level")
    repeatable("-k", metavar="PATTERN", help="an id, a part of one, or FIRST..LAST; * is a wildcard")
    repeatable("--exclude", metavar="PATTERN", help="leave out the checks that -k PATTERN would choose")
    add("--list", action="store_true", help="print the checks, and run nothing")
    add("--seed", type=_whole, default=0, metavar="N", help="for random data and programs (default: 0)")
    add("-j", "--jobs", type=_count, default=1, metavar="N", help="run N checks at a time (default: 1)")
    add("--repeat", type=_count, default=1, metavar="N", help="run each check N times, to find flaky ones")
    _add_output_options(conformance)

    fuzz = commands.add_parser(
        "fuzz", description="Run random valid programs on drivers, against a model.", epilog=_EXIT_CODES
    )
    _add_device_options(fuzz)
    add = fuzz.add_argument
    add("--seconds", type=_seconds, default=60.0, metavar="S", help="for each device (default: 60)")
    add("--seed", type=_whole, metavar="N", help="for the programs (default: a random one)")
    program_help = "repeat only this program of the seed, or FIRST..LAST, until it shows a fault"
    add("--program", type=_numbers, metavar="N", help=program_help)
    avoid_help = "leave out a combination of features, such as copy_rect.sub_buffer"
    _repeatable(fuzz)("--avoid", metavar="FEATURES", help=avoid_help)
    _add_output_options(fuzz)

    compare = commands.add_parser(
        "compare",
        description="Show what changed between two JSON reports.",
        epilog="Exit 1 on a regression or a large slowdown.",
    )
    compare.add_argument("old", type=Path, metavar="OLD.json")
    compare.add_argument("new", type=Path, metavar="NEW.json")

    merge = commands.add_parser("merge", description="Join JSON reports into one matrix.")
    merge.add_argument("reports", nargs="+", type=Path, metavar="REPORT.json")
    _add_output_options(merge)
    return top


def _repeatable(command: argparse.ArgumentParser) -> functools.partial[argparse.Action]:
    return functools.partial(command.add_argument, action="append", default=[])


def _add_device_options(command: argparse.ArgumentParser) -> None:
    add, repeatable = command.add_argument, _repeatable(command)
    add("selectors", nargs="*", metavar="SELECTOR", help="the devices (default: XBACKEND, else all)")
    repeatable("--driver", metavar="LIBRARY", help="test only this OpenCL library")
    env_help = "a variable of the driver's, to keep in reports and rerun commands; * is a wildcard"
    repeatable("--env", metavar="NAME", help=env_help)
    timeout_help = f"seconds before a hang is declared (default: {DEFAULT_TIMEOUT:g})"
    add("--timeout", type=_seconds, default=DEFAULT_TIMEOUT, metavar="S", help=timeout_help)
    repeatable("--expect", type=Path, metavar="FILE", help="a file of expected outcomes")
    strict_help = "ignore the shipped known faults; exit 1 on an inconclusive check or a stale expectation"
    add("--strict", action="store_true", help=strict_help)
    add("-v", "--verbose", action="store_true", help="print every red result in full")


def _add_output_options(command: argparse.ArgumentParser) -> None:
    for name, purpose in FORMATS.items():
        command.add_argument(f"--{name}", dest=name, type=Path, metavar="FILE", help=f"write {purpose}")
    reproduce_help = "write a program that shows the fault, for each red driver check"
    command.add_argument("--reproduce", type=Path, metavar="DIR", help=reproduce_help)


def _whole(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, zero or more")
    return int(text)


def _numbers(text: str) -> range:
    first, dots, last = text.partition("..")
    if not (numbers := range(_whole(first), _whole(last if dots else first) + 1)):
        raise argparse.ArgumentTypeError(f"the range {text!r} ends before it starts")
    return numbers


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, one or more")
    return int(text)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
