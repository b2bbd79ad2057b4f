"""Reductions: a map over indices, folded into one value on the device."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.errors import ArgumentError
from .._base.live import Live
from .._base.signature import Param
from .._base.values import as_integers, describe
from .._engine import NO_COMMANDS, Operation
from .._ops.arguments import SIZE_LIMIT, check_pointer, element_size, is_pointer, pointer_accepts
from .._ops.launcher import Launcher
from .._ops.sequences import sequence
from .._ops.sizing import Sizing
from .buffer import Buffer
from .event import Event, commands_of

if TYPE_CHECKING:
    from .._compile._reduction import Plan
    from .context import Context
    from .kernel import Kernel
    from .queue import Queue

_NO_EVENTS = ()
_BYTE = np.dtype(np.uint8)


class Reduction(Live):
    """Made by `Context.reduction`. Calling it returns a buffer that will hold the result."""

    def __init__(self, context: Context, kernel: Kernel, plan: Plan) -> None:
        self._context, self._kernel, self._layout = context, kernel, plan.layout
        self._transfers, self._dispatcher = context._transfers, context._dispatcher
        self._stream, self._label = context.queue._stream, f"reduction {kernel.name!r}"
        *params, partials, result, size = kernel.params
        self._params = tuple(params)
        self._dtype, self._partial_size = plan.accumulator.dtype, plan.accumulator.size
        self._shape, self._element = self._dtype.shape, self._dtype.base
        try:
            check_pointer(result, self._element, ())
        except ValueError as error:
            raise self._error(f"accumulates in a type that its dtype does not describe: {error}") from None
        result = result._replace(name="out", access="w")
        self._first_pass = self._launcher(*params, partials._replace(access="w"), result, size).prepare
        self._second_pass = self._launcher(*params, partials._replace(access="r"), result, size).prepare
        self._pointers = [i for i, param in enumerate(params) if is_pointer(param)]
        self._element_sizes = [element_size(param) for param in params]
        indexed = [i for i in self._pointers if params[i].name in plan.indexed]
        self._sized_by = next(iter(indexed or self._pointers), None)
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
        wait_for: Iterable[Event] = _NO_EVENTS,
    ) -> Buffer:
        """Enqueue the reduction over `global_size` indices, by default those of the first buffer mapped."""
        stream = self._stream if queue is None else self._context._stream_of(queue)
        commands = NO_COMMANDS if wait_for is _NO_EVENTS else commands_of(wait_for)
        if len(args) != len(self._params):
            names = ", ".join(param.name for param in self._params)
            raise self._error(f"takes {len(self._params)} arguments ({names}), not {len(args)}")
        size = self._size(args, global_size)
        if out is None:
            out = Buffer(self._transfers.allocate(self._shape, self._element, False, True), True)
        else:
            self._check_out(out)
        recorded = self._dispatcher.recording(stream) is not None
        for each in (*args, out):
            if type(each) is Buffer and each._region.pattern is not None:
                steps = self._passes_on_copies(args, out, size, recorded)
                break
        else:
            steps = self._passes(args, out, size, recorded)
        self._dispatcher.run(steps[0] if len(steps) == 1 else sequence(self._label, steps), stream, commands)
        return out

    def _passes(self, args: Sequence[Any], out: Buffer, size: int, recorded: bool) -> list[Operation]:
        group = self._layout.group
        if size <= self._layout.stretch:
            return [self._first_pass((*args, None, out, size), group, None, None, recorded)]
        groups = self._layout.groups(size)
        partials = Buffer(self._transfers.allocate((groups * self._partial_size,), _BYTE, False, True))
        return [
            self._first_pass((*args, partials, None, size), groups * group, None, None, recorded),
            self._second_pass((*args, partials, out, groups), group, None, None, recorded),
        ]

    def _passes_on_copies(
        self, args: Sequence[Any], out: Buffer, size: int, recorded: bool
    ) -> list[Operation]:
        """A kernel takes only contiguous views."""
        transfers, packed = self._transfers, [*args, out]
        accesses = [*(param.access if is_pointer(param) else "" for param in self._params), "w"]
        copies: dict[int, Buffer] = {}
        before, after = [], []
        for i, (view, access) in enumerate(zip(packed, accesses, strict=True)):
            if not (
                access and type(view) is Buffer and view.context is self._context and view._region.pattern
            ):
                continue
            region, is_new = view._checked(), id(view) not in copies
            if is_new:
                copies[id(view)] = Buffer(transfers.temporary(region))
            packed[i] = copies[id(view)]
            if is_new and access != "w":
                before.append(transfers.device_copy(packed[i]._region, region))
            if access != "r":
                after.append(transfers.device_copy(region, packed[i]._region))
        return [*before, *self._passes(packed[:-1], packed[-1], size, recorded), *after]

    def _size(self, args: Sequence[Any], asked: object) -> int:
        if asked is not None:
            sizes = as_integers(asked, f"{self._label}: global_size")
            if len(sizes) != 1 or sizes[0] >= SIZE_LIMIT // 2:
                raise self._error(f"takes one number under 2**62 as its global_size, not {asked}")
            size = sizes[0]
        elif self._sized_by is None or (first := args[self._sized_by]) is None:
            raise self._error("has no buffer to take its size from, and needs a global_size")
        else:  # the launch refuses what is no buffer
            size = first._region.nbytes // self._element_sizes[self._sized_by] if type(first) is Buffer else 0
        for i in self._bounded:
            if type(args[i]) is not Buffer or args[i]._region.nbytes < size * self._element_sizes[i]:
                self._refuse_short(args, i, size)
        return size

    def _refuse_short(self, args: Sequence[Any], index: int, size: int) -> None:
        """Unless an argument has the wrong type, which the launch explains better."""
        for i in self._pointers:
            if not (
                args[i] is None
                or (type(args[i]) is Buffer and pointer_accepts(self._params[i], args[i].dtype))
            ):
                return
        length = 0 if args[index] is None else args[index].nbytes // self._element_sizes[index]
        if length < size:
            raise self._error(
                f"maps {size} indices, but {self._params[index].name!r} has only {length} elements"
            )

    def _check_out(self, out: object) -> None:
        if type(out) is not Buffer or out.context is not self._context:
            raise self._error(f"takes a Buffer of its own context as out, not {describe(out)}")
        if out.dtype != self._element or out.nbytes != self._dtype.itemsize:
            raise self._error(f"gives one {self._dtype}, but out is {out!r}")

    def _launcher(self, *params: Param) -> Launcher:
        forms, info = self._kernel._forms, self._transfers.engine.info
        sizing = Sizing(self.name, info, forms.code.required_local_size, forms.max_local_size)
        return Launcher(self._transfers, self._dispatcher, forms, params, self.name, sizing)

    def _error(self, text: str) -> ArgumentError:
        return ArgumentError(f"{self._label} {text}")
