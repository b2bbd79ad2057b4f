"""What a plugin can add to the report of a red conformance check."""

from __future__ import annotations

from collections.abc import Sequence


class BugReports:
    def driver_variables(self) -> Sequence[str]:
        """The environment variables that choose or configure a driver. `*` is a wildcard.

        Those that are set go into reports, and into the commands that rerun a check.
        """
        return ()

    def reproducer(self) -> object:
        """An `xbackend_conformance.record.Reproducer`, which turns a record into a program; or None."""
        return None
