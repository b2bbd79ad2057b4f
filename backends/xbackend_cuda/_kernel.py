"""Packs arguments and launches."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any

from xbackend import Unsupported
from xbackend.plugin import DriverError, Handle, Kernel, LocalMemory, Size

from ._capi import Context, cu, pop, push, translate
from ._programs import Function
from ._streams import Stream

_GROUP = 256
_LOCAL_ALIGNMENT = 128
_launch, _record = cu.cuLaunchKernel, cu.cuEventRecord


class CudaKernel(Kernel):
    def __init__(self, context: Context, function: Function) -> None:
        self._context, self._function = context, function
        self.max_local_size = self._attribute("MAX_THREADS_PER_BLOCK")
        self.preferred_local_multiple = context.attribute("WARP_SIZE")
        self._shared_limit = self._attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        limits = tuple(context.attribute(f"MAX_BLOCK_DIM_{axis}") for axis in "XYZ")
        self._grids = functools.lru_cache(64)(
            functools.partial(_grids, function, self.max_local_size, limits)
        )
        # CUDA takes a pointer to each parameter's value. The values lie one after another in one array.
        hidden = function.place((1,), (1,), None)[0][1]
        *starts, end = itertools.accumulate([*function.parameter_sizes, len(hidden)], initial=0)
        values = (ctypes.c_ubyte * end)()
        self._values, self._nbytes = memoryview(values).cast("B"), end - len(hidden)
        self._pointers = (ctypes.c_void_p * len(starts))(*[ctypes.addressof(values) + at for at in starts])
        self._address = ctypes.addressof(self._pointers)

    def launch(
        self,
        queue: Handle,
        arguments: list[Any],
        global_size: Size,
        local_size: Size | None,
        global_offset: Size | None,
        wait_for: Sequence[Handle],
    ) -> Handle:
        try:
            values, shared = b"".join(arguments), 0
        except TypeError:
            values, shared = self._pack(arguments)
        if len(values) != self._nbytes:
            raise DriverError(
                f"the kernel's parameters take {self._function.parameter_sizes} bytes, and its arguments "
                f"have {len(values)} in all"
            )
        function, grids = self._function, self._grids(global_size, local_size, global_offset)
        if type(queue) is not Stream:  # a graph, or one of its nodes
            if len(grids) > 1 or function.prints:
                raise Unsupported("a graph holds no launch that prints, or that needs several grids")
            self._values[:] = values + grids[0][1]
            return queue.launch(function.native, grids[0][0], shared, self._address)
        try:
            push(self._context.native)
            event, stream = queue.begin(wait_for), queue.native
            for (x, y, z, width, height, depth), hidden in grids:
                self._values[:] = values + hidden
                (result,) = _launch(
                    function.native, x, y, z, width, height, depth, shared, stream, self._address, 0
                )
                if result:
                    raise translate(result)
            if function.prints:
                function.flush(stream)
            if result := _record(event.native, stream)[0]:
                raise translate(result)
            return event
        finally:
            pop()

    def _pack(self, arguments: list[Any]) -> tuple[bytes, int]:
        """Return the values, and the size of dynamic shared memory. A `local` pointer is an offset in it."""
        values, shared = [], 0
        for value in arguments:
            if type(value) is LocalMemory:
                start = shared + -shared % _LOCAL_ALIGNMENT or _LOCAL_ALIGNMENT  # 0 could look like NULL
                values.append(struct.pack("=Q", start))
                shared = start + value.nbytes
            else:
                values.append(bytes(8) if value is None else value)
        if shared > self._shared_limit:  # the gaps between them can take it over the usual limit
            most = self._context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
            most -= self._attribute("SHARED_SIZE_BYTES")
            which = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._context.call(cu.cuFuncSetAttribute, self._function.native, which, most)
            self._shared_limit = most
        return b"".join(values), shared

    def _attribute(self, name: str) -> int:
        which = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(self._context.call(cu.cuFuncGetAttribute, which, self._function.native))


def _grids(
    function: Function, most: int, limits: Size, size: Size, group: Size | None, offset: Size | None
) -> list[tuple[Size, bytes]]:
    """Return the six sizes and the hidden parameter of each of CUDA's launches that a launch needs."""
    group = group or (function.required_local_size or choose_group(size, most, limits))[: len(size)]
    block = (*group, 1, 1)[:3]
    return [((*grid, *block), hidden) for grid, hidden in function.place(size, group, offset)]


def choose_group(size: Size, most: int, limits: Size) -> Size:
    """Return a work-group that divides `size`, and is as near as it can be to `_GROUP` work-items."""
    group: Size = ()
    for length, limit in zip(size, limits, strict=False):
        items = math.prod(group)
        wanted, largest = max(_GROUP // items, 1), min(length, limit, most // items)
        if wanted > largest or length % wanted:
            divisors = [each for each in range(1, largest + 1) if not length % each]
            wanted = min([(abs(math.log(each / wanted)), each) for each in divisors])[1]
        group += (wanted,)
    return group
