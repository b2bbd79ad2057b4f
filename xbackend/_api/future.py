"""The future of an event. It is a module of its own because `concurrent.futures` is slow to import."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import TYPE_CHECKING

from .._base.errors import StateError
from .._base.values import seconds
from .._engine import Command, Engine

if TYPE_CHECKING:
    from .event import Event


class EventFuture(Future[None]):
    """Its waits are the engine's, so they explain a timeout and refuse a deadlock.

    Its done-callbacks run on a thread of their own, since they may block.
    """

    def __init__(self, engine: Engine, command: Command, recall: Callable[[], Event]) -> None:
        super().__init__()
        self._engine, self._command, self._recall = engine, command, recall
        self.set_running_or_notify_cancel()
        if not self.done():
            engine.when_done(command, functools.partial(engine.futures.submit, self._resolve))
            engine.watch_future(command, self, self._refuse)

    def done(self) -> bool:
        if self._command.is_done:
            self._resolve()
        return super().done()

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        limit = seconds(timeout)
        if not super().done():
            self._engine.wait(self._command, limit)
            self._resolve()
        return super().exception()

    def add_done_callback(self, fn: Callable[[Future[None]], object]) -> None:
        if self.done():
            super().add_done_callback(fn)
        else:
            threads = self._engine.future_callbacks
            super().add_done_callback(lambda future: threads.submit(functools.partial(fn, future)))

    def _refuse(self, error: StateError) -> None:
        with contextlib.suppress(InvalidStateError):
            self.set_exception(error)

    def _resolve(self) -> None:
        with contextlib.suppress(InvalidStateError):  # another thread came first
            if super().done():
                return
            if self._command.error is None:
                self.set_result(None)
            else:
                self.set_exception(self._recall()._failure())
