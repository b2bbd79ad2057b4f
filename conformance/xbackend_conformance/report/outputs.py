"""The report files that the command line asked for."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from xbackend import ArgumentError
from xbackend.testing import printable

from .expectations import to_expectations
from .files import read_text
from .html import to_html
from .junit import to_junit
from .markdown import to_markdown
from .report import Report, to_json

FORMATS = {
    "json": "every result, for `compare` and for programs",
    "junit": "JUnit XML, for CI services",
    "html": "one self-contained page with the matrix of checks by driver",
    "markdown": "the causes and the matrix of faults; between the marker lines, if FILE has them",
    "write-expectations": "a file for --expect, under which these results are known faults",
}


class Outputs:
    """The paths are tried before the run, so that one which can't be written costs no run."""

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
            "write-expectations": lambda path: to_expectations(report),
        }
        problems = []
        for name, path in self._paths.items():
            if name == "write-expectations" and report.interrupted:
                continue  # a part of a baseline would replace the whole one
            try:
                path.write_text(renderers[name](path), encoding="utf-8")
            except ArgumentError as error:
                problems.append(str(error))
            except OSError as error:
                problems.append(f"can't write --{name} {path}: {error.strerror}")
        if problems:
            raise ArgumentError("; ".join(problems))


class Reproducers:
    """The folder of `--reproduce`. It too is tried before the run."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            problem = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise ArgumentError(f"can't write --reproduce {folder}: {problem}") from None

    def write(self, report: Report) -> Iterator[str]:
        """Write each red driver check's file, and say so. A name that is taken gets the run's number."""
        taken: set[Path] = set()
        for number, run in enumerate(report.runs, 1):
            for result in (result for result in run.results if result.reproducer):
                if (path := self._folder / result.file_name) in taken:
                    path = path.with_suffix(f".{number}{path.suffix}")
                taken.add(path)
                try:
                    path.write_text(printable(result.reproducer), encoding="utf-8")
                except OSError as error:
                    raise ArgumentError(f"can't write {path}: {error.strerror}") from None
                why = result.no_reproducer
                yield f"wrote {path}" + (f", with the calls and no program, because {why}" if why else "")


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
