"""The last resort for memory that starts where the driver or the kernel can't take it: a copy of it."""

from __future__ import annotations

from .._base.errors import Unsupported
from .._engine import Operation
from .._memory.region import Region
from .transfers import Transfers


def align(
    transfers: Transfers,
    label: str,
    regions: dict[int, Region],
    alignments: dict[int, int],
    written: list[int],
    before: list[Operation],
    after: list[Operation],
) -> None:
    """Put copies in place of the unaligned regions, and add the steps that go before and after the launch."""
    unaligned = {_key(each): alignments[i] for i, each in regions.items() if each.start % alignments[i]}
    for a in (regions[index] for index in written):
        for b in regions.values():
            alignment = unaligned.get(_key(a)) or unaligned.get(_key(b))
            if alignment and a.overlaps(b) and _key(a) != _key(b):
                raise Unsupported(
                    f"for {label} on this device, views that overlap a written one must start at multiples "
                    f"of {alignment} bytes; pass a copy() of one of them"
                )
    changed = [_key(regions[index]) for index in written]
    copies: dict[object, Region] = {}
    for index, region in list(regions.items()):
        if (key := _key(region)) in unaligned:
            if key not in copies:
                copies[key] = copy = transfers.temporary(region)
                before.append(transfers.device_copy(copy, region))
                if key in changed:
                    after.append(transfers.device_copy(region, copy))
            regions[index] = copies[key]


def _key(region: Region) -> object:
    return region.span[:3]
