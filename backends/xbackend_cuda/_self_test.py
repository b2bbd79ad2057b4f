"""A kernel that is run before a process's first build, to show that the rewriting holds for this driver."""

from __future__ import annotations

import ctypes
import itertools
import struct
from typing import Any

import numpy as np

from . import _grid
from ._capi import Context, cu

KERNEL = "self_test"
SOURCE = """
typedef struct { char small; long large; } Pair;
constant ulong table[] = {100, 200};

__attribute__((noinline)) ulong not_inlined(constant ulong *values, local ulong *shared) {
    return values[get_local_id(0)] + shared[1 - get_local_id(0)] + get_global_id(1);
}

kernel void self_test(
    global ulong *out, constant ulong *values, local ulong *first, local ulong *second, Pair pair, int4 lanes
) {
    local ulong own[2];
    size_t i = get_local_id(0);
    own[i] = 10 + i, first[i] = 20 + i, second[i] = 30 + i;
    barrier(CLK_LOCAL_MEM_FENCE);
    out += 8 * (i + 2 * get_group_id(0) + get_global_size(0) * get_group_id(1));
    out[0] = get_global_id(0);
    out[1] = get_global_offset(1);
    out[2] = get_num_groups(1);
    out[3] = get_work_dim();
    out[4] = not_inlined(values, first);
    out[5] = not_inlined(table, second);
    out[6] = own[1 - i];
    out[7] = pair.small + pair.large + lanes.w;
}
"""
_SIZE, _GROUP, _OFFSET = (4, 3), (2, 1), (1 << 32, 5)
_VALUES = (1000, 2000)


def expected() -> list[int]:
    rows = []
    for y, x in itertools.product(range(_SIZE[1]), range(_SIZE[0])):
        i, row = x % 2, _OFFSET[1] + y
        rows += [_OFFSET[0] + x, _OFFSET[1], _SIZE[1], len(_SIZE)]
        rows += [_VALUES[i] + 21 - i + row, 100 * (i + 1) + 31 - i + row, 11 - i, 1 + 20 + 300]
    return rows


def run(context: Context, function: Any) -> str:
    """Return what the kernel did wrong, or "". Its memory is kept, since freeing waits for the device."""
    wanted = [*_VALUES, *expected()]
    address = int(context.call(cu.cuMemHostAlloc, 8 * len(wanted), cu.CU_MEMHOSTALLOC_DEVICEMAP))
    memory = np.ctypeslib.as_array((ctypes.c_uint64 * len(wanted)).from_address(address))
    memory[:2], memory[2:] = _VALUES, 0
    ((grid, last),) = _grid.place(_SIZE, _GROUP, _OFFSET)
    pointers = [struct.pack("Q", each) for each in (address + 16, address, 0, 128)]
    arguments = [*pointers, struct.pack("bq", 1, 20), struct.pack("4i", 0, 0, 0, 300), last]
    places = (ctypes.c_char_p * len(arguments))(*arguments)
    stream = context.call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
    try:
        context.call(cu.cuLaunchKernel, function, *grid, *_GROUP, 1, 256, stream, ctypes.addressof(places), 0)
        context.call(cu.cuStreamSynchronize, stream)
    finally:
        context.call(cu.cuStreamDestroy, stream)
    wrong = [(got, each) for got, each in zip(memory.tolist(), wanted, strict=True) if got != each]
    return f"gave {len(wrong)} wrong values, the first being {wrong[0][0]} for {wrong[0][1]}" if wrong else ""
