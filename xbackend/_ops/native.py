"""Makes a call of another library's one of our operations."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, Final

from .._base.errors import ArgumentError, Unsupported
from .._base.values import describe
from .._engine import NATIVE, Fence, Operation
from .._memory.region import Region
from ..plugin import Handle, Sharing
from .sequences import covering, sequence
from .strided import share_bytes
from .transfers import Transfers, check_writable

_SUSPENDS: Final = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class NativeCall(Operation):
    """Its one part and its `closing` bracket what the function enqueues, and copy views in and out."""

    where, is_simple = NATIVE, False

    def __init__(
        self,
        transfers: Transfers,
        function: Callable[..., object],
        reads: Sequence[Region],
        writes: Sequence[Region],
    ) -> None:
        self.label = f"the native function {getattr(function, '__name__', type(function).__name__)!r}"
        self._engine, self._function = transfers.engine, function
        _check_function(function, self.label, len(reads) + len(writes))
        _check_writes(writes)
        before: list[Operation] = []
        after: list[Operation] = []
        given: dict[object, Region] = {}
        for index, region in enumerate((*writes, *reads)):
            if (key := _key(region)) in given:
                continue
            is_written, given[key] = index < len(writes), region
            # As in a copy, a source that overlaps a target is read whole first.
            if self._needs_copy(region) or (not is_written and any(_meet(region, each) for each in writes)):
                given[key] = copy = transfers.temporary(region)
                before.append(transfers.device_copy(copy, region))
                after += [transfers.device_copy(region, copy)] if is_written else []
        self._operands = [given[_key(region)] for region in (*reads, *writes)]
        # The function may update what it writes, as a kernel may with a pointer that is not const.
        call = Operation()
        call.reads = [span for region in self._operands for span in region.spans()]
        call.writes = [span for region in self._operands[len(reads) :] for span in region.spans()]
        # A plain marker won't do: its times may be from before its wait list has ended.
        opening = sequence(self.label, before) if before else Fence(self._engine.session)
        opening.label, self.parts = self.label, [opening]
        self.closing = sequence(self.label, after) if after else transfers.nothing(self.label)
        self.reads, self.writes = call.reads, call.writes
        if before:
            covering(self, [*before, call, *after])

    def enqueue(self, queue: Handle) -> object:
        engine = self._engine
        natives = [self._export(region, queue) for region in self._operands]
        return self._function(engine.locked(engine.interop.export, "queue", queue), *natives), natives

    def _needs_copy(self, region: Region) -> bool:
        storage = region.storage
        if storage.image is not None or not region.nbytes:
            return False
        # Where a view is an object of the driver's, using it beside its parent is undefined.
        is_part = region.start > 0 or region.nbytes != storage.nbytes
        if region.pattern is not None or (is_part and self._engine.info.view_alignment > 1):
            return True
        try:
            if storage.wrapper is not None:  # the binding may have no object for this kind of memory
                self._export(region, None)
        except Unsupported:
            return True
        return False

    def _export(self, region: Region, queue: Handle) -> Any:
        engine, storage = self._engine, region.storage
        if not region.nbytes:
            return None
        if storage.image is not None:
            return engine.locked(engine.interop.export, "image", storage.block.handle)
        sharing = Sharing(
            queue if engine.interop.memory_has_queue else None, storage.read_only, storage.lease
        )
        place = storage.block.handle, region.start, region.nbytes
        return engine.locked(engine.interop.export, "memory", *place, sharing)


def _check_function(function: Any, label: str, operands: int) -> None:
    """A mistake that was found only in the call would fail all that the command writes."""
    if not callable(function):
        raise ArgumentError(f"run_native takes a function, not {describe(function)}")
    code = getattr(getattr(function, "func", function), "__code__", None)
    if code is not None and code.co_flags & _SUSPENDS:
        raise ArgumentError(f"{label} is async or a generator, so calling it would enqueue nothing")
    if (
        type(function) is FunctionType
        and code
        and (code.co_argcount, code.co_kwonlyargcount) == (operands + 1, 0)
    ):
        return  # the rest takes as long as the whole command
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(operands + 1))
    except ValueError:  # it doesn't tell its parameters
        pass
    except TypeError as error:
        raise ArgumentError(
            f"{label} must take the queue and {operands} more arguments, from reads and writes: {error}"
        ) from None


def _check_writes(writes: Sequence[Region]) -> None:
    for region in writes:
        check_writable(region)
    for (first, a), (second, b) in itertools.combinations(enumerate(writes), 2):
        if _meet(a, b):
            raise ArgumentError(
                f"writes[{first}] and writes[{second}] overlap in part; pass one view that covers both"
            )


def _meet(a: Region, b: Region) -> bool:
    return a.overlaps(b) and bool(a.nbytes and b.nbytes) and _key(a) != _key(b) and share_bytes(a, b)


def _key(region: Region) -> object:
    """Regions with equal keys are one piece of memory to the function, whatever their types."""
    return region.span[:3], region.strides and (region.shape, region.strides, region.itemsize)
