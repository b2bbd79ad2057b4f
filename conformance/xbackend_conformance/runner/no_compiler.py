"""On a device whose compiler doesn't work, ends each check at its first step towards a kernel."""

from __future__ import annotations

from typing import NoReturn

import xbackend as xb

from .. import _scripts
from .._verdicts import Verdict
from ..checks.driver._bench import Bench
from ..checks.driver.compiler import WORKS

REASON = f"it needs a kernel, and the device can't build and launch one: see {WORKS}"


class NeedsKernel(Verdict):
    """Nothing has gone wrong in the worker, so it can go on."""

    def __init__(self) -> None:
        super().__init__("inconclusive", REASON)


def refuse_kernels() -> None:
    """For the rest of this worker's life."""

    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise NeedsKernel

    for name in ("program", "program_from_spirv", "elementwise", "reduction"):
        setattr(xb.Context, name, refuse)
    Bench.build = refuse  # type: ignore[method-assign]
    _scripts.before_kernels = refuse
