"""Python's operators on device data, which refuse where their defaults would give a wrong answer."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from .._base.errors import ArgumentError
from .._base.live import Live


class DeviceData(Live):
    """The base of buffers and images, whose values the host doesn't have.

    Left to itself, Python would call such an object true, compare it by identity, and turn
    `x *= np.float32(2)` into a new host array that takes the name `x` and leaves the device's data as it was.
    """

    __slots__ = ()
    __iter__ = None
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise _refusal(self, "tested for truth", "; to test for a missing one, use `is None`")

    def __eq__(self, other: object) -> Any:
        return _SameObject(self) if other is self else self.__ne__(other)

    def __ne__(self, other: object) -> Any:
        if _is_data(other) and not _handles_arrays(other):
            raise _refusal(self, "compared", "; `is` tells whether two are the same object")
        return NotImplemented

    def _binary(self, other: object) -> Any:
        if _handles_arrays(other):
            return NotImplemented
        raise _refusal(self, "used with this operator", ", and a kernel computes on the device")

    def _in_place(self, other: object) -> NoReturn:
        raise ArgumentError(f"{self!r} has no arithmetic; change it with a kernel, such as ctx.elementwise's")

    __lt__ = __le__ = __gt__ = __ge__ = _binary
    __add__ = __sub__ = __mul__ = __matmul__ = __truediv__ = __floordiv__ = __mod__ = __divmod__ = _binary
    __pow__ = __lshift__ = __rshift__ = __and__ = __or__ = __xor__ = _binary
    __iadd__ = __isub__ = __imul__ = __imatmul__ = __itruediv__ = __ifloordiv__ = __imod__ = _in_place
    __ipow__ = __ilshift__ = __irshift__ = __iand__ = __ior__ = __ixor__ = _in_place


class _SameObject:
    """The result of `x == x`, which weak sets and dictionaries evaluate to find a key.

    It is true. It is not `True`, because numpy code writes `x == x` to find the elements that are not NaN.
    """

    def __init__(self, data: Any) -> None:
        self._data = data

    def __bool__(self) -> bool:
        if self._data.size == 1 and self._data.dtype.kind not in "biu":
            raise _refusal(self._data, "tested for NaN")
        return True

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise _refusal(self._data, "compared")


def _is_data(value: object) -> bool:
    """Whether numpy could find the value equal to an element, as it never would `None`."""
    return isinstance(value, (numbers.Number, np.generic, Sequence)) or any(
        hasattr(type(value), name) for name in ("__array__", "__array_interface__", "__dlpack__")
    )


def _handles_arrays(value: object) -> bool:
    """Whether the value asks, by numpy's convention, that its own reflected operator be called."""
    return getattr(type(value), "__array_ufunc__", NotImplemented) is None


def _refusal(data: object, what: str, advice: str = "") -> ArgumentError:
    fetch = "item() or get()" if hasattr(data, "item") else "get()"
    return ArgumentError(
        f"{data!r} is on the device, so it can't be {what}. Its {fetch} has the data{advice}"
    )
