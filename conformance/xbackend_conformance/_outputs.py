"""The report files that the command line asked for."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from xbackend import ArgumentError

from ._files import read_text
from ._html import to_html
from ._junit import to_junit
from ._markdown import to_markdown
from ._report import Report, to_json

FORMATS = {
    "json": "every result, for `compare` and for programs",
    "junit": "JUnit XML, for CI services",
    "html": "one self-contained page with the matrix of checks by driver",
    "markdown": "the matrix of faults; between the marker lines, if FILE has them",
}


class Outputs:
    """Made before the run, so that a path that can't be written costs no run."""

    def __init__(self, paths: Mapping[str, Path | None], inputs: Iterable[Path] = ()) -> None:
        self._paths = {name: path for name, path in paths.items() if path is not None}
        taken = {os.path.realpath(path): "an input file" for path in inputs}
        for name, path in self._paths.items():
            if problem := _problem(path):
                raise ArgumentError(f"can't write --{name} {path}: {problem}")
            if (other := taken.setdefault(os.path.realpath(path), f"--{name}")) != f"--{name}":
                raise ArgumentError(f"--{name} {path} would overwrite {other}")

    def write(self, report: Report, strict: bool = False) -> None:
        """Write every file that can be written, then raise for those that could not."""
        renderers = {
            "json": lambda path: to_json(report),
            "junit": lambda path: to_junit(report, strict),
            "html": lambda path: to_html(report),
            "markdown": lambda path: to_markdown(report, read_text(path, "page") if path.is_file() else ""),
        }
        problems = []
        for name, path in self._paths.items():
            try:
                path.write_text(renderers[name](path), encoding="utf-8")
            except OSError as error:
                problems.append(f"can't write --{name} {path}: {error.strerror}")
        if problems:
            raise ArgumentError("; ".join(problems))


def _problem(path: Path) -> str:
    """Try the path, and leave it as it was."""
    existed = os.path.lexists(path)
    try:
        if not path.is_fifo():  # closing a pipe would end its reader
            path.open("a").close()
    except FileNotFoundError:
        return f"there is no folder {path.parent}"
    except OSError as error:
        return str(error.strerror)
    if not existed:
        path.unlink()
    return ""
