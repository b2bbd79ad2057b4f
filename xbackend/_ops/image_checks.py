"""Compares a launch's images and samplers with the calls that its kernel makes on them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from .._base.signature import ImageRead, Param
from .._memory.image import read_as, spell
from .._memory.image_layout import ADDRESSING, FILTERS, NORMALIZED
from ..plugin import Fault, ImageFormat

_ADDRESSING_BITS = 0xE


def unsuited(param: Param, format: ImageFormat, samplers: Mapping[str, int]) -> str:
    """Return why the kernel's calls are wrong for this format, or "". It may choose a call as it runs."""
    calls, suffix = param.image_calls.split(), read_as(format)
    for call in calls:
        verb = call.partition("_")[0]
        if verb[0] not in param.access:
            return f"the kernel calls {call} on it, so the parameter must be {verb}_only"
    if calls and suffix not in (suffixes := list(map(_suffix, calls))):
        wanted = f"{calls[0].partition('_')[0]}_image{suffix}"
        remedy = ", unless it is made with normalized=True" * ("f" in suffixes and format.dtype.itemsize < 4)
        return f"the kernel calls {' and '.join(calls)} on it, and {spell(format)} needs {wanted}{remedy}"
    for read, flags in _reads(param, format, samplers):
        # Sources often have one linear sampler for every read. At integers it filters nothing.
        if suffix != "f" and flags & FILTERS["linear"] and (read.sampler in samplers or not read.at_integers):
            sampler = (
                f"the linear sampler {read.sampler!r}" if read.sampler in samplers else "a linear sampler"
            )
            return f"the kernel reads it through {sampler}, and integers can be filtered only if normalized"
    return ""


def needs_software(
    param: Param, format: ImageFormat, samplers: Mapping[str, int], faults: Collection[Fault]
) -> bool:
    """Return whether the driver's own image could give another result than a software image.

    That is so where OpenCL leaves a read undefined, and where the driver is known to get it wrong.
    """
    for read, flags in _reads(param, format, samplers):
        addressing, filtering = flags & _ADDRESSING_BITS, flags & ~(_ADDRESSING_BITS | NORMALIZED)
        repeats = addressing in (ADDRESSING["repeat"], ADDRESSING["mirrored_repeat"])
        if addressing not in ADDRESSING.values() or filtering not in FILTERS.values():
            return True
        if (repeats and not flags & NORMALIZED) or (
            read.at_integers and flags & (NORMALIZED | FILTERS["linear"])
        ):
            return True
        if Fault.BORDER_ALPHA in faults and addressing == ADDRESSING["clamp"] and format.channels < 4:
            return True
    return False


def _reads(param: Param, format: ImageFormat, samplers: Mapping[str, int]) -> Iterator[tuple[ImageRead, int]]:
    """Yield the reads that suit the format, each with its sampler's flags."""
    for read in param.image_reads:
        if _suffix(read.function) == read_as(format):
            yield read, samplers[read.sampler] if isinstance(read.sampler, str) else read.sampler


def _suffix(function: str) -> str:
    return function.partition("_image")[2].replace("h", "f")
