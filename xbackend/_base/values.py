"""Checks and converts the plain values that users pass: shapes, dtypes and scalars."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any, Final, SupportsFloat, SupportsIndex, TypeAlias

import numpy as np

from .errors import ArgumentError

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
"""A shape or a size."""
Timeout: TypeAlias = SupportsFloat | None
"""In seconds."""

BYTE: Final[Any] = np.dtype(np.uint8)


def as_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        result: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError) as error:
        raise ArgumentError(f"{dtype!r} is not a dtype: {error}") from None
    if dtype is None or result.hasobject or not result.itemsize:
        raise ArgumentError(f"a device can't hold the dtype {None if dtype is None else result}")
    return result


_NUMBERS: Final = {
    key: dtype
    for dtype in map(np.dtype, "?bBhHiIlLefdFD")
    for key in (id(dtype), id(dtype.type), dtype.name, dtype.str[1:])
}
"""numpy's own numbers, by the ways in which they are usually spelled."""


def as_integers(value: Any, what: str, least: int = 0) -> tuple[int, ...]:
    """An integer or a sequence of them, as a tuple."""
    if type(value) is int and value >= least:
        return (value,)
    if type(value) is tuple:
        for each in value:
            if type(each) is not int or each < least:
                break
        else:
            return value
    try:
        is_sequence = isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) == 1
        result = tuple(map(operator.index, value)) if is_sequence else (operator.index(value),)
    except TypeError:
        raise ArgumentError(f"{what} must be an integer or a tuple of integers, not {value!r}") from None
    if result and min(result) < least:
        raise ArgumentError(f"{what} must be {'positive' if least == 1 else 'non-negative'}, not {value!r}")
    return result


def as_layout(shape: Any, dtype: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """As in numpy, the axes of a dtype such as `("f4", 4)` join the shape."""
    if (number := _NUMBERS.get(dtype if type(dtype) is str else id(dtype))) is not None:
        return as_integers(shape, "a shape"), number
    dtype = as_dtype(dtype)
    return as_integers(shape, "a shape") + dtype.shape, dtype.base


def scalar_bytes(value: Any, dtype: np.dtype[Any]) -> bytes:
    """One element. Raise ValueError, with the reason, rather than wrap an integer or cut a fraction."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if dtype.kind in "iub":
        if not isinstance(value, (numbers.Integral, np.bool_)):
            raise ValueError("it is not an integer")
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not low <= (value := int(value)) <= high:
            raise ValueError(f"it is out of the range {low} to {high}")
    elif dtype.kind == "f" and not isinstance(value, (numbers.Real, np.bool_)):
        raise ValueError("it is not a real number")
    elif dtype.kind == "c" and not isinstance(value, (numbers.Complex, np.bool_)):
        raise ValueError("it is not a number")
    try:
        with np.errstate(over="ignore"):
            element = np.zeros((), dtype)
            element[()] = value
    except (TypeError, OverflowError) as error:
        raise ValueError(str(error)) from None
    return element.tobytes()


def describe(value: object) -> str:
    """A value's type, and the value too if it is short."""
    if isinstance(value, np.ndarray):
        return f"a numpy array of {value.dtype}"
    if isinstance(value, (float, complex, np.generic, str, tuple, list)) or (
        isinstance(value, int) and value.bit_length() < 200
    ):
        text = repr(value.item() if isinstance(value, np.generic) else value)
        return f"{type(value).__name__} {text if len(text) < 60 else text[:57] + '...'}"
    return "None" if value is None else type(value).__name__


def seconds(timeout: object) -> float:
    if timeout is None:
        return math.inf
    if type(timeout) not in (int, float) and not isinstance(timeout, numbers.Real):
        raise ArgumentError(f"timeout must be a number of seconds or None, not {type(timeout).__name__}")
    value = float(timeout)  # type: ignore[arg-type]
    if value != value:
        raise ArgumentError("timeout must be a number of seconds or None, not nan")
    return value
