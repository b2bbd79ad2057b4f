"""On a device whose compiler doesn't work, ends each check at its first step towards a kernel."""

from __future__ import annotations

from typing import NoReturn

import xbackend as xb

from .. import _scripts
from .._verdicts import Verdict
from ..checks.driver._bench import Bench
from ..checks.driver.compiler import WORKS

REASON = f"it needs a kernel, and the device can't build and launch one: see {WORKS}"


def refuse_kernels() -> None:
    """Replace every way to build a kernel, for the rest of this worker's life."""

    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise Verdict("inconclusive", REASON, culprit=WORKS)

    for name in ("program", "program_from_spirv", "elementwise", "reduction", "scan"):
        setattr(xb.Context, name, refuse)
    Bench.build = refuse  # type: ignore[method-assign]
    _scripts.before_kernels = refuse
