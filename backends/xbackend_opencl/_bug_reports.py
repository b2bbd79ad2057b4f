"""What the plugin adds to the report of a red conformance check."""

from __future__ import annotations

from collections.abc import Sequence

from xbackend.plugin.icd._variables import VARIABLES


class OpenCLBugReports:
    def driver_variables(self) -> Sequence[str]:
        return VARIABLES

    def reproducer(self) -> object:
        from .reproducer import CReproducer

        return CReproducer()
