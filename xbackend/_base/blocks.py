"""Notices a `with` block that was left with no call of its `__exit__`.

Ctrl-C can land on the first instruction of `__exit__`, where no `try` reaches. But a `with` statement looks
`__exit__` up before it calls `__enter__`, and alone holds the result until the block is left, however it is.
So that lookup returns an object of its own, whose death says that the block has ended.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class Block:
    """A context manager whose `__exit__` or `__aexit__` is `watched`."""

    _exit: weakref.ref[Any] | None = None

    def _statement(self) -> object:
        """In `__enter__`: what lives as long as the block. None if no `with` statement is the caller."""
        return None if self._exit is None else self._exit()


class _Watched(Generic[F]):
    def __init__(self, method: F) -> None:
        self._method = method

    def __get__(self, block: Block | None, kind: type) -> Callable[..., Any]:
        if block is None:
            return self._method
        bound = functools.partial(self._method, block)
        block._exit = weakref.ref(bound)
        return bound


def watched(method: F) -> F:
    return cast(F, _Watched(method))
