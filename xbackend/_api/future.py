"""The future of an event. It is a module of its own because `concurrent.futures` is slow to import."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import Future

from .._base.threads import Threads


class EventFuture(Future[None]):
    """It is resolved under the engine's lock, so its done-callbacks are passed to another thread."""

    def __init__(self, threads: Threads) -> None:
        super().__init__()
        self._threads = threads
        self.set_running_or_notify_cancel()

    def add_done_callback(self, fn: Callable[[Future[None]], object]) -> None:
        if self.done():
            super().add_done_callback(fn)
        else:
            super().add_done_callback(lambda future: self._threads.submit(functools.partial(fn, future)))
