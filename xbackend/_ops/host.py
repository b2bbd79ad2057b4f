"""Host arrays as operands."""

from __future__ import annotations

import ctypes
import time
from typing import Any, Final

import numpy as np

from .._base.values import BYTE
from .._engine import HOST, ON_HOST, Operation, Span, Times
from .._memory.foreign import at_address
from .._memory.region import extent, pattern_of

_addressof: Final[Any] = ctypes.addressof
_first_byte: Final[Any] = ctypes.c_char.from_buffer
_ARRAY: Final[Any] = np.ndarray


def as_bytes(array: Any) -> Any:
    """Return the bytes of a contiguous array."""
    return array.ravel().view(BYTE)


def dense_span(array: Any, data: Any) -> Span:
    """Return the span of a contiguous array, whose bytes are `data`."""
    try:
        address: int = _addressof(_first_byte(data))  # a third of the time of the line below
    except TypeError:  # it is read-only
        address = data.ctypes.data
    memory, start = at_address(address, nbytes := len(data))
    if memory is not HOST and is_pinned(array):  # a map's array may be used while the map holds its buffer
        memory, start = HOST, address
    return memory, start, start + nbytes, None, array, False


def span_of(array: Any) -> Span:
    """Return the span of an array that is not empty."""
    if array.flags.c_contiguous:
        return dense_span(array, as_bytes(array))
    low, high = np.lib.array_utils.byte_bounds(array)
    memory, start = (HOST, low) if is_pinned(array) else at_address(low, high - low)
    axes = sorted(
        ((abs(stride), n) for stride, n in zip(array.strides, array.shape, strict=True)), reverse=True
    )
    axes = [(stride, n) for stride, n in axes if stride and n > 1]
    pattern = pattern_of(tuple(n for _, n in axes), tuple(stride for stride, _ in axes), array.itemsize)
    if pattern is not None:
        width, repeats = pattern
        if any(stride < extent((width, repeats[i + 1 :])) for i, (_, stride) in enumerate(repeats)):
            pattern = None  # its rows overlap, so it counts as dense
    return memory, start, start + high - low, pattern, array, False


def is_pinned(array: Any) -> bool:
    base = array.base
    while isinstance(base, _ARRAY):
        base = base.base
    return base is not None and hasattr(base, "lease")


class HostCopy(Operation):
    """Between arrays of equal size, in C order. It converts, as from another byte order."""

    label, where, is_simple = "a host copy", ON_HOST, False

    def __init__(self, target: Any, source: Any) -> None:
        self.target, self.source, self.nbytes = target, source, target.nbytes
        self.reads, self.writes = [span_of(source)], [span_of(target)]

    def work(self) -> Times | None:
        target, source, start = self.target, self.source, time.perf_counter_ns()
        if np.may_share_memory(target, source):  # numpy doesn't notice every overlap
            source = source.copy()
        if target.flags.c_contiguous:
            np.copyto(target.reshape(source.shape), source)
        else:
            np.copyto(target, source.reshape(target.shape))
        return {"start": start, "end": time.perf_counter_ns()}
