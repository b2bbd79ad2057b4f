"""What reductions and scans have in common."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from .._base.live import Live
from .._base.signature import Param
from .._ops.arguments import usage
from .._ops.reducing import Reducer
from .buffer import Buffer
from .event import Event, commands_of, event_for

if TYPE_CHECKING:
    from .._lang.opencl_c.primitives.fold import Plan
    from .context import Context
    from .kernel import Kernel
    from .queue import Queue


class Fold(Live):
    def __init__(self, context: Context, kernel: Kernel, label: str, plan: Plan) -> None:
        self._context, self._kernel, self._order = context, kernel, context.queue._order
        self._reducer = Reducer(context._transfers, context._dispatcher, kernel._forms, label, plan)
        keywords = "out, global_size, queue, wait_for"
        self.__doc__ = usage(self.name, self.params, keywords, f"a Buffer that will hold one {self.dtype}")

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
        return f"<{type(self).__name__} {self.name}({', '.join(param.name for param in self.params)})>"

    def __call__(
        self,
        *args: Any,
        out: Buffer | None = None,
        global_size: SupportsIndex | None = None,
        queue: Queue | None = None,
        wait_for: Iterable[Event] | None = (),
    ) -> Buffer:
        """Enqueue the work over `global_size` indices, by default those of the first buffer mapped."""
        return self._run(args, out, global_size, queue, wait_for)[0]

    def enqueue(
        self,
        *args: Any,
        out: Buffer | None = None,
        global_size: SupportsIndex | None = None,
        queue: Queue | None = None,
        wait_for: Iterable[Event] | None = (),
    ) -> tuple[Buffer, Event]:
        """Like a call, but return the command's event too, whose `profile` covers all of its launches."""
        result, command = self._run(args, out, global_size, queue, wait_for)
        return result, event_for(command)

    def _run(
        self,
        args: object,
        out: Buffer | None,
        size: object,
        queue: Queue | None,
        wait_for: Iterable[Event] | None,
    ) -> tuple[Buffer, Any]:
        order = self._order if queue is None else self._context._order_of(queue)
        commands = commands_of(wait_for)
        if out is None:
            out = (queue or self._context.queue)._recent.empty((), self._reducer.dtype)
        else:
            self._reducer.check_result(out)
        return out, self._reducer.run(args, out, size, order, commands)
