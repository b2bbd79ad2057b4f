"""Writes a C program from the record of a red conformance check. It needs no binding, and loads no driver."""

from __future__ import annotations

from collections.abc import Sequence

from xbackend_conformance.record import Case, Reproducer
from xbackend_conformance.record.steps import Call, Entry, Host, Ref

from ._file import source_file
from ._lowering import lower, noun


class CReproducer(Reproducer):
    suffix, success = ".c", "CL_SUCCESS"

    def native(self, entries: Sequence[Entry]) -> list[Entry]:
        return lower(entries)

    def noun(self, call: Call, result: Ref | Host) -> str:
        return noun(call, result)

    def write(self, case: Case) -> str:
        return source_file(case)
