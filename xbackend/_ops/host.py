"""Host arrays as operands."""

from __future__ import annotations

import ctypes
import time
from typing import Any, Final

import numpy as np

from .._engine import HOST, ON_HOST, Operation, Span, Times
from .._memory.region import extent, pattern_of

_BYTE: Final = np.dtype(np.uint8)
_addressof: Final[Any] = ctypes.addressof
_first_byte: Final[Any] = ctypes.c_char.from_buffer
_ARRAY: Final[Any] = np.ndarray


def as_bytes(array: Any) -> Any:
    """Of a contiguous array."""
    return array.ravel().view(_BYTE)


def dense_span(array: Any, data: Any) -> Span:
    """`data` is its bytes."""
    try:
        start: int = _addressof(_first_byte(data))  # a third of the time of the line below
    except TypeError:  # read-only
        start = data.ctypes.data
    span = Span(HOST, start, start + len(data))
    span.array = array
    return span


def span_of(array: Any) -> Span:
    """Of an array that is not empty."""
    if array.flags.c_contiguous:
        return dense_span(array, as_bytes(array))
    span = Span(HOST, *np.lib.array_utils.byte_bounds(array))
    span.array = array
    axes = sorted(
        ((abs(stride), n) for stride, n in zip(array.strides, array.shape, strict=True)), reverse=True
    )
    axes = [(stride, n) for stride, n in axes if stride and n > 1]
    pattern = pattern_of(tuple(n for _, n in axes), tuple(stride for stride, _ in axes), array.itemsize)
    if pattern is not None:
        width, repeats = pattern
        if all(stride >= extent((width, repeats[i + 1 :])) for i, (_, stride) in enumerate(repeats)):
            span.pattern = pattern  # or else its rows overlap, and it counts as dense
    return span


def is_pinned(array: Any) -> bool:
    base = array.base
    while isinstance(base, _ARRAY):
        base = base.base
    return base is not None and hasattr(base, "lease")


class HostCopy(Operation):
    """Between arrays of equal size, in C order. It converts, as from another byte order."""

    def __init__(self, target: Any, source: Any) -> None:
        self.label, self.where, self.nbytes = "a host copy", ON_HOST, target.nbytes
        self.target, self.source = target, source
        self.reads, self.writes = [span_of(source)], [span_of(target)]

    def work(self) -> Times | None:
        target, source, start = self.target, self.source, time.perf_counter_ns()
        if target.flags.c_contiguous:
            np.copyto(target.reshape(source.shape), source)
        else:
            np.copyto(target, source.reshape(target.shape))
        return {"start": start, "end": time.perf_counter_ns()}
