"""Gives the plain run's share of random programs an id, so that it can be listed, chosen and excluded."""

from __future__ import annotations

from ..._check import check
from ..._verdicts import unsupported
from ._rig import Rig

PROGRAMS_ID = "driver.fuzz.programs"
RULE = "A valid program gives the results of running its commands one by one, and each of its calls succeeds."
CLAUSE = "OpenCL API: Execution Model; CUDA driver API: cuStreamWaitEvent"


@check(PROGRAMS_ID, RULE, CLAUSE)
def programs(rig: Rig) -> None:
    unsupported(
        "random programs need processes of their own, which the command line starts in this check's place"
    )
