"""What the plugin adds to the report of a red conformance check."""

from __future__ import annotations

from collections.abc import Sequence

from xbackend.plugin import icd


class OpenCLBugReports:
    def driver_variables(self) -> Sequence[str]:
        return icd.VARIABLES

    def reproducer(self) -> object:
        from .reproducer import CReproducer

        return CReproducer()
