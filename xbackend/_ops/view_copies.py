"""The last resort for a view that neither the driver nor the kernel can start at: a copy of it."""

from __future__ import annotations

from .._base.errors import Unsupported
from .._engine import Operation
from .._memory.region import Region
from .transfers import Transfers


def align(
    transfers: Transfers,
    label: str,
    regions: dict[int, Region],
    written: list[int],
    before: list[Operation],
    after: list[Operation],
) -> None:
    """Put copies in place of the unaligned regions, and add the steps that go before and after the launch."""
    alignment = transfers.engine.info.view_alignment
    for index in written:
        a = regions[index]
        for b in regions.values():
            if a.overlaps(b) and _key(a) != _key(b) and (a.start % alignment or b.start % alignment):
                raise Unsupported(
                    f"{label} can't be rewritten to take offsets (SPIR-V never can), so on this device "
                    f"views that overlap a written one must start at multiples of {alignment} bytes"
                )
    changed = [_key(regions[index]) for index in written]
    copies: dict[object, Region] = {}
    for index, region in list(regions.items()):
        if region.start % alignment:
            if (key := _key(region)) not in copies:
                copies[key] = copy = transfers.temporary(region)
                before.append(transfers.device_copy(copy, region))
                if key in changed:
                    after.append(transfers.device_copy(region, copy))
            regions[index] = copies[key]


def _key(region: Region) -> object:
    return region.memory.ranges, region.start, region.stop
