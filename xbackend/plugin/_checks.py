"""Lets a plugin bring conformance checks for what only its kind of driver has."""

from __future__ import annotations

from collections.abc import Sequence


class OwnChecks:
    def conformance_checks(self) -> Sequence[str]:
        """The names of modules or packages that declare checks with `xbackend_conformance.authoring`.

        Their checks run on this backend's devices alone. Importing them must load no driver.
        """
        return ()
