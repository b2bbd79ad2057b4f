"""Broadcasts a buffer over a view of another shape, by numpy's rule."""

from __future__ import annotations

from .._base.errors import ArgumentError
from .._engine import Operation
from .._memory.region import Region, Shape
from . import strided
from .sequences import sequence
from .transfers import Transfers, between, check_writable


def assignment(to: Transfers, target: Region, origin: Transfers, source: Region) -> Operation:
    """Return the operation for `buffer[index] = other`, where the two may be of different contexts."""
    check_writable(target)
    if target.dtype != source.dtype:
        raise ArgumentError(f"can't assign a buffer of {source.dtype} to one of {target.dtype}")
    strides = _spread(source, target.shape)
    if not target.nbytes:
        return to.nothing("a copy", 0)
    if target.nbytes == source.nbytes:
        return _copy(to, target, origin, source)
    if target.storage.image is not None:  # no kernel of ours writes to a native image
        packed = to.temporary(target)
        steps = [assignment(to, packed, origin, source), to.device_copy(target, packed)]
        return sequence("a copy", steps, target.nbytes)
    if origin is to and source.storage.image is None and not strided.share_bytes(target, source):
        return to.strided.copy(target, source, strides)
    near = to.temporary(source)
    steps = [_copy(to, near, origin, source), to.strided.copy(target, near, _spread(near, target.shape))]
    return sequence("a copy", steps, target.nbytes)


def _copy(to: Transfers, target: Region, origin: Transfers, source: Region) -> Operation:
    return to.device_copy(target, source) if origin is to else between(to, target, origin, source)


def _spread(source: Region, shape: Shape) -> Shape:
    """Return the strides that repeat the source over a shape."""
    lengths, strides = list(shape), [0] * len(shape)
    for length, stride in zip(reversed(source.shape), reversed(source.all_strides()), strict=True):
        wanted = lengths.pop() if lengths else 1
        if length != 1:
            if length != wanted:
                raise ArgumentError(f"can't assign a buffer of the shape {source.shape} to one of {shape}")
            strides[len(lengths)] = stride
    return tuple(strides)
