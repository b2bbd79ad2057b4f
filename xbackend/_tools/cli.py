"""The `xbackend` command."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

from .. import __version__
from .._base.errors import Error
from .._base.text import printable


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows code page can't spell every device's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(arguments)
        sys.stdout.flush()
    except Error as error:
        print(f"xbackend: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return 141
    return status


def _run(arguments: list[str]) -> int:
    if arguments[:1] in (["conformance"], ["fuzz"], ["compare"], ["merge"]):
        from xbackend_conformance import cli

        return cli.main(arguments)
    options = _parser().parse_args(arguments)
    if options.command == "cache":
        from .._build import cache

        return cache.command(options.action)
    from . import devices, doctor

    return (
        doctor.command() if options.command == "doctor" else devices.command(options.selector, options.json)
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="xbackend", description="List, diagnose and test compute devices.")
    parser.add_argument("--version", action="version", version=f"xbackend {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    devices = commands.add_parser("devices", help="list the usable devices")
    devices.add_argument("selector", nargs="?", help="default: XBACKEND, else every device")
    devices.add_argument("--json", action="store_true", help="print a JSON list")
    commands.add_parser("doctor", help="say why a device is missing or unusable, and what mends it")
    commands.add_parser("conformance", help="test drivers and plugins")
    commands.add_parser("fuzz", help="run random programs on drivers, to find faults that no check names")
    commands.add_parser("compare", help="show what changed between two conformance reports")
    commands.add_parser("merge", help="join conformance reports into one")
    cache = commands.add_parser("cache", help="show or clear the kernel cache")
    cache.add_argument("action", choices=["info", "clear"])
    return parser
