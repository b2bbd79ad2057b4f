"""Packs arguments and launches."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from xbackend import Unsupported
from xbackend.plugin import DriverError, Handle, Kernel, LocalMemory, Size

from ._capi import Context, cu
from ._direct import LaunchConfig, pointer
from ._programs import Function
from ._streams import Stream

_GROUP = 256
_LOCAL_ALIGNMENT = 128
_NULL = bytes(8)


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
        hidden = len(function.place((1,), (1,), None)[0][1])
        *starts, end = itertools.accumulate([*function.parameter_sizes, hidden], initial=0)
        values = memoryview(array := (ctypes.c_ubyte * end)()).cast("B")
        self._values, self._hidden = values[:-hidden], values[-hidden:]
        self._pointers = (ctypes.c_void_p * len(starts))(*[ctypes.addressof(array) + at for at in starts])
        self._config, self._driver = LaunchConfig(), context.driver
        addresses = ctypes.addressof(self._config), int(function.native), ctypes.addressof(self._pointers)
        self._launch = functools.partial(self._driver.launch, *map(pointer, addresses), None)
        self._ready: object = None
        """The range that `_config` and `_hidden` describe, if one call of `_launch` is all that it needs."""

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
            self._values[:] = b"".join(arguments)
        except (TypeError, ValueError):
            self._pack(arguments)
        sizes = global_size, local_size, global_offset
        if sizes == self._ready and queue.is_plain and not wait_for:
            # CUDA takes the stream's context. If it wants the current one, it refuses, and nothing is lost.
            event, self._config.stream = queue.new_event(), queue.address
            if not self._launch():
                if self._driver.record(event.handle, queue.handle):
                    return queue.run(())
                return event
        if type(queue) is Stream:
            self._config.stream = queue.address
            return queue.run(wait_for, self._launch_grids, sizes)
        # The queue is a graph, or one of its nodes.
        if len(grids := self._grids(*sizes)) > 1 or self._function.prints:
            raise Unsupported("a graph holds no launch that prints, or that needs several grids")
        self._ready = None
        shape, self._hidden[:] = grids[0]
        return queue.launch(
            self._function.native, shape, self._config.shared, ctypes.addressof(self._pointers)
        )

    def _launch_grids(self, sizes: tuple[Size, Size | None, Size | None], stream: Any) -> int:
        if sizes == self._ready:
            return int(self._launch())
        self._ready, grids = None, self._grids(*sizes)
        for shape, hidden in grids:
            self._config.shape, self._hidden[:] = shape, hidden
            if result := self._launch():
                return int(result)
        if self._function.prints:
            return self._driver.flush(stream)
        if len(grids) == 1:
            self._ready = sizes
        return 0

    def _pack(self, arguments: list[Any]) -> None:
        """Store values that include NULL, or a `local` pointer: an offset in dynamic shared memory."""
        values, shared = [], 0
        for value in arguments:
            if type(value) is LocalMemory:
                start = shared + -shared % _LOCAL_ALIGNMENT or _LOCAL_ALIGNMENT  # 0 could look like NULL
                values.append(start.to_bytes(8, "little"))
                shared = start + value.nbytes
            else:
                values.append(_NULL if value is None else value)
        if len(packed := b"".join(values)) != len(self._values):
            raise DriverError(
                f"the kernel's parameters take {self._function.parameter_sizes} bytes, and its arguments "
                f"have {len(packed)} in all"
            )
        if shared > self._shared_limit:  # the gaps between them can take it over the usual limit
            most = self._context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
            most -= self._attribute("SHARED_SIZE_BYTES")
            which = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._context.call(cu.cuFuncSetAttribute, self._function.native, which, most)
            self._shared_limit = most
        self._values[:], self._config.shared = packed, shared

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
