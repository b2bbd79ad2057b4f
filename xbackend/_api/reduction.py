"""Reductions: a map over indices, folded into one value on the device."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.errors import ArgumentError
from .._base.live import Live
from .._base.signature import Param
from .._base.values import as_integers, describe
from .._ops.arguments import SIZE_LIMIT, check_pointer, element_size, is_pointer, pointer_accepts
from .buffer import Buffer

if TYPE_CHECKING:
    from .._compile._reduction import Plan
    from .context import Context
    from .event import Event
    from .kernel import Kernel
    from .queue import Queue


class Reduction(Live):
    """Made by `Context.reduction`. Calling it returns a buffer that will hold the result."""

    def __init__(self, context: Context, kernel: Kernel, plan: Plan) -> None:
        self._context, self._kernel, self._layout = context, kernel, plan.layout
        *params, _, result, _ = kernel.params
        self._params = tuple(params)
        self._dtype, self._partial_size = plan.accumulator.dtype, plan.accumulator.size
        self._shape, self._element = self._dtype.shape, self._dtype.base
        try:
            check_pointer(result, self._element, ())
        except ValueError as error:
            raise self._error(f"accumulates in a type that its dtype does not describe: {error}") from None
        self._first = kernel.with_access(xb_parts="w", xb_out="w")
        self._second = kernel.with_access(xb_parts="r", xb_out="w")
        self._pointers = [i for i, param in enumerate(params) if is_pointer(param)]
        indexed = [i for i in self._pointers if params[i].name in plan.indexed]
        self._sizing = next(iter(indexed or self._pointers), None)
        self._bounded = [] if plan.is_conditional else indexed
        """The buffers that are certain to be used at every index."""

    @property
    def name(self) -> str:
        return self._kernel.name

    @property
    def params(self) -> tuple[Param, ...]:
        return self._params

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the result. A vector's has a shape, which is the result's."""
        return self._dtype

    @property
    def build_log(self) -> str:
        return self._kernel.build_log

    def build(self) -> Event:
        """Start compiling. Waiting on the event raises any `BuildError`."""
        return self._kernel.build()

    def __repr__(self) -> str:
        return f"<Reduction {self.name}({', '.join(param.name for param in self._params)})>"

    def __call__(
        self,
        *args: Any,
        out: Buffer | None = None,
        global_size: int | None = None,
        queue: Queue | None = None,
        wait_for: Iterable[Event] = (),
    ) -> Buffer:
        """Enqueue the reduction over `global_size` indices, by default those of the first buffer mapped."""
        context = self._context
        if len(args) != len(self._params):
            names = ", ".join(param.name for param in self._params)
            raise self._error(f"takes {len(self._params)} arguments ({names}), not {len(args)}")
        size = self._size(args, global_size)
        if out is None:
            out = Buffer(context._transfers.allocate(self._shape, self._element, False, True), True)
        else:
            self._check_out(out)
        for each in (out, *args):
            if type(each) is Buffer and not _is_contiguous(each):
                return self._on_copies(args, out, size, context.queue if queue is None else queue, wait_for)
        group, groups = self._layout.group, self._layout.groups(size)
        if groups == 1:
            self._first(*args, None, out, size, global_size=group, queue=queue, wait_for=wait_for)
        else:
            parts = context.empty(groups * self._partial_size, np.uint8)
            self._first(*args, parts, None, size, global_size=groups * group, queue=queue, wait_for=wait_for)
            self._second(*args, parts, out, groups, global_size=group, queue=queue)
        return out

    def _on_copies(
        self, args: tuple[Any, ...], out: Buffer, size: int, queue: Queue, wait_for: Iterable[Event]
    ) -> Buffer:
        """A kernel takes only contiguous views. The copies are on the queue, so that a graph has them."""
        self._context._stream_of(queue)
        events = list(wait_for) if isinstance(wait_for, Iterable) else wait_for
        views = {id(each): each for each in (*args, out) if type(each) is Buffer and not _is_contiguous(each)}
        copies = {key: self._context.empty(view.shape, view.dtype) for key, view in views.items()}
        for key in views.keys() & map(id, args):
            queue.copy(copies[key], views[key], wait_for=events)
        *packed, result = (copies.get(id(each), each) for each in (*args, out))
        self(*packed, out=result, global_size=size, queue=queue, wait_for=events)
        written = [args[i] for i in self._pointers if self._params[i].access != "r"]
        for key in views.keys() & map(id, (*written, out)):
            queue.copy(views[key], copies[key])
        return out

    def _size(self, args: tuple[Any, ...], asked: object) -> int:
        if asked is not None:
            sizes = as_integers(asked, f"reduction {self.name!r}: global_size")
            if len(sizes) != 1 or sizes[0] >= SIZE_LIMIT // 2:
                raise self._error(f"takes one number under 2**62 as its global_size, not {asked}")
            size = sizes[0]
        elif self._sizing is None or args[self._sizing] is None:
            raise self._error("has no buffer to take its size from, and needs a global_size")
        else:
            size = self._length(args, self._sizing) or 0
        for i in self._bounded:
            if (length := self._length(args, i)) is not None and length < size:
                raise self._error(
                    f"maps {size} indices, but {self._params[i].name!r} has only {length} elements"
                )
        return size

    def _length(self, args: tuple[Any, ...], index: int) -> int | None:
        """None for an argument that the launch will refuse, with a better message."""
        param, arg = self._params[index], args[index]
        if arg is None:
            return 0
        if type(arg) is Buffer and (arg.dtype == param.dtype or pointer_accepts(param, arg.dtype)):
            return arg.nbytes // element_size(param)
        return None

    def _check_out(self, out: object) -> None:
        if type(out) is not Buffer or out.context is not self._context:
            raise self._error(f"takes a Buffer of its own context as out, not {describe(out)}")
        if out.dtype != self._element or out.nbytes != self._dtype.itemsize:
            raise self._error(f"gives one {self._dtype}, but out is {out!r}")

    def _error(self, text: str) -> ArgumentError:
        return ArgumentError(f"reduction {self.name!r} {text}")


def _is_contiguous(buffer: Buffer) -> bool:
    return buffer._region.pattern is None
