"""Writes a C program from the record of a red conformance check. It needs no binding, and loads no driver."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from xbackend_conformance.record import Case, Reproducer
from xbackend_conformance.record.steps import Call, Entry, Host, Ref

from ._file import PROGRAM_MARK, source_file
from ._lowering import lower, noun
from ._running import failing_attempt
from ._slices import slices


class CReproducer(Reproducer):
    suffix, success = ".c", "CL_SUCCESS"

    def native(self, entries: Sequence[Entry]) -> list[Entry]:
        return lower(entries)

    def noun(self, call: Call, result: Ref | Host) -> str:
        return noun(call, result)

    def write(self, case: Case) -> str:
        return source_file(case)

    def length(self, program: str) -> int:
        return program.rpartition(f"\n{PROGRAM_MARK}\n")[2].count("\n")

    def shorter(self, entries: Sequence[Entry]) -> Iterator[list[Entry]]:
        return slices(entries)

    def run(
        self,
        program: str,
        outcome: str,
        platform: str,
        version: str,
        environment: Mapping[str, str | None],
        seconds: float,
    ) -> int | None:
        return failing_attempt(program, outcome, platform, version, environment, seconds)
