"""Memory, and how it is filled."""

from __future__ import annotations

import ctypes
import functools
import struct
from typing import Any

from ._capi import Context, cu

# CUDA's own fills repeat at most 4 bytes. This kernel stores `even` and `odd` in turns, 8 bytes each.
_FILL = b"""
.version 6.3
.target sm_75
.address_size 64
.visible .entry fill(.param .u64 address, .param .u64 count, .param .u64 even, .param .u64 odd)
{
    .reg .pred %past, %is_odd;
    .reg .u32 %group, %size, %item;
    .reg .u64 %i, %n, %at, %word, %bit;
    mov.u32 %group, %ctaid.x;
    mov.u32 %size, %ntid.x;
    mov.u32 %item, %tid.x;
    cvt.u64.u32 %i, %item;
    mad.wide.u32 %i, %group, %size, %i;
    ld.param.u64 %n, [count];
    setp.ge.u64 %past, %i, %n;
    @%past ret;
    and.b64 %bit, %i, 1;
    setp.eq.u64 %is_odd, %bit, 1;
    ld.param.u64 %word, [even];
    @%is_odd ld.param.u64 %word, [odd];
    ld.param.u64 %at, [address];
    mad.lo.u64 %at, %i, 8, %at;
    st.u64 [%at], %word;
    ret;
}
\0"""
_FILL_GROUP = 256


class Memory(ctypes.c_uint64):
    """An address, which is its `value`. Its bytes are the argument that a kernel takes."""

    __hash__ = object.__hash__

    owner: object = None
    """What frees it when it is dropped or, for a view, the allocation."""


ADDRESS_SPACE = Memory(0)
"""The allocation of other libraries' memory, whose offset in it is its address."""


def allocation(context: Context, address: int, free: str) -> Memory:
    """Return a handle that calls the driver's function `free` when it, or its `owner`, is dropped."""
    memory = Memory(address)
    memory.owner = context.owner(free, address)
    return memory


@functools.lru_cache(64)
def shortest(pattern: bytes) -> bytes:
    """Return the shortest pattern that fills alike. It has 4 bytes if it can, which CUDA repeats fastest."""
    while len(pattern) > 4 and pattern[: len(pattern) // 2] * 2 == pattern:
        pattern = pattern[: len(pattern) // 2]
    return pattern


@functools.cache
def fill_kernel(context: Context) -> Any:
    return context.call(cu.cuModuleGetFunction, context.call(cu.cuModuleLoadData, _FILL), b"fill")


def fill_launch(address: int, nbytes: int, pattern: bytes) -> tuple[tuple[int, ...], Any]:
    """Return the shape and the parameters with which `fill_kernel` repeats 8 or 16 bytes."""
    count = nbytes // 8
    values = struct.pack("=Q", address), struct.pack("=Q", count), pattern[:8], pattern[-8:]
    return (-(-count // _FILL_GROUP), 1, 1, _FILL_GROUP, 1, 1), (ctypes.c_char_p * 4)(*values)
