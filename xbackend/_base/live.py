"""The base of objects that are tied to a driver in this process."""

from __future__ import annotations

from typing import NoReturn

from .errors import ArgumentError


class Live:
    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            f"a {type(self).__name__} lives in this process's driver, and can't be pickled or copied. Send a "
            "selector or a Device, kernel source and numpy arrays, and call xb.open() where they arrive"
        )
