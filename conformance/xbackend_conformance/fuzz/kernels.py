"""The kernels of random programs, and what they compute. Each has a source of its own, for the reproducer."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from xbackend.plugin import Size

NAME = "run"
GRIDS: list[tuple[Size, Size | None]] = [
    ((16,), (16,)),
    ((96,), None),
    ((1,), (1,)),
    ((4, 6), (4, 2)),
    ((2, 6, 4), (2, 2, 2)),
]
"""The smallest global size, and the local size. They are few because some drivers compile again for each."""
OFFSET = (5, 3, 2)
LOCAL_BYTES = 256
MAX_CONSTANT_BYTES = 1 << 14
SPIN_ROUNDS = 200_000

_MAX_BYTES_PER_ITEM = 1 << 13  # some drivers end a loop after 65,535 rounds
_TYPES = {
    1: "uchar",
    2: "ushort",
    4: "uint",
    8: "ulong",
    16: "uint4",
    32: "uint8",
    64: "uint16",
    128: "ulong16",
}

SPIN = """kernel void run(uint rounds) {
    for (volatile uint i = 0; i < rounds; i++) {}
}
"""
IMAGE = """kernel void run(
    write_only image2d_t x, read_only image2d_t y, sampler_t sampler, int4 origins, uint4 key) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imageui(x, at + origins.lo, read_imageui(y, sampler, at + origins.hi) ^ key);
}
"""
_MIX = """{types}#define ADD(v) for (uint i = 0; i < sizeof v; i++) key = key * 31 + ((uchar *)&v)[i];
#define ID(d) (get_global_id(d) - get_global_offset(d))
kernel void run({parameters}) {{
    uint id = ID(0) + get_global_size(0) * (ID(1) + get_global_size(1) * ID(2));
    uint items = get_global_size(0) * get_global_size(1) * get_global_size(2), share = (n - 1) / items + 1;
    uint key = items + get_global_offset(0) + get_global_offset(1) + get_global_offset(2);
    {additions}
{exchange}    for (uint i = id * share; i < min(n, id * share + share); i++)
        x[x0 + i] = x[x0 + i] * 5 + key{source};
}}
"""
_EXCHANGE = """    scratch[255 - get_local_id(0)] = key;
    barrier(CLK_LOCAL_MEM_FENCE);
    key = scratch[256 - get_local_size(0) + get_local_id(0)];
"""


@functools.cache
def mix_source(values: tuple[int, ...], source_space: str, local: bool) -> str:
    """Return a kernel that sets each byte x to `5 * x + key`, plus a source's byte if it has a source.

    Two launches with different keys give another result in the other order, and so do one and two launches.
    """
    structs = sorted(set(values) - set(_TYPES))
    parameters = ["global uchar *x", "uint x0", "uint n"]
    parameters += [f"{source_space} uchar *y", "uint y0"] * bool(source_space)
    parameters += ["local uchar *scratch"] * local
    parameters += [f"{_TYPES.get(size, f'bytes{size}')} v{index}" for index, size in enumerate(values)]
    return _MIX.format(
        types="".join(f"typedef struct {{ uchar b[{size}]; }} bytes{size};\n" for size in structs),
        parameters=", ".join(parameters),
        additions=" ".join(f"ADD(v{index})" for index in range(len(values))),
        exchange=_EXCHANGE * local,
        source=" + (y ? y[y0 + i] : 0)" * bool(source_space),
    )


def mix_key(size: Size, offset: Size | None, values: Iterable[int]) -> int:
    """Return the key that the kernel computes from its grid and the bytes of its values."""
    start = math.prod(size) + sum(offset or ())
    return functools.reduce(lambda key, byte: (key * 31 + byte) % 256, values, start % 256)


def grid(index: int, groups: int, nbytes: int) -> tuple[Size, Size | None]:
    """Return the global and the local size of a launch that covers this many bytes."""
    size, local = GRIDS[index]
    needed = -(-nbytes // (math.prod(size) * _MAX_BYTES_PER_ITEM))
    factor = max(groups, needed) if local else 1 << (needed - 1).bit_length()
    return (size[0] * factor, *size[1:]), local
