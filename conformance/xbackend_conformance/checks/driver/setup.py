"""The steps with which other checks set up and verify their data.

A check whose own set-up fails in one of these steps is inconclusive, and the fault is reported here.
"""

from __future__ import annotations

from ..._check import check
from ._clauses import ARGUMENTS, TRANSFER
from ._rig import READ as READ
from ._rig import WRITE as WRITE
from ._rig import Rig

KERNEL = "driver.setup.kernel"
SIZES = (4, 256, 4099, (1 << 20) + 13)


@check(WRITE, "A write of a whole buffer stores its bytes.", TRANSFER)
@check(READ, "A read of a whole buffer delivers its bytes.", TRANSFER)
def round_trip(rig: Rig) -> None:
    """The rig reads back each buffer that it fills, and finds out which of the two transfers went wrong."""
    for nbytes in SIZES:
        rig.buffer(rig.random(nbytes))


@check(KERNEL, "A small kernel that runs alone gives the right results.", ARGUMENTS)
def kernel(rig: Rig) -> None:
    data = rig.data()
    rig.wait(data.kernel(rig.queue()))
    data.verify()
