"""Work that a thread of ours owes to others.

A finalizer can take such a thread over at any point, and then wait for something that needs that very work.
So a thread does its duty, again if need be, before it sleeps.
"""

from __future__ import annotations

from _thread import get_ident
from collections.abc import Callable

by_thread: dict[int, Callable[[], None]] = {}


def before_sleeping() -> None:
    if duty := by_thread.get(get_ident()):
        duty()
