"""Reductions: a map over indices, folded into one value on the device."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from .._base.live import Live
from .._base.signature import Param
from .._engine import NO_COMMANDS
from .._ops.reducing import Reducer
from .buffer import Buffer
from .event import Event, commands_of

if TYPE_CHECKING:
    from .._lang.opencl_c.reduction import Plan
    from .context import Context
    from .kernel import Kernel
    from .queue import Queue

_NO_EVENTS = ()


class Reduction(Live):
    """Made by `Context.reduction`. Calling it returns a buffer that will hold the result."""

    def __init__(self, context: Context, kernel: Kernel, plan: Plan) -> None:
        self._context, self._kernel, self._stream = context, kernel, context.queue._stream
        self._reducer = Reducer(context._transfers, context._dispatcher, kernel._forms, plan)

    @property
    def name(self) -> str:
        return self._kernel.name

    @property
    def params(self) -> tuple[Param, ...]:
        return self._reducer.params

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the result. A vector's has a shape, which is the result's."""
        dtype: np.dtype[Any] = self._reducer.dtype
        return dtype

    @property
    def build_log(self) -> str:
        return self._kernel.build_log

    def build(self) -> Event:
        """Start compiling. Waiting on the event raises any `BuildError`."""
        return self._kernel.build()

    def __repr__(self) -> str:
        return f"<Reduction {self.name}({', '.join(param.name for param in self.params)})>"

    def __call__(
        self,
        *args: Any,
        out: Buffer | None = None,
        global_size: SupportsIndex | None = None,
        queue: Queue | None = None,
        wait_for: Iterable[Event] = _NO_EVENTS,
    ) -> Buffer:
        """Enqueue the reduction over `global_size` indices, by default those of the first buffer mapped."""
        stream = self._stream if queue is None else self._context._stream_of(queue)
        commands = NO_COMMANDS if wait_for is _NO_EVENTS else commands_of(wait_for)
        if out is None:
            out = Buffer(self._reducer.new_result())
        else:
            self._reducer.check_result(out)
        self._reducer.run(args, out, global_size, stream, commands)
        return out
