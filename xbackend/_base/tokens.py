"""Tells when an object is really gone, with no Python code running at that moment.

A `__del__` can be cut short by Ctrl-C. A weak reference to the object itself fires too early: the collector
clears those before it runs the finalizers of a cycle, which may still use the object. So the object holds a
*token*, which the collector doesn't track, and the callback of the token's weak reference is a C method.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

new_token: Callable[[], Any] = np.empty(0).view
"""Arrays are the one common type that can be weakly referred to, and that the collector leaves alone."""


class Notice(weakref.ref[Any]):
    """Passes itself to its callback when the token dies, unless it has been dropped by then."""

    __slots__ = ("subject",)
    subject: Any


def notice(token: object, post: Callable[[Notice], object], subject: object) -> Notice:
    made = Notice(token, post)
    made.subject = subject
    return made
