"""Takes what users give as host data, without jumping ahead of the commands that are still writing it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.errors import ArgumentError
from .._base.values import as_dtype, describe
from .._engine import Engine
from .._memory import foreign
from . import host
from .dispatch import Dispatcher
from .recording import RECORDINGS


def as_array(dispatcher: Dispatcher, value: Any) -> Any:
    """An array in native byte order, from anything that numpy accepts."""
    array = value
    if type(value) is not np.ndarray:
        if hasattr(value, "_region"):
            raise ArgumentError("expected a host array, not a Buffer; queue.copy copies between buffers")
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ArgumentError(f"can't make an array of {describe(value)}: {error}") from None
    dtype = array.dtype
    if dtype.hasobject or not dtype.itemsize:
        as_dtype(dtype)
    if isinstance(value, (list, tuple)):
        for index, row in _rows(value, array.ndim, ()):
            if is_awaited(dispatcher, row):
                dispatcher.initialise(host.HostCopy(array[(*index, ...)], row))
    return array if dtype.isnative else snapshot(dispatcher, array, dtype.newbyteorder("="))[0]


def _rows(items: Any, depth: int, index: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Any]]:
    """The arrays in nested lists, with their places."""
    if depth > 1 or np.ndarray in map(type, items):
        for i, item in enumerate(items):
            if isinstance(item, np.ndarray):
                yield (*index, i), item
            elif depth > 1 and isinstance(item, (list, tuple)):
                yield from _rows(item, depth - 1, (*index, i))


def may_be_used(engine: Engine) -> bool:
    """It is False only if no command uses any host array, and no array lies in a buffer's memory."""
    return engine.may_use_arrays() or bool(RECORDINGS) or foreign.has_exports()


def is_awaited(dispatcher: Dispatcher, array: Any) -> bool:
    """Whether a command has yet to write the array, or has failed to."""
    if not may_be_used(dispatcher.engine) or not array.nbytes:
        return False
    span = host.span_of(array)
    dispatcher.note_unrecorded([span], [])
    return dispatcher.engine.is_written(span)


def snapshot(dispatcher: Dispatcher, array: Any, dtype: Any = None) -> tuple[Any, bool]:
    """A contiguous copy, and whether it was taken now. If commands are writing the array, it follows them."""
    if not is_awaited(dispatcher, array):
        return array.copy() if dtype is None else array.astype(dtype, order="C"), True
    copy = np.empty(array.shape, array.dtype if dtype is None else dtype)
    dispatcher.initialise(host.HostCopy(copy, array))
    return copy, False


def assigned(dispatcher: Dispatcher, value: Any, target: Any) -> tuple[Any, bool]:
    """A snapshot of what `buffer[index] = value` stores. It broadcasts, and never wraps or cuts."""
    dtype = target.dtype
    try:
        array = as_array(dispatcher, np.array(value, dtype) if dtype.names and type(value) is list else value)
        spare = max(array.ndim - len(target.shape), 0)  # numpy drops leading axes of one element
        spread = np.broadcast_to(array.squeeze(tuple(range(spare))), target.shape)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"can't assign {describe(value)} to the shape {target.shape}: {error}") from None
    if array.size and not _converts(dispatcher, array, dtype):
        raise ArgumentError(
            f"can't assign these values of {array.dtype} to {dtype}; convert them with astype"
        )
    return snapshot(dispatcher, spread, dtype)


def _converts(dispatcher: Dispatcher, array: Any, dtype: Any) -> bool:
    if dtype.kind not in "iu" or array.dtype.kind not in "iu" or np.can_cast(array.dtype, dtype):
        return np.can_cast(array.dtype, dtype, "same_kind" if dtype.kind in "fc" else "safe")
    limits = np.iinfo(dtype)
    return (
        not is_awaited(dispatcher, array)
        and limits.min <= int(array.min())
        and int(array.max()) <= limits.max
    )
