"""Tells when an object is really gone, with no Python code running at that moment.

Python drops a Ctrl-C that lands in a `__del__` or in a weak reference's callback. And a weak reference to
the object itself fires too early: the collector clears those before it runs the finalizers of a cycle, which
may still use the object. So the object holds a *token*, which the collector doesn't track, and the callback
of the token's weak reference is a C method.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

T = TypeVar("T")

new_token: Callable[[], Any] = functools.partial(np.empty, 0)
"""Arrays are the one common type that can be weakly referred to, and that the collector leaves alone.

A token's `view()` is another token, which keeps the first alive.
"""


class Notice(weakref.ref[Any]):
    """Passes itself to its callback when the token dies, unless it has been dropped by then."""

    __slots__ = ("subject",)
    subject: Any


def notice(token: object, post: Callable[[Notice], object], subject: object) -> Notice:
    made = Notice(token, post)
    made.subject = subject
    return made


class WeakList(Generic[T]):
    """Holds objects weakly. Unlike a `WeakSet`, it runs no code when one dies."""

    def __init__(self) -> None:
        self._references: list[weakref.ref[T]] = []
        self._prune_at = 64

    def add(self, item: T) -> None:
        references = self._references
        references.append(weakref.ref(item))
        if (count := len(references)) > self._prune_at:
            self._prune_at = 1 << 62  # keeps other threads out, which only append
            references[:count] = [each for each in references[:count] if each() is not None]
            self._prune_at = 2 * len(references) + 64

    def items(self) -> list[T]:
        return [item for each in self._references.copy() if (item := each()) is not None]
