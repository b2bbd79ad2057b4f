"""What closing a context releases."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._base.tokens import WeakList
from .._engine import FOREVER, Engine, lifetime
from .._memory.allocator import Allocator
from .._ops.staging import Staging
from . import trace

if TYPE_CHECKING:
    from .context import Context
    from .kernel import Kernel

_PATIENCE = 2.0
"""The seconds for which `close` waits for one callback, before it leaves the rest to the callback thread."""


class Resources:
    """It holds no strong reference to the context, so it can close one that has been dropped."""

    def __init__(self, engine: Engine, token: object) -> None:
        """The context is closed when the token dies."""
        self._engine = engine
        self._context: Callable[[], Context | None] = lambda: None
        self.allocator = Allocator(engine, engine.info.memory, engine.info.memory // 4, True)
        self.pinned = Allocator(engine, sys.maxsize, 1 << 30, False)
        self.staging = Staging(engine, self.pinned)
        self.kernels: WeakList[Kernel] = WeakList()
        trace.start_from_environment()
        engine.start(self.allocator.reclaim)
        lifetime.register(engine, token, self.close)

    def watch(self, context: Context) -> None:
        self._context = weakref.ref(context)

    def close(self, limit: float = FOREVER, patience: float | None = _PATIENCE) -> None:
        """Each step can be repeated, so a close that was cut short is finished by the next."""
        engine, context = self._engine, self._context()
        if engine.forked:
            return
        engine.refuse_new_work()
        if not engine.may_close():
            engine.post(self.close)
            return
        engine.drain(limit)
        if not engine.await_callbacks(patience):  # they may still use the context
            engine.callbacks.submit(self.close)
            return
        engine.refuse_new_work()
        if context is not None and context._lazy_compiler is not None:
            context._lazy_compiler.close()
        engine.drain(limit)
        engine.stop_threads(_PATIENCE)
        self.staging.close()
        self.allocator.close()
        self.pinned.close()
        # The driver's context lives on, with all that it costs, for as long as one of its kernels does.
        for kernel in self.kernels.items():
            kernel._forms.forget()
        if context is not None:
            context._transfers.strided.forget()
            context._transfers.images.forget()
        engine.close_session()
        lifetime.unregister(engine)
