"""How an image lies in a buffer, and a sampler in an integer, where the core samples in software.

The numbers are those of clang's OpenCL C header, so a source that spells them out works too.
"""

from __future__ import annotations

import struct

from ..plugin import ImageFormat, Size

HEADER_BYTES = 512
"""Before the pixels. Only 16 are used; the rest keeps the pixels aligned for any driver's sub-buffer."""
MOST_ELEMENTS = (1 << 31) - 1
"""Kernels index with an `int`, which halves the cost of a CPU's gathers."""

NORMALIZED = 1
ADDRESSING = {"none": 0, "clamp_to_edge": 2, "clamp": 4, "repeat": 6, "mirrored_repeat": 8}
FILTERS = {"nearest": 0x10, "linear": 0x20}
CHANNEL_TYPES = {
    ("i1", True): ("SNORM_INT8", 0x10D0),
    ("i2", True): ("SNORM_INT16", 0x10D1),
    ("u1", True): ("UNORM_INT8", 0x10D2),
    ("u2", True): ("UNORM_INT16", 0x10D3),
    ("i1", False): ("SIGNED_INT8", 0x10D7),
    ("i2", False): ("SIGNED_INT16", 0x10D8),
    ("i4", False): ("SIGNED_INT32", 0x10D9),
    ("u1", False): ("UNSIGNED_INT8", 0x10DA),
    ("u2", False): ("UNSIGNED_INT16", 0x10DB),
    ("u4", False): ("UNSIGNED_INT32", 0x10DC),
    ("f2", False): ("HALF_FLOAT", 0x10DD),
    ("f4", False): ("FLOAT", 0x10DE),
}
"""By dtype, and whether it is normalized."""

CONSTANTS = {
    "CLK_NORMALIZED_COORDS_FALSE": 0,
    "CLK_NORMALIZED_COORDS_TRUE": 1,
    **{f"CLK_ADDRESS_{name.upper()}": code for name, code in ADDRESSING.items()},
    **{f"CLK_FILTER_{name.upper()}": code for name, code in FILTERS.items()},
    **{f"CLK_{name}": code for name, code in CHANNEL_TYPES.values()},
    "CLK_R": 0x10B0,
    "CLK_RG": 0x10B2,
    "CLK_RGBA": 0x10B5,
}


def header(size: Size, format: ImageFormat) -> bytes:
    """An `xb_header` of software_images.cl."""
    _, code = CHANNEL_TYPES[format.dtype.str[1:], format.normalized]
    log_bytes = format.dtype.itemsize.bit_length() - 1
    return struct.pack("=3iH2B", *(*size, 1, 1)[:3], code, format.channels, log_bytes)


def sampler(normalized: bool, addressing: str, filter: str) -> int:
    return NORMALIZED * normalized | ADDRESSING[addressing] | FILTERS[filter]
